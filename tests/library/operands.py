"""Runs many Stan expressions over one set of operands in one program, beside NumPy functions of the same.

A reference takes the operands that it needs by name: `lambda A, u: A @ u`.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from scipy.special import softmax

import stannite as st

Reference = Callable[..., object]

# `n` is 3, but only at run time, so both unrolled code and real loops are tested.
_FREE = {
    "a": ("real", ()),
    "b": ("real", ()),
    "u": ("vector[3]", (3,)),
    "v": ("vector[n]", (3,)),
    "r": ("row_vector[3]", (3,)),
    "w": ("vector[n + 2]", (5,)),
    "A": ("matrix[3, 3]", (3, 3)),
    "B": ("matrix[n, n]", (3, 3)),
    "T": ("matrix[n, n - 1]", (3, 2)),
    "W": ("matrix[2, 3]", (2, 3)),
}
_DERIVED = {
    "s": ("real s = exp(a);", lambda a: np.exp(a)),
    "p": ("vector[3] p = softmax(u);", lambda u: softmax(u)),
    "c": ("vector[n] c = cumulative_sum(exp(v)) - 2;", lambda v: np.cumsum(np.exp(v)) - 2),
    "xs": ("array[3] real xs = {u[1], u[2], u[3]};", lambda u: u),
    "us": ("array[2] vector[3] us = {W[1]', W[2]'};", lambda W: W),
    "S": ("matrix[3, 3] S = A * A' + identity_matrix(3);", lambda A: A @ A.T + np.eye(3)),
    "Q": ("matrix[n, n] Q = B * B' + identity_matrix(n);", lambda B: B @ B.T + np.eye(3)),
    "L": ("matrix[3, 3] L = cholesky_decompose(S);", lambda S: np.linalg.cholesky(S)),
}
_STEP = 1e-6
_POINT = np.random.default_rng(5).normal(size=sum(int(np.prod(shape)) for _, shape in _FREE.values()))


def _call(reference: Reference, operands: Mapping[str, object]) -> np.ndarray:
    return np.asarray(reference(*(operands[name] for name in inspect.signature(reference).parameters)), float)


def _operands(point: np.ndarray) -> dict[str, np.ndarray]:
    operands, start = {}, 0
    for name, (_, shape) in _FREE.items():
        end = start + int(np.prod(shape))
        operands[name], start = point[start:end].reshape(shape, order="F"), end
    for name, (_, reference) in _DERIVED.items():
        operands[name] = _call(reference, operands)
    return operands


def expected(reference: Reference, point: np.ndarray = _POINT) -> np.ndarray:
    return _call(reference, _operands(point))


def _bind(more_parameters: str, blocks: str):
    free = " ".join(f"{declared} {name};" for name, (declared, _) in _FREE.items())
    code = f"""
        data {{ real three; }}
        transformed data {{ int n = to_int(three); }}
        parameters {{ {free} {more_parameters} }}
        transformed parameters {{ {" ".join(statement for statement, _ in _DERIVED.values())} }}
        {blocks}
    """
    return st.Model(code=code).bind({"three": 3.0}, device="cpu")


def _declaration(name: str, expression: str, shape: tuple[int, ...]) -> str:
    """The declared size makes the program reject a result of any other."""
    sizes = ", ".join(map(str, shape))
    if len(shape) == 1:
        return f"vector[{sizes}] {name} = to_vector({expression});"
    return f"matrix[{sizes}] {name} = to_matrix({expression});" if shape else f"real {name} = {expression};"


class Table:
    """Expressions of real type, or sequences or tables of such, with their references.

    The log density is the sum of all their elements, each times a parameter. So one gradient holds both an
    expression's value, as the derivative by those weights, and its derivatives by the operands.
    """

    def __init__(self, references: Mapping[str, Reference]) -> None:
        self.references = references
        self.expressions = list(references)

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([0, *(expected(reference).size for reference in self.references.values())])

    @cached_property
    def _target(self):
        terms = []
        for k, (expression, reference) in enumerate(self.references.items()):
            shape, first, last = expected(reference).shape, self._ends[k] + 1, self._ends[k + 1]
            term = f"dot_product(weights[{first}:{last}], {'to_vector(x)' if shape else '[x]'})"
            # The branch keeps one expression's NaN or rejection from the others.
            body = f"{_declaration('x', expression, shape)} target += {term};"
            terms.append(f"if (weights[{first}] != 0) {{ {body} }}")
        return _bind(f"vector[{self._ends[-1]}] weights;", f"model {{ {' '.join(terms)} }}")

    def check(self, expression: str) -> None:
        k, reference = self.expressions.index(expression), self.references[expression]

        def flat(point: np.ndarray) -> np.ndarray:
            return expected(reference, point).ravel(order="F")

        own, weights = slice(*self._ends[k : k + 2]), np.zeros(self._ends[-1])
        weights[own] = np.sin(np.arange(1, flat(_POINT).size + 1))
        _, gradient = self._target.log_density_gradient(np.append(_POINT, weights))
        by_operands, by_weights = np.split(gradient, [_POINT.size])
        np.testing.assert_allclose(by_weights[own], flat(_POINT), rtol=1e-10, atol=1e-12)
        for direction in np.random.default_rng(k).normal(size=(2, _POINT.size)):
            rise = flat(_POINT + _STEP * direction) - flat(_POINT - _STEP * direction)
            slope = weights[own] @ rise / (2 * _STEP)
            np.testing.assert_allclose(by_operands @ direction, slope, rtol=1e-5, atol=1e-6)


class Refusals:
    """Expressions that must be rejected, each with a piece of its message."""

    def __init__(self, messages: Mapping[str, str]) -> None:
        self.messages = messages
        self.expressions = list(messages)

    @cached_property
    def _target(self):
        branches = " ".join(f"if (which == {k}) print({text});" for k, text in enumerate(self.expressions))
        return _bind("real which;", f"generated quantities {{ {branches} }}")

    def run(self, expression: str) -> None:
        self._target.constrain(np.append(_POINT, self.expressions.index(expression)))


def draws(declarations: Mapping[str, tuple[str, str]], count: int) -> dict[str, np.ndarray]:
    """`count` draws of each named (type, expression), along the first axis."""
    filled = " ".join(
        f"array[{count}] {declared} {name}; for (i in 1:{count}) {name}[i] = {expression};"
        for name, (declared, expression) in declarations.items()
    )
    return _bind("", f"generated quantities {{ {filled} }}").constrain(_POINT)

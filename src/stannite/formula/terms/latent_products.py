"""Terms with `mo`, `me` or `mi`: products of columns and of values that depend on parameters."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Component, Datum, Purpose, Reads, Summand
from stannite.formula.stan.expressions import stan_expression
from stannite.formula.syntax.algebra import Term, Terms
from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    Name,
    Number,
    Parentheses,
    RCall,
    Sum,
    Unary,
    bind_arguments,
    column_names,
    show,
    walk,
)
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.context import Arguments, Coefficients, Context, GroupColumn, SpecialKind
from stannite.formula.terms.design import Design, design_matrix, encoding_in, plan_design
from stannite.formula.terms.imputed import Imputed, mi_arguments
from stannite.formula.terms.measurement import me_arguments, true_values
from stannite.formula.terms.monotonic import Monotonic
from stannite.support.errors import FormulaError

_FUNCTIONS: Final = (
    "I",
    "abs",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tanh",
    "inv_logit",
)
LATENT_ARGUMENTS: Final[dict[str, Callable[[RCall], Arguments]]] = {
    "mo": lambda call: Arguments.of(call, ("x",), ("id",)),
    "me": me_arguments,
    "mi": mi_arguments,
}


def _is_latent(expr: Expr) -> bool:
    return any(isinstance(node, RCall) and node.function in LATENT_ARGUMENTS for node in walk(expr))


def _outline(expr: Expr) -> tuple[Expr, list[Expr]]:
    """Put a numbered name in the place of each special call, and of each largest part that holds none."""
    leaves: list[Expr] = []

    def visit(node: Expr) -> Expr:
        match node:
            case Number():
                return node
            case Parentheses() if _is_latent(node):
                return replace(node, inner=visit(node.inner))
            case Unary() if _is_latent(node):
                return replace(node, operand=visit(node.operand))
            case Sum() if _is_latent(node):
                return replace(
                    node, first=visit(node.first), rest=tuple((s, visit(part)) for s, part in node.rest)
                )
            case Binary() if _is_latent(node):
                return replace(node, left=visit(node.left), right=visit(node.right))
            case RCall() if _is_latent(node) and node.function not in LATENT_ARGUMENTS:
                if node.named or node.function not in _FUNCTIONS:
                    hint = f"Around `mo`, `me` and `mi` you can use arithmetic, and {', '.join(_FUNCTIONS)}."
                    raise FormulaError(f"`{show(node)}` is not supported.", node.span, hint)
                return replace(node, positional=(visit(bind_arguments(node, ("x",))["x"]),))
        leaves.append(node)
        return Name(str(len(leaves) - 1), node.span)

    return visit(expr), leaves


def _leaves(product: Term) -> list[Expr]:
    return [leaf for variable in product for leaf in _outline(variable)[1]]


def _design(products: Sequence[Term], context: Context) -> Design:
    """The variables of an interaction come in the order in which these terms first mention them."""
    variables = list(dict.fromkeys(itertools.chain(*products)))
    encodings = {show(v): 1 if _is_latent(v) else encoding_in(context.rows, v) for v in variables}
    return plan_design(Terms(True, tuple(tuple(sorted(p, key=variables.index)) for p in products)), encodings)


class LatentProducts(Component):
    """A coefficient for each column of the design in which the special calls stand as ones."""

    def __init__(self, products: Sequence[Term], context: Context) -> None:
        self._context, self._scope, self._products = context, context.scope, products
        self.parts: dict[object, Component] = {}
        self._data: list[Datum] = []
        self._columns: dict[str, list[tuple[Expr, list[Callable[[bool], str]]]]] = {}
        self._covariates: dict[str, str] = {}
        self.names_of: dict[frozenset[Expr], Sequence[str]] = {}
        design = _design(products, context)
        all_names = iter(design.column_names)
        for term in design.terms:
            names = tuple(itertools.islice(all_names, len(Design(False, (term,)).column_names)))
            self.names_of[frozenset(variable.expr for variable in term)] = names
            if plain := tuple(variable for variable in term if not _is_latent(variable.expr)):
                value = partial(design_matrix, Design(False, (plain,)))
                about = ":".join(show(variable.expr) for variable in plain)
                matrix = self._datum(f"matrix[{self._scope.rows}, {len(names)}]", value, about)
                self._covariates |= {name: f"{matrix}[n, {place}]" for place, name in enumerate(names, 1)}
            for name in names:
                numbers = itertools.count(1)
                outlines = (_outline(variable.expr) for variable in term if _is_latent(variable.expr))
                self._columns[name] = [
                    (outline, [self._leaf(leaf, name, numbers) for leaf in leaves])
                    for outline, leaves in outlines
                ]

    def _datum(self, stan_type: str, value: Callable[[Rows], NDArray[np.float64]], about: str) -> str:
        self._data.append(
            Datum(f"{self._scope.name('Csp')}_{len(self._data) + 1}", stan_type, value, about, True)
        )
        return self._data[-1].name

    def _leaf(self, leaf: Expr, column: str, numbers: Iterator[int]) -> Callable[[bool], str]:
        """Its text for the row `n`, in the model's program or else in a prediction."""
        if not (isinstance(leaf, RCall) and leaf.function in LATENT_ARGUMENTS):
            vector = f"vector[{self._scope.rows}]"
            text = self._datum(vector, lambda rows: rows.evaluator.numeric_variable(leaf), show(leaf)) + "[n]"
        elif leaf.function == "me":
            values, measured = true_values(me_arguments(leaf), self._context)
            self.parts[values] = values
            return partial(values.row, measured)
        elif leaf.function == "mi":
            imputed = self.parts.setdefault(
                leaf, Imputed(mi_arguments(leaf), len(self.parts) + 1, self._context)
            )
            assert isinstance(imputed, Imputed)
            return lambda fitting: imputed.row
        else:
            text = self._monotonic(_arguments(leaf), f"{column}{next(numbers)}").row
        return lambda fitting: text

    def _monotonic(self, arguments: Arguments, label: str) -> Monotonic:
        variable = arguments.given["x"]
        name = show(arguments.given["id"]).strip('"') if "id" in arguments.given else label
        if name not in self.parts:
            number = 1 + sum(isinstance(part, Monotonic) for part in self.parts.values())
            self.parts[name] = Monotonic(variable, number, name, self._context)
        monotonic = self.parts[name]
        assert isinstance(monotonic, Monotonic)
        if monotonic.variable != variable:
            raise arguments.error("id", "can be shared only by terms of one variable")
        monotonic.labels.append(label)
        return monotonic

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def row(self, name: str, fitting: bool = False) -> str:
        """What the coefficient of this name multiplies."""
        factors = [
            _spelled(outline, [leaf(fitting) for leaf in leaves]) for outline, leaves in self._columns[name]
        ]
        return " * ".join(filter(None, [*factors, self._covariates.get(name)]))

    def data(self) -> list[Datum]:
        return self._data

    def summand(self, purpose: Purpose) -> Summand:
        vector = self._scope.name("bsp")
        return Summand(
            rows=[
                f"{vector}[{at}] * {self.row(name, purpose == 'fit')}"
                for at, name in enumerate(self.names, 1)
            ]
        )

    def effects(self) -> Iterator[tuple[str, ...]]:
        for product in self._products:
            shown = (_arguments(leaf).given["x"] if _is_latent(leaf) else leaf for leaf in _leaves(product))
            yield tuple(column_names(shown))


def _spelled(outline: Expr, leaves: Sequence[str]) -> str:
    return stan_expression(outline, lambda name: leaves[int(name.name)])


def _arguments(call: Expr) -> Arguments:
    assert isinstance(call, RCall)
    return LATENT_ARGUMENTS[call.function](call)


def _reads(product: Term) -> Reads:
    reads = Reads()
    for leaf in _leaves(product):
        if not _is_latent(leaf):
            reads += Reads([leaf])
            continue
        arguments = _arguments(leaf)
        values = [] if arguments.call.function == "mi" else arguments.exprs("x", "sdx")
        reads += Reads(values, [*arguments.grouping("gr"), *arguments.grouping("idx")])
    return reads


def _built(context: Context) -> list[LatentProducts]:
    return context.shared((LatentProducts, context.scope), list)


def _build(products: Sequence[Term], context: Context) -> list[Component]:
    terms = LatentProducts(products, context)
    _built(context).append(terms)
    about = "coefficients of terms with mo, me or mi"
    return [Coefficients("bsp", terms.names, context.scope, about), *terms.parts.values(), terms]


def _group_columns(products: Sequence[Term], context: Context) -> Iterator[GroupColumn]:
    """They share the simplex, or the true values, of the same term outside the group term."""
    for product in products:
        terms = next((terms for terms in _built(context) if frozenset(product) in terms.names_of), None)
        if terms is None:
            message = (
                f"To vary by group, `{':'.join(map(show, product))}` must also stand outside the group term."
            )
            raise FormulaError(message, product[0].span)
        yield from (GroupColumn(name, terms.row(name)) for name in terms.names_of[frozenset(product)])


LATENT_PRODUCTS: Final = SpecialKind(_reads, _build, _group_columns)

"""Simplification keeps values, and proves of indexes only what is true."""

import itertools
import operator
import random

import numpy as np
import pytest

from stannite.ir.buffer import Buffer, is_in_range, load, unflatten
from stannite.ir.expr import INT, REAL, Const, Var, wrap
from stannite.ir.interpret import Interpreter
from stannite.ir.speculate import speculate
from stannite.support.errors import InternalError

N = Var("n", INT)
OUTER = Var("i", INT, N)
INNER = Var("j", INT, OUTER + 1)
POINTS = [(n, i, j) for n in range(5) for i in range(n) for j in range(i + 1)]


def evaluate(expr, point, arrays=None):
    interpreter = Interpreter(arrays)
    interpreter.values.update(zip((N, OUTER, INNER), point, strict=True))
    return interpreter.evaluate(expr)


def random_integer(rng, depth):
    """An expression, and its value at each of the points."""
    if not depth:
        number = rng.randint(-2, 3)
        return rng.choice(
            [
                *zip((N, OUTER, INNER), np.array(POINTS).T, strict=True),
                (wrap(number), np.full(len(POINTS), number)),
            ]
        )
    combine = rng.choice([operator.add, operator.sub, operator.sub, operator.mul])
    operands = [random_integer(rng, rng.randrange(depth)) for _ in range(2)]
    return tuple(map(combine, *operands))


def test_comparisons_are_decided_only_where_they_always_hold():
    rng, decided = random.Random(1), 0
    for _, compare in itertools.product(range(300), (operator.lt, operator.le)):
        expr, expected = map(compare, random_integer(rng, 2), random_integer(rng, 2))
        assert [evaluate(expr, point) for point in POINTS] == expected.tolist()
        decided += isinstance(expr, Const)
    assert decided > 100


def test_equal_sums_are_one_node():
    assert (OUTER + 1) * 2 - N - 2 is OUTER - N + OUTER


def test_bounds_of_loops_prove_indexes():
    rows = Buffer("rows", REAL, (N,))
    proved = [
        is_in_range(load(rows, [at]))
        for at in (INNER, N - 1 - INNER, OUTER - INNER, OUTER + 1, OUTER + INNER, 0)
    ]
    assert proved == [True, True, True, False, False, False]


def test_division_truncates_and_is_total():
    assert [evaluate(expr, (-7, 2, 0)) for expr in (N // OUTER, N % OUTER, N // INNER, N % INNER)] == [
        -3,
        -1,
        -7,
        0,
    ]


def test_a_matrix_read_as_a_vector_needs_no_division():
    matrix = Buffer("matrix", REAL, (N, wrap(3)))
    assert matrix.position(unflatten(OUTER, matrix.shape)) is OUTER


def test_the_interpreter_catches_an_index_that_speculation_would_clamp():
    beyond, arrays = load(Buffer("rows", REAL, (N,)), [OUTER + 1]), {"rows": np.array([5.0, 6.0])}
    assert [evaluate(speculate(beyond), (2, i, 0), arrays) for i in range(2)] == [6, 6]
    with pytest.raises(InternalError, match="outside rows"):
        evaluate(beyond, (2, 1, 0), arrays)

"""Replaces a column by its sufficient statistics, so that rows which differ only there can be deduplicated.

A sum of quadratics in that column depends only on the count, the mean and the variance of its values. Two rows
at the mean plus and minus one standard deviation, with half the count each, have the same three.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array
from stannite.ir.elementary import fabs, is_finite, sqrt
from stannite.ir.expr import ADD, DIV, MUL, NEG, REAL, SELECT, SUB, Apply, Expr, select
from stannite.ir.stmt import Accumulate, For, Stmt, walk


class Summarized(NamedTuple):
    column: Buffer
    is_linear: bool  # then the mean alone will do


def summarizable(loops: Sequence[For], columns: Iterable[Buffer]) -> Iterator[Summarized]:
    """The columns that reach nothing but sums over the rows, and those as at most their square."""
    for column in columns:
        if column.kind is REAL and len(column.shape) == 1:
            degree = max(_degree_in(loop, column) for loop in loops)
            if degree <= 2:
                yield Summarized(column, is_linear=degree < 2)


def is_sum_over(loop: For, stmt: Stmt) -> bool:
    """Whether a statement within the loop adds to an element that its iterations share."""
    return (
        isinstance(stmt, Accumulate)
        and stmt.buffer in loop.effects.accumulates
        and loop.index not in stmt.index
    )


def _degree_in(loop: For, column: Buffer) -> float:
    """Infinite for anything but a polynomial."""
    degrees: dict[Expr, float] = {load(column, [loop.index]): 1}

    def degree(expr: Expr) -> float:
        if expr not in degrees:
            degrees[expr] = _degree_of(expr, [*map(degree, expr.args)]) if column in expr.free else 0
        return degrees[expr]

    highest = 0.0
    for stmt in walk(loop.body):
        others = stmt.exprs
        if isinstance(stmt, Accumulate) and is_sum_over(loop, stmt):
            highest, others = max(highest, degree(stmt.value)), stmt.index
        if any(map(degree, others)):
            return math.inf
    return highest


def _degree_of(expr: Expr, operands: list[float]) -> float:
    op = expr.op if isinstance(expr, Apply) else None
    if op is MUL:
        return sum(operands)
    if op in (ADD, SUB, NEG) or (op is DIV and not operands[1]) or (op is SELECT[REAL] and not operands[0]):
        return max(operands)
    return math.inf if any(operands) else 0


def fill_with_pairs(
    pairs: Array, summarized: Summarized, classes: Buffer, first: Buffer, counts: Buffer
) -> None:
    """`classes` numbers each row's pair. `first` and `counts` give each member of a pair its class's own."""
    builder, column = pairs.builder, summarized.column
    (size,) = pairs.buffer.shape

    def class_means(name: str, term: Callable[[Expr, Expr], Expr]) -> Array:
        """Of a term in the column's value and the number of its pair."""
        means = builder.array([size // 2], name=name)
        with builder.loop(size // 2) as each:
            means[each] = 0.0
        with builder.loop(*classes.shape) as row:
            pair = load(classes, [row])
            means.add_at(pair, term(load(column, [row]), pair) / load(counts, [2 * pair]))
        return means

    def origin(pair: Expr) -> Expr:
        """Measured from the first row of its class, a large mean costs no digits."""
        return _finite_or_zero(load(column, [load(first, [2 * pair])]))

    def deviation(value: Expr, pair: Expr) -> Expr:
        return value - origin(pair) - shifts[pair]

    shifts = class_means("shifts", lambda value, pair: value - origin(pair))
    with builder.loop(size) as place:
        pairs[place] = origin(place // 2) + shifts[place // 2]
    if summarized.is_linear:
        return
    # In units of their mean size, no deviation's square overflows or vanishes.
    units = class_means("units", lambda value, pair: fabs(deviation(value, pair)))
    variances = class_means("variances", lambda value, pair: (z := deviation(value, pair) / units[pair]) * z)
    with builder.loop(size) as place:
        # There is none in a class of equal values, or in one whose mean is infinite.
        spread = _finite_or_zero(units[place // 2] * sqrt(variances[place // 2]))
        pairs.add_at(place, select((place % 2).eq(0), -spread, spread))


def _finite_or_zero(value: Expr) -> Expr:
    return select(is_finite(value), value, 0.0)

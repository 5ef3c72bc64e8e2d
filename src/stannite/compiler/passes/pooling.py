"""Lets rows be collapsed although one column differs, such as a normal response or a weight.

A sum of quadratics in that column depends only on the count, the mean and the variance of its values. Two rows
at the mean plus and minus one standard deviation, with half the count each, have the same three.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array
from stannite.ir.elementary import sqrt
from stannite.ir.expr import ADD, DIV, MUL, NEG, REAL, SELECT, SUB, Apply, Expr, select
from stannite.ir.stmt import Accumulate, For, Stmt, walk


class Pooled(NamedTuple):
    column: Buffer
    is_linear: bool  # then the mean alone will do


def poolable(loops: Sequence[For], columns: Iterable[Buffer]) -> Iterator[Pooled]:
    """The columns that reach nothing but sums over the rows, and those as at most their square."""
    for column in columns:
        if column.kind is REAL and len(column.shape) == 1:
            degree = max(_degree_in(loop, column) for loop in loops)
            if degree <= 2:
                yield Pooled(column, is_linear=degree < 2)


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


def fill_with_pairs(pairs: Array, pooled: Pooled, classes: Buffer, first: Buffer, counts: Buffer) -> None:
    """`classes` numbers each row's pair. `first` and `counts` give each member of a pair its class's own."""
    builder, column = pairs.builder, pooled.column
    (size,) = pairs.buffer.shape
    # Measured from the first row of its class, a large mean costs no digits.
    shifts, variances = (builder.array([size // 2], name=name) for name in ("shifts", "variances"))

    def origin(pair: Expr) -> Expr:
        return load(column, [load(first, [2 * pair])])

    def add_mean(means: Array, term: Callable[[Expr, Expr], Expr]) -> None:
        with builder.loop(*classes.shape) as row:
            pair = load(classes, [row])
            means.add_at(pair, term(load(column, [row]) - origin(pair), pair) / load(counts, [2 * pair]))

    with builder.loop(size // 2) as pair:
        shifts[pair] = variances[pair] = 0.0
    add_mean(shifts, lambda distance, _: distance)
    if not pooled.is_linear:
        add_mean(variances, lambda distance, pair: (deviation := distance - shifts[pair]) * deviation)
    with builder.loop(size) as place:
        spread = sqrt(variances[place // 2]) * select((place % 2).eq(0), -1.0, 1.0)
        pairs[place] = origin(place // 2) + (shifts[place // 2] + spread)

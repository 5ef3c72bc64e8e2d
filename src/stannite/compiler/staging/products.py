"""Recognizes the product of a table's row and a vector, whose time is that of reading the table."""

from collections.abc import Iterable
from typing import Final

from stannite.compiler.staging.frame import SharedData
from stannite.ir.buffer import Load
from stannite.ir.expr import REAL, Apply, Expr, Var, linear_form, nodes
from stannite.ir.stmt import Accumulate, For, Let

_MOST_STEPS_FOR_A_TERM: Final = 3


def products_in(outer: For, inner: For, shared: SharedData) -> int:
    """How many sums the inner loop has, if it only multiplies a row of the data and adds that up for the row."""
    sums = [stmt for stmt in inner.body if isinstance(stmt, Accumulate) and not stmt.buffer.shape]
    moving = [x for x in nodes(each for stmt in inner.body for each in stmt.exprs) if inner.index in x.free]
    steps = sum(x.op.cost for x in moving if isinstance(x, Apply) and x.kind is REAL)
    is_product = (
        all(isinstance(stmt, Let) or stmt in sums for stmt in inner.body)
        and inner.effects.writes.isdisjoint(outer.effects.writes)
        and steps <= _MOST_STEPS_FOR_A_TERM * len(sums)
        and bool(_elements(moving, outer.index, inner.index, shared))
    )
    return len(sums) * is_product


def lies_by_rows(terms: Iterable[Expr], row: Var, column: Var, shared: SharedData) -> bool:
    """Whether they read tables, each of which has a row's elements next to each other."""
    elements = _elements(terms, row, column, shared)
    return bool(elements) and all(follows(one.buffer.position(one.args), column) for one in elements)


def follows(position: Expr, index: Var) -> bool:
    return linear_form(position)[0].get(index) == 1


def _elements(terms: Iterable[Expr], row: Var, column: Var, shared: SharedData) -> list[Load]:
    return [
        x for x in nodes(terms) if isinstance(x, Load) and shared.holds(x.buffer) and {row, column} <= x.free
    ]

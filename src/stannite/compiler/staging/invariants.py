"""Loop-invariant code motion and tabulation: a device works out a loop's costly terms once for a chain.

A term that the row does not affect becomes a scalar. One that the row affects only through one integer of the
data, as a count does `lgamma(y[n] + phi)`, becomes a table over that integer's range.
"""

from dataclasses import replace
from functools import cache
from typing import Final, NamedTuple

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.staging.frame import SharedData
from stannite.compiler.staging.grouping import Preparation
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import COSTLY, INT, REAL, Apply, Expr, Var, maximum, minimum, nodes, select
from stannite.ir.rewrite import Rewriter, substitute
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Alloc, Block, For, Let, Store

_WORTH_A_TABLE: Final = 40


class Invariants(NamedTuple):
    scalars: Block  # and the tables' allocations
    tables: list[For]  # parallel loops that fill them
    loop: For


def move_invariants(loop: For, shared: SharedData, preparation: Preparation) -> Invariants:
    tabulator = _Tabulator(loop, shared, preparation)
    loop = replace(loop, body=tabulator.block(loop.body))
    mover = _InvariantMover(loop)
    loop = replace(loop, body=mover.block(loop.body))
    allocations, fills = tabulator.tables()
    return Invariants((*mover.lets, *allocations), fills, loop)


class _InvariantMover(Rewriter):
    def __init__(self, loop: For) -> None:
        super().__init__()
        self.changing = changing_in(loop)
        self.lets: list[Let] = []

    def node(self, expr: Expr) -> Expr:
        if expr.kind is not REAL or not self.changing.isdisjoint(expr.free):
            return super().node(expr)
        if not any(isinstance(node, Apply) and node.op.cost >= COSTLY for node in nodes([expr])):
            return expr
        self.lets.append(Let(var := Var("invariant", REAL), speculate(expr)))
        return var


class _Range(NamedTuple):
    """Where the values are further apart than there are rows, a table has an entry for each row instead."""

    lowest: Expr
    length: Expr
    by_value: Expr


class _Tabulator(Rewriter):
    def __init__(self, loop: For, shared: SharedData, preparation: Preparation) -> None:
        super().__init__()
        self.loop, self.shared, self.preparation = loop, shared, preparation
        self.changing = changing_in(loop)
        self.terms: dict[Load, dict[Buffer, Expr]] = {}
        self.causes, self.range_of = cache(self._causes), cache(self._range_of)

    def _is_key(self, expr: Expr) -> bool:
        return (
            isinstance(expr, Load)
            and expr.kind is INT
            and expr.args == (self.loop.index,)
            and self.shared.holds(expr.buffer)
            and expr.buffer.shape[0] is self.loop.count
        )

    def _causes(self, expr: Expr) -> frozenset[object]:
        """The keys, and the other changing things, through which it differs from row to row."""
        if self._is_key(expr):
            return frozenset([expr])
        if self.changing.isdisjoint(expr.free):
            return frozenset()
        own = [expr.buffer] if isinstance(expr, Load) else [expr]
        return frozenset(self.changing.intersection(own)).union(*map(self.causes, expr.args))

    def node(self, expr: Expr) -> Expr:
        key, *others = self.causes(expr) or [None]
        if others or expr.kind is not REAL or not isinstance(key, Load):
            return super().node(expr)
        varying = [node for node in nodes([expr]) if isinstance(node, Apply) and self.causes(node)]
        if sum(node.op.cost for node in varying) < _WORTH_A_TABLE:
            return expr
        lowest, length, by_value = self.range_of(key)
        table = Buffer("table", REAL, (length,))
        self.terms.setdefault(key, {})[table] = expr
        return load(table, (select(by_value, key - lowest, self.loop.index),))

    def _range_of(self, key: Load) -> _Range:
        builder, rows = self.preparation.builder, maximum(self.loop.count, 0)
        lowest, highest = builder.cell(2**62, "lowest"), builder.cell(-(2**62), "highest")
        with builder.loop(rows) as row:
            lowest.set(minimum(lowest.get(), load(key.buffer, (row,))))
            highest.set(maximum(highest.get(), load(key.buffer, (row,))))
        span = select(rows > 0, highest.get() - lowest.get() + 1, 0)
        return _Range(*map(self.preparation.once, (lowest.get(), minimum(span, rows), span <= rows)))

    def tables(self) -> tuple[Block, list[For]]:
        fills = []
        for key, terms in self.terms.items():
            lowest, length, by_value = self.range_of(key)
            entry = Var("i", INT, length)
            value = select(by_value, lowest + entry, load(key.buffer, (entry,)))
            stores = [
                Store(table, (entry,), speculate(substitute(term, {key: value})))
                for table, term in terms.items()
            ]
            fills.append(For(entry, tuple(stores), self.loop.spans, parallel=True))
        return tuple(Alloc(table) for terms in self.terms.values() for table in terms), fills

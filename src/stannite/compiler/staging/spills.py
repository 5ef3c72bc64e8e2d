"""Has a loop store, for each row, what the second pass of a segmented sum cannot work out again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.staging.patterns import Entry, Pattern, counts_of
from stannite.ir.buffer import Buffer, load
from stannite.ir.expr import MUL, NEG, REAL, Apply, Expr, Index, Var, is_op, nodes, real, wrap
from stannite.ir.rewrite import clone
from stannite.ir.stmt import Alloc, Block, For, If, Stmt, Store

CHEAP: Final = 2  # the cost of an operation that the second pass may repeat


class Spills:
    def __init__(self, loop: For, changing: set[Var | Buffer]) -> None:
        self.loop = loop
        self.changing = changing
        self.allocations: list[Stmt] = []
        self.before: dict[Stmt, list[Stmt]] = defaultdict(list)
        self.clearing: list[Stmt] = []
        self.removed: set[Stmt] = set()

    def terms(self, pattern: Pattern, entries: Sequence[Entry], in_order: bool) -> list[Expr]:
        """What each sum gains in an iteration, in terms of loop indexes and memory that outlasts the loop."""
        self.removed.update(entry.stmt for entry in entries)
        if pattern.columns and all(len(entry.loops) == len(entry.path) for entry in entries):
            return [self._factored(entry, entry.stmt.value) for entry in entries]
        rest = tuple(loop.index for loop in entries[0].loops)

        def place(number: int, row: Index = rest) -> Index:
            """Where the second pass reads rows in another order, the values of one row lie side by side."""
            return (*row, wrap(number)) if in_order else (wrap(number), *row)

        spill = self._allocate(place(len(entries), counts_of(entries[0].loops)))
        for number, entry in enumerate(entries):
            self.before[entry.stmt].append(Store(spill, place(number), entry.stmt.value))
            if len(entry.loops) < len(entry.path):
                clearing: Stmt = Store(spill, place(number), real(0.0))
                for loop in entry.loops[:0:-1]:
                    clearing = replace(loop, body=(clearing,))
                self.clearing.extend(clone([clearing]))
        return [load(spill, place(number)) for number in range(len(entries))]

    def _allocate(self, shape: Index) -> Buffer:
        self.allocations.append(Alloc(buffer := Buffer("spill", REAL, shape)))
        return buffer

    def _can_repeat(self, entry: Entry, expr: Expr) -> bool:
        lost = self.changing - {loop.index for loop in entry.loops}
        return lost.isdisjoint(expr.free) and all(
            node.op.cost <= CHEAP for node in nodes([expr]) if isinstance(node, Apply)
        )

    def _factored(self, entry: Entry, expr: Expr) -> Expr:
        loops = entry.loops
        inner = [changing_in(loop) for loop in loops]
        depth = max(
            (depth for depth, names in enumerate(inner) if not names.isdisjoint(expr.free)), default=0
        )
        if depth and self._can_repeat(entry, expr):
            return expr
        if depth and isinstance(expr, Apply) and (is_op(expr, NEG) or is_op(expr, MUL)):
            repeatable = [self._can_repeat(entry, arg) for arg in expr.args]
            if repeatable.count(False) <= 1:
                return expr.op(*[self._factored(entry, arg) for arg in expr.args])
        if not expr.args and self._can_repeat(entry, expr):
            return expr
        index = tuple(loop.index for loop in loops[: depth + 1])
        store: Stmt = Store(spill := self._allocate(counts_of(loops[: depth + 1])), index, expr)
        for loop in loops[depth + 1 :]:
            runs = loop.count > 0
            store = If(runs, (store,))
        self.before[(*loops, entry.stmt)[depth + 1]].append(store)
        return load(spill, index)

    def rewrite(self, stmt: Stmt) -> Block:
        blocks = [tuple(new for inner in block for new in self.rewrite(inner)) for block in stmt.blocks]
        if stmt is self.loop:
            blocks = [(*self.clearing, *blocks[0])]
        return (*self.before.get(stmt, ()), *(() if stmt in self.removed else (stmt.with_blocks(blocks),)))

"""Takes the recurrences that the data fix, such as a running position, out of the loops that carry them.

A counter that rises evenly becomes a formula. Any other becomes a table that `prepare` fills, with an entry for each
iteration, and so does the number of rounds of a `while` on the data.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Final

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.exports import Exports
from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.passes.pins import pin
from stannite.compiler.scans.windows import elements, is_small
from stannite.compiler.series.loops import change_outermost
from stannite.ir.buffer import Buffer, load
from stannite.ir.expr import INT, ONE, ZERO, Expr, Index, Kind, Var, maximum
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, flat_map
from stannite.ir.speculate import is_safe_anywhere, speculate
from stannite.ir.stmt import Accumulate, Alloc, Block, For, If, Let, Repeat, Stmt, Store, Write, walk

_MOST_AXES: Final = 2


def tabulate_counters(program: Program) -> Program:
    exports, body = Exports("counters"), program.body
    # A `while` that has become a counted loop gives an axis to the table of one inside it.
    while (counted := _Tables(Inspector(body, program.state), exports).with_counted_rounds()) != body:
        body = counted
    varying = Inspector(body, program.state).variation.varying

    def simplified(loop: For) -> Block | None:
        found = _counters_of(loop, varying)
        return flat_map([pin(loop, found)], lambda stmt: _with_formulas(stmt, found)) if found else None

    final_reads: dict[For, list[Let]] = {}

    def with_final_values(loop: For) -> Block | None:
        """Once the loop no longer writes its counters, these statements give them their last values."""
        if not (found := _counters_of(loop, varying)):
            return None
        places = [(each, index) for each in filter(is_small, found) for index in elements(each)]
        reads = final_reads[loop] = [Let(Var(each.name, each.kind), load(each, at)) for each, at in places]
        return (loop, *reads, *(Store(*place, read.var) for place, read in zip(places, reads, strict=True)))

    body = change_outermost(change_outermost(body, simplified), with_final_values)
    if final_reads:
        body = _Tables(Inspector(body, program.state), exports).without_counters(final_reads)
    return program if body == program.body else exports.added_to(replace(program, body=body))


def _counters_of(loop: For, varying: Collection[Var | Buffer]) -> list[Buffer]:
    if loop.parallel or loop.effects.ordered:
        return []
    written = dict.fromkeys(each.buffer for each in walk(loop.body) if isinstance(each, Write))
    return [each for each in written if each in loop.effects.uses and each not in varying]


def _with_formulas(loop: Stmt, counters: Sequence[Buffer]) -> Block:
    """Substitutes the induction variables, to which each iteration adds the same."""
    if not isinstance(loop, For):
        return (loop,)
    before: list[Stmt] = []
    after: list[Stmt] = []
    for cell in counters:
        writes, changing = [stmt for stmt in loop.body if cell in stmt.effects.writes], changing_in(loop)
        steps = [x.value for x in writes if isinstance(x, Accumulate) and changing.isdisjoint(x.value.free)]
        if cell.shape or cell.kind is not INT or not writes or len(steps) < len(writes):
            continue
        start, stride = Var(cell.name, INT), sum(steps, ZERO)
        value, reader, body = start + loop.index * speculate(stride), _CellReader(cell), list[Stmt]()
        for stmt in loop.body:
            if isinstance(stmt, Accumulate) and stmt.buffer is cell:
                value += stmt.value
            else:
                reader.value = value
                body += reader.stmt(stmt)
        before.append(Let(start, load(cell)))
        after.append(Store(cell, (), start + maximum(loop.count, 0) * speculate(stride)))
        loop = loop.with_blocks([tuple(body)])
    return (*before, loop, *after)


class _CellReader(Rewriter):
    """Gives the pinned reads of a cell a value."""

    def __init__(self, cell: Buffer) -> None:
        super().__init__()
        self.read = load(cell)
        self.value: Expr = ZERO

    def stmt(self, stmt: Stmt) -> Block:
        if isinstance(stmt, Let) and stmt.value is self.read:
            self.values[stmt.var] = self.value
            return ()
        return super().stmt(stmt)


class _Tables:
    """Replaces statements of a body by others that read what an inspector's probes have stored."""

    def __init__(self, inspector: Inspector, exports: Exports) -> None:
        self.inspector, self.exports = inspector, exports
        self.probes: dict[Stmt, Block] = defaultdict(tuple)
        self.changed: dict[Stmt, Block] = {}

    def with_counted_rounds(self) -> Block:
        inspector = self.inspector
        for loop in walk(inspector.body):
            if isinstance(loop, Repeat) and self._is_reached(loop) and inspector.is_exact(loop):
                is_outermost = all(isinstance(around, If) for around in inspector.paths[loop])
                if (loop.may_never_end or is_outermost) and not inspector.variation.varying.isdisjoint(
                    loop.effects.writes
                ):
                    table, index = self._table(loop, INT)
                    self.probes[loop] += (Store(table, index, ZERO),)
                    self.probes[loop.body[0]] += (Accumulate(table, index, ONE),)
                    rounds = Var("i", INT, load(replace(table, readonly=True), index))
                    self.changed[loop] = (For(rounds, loop.body, loop.spans),)
        return self._finish()

    def without_counters(self, final_reads: Mapping[For, Sequence[Let]]) -> Block:
        for loop, reads in final_reads.items():
            if self._is_reached(loop.body[0]):
                found = _counters_of(loop, self.inspector.variation.varying)
                small = [each for each in found if is_small(each)]
                large = [each for each in found if each not in small and self._is_seen(loop, each)]
                self._take_out((*loop.body, *reads), small, large)
        return self._finish()

    def _is_axis(self, stmt: Stmt) -> bool:
        return isinstance(stmt, For) and self.inspector.is_shared(stmt.count) and is_safe_anywhere(stmt.count)

    def _is_reached(self, stmt: Stmt) -> bool:
        """Whether a table can have an entry for each time that it runs."""
        path = self.inspector.paths[stmt]
        loops = [each for each in path if not isinstance(each, If)]
        return (
            len(loops) <= _MOST_AXES
            and all(map(self._is_axis, loops))
            and all(map(self.inspector.is_exact, path))
        )

    def _is_seen(self, loop: For, array: Buffer) -> bool:
        reads = (each for each in walk(loop.body) if any(array in expr.free for expr in each.exprs))
        return all(isinstance(x, Let) and self._is_reached(x) and self.inspector.is_exact(x) for x in reads)

    def _table(self, stmt: Stmt, kind: Kind) -> tuple[Buffer, Index]:
        loops = [each for each in self.inspector.paths[stmt] if isinstance(each, For)]
        table = self.exports.export(Buffer("table", kind, tuple(loop.count for loop in loops) or (ONE,)))
        return table.buffer, tuple(loop.index for loop in loops) or (ZERO,)

    def _before(self, stmt: Stmt, element: Expr) -> Expr:
        """The value that it has when the statement is about to run."""
        table, index = self._table(stmt, element.kind)
        self.probes[stmt] += (Let(var := Var("counter", element.kind), element), Store(table, index, var))
        return load(replace(table, readonly=True), index)

    def _take_out(self, block: Block, small: Sequence[Buffer], large: Sequence[Buffer]) -> None:
        """The writes to a large array stay, for `hoist` to move."""
        for stmt in block:
            touched = [each for each in (*small, *large) if each in stmt.effects.touches]
            inner = [each for nested in stmt.blocks for each in nested]
            if not touched:
                continue
            if isinstance(stmt, Write):
                self.changed |= {stmt: ()} if stmt.buffer in small else {}
            elif isinstance(stmt, Let) and self.inspector.is_exact(stmt):
                self.changed[stmt] = (Let(stmt.var, self._before(stmt, stmt.value)),)
            elif inner and self._is_reached(inner[0]):
                self._take_out(tuple(inner), small, large)
            else:
                copies = {each: replace(each) for each in touched if each in small}
                stores = [
                    Store(copy, index, self._before(stmt, load(each, index)))
                    for each, copy in copies.items()
                    for index in elements(each)
                ]
                self.changed[stmt] = (
                    *map(Alloc, copies.values()),
                    *stores,
                    *Rewriter(buffers=copies).stmt(stmt),
                )

    def _finish(self) -> Block:
        if self.probes:
            self.exports.builder.append(*self.inspector.run(self.probes))
        return self._replaced(self.inspector.body) if self.changed else self.inspector.body

    def _replaced(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if stmt in self.changed:
                result += self.changed[stmt]
            else:
                result.append(stmt.with_blocks([self._replaced(inner) for inner in stmt.blocks]))
        return tuple(result)

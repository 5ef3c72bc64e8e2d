"""Flattens a ragged nest of parallel loops into one loop over all its rows, with a table of each row's owner.

Rows that lie end to end in the data are then read in order, and a long series keeps no work-item to itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.series.distribution import EndToEnd, distribute
from stannite.compiler.series.findings import Axis, Finding, Table
from stannite.compiler.series.loops import change_outermost
from stannite.compiler.series.questions import Inspected
from stannite.ir.buffer import Buffer, load
from stannite.ir.derivatives import skip_zero_adjoint
from stannite.ir.expr import INT, REAL, Apply, Expr, Var
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, clone, substitute
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Alloc, Block, For, Stmt, Store


def flatten_rows(program: Program, loops: Sequence[Inspected], findings: Sequence[Finding]) -> Program:
    wanted = {
        one.loop.index: (one, found.axes) for one, found in zip(loops, findings, strict=True) if found.axes
    }

    def flattened(loop: For) -> Block | None:
        return _flattened(loop, *wanted[loop.index]) if loop.index in wanted else None

    return replace(program, body=change_outermost(program.body, flattened)) if wanted else program


def _flattened(loop: For, one: Inspected, axes: Sequence[Axis]) -> Block | None:
    layouts: dict[Expr, EndToEnd] = {}
    owners: dict[Expr, Buffer] = {}
    for length, (number, base, size) in zip(one.lengths, axes, strict=True):
        total = load(one.table(Table.TOTAL, number=number), (0,)) if size is None else one.sizes[size]
        first = load(one.table(Table.FIRSTS, (loop.count,), number), (loop.index,))
        layouts[length] = EndToEnd(total, first if base is None else one.bases[base])
        owners[length] = one.table(Table.OWNERS, (total,), number)

    def spreads(stmt: Stmt) -> bool:
        return isinstance(stmt, For) and stmt.parallel and stmt.count in layouts

    body = [
        new for stmt in loop.body for new in (_Invariants(stmt, loop).moved() if spreads(stmt) else [stmt])
    ]
    parts = [tuple(run) for _, run in groupby(body, key=lambda stmt: stmt if spreads(stmt) else None)]
    if (distributed := distribute(replace(loop, body=tuple(body)), parts, layouts)) is None:
        return None
    result = list(distributed.tables)
    for old, part in zip(parts, distributed.parts, strict=True):
        if not spreads(old[0]):
            result += clone([replace(loop, body=part)])
            continue
        (inner,) = part
        assert isinstance(inner, For)
        row = Var("i", INT, layouts[inner.count].total)
        owner = {loop.index: load(owners[inner.count], (row,))}
        step = row - substitute(layouts[inner.count].start, owner)  # type: ignore[arg-type]
        spans = tuple(dict.fromkeys(loop.spans + inner.spans))
        result.append(For(row, clone(inner.body, {**owner, inner.index: step}), spans, parallel=True))  # type: ignore[dict-item]
    return tuple(result)


class _Invariants(Rewriter):
    """What is the same for all the rows of an owner is worked out once, and gathers their adjoints."""

    def __init__(self, inner: Stmt, outer: For) -> None:
        super().__init__()
        assert isinstance(inner, For)
        self.inner, self.with_row, self.with_owner = inner, changing_in(inner), changing_in(outer)
        self.stmts: list[Stmt] = []

    def moved(self) -> Block:
        loop = self.inner.with_blocks([self.block(self.inner.body)])
        return (*self.stmts, loop)

    def node(self, expr: Expr) -> Expr:
        if expr.kind is not REAL or not isinstance(expr, Apply) or not self.with_row.isdisjoint(expr.free):
            return super().node(expr)
        if self.with_owner.isdisjoint(expr.free):
            return expr
        cell = Buffer("term", REAL)
        # An owner may have no rows, or none that takes the branch.
        self.stmts += [Alloc(cell), Store(cell, (), skip_zero_adjoint(speculate(expr)))]
        return load(cell)

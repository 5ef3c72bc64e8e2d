"""Spreads the inner loops of a parallel loop over a device, where its own iterations are too few or too long.

The loop is cut at each such inner loop, and what crosses a cut goes through a table with a row for each iteration.
An inner loop with sums is cut into slices, whose partial sums the next part adds up in order.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Final

from stannite.compiler.jobs import Spread
from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.propagate import propagate
from stannite.compiler.passes.prune import prune
from stannite.compiler.scans.splitting import split_recurrences
from stannite.compiler.staging.chunks import Element, ceil_div, safe_index, sums_of
from stannite.compiler.staging.frame import SharedData, Tasks
from stannite.compiler.staging.products import lies_by_rows, products_in
from stannite.compiler.staging.scans import MOST_LANES, scan_by_one_group, scan_of
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import (
    INT,
    REAL,
    Apply,
    Expr,
    Index,
    Var,
    convert,
    known,
    maximum,
    minimum,
    nodes,
    select,
    wrap,
)
from stannite.ir.rewrite import Rewriter, clone, flat_map
from stannite.ir.speculate import is_safe_anywhere, speculate
from stannite.ir.stmt import Accumulate, Alloc, Block, For, Let, Stmt, Store, effects_of, walk

_ENOUGH_TASKS: Final = 1 << 17
_ENOUGH_PRODUCTS: Final = 1 << 16  # tasks: with their many sums, a large device holds no more at once
_MOST_SLICES: Final = 256
_WORTH_A_TABLE: Final = 8  # additions
_WORTH_A_LAUNCH: Final = 64
_SUMS_FOR_A_TASK: Final = 4  # of a product: only many reads at once use the memory's whole bandwidth


def is_spreadable(stmt: Stmt, shared: SharedData) -> bool:
    """Whether it is a parallel inner loop, of one length in all iterations, that adds only to fixed places."""
    return (
        isinstance(stmt, For)
        and stmt.parallel
        and _is_fixed(shared, stmt.count)
        and not sums_of(stmt).scattered
    )


def _is_fixed(shared: SharedData, *sizes: Expr) -> bool:
    return shared.decide(*sizes) and all(map(is_safe_anywhere, sizes))


class _ByIteration(Rewriter):
    def __init__(self, loop: For, crossing: list[Var | Buffer]) -> None:
        super().__init__()
        self.index = loop.index
        self.tables = {
            each: Buffer(
                each.name, each.kind, (loop.count, *(each.shape if isinstance(each, Buffer) else ()))
            )
            for each in crossing
        }

    def stmt(self, stmt: Stmt) -> Block:
        if stmt.defines not in self.tables:
            return super().stmt(stmt)
        if isinstance(stmt, Let):
            self.values[stmt.var] = load(self.tables[stmt.var], (self.index,))
            return (Store(self.tables[stmt.var], (self.index,), self.expr(stmt.value)),)
        return ()

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer in self.tables:
            return self.tables[buffer], (self.index, *self.exprs(index))
        return super().place(buffer, index)


def spread_inner_loops(
    loop: For, how: Spread, shared: SharedData, once: Callable[[Expr], Expr], *, large_tables: bool
) -> list[Stmt | Tasks]:
    """Allocations, parallel loops and scans that do in turn what the loop does."""
    if not how or loop.effects.guards:
        return [loop]
    body = prune(propagate(split_recurrences(loop.body))) if how is Spread.SCANS else loop.body
    scans = {
        stmt: scan
        for stmt in body
        if how is Spread.SCANS
        and isinstance(stmt, For)
        and _is_fixed(shared, stmt.count)
        and (scan := scan_of(stmt))
    }
    body = tuple(x for each in body for x in (_pinned(loop, each) if is_spreadable(each, shared) else [each]))
    cuts = {*scans, *(stmt for stmt in body if is_spreadable(stmt, shared))}
    builder, parts = Builder(), list[Block]()
    sliced: dict[Stmt, For] = {}
    together: dict[Stmt, int] = {}
    for stmt in body:
        if isinstance(stmt, For) and stmt in cuts and stmt not in scans:
            products = products_in(loop, stmt, shared)
            streams = products and large_tables
            together[stmt] = max(_SUMS_FOR_A_TASK // products, 1) if streams else 1
            tasks = wrap(_ENOUGH_PRODUCTS if streams else _ENOUGH_TASKS)
            most = minimum(tasks // maximum(ceil_div(loop.count, together[stmt]), 1), _MOST_SLICES)
            terms = (each for inner in stmt.body for each in inner.exprs)
            by_rows = bool(products) and lies_by_rows(terms, loop.index, stmt.index, shared)
            sliced[stmt], folds = _in_slices(builder, loop, stmt, most, once, by_rows=by_rows)
            body = _replaced(body, stmt, folds)
    for _, run in groupby(body, key=lambda stmt: stmt if stmt in cuts else None):
        parts.append(tuple(run))
    used = [effects_of(sliced.get(stmt, stmt) for stmt in part).touches for part in parts]
    defined = [stmt.defines for stmt in body if stmt.defines is not None]
    crossing = [name for name in defined if any(name in each for each in used)]
    if not cuts or not all(_is_fixed(shared, *each.shape) for each in crossing if isinstance(each, Buffer)):
        return [loop]
    moved = _ByIteration(loop, crossing)
    pieces: list[Stmt | Tasks] = [*builder.finish(), *map(Alloc, moved.tables.values())]
    for part in parts:
        first = part[0]
        block = scan_by_one_group(scans[first]) if first in scans else (sliced.get(first, first), *part[1:])
        if block := moved.block(block):
            (piece,) = clone([replace(loop, body=block)])
            assert isinstance(piece, For)
            piece = _several_rows(piece, together[first]) if together.get(first, 1) > 1 else piece
            pieces.append(Tasks(piece, wrap(MOST_LANES), cooperative=True) if first in scans else piece)
    return pieces


def _pinned(outer: For, inner: Stmt) -> Block:
    """What is the same in all iterations of the inner loop comes before it, if it is too much to repeat in each."""
    assert isinstance(inner, For)
    of_inner, of_outer = changing_in(inner), changing_in(outer)

    def cost(*exprs: Expr) -> int:
        found = (x for x in nodes(exprs) if not of_outer.isdisjoint(x.free))
        return sum(x.op.cost for x in found if isinstance(x, Apply) and x.kind is REAL)

    def moves(expr: Expr) -> bool:
        return not of_inner.isdisjoint(expr.free)

    found = nodes((expr for stmt in walk(inner.body) for expr in stmt.exprs), moves)
    fixed = [x for x in found if x.kind is REAL and not moves(x) and cost(x) >= _WORTH_A_TABLE]
    if cost(*fixed) < _WORTH_A_LAUNCH:
        return (inner,)
    values: dict[Expr, Expr] = {each: Var("invariant", REAL) for each in fixed}
    lets = (Let(var, speculate(each)) for each, var in values.items() if isinstance(var, Var))
    return (*lets, inner.with_blocks([Rewriter(values).block(inner.body)]))


def _replaced(body: Block, inner: For, folds: Block) -> Block:
    """With the adding up after the inner loop. A sum's own start follows the loop too, and so needs no table."""
    at = body.index(inner)
    sums = effects_of(folds).accumulates - inner.effects.uses - inner.effects.stores
    earlier = [stmt for stmt in body[:at] if isinstance(stmt, Alloc | Store)]
    starts = [x for x in earlier if x.buffer in sums and (isinstance(x, Alloc) or known(x.value) is not None)]
    touched = effects_of(stmt for stmt in body[:at] if stmt not in starts).touches
    starts = [each for each in starts if each.buffer not in touched and not each.buffer.shape]
    return (*(stmt for stmt in body[:at] if stmt not in starts), inner, *starts, *folds, *body[at + 1 :])


def _several_rows(loop: For, rows: int) -> For:
    """Its inner loops take that many iterations at once, far apart so that reads still coalesce.

    In place of one past the end, a task stores its first one's results again.
    """
    index = Var("i", INT, apart := ceil_div(maximum(loop.count, 0), rows))
    numbers = (index + apart * place for place in range(rows))
    copies = [Rewriter({loop.index: select(each < loop.count, each, index)}, fresh=True) for each in numbers]

    def merged(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, For):
                yield replace(stmt, body=tuple(merged(stmt.body)))
            elif isinstance(stmt, Let) and stmt.var.kind is INT and stmt.value.free.isdisjoint(of_a_row):
                yield stmt
            else:
                of_a_row.add(stmt.defines)
                yield from (new for copy in copies for new in copy.stmt(stmt))

    of_a_row: set[Var | Buffer] = {loop.index}
    return replace(loop, index=index, body=tuple(merged(loop.body)))


def _in_slices(
    tables: Builder, outer: For, inner: For, most: Expr, once: Callable[[Expr], Expr], *, by_rows: bool
) -> tuple[For, Block]:
    """A parallel loop over the slices, and the code that adds up their sums. Slices interleave, so reads coalesce.

    Neighbouring work-items take neighbouring partial sums. Those are of one row, if its table lies `by_rows`.
    """
    of_all = sums_of(outer).fixed
    sums: list[Element] = [each for each in sums_of(inner).fixed if each not in of_all]
    if not sums:
        return inner, ()
    slices = once(maximum(minimum(inner.count, most), 1))
    order = -1 if by_rows else 1
    partials = [
        tables.array((outer.count, slices)[::order], buffer.kind, "partial").buffer for buffer, _ in sums
    ]
    builder = Builder()
    with builder.loop(slices, parallel=True) as piece:
        cells = {each: builder.cell(convert(0, each[0].kind), "sum") for each in sums}

        def redirect(stmt: Stmt) -> Block:
            if not isinstance(stmt, Accumulate) or stmt.buffer not in inner.effects.accumulates:
                return (stmt,)
            if (element := (stmt.buffer, stmt.index)) in of_all:
                return (stmt,)
            if element in cells:
                return (Accumulate(cells[element].buffer, (), stmt.value),)
            # Its element is the iteration's own, which the slice's index would no longer show.
            old = Var(stmt.buffer.name, stmt.buffer.kind)
            return Let(old, load(*element)), Store(*element, old + stmt.value)

        with builder.loop(ceil_div(inner.count - piece, slices)) as step:
            builder.append(Let(inner.index, piece + step * slices), *flat_map(inner.body, redirect))
        for partial, cell in zip(partials, cells.values(), strict=True):
            Array(builder, partial)[(outer.index, piece)[::order]] = cell.get()
    (loop,) = builder.finish()
    totals = [builder.cell(convert(0, buffer.kind), "sum") for buffer, _ in sums]
    with builder.loop(slices) as piece:
        for partial, total in zip(partials, totals, strict=True):
            total.add(load(partial, (outer.index, piece)[::order]))
    for (buffer, index), total in zip(sums, totals, strict=True):
        Array(builder, buffer).add_at(safe_index(buffer, index), total.get())
    assert isinstance(loop, For)
    return replace(loop, spans=inner.spans), builder.finish()

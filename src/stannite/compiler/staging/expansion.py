"""A work-item has room only for small arrays. A loop's other arrays become tables, with a row for each iteration.

Arrays of one size for all iterations go first, so that their loop can still be cut into parts. The rest go last, into
a ragged layout, whose positions no test of dependence could follow.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from stannite.compiler.passes.exports import Exports
from stannite.compiler.passes.inspection import Inspector, sequential
from stannite.compiler.passes.ragged_layout import Layout, largest_shapes, lay_out
from stannite.compiler.staging.branches import open_branches
from stannite.compiler.staging.frame import SharedData
from stannite.compiler.staging.small_matrices import as_loop
from stannite.ir.buffer import Buffer
from stannite.ir.expr import Index, known
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, flat_map
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import Alloc, Block, For, Stmt, walk


def body_for_device(program: Program, shared: SharedData) -> Block:
    """The statements that placement numbers, and that a device's plan starts from."""
    body = (as_loop(stmt, shared) for stmt in open_branches(program.body, shared))
    return tuple(new for stmt in body for new in _expanded(stmt, shared))


def _own_arrays(block: Block) -> Iterator[Buffer]:
    """Not those of an inner parallel loop, whose iterations may be given to different work-items."""
    for stmt in block:
        if isinstance(stmt, Alloc):
            yield stmt.buffer
        elif not (isinstance(stmt, For) and stmt.parallel):
            yield from (each for inner in stmt.blocks for each in _own_arrays(inner))


def _expanded(loop: Stmt, shared: SharedData) -> Block:
    if not (isinstance(loop, For) and loop.parallel):
        return (loop,)
    unsized = [each.buffer for each in unsized_in(loop)]
    sizes = [loop.count, *(size for each in unsized for size in each.shape)]
    if not (
        unsized
        and set(unsized) <= set(_own_arrays(loop.body))
        and shared.decide(*sizes)
        and all(map(is_safe_anywhere, sizes))
    ):
        return (loop,)
    tables = {each: replace(each, shape=(loop.count, *each.shape)) for each in unsized}
    moved = _Moved(tables, lambda _, index: (loop.index, *index))
    return (*map(Alloc, tables.values()), replace(loop, body=moved.block(loop.body)))


def unsized_in(stmt: Stmt) -> list[Alloc]:
    inner = (each for block in stmt.blocks for each in block)
    return [each for each in walk(inner) if isinstance(each, Alloc) and known(each.buffer.size) is None]


def with_ragged_tables(loop: For, inspector: Inspector, exports: Exports) -> tuple[Block, For]:
    """The tables' allocations, and the loop with no array of unknown size left in it."""
    unsized = unsized_in(loop)
    if not unsized:
        return (), loop
    by_shape: dict[Index, dict[Stmt, Index]] = {}
    for stmt in unsized:
        by_shape.setdefault(stmt.buffer.shape, {})[stmt] = stmt.buffer.shape
    layouts: dict[Index, Layout] = {
        shape: lay_out(largest_shapes(loop, shapes, inspector, exports), exports)
        for shape, shapes in by_shape.items()
    }
    arrays = [stmt.buffer for stmt in unsized]
    tables = {each: replace(each, shape=(layouts[each.shape].size,)) for each in arrays}

    def position(array: Buffer, index: Index) -> Index:
        return (layouts[array.shape].position(loop.index, index),)

    # The iterations of an inner loop now take turns with one place.
    sharing = {
        around.index for stmt in unsized for around in inspector.paths[stmt] if isinstance(around, For)
    }
    body = flat_map(loop.body, lambda stmt: (sequential(stmt) if stmt.binds in sharing else stmt,))
    return tuple(map(Alloc, tables.values())), loop.with_blocks([_Moved(tables, position).block(body)])


class _Moved(Rewriter):
    def __init__(self, tables: dict[Buffer, Buffer], position: Callable[[Buffer, Index], Index]) -> None:
        super().__init__()
        self.tables, self.position = tables, position

    def stmt(self, stmt: Stmt) -> Block:
        return () if stmt.defines in self.tables else super().stmt(stmt)

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer in self.tables:
            return self.tables[buffer], self.position(buffer, self.exprs(index))
        return super().place(buffer, index)

"""A work-item has room only for small arrays. A loop's other arrays become tables, with a row for each iteration."""

from collections.abc import Iterator
from dataclasses import replace

from stannite.compiler.staging.branches import open_branches
from stannite.compiler.staging.frame import SharedData
from stannite.ir.buffer import Buffer
from stannite.ir.expr import Index, known
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import Alloc, Block, For, Stmt, walk


def body_for_device(program: Program, shared: SharedData) -> Block:
    """The statements that placement numbers, and that a device's plan starts from."""
    return tuple(new for stmt in open_branches(program.body, shared) for new in _expanded(stmt, shared))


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
    unsized = [
        each.buffer for each in walk(loop.body) if isinstance(each, Alloc) and known(each.buffer.size) is None
    ]
    sizes = [loop.count, *(size for each in unsized for size in each.shape)]
    if not (
        unsized
        and set(unsized) <= set(_own_arrays(loop.body))
        and shared.decide(*sizes)
        and all(map(is_safe_anywhere, sizes))
    ):
        return (loop,)
    tables = {each: replace(each, shape=(loop.count, *each.shape)) for each in unsized}
    return (*map(Alloc, tables.values()), replace(loop, body=_ByIteration(loop, tables).block(loop.body)))


class _ByIteration(Rewriter):
    def __init__(self, loop: For, tables: dict[Buffer, Buffer]) -> None:
        super().__init__()
        self.loop, self.tables = loop, tables

    def stmt(self, stmt: Stmt) -> Block:
        return () if stmt.defines in self.tables else super().stmt(stmt)

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer in self.tables:
            return self.tables[buffer], (self.loop.index, *self.exprs(index))
        return super().place(buffer, index)

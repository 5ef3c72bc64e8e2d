"""Loop distribution: each part of a body gets a loop, and what passes between parts becomes a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stannite.compiler.passes.dependence import changing_in
from stannite.ir.buffer import Buffer, load
from stannite.ir.expr import INT, REAL, Expr, Index, Var, convert
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Alloc, Block, For, Stmt, Store, effects_of


class EndToEnd(NamedTuple):
    """Where the iterations' vectors lie within one long one."""

    total: Expr
    start: Expr  # in terms of the loop's index


class Distributed(NamedTuple):
    tables: Block  # their allocations
    parts: list[Block]  # still in terms of the loop's index


def distribute(loop: For, parts: Sequence[Block], ragged: Mapping[Expr, EndToEnd]) -> Distributed | None:
    """None if an array passes whose size varies, unless `ragged` has a layout for that size.

    It is for the caller to know that the parts may run one after the other.
    """
    used = {name for part in parts for name in effects_of(part).touches}
    passed = [stmt.defines for stmt in loop.body if stmt.defines is not None and stmt.defines in used]
    changing, mover = changing_in(loop), _Mover(loop.index)
    for name in passed:
        if isinstance(name, Var):
            mover.tables[name] = Buffer(name.name, REAL if name.kind is REAL else INT, (loop.count,))
        elif all(changing.isdisjoint(size.free) for size in name.shape):
            mover.tables[name] = replace(name, shape=(loop.count, *name.shape))
        elif len(name.shape) == 1 and name.size in ragged:
            mover.tables[name] = replace(name, shape=(ragged[name.size].total,))
            mover.starts[name] = ragged[name.size].start
        else:
            return None
    return Distributed(tuple(map(Alloc, mover.tables.values())), [mover.part(each) for each in parts])


class _Mover(Rewriter):
    def __init__(self, index: Var) -> None:
        super().__init__()
        self.index = index
        self.tables: dict[Var | Buffer, Buffer] = {}
        self.starts: dict[Buffer, Expr] = {}

    def part(self, block: Block) -> Block:
        own = {stmt.defines for stmt in block}
        self.values = {
            var: convert(load(table, (self.index,)), var.kind)
            for var, table in self.tables.items()
            if isinstance(var, Var) and var not in own
        }
        return self.block(block)

    def stmt(self, stmt: Stmt) -> Block:
        if stmt.defines is None or stmt.defines not in self.tables:
            return super().stmt(stmt)
        if isinstance(stmt.defines, Buffer):
            return ()
        table = self.tables[stmt.defines]
        return (*super().stmt(stmt), Store(table, (self.index,), convert(stmt.defines, table.kind)))

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer in self.starts:
            return self.tables[buffer], (self.starts[buffer] + self.expr(index[0]),)
        if buffer in self.tables:
            return self.tables[buffer], (self.index, *self.exprs(index))
        return super().place(buffer, index)

"""A `Let` *pins* the value of a load. A bare load is allowed only where that element is never written again.

Bare loads can be recomputed anywhere later, which is what spares the reverse sweep most of its tape.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import Expr, Var
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Block, For, If, Let, Repeat, Stmt


def unpin(block: Block) -> Block:
    settled: set[Var] = set()
    _find_settled(block, set(), settled)
    return _Unpin(settled).block(block) if settled else block


def _find_settled(block: Block, written_later: set[Buffer], settled: set[Var]) -> None:
    for stmt in reversed(block):
        if isinstance(stmt, Let) and isinstance(stmt.value, Load) and stmt.value.buffer not in written_later:
            settled.add(stmt.var)
        once_for_each_element = isinstance(stmt, If) or (isinstance(stmt, For) and stmt.parallel)
        for inner in stmt.blocks:
            later = set(written_later) if once_for_each_element else written_later | stmt.effects.writes
            _find_settled(inner, later, settled)
        written_later |= stmt.effects.writes


class _Unpin(Rewriter):
    def __init__(self, settled: set[Var]) -> None:
        super().__init__()
        self.settled = settled

    def stmt(self, stmt: Stmt) -> Block:
        if isinstance(stmt, Let) and stmt.var in self.settled:
            self.values[stmt.var] = self.expr(stmt.value)
            return ()
        return super().stmt(stmt)


def pin(stmt: Stmt, buffers: Collection[Buffer]) -> Stmt:
    """The same loop or branch, with no bare load from `buffers` inside it."""
    *_, pinned = _Pin(set(buffers)).stmt(stmt)
    return pinned


class _Pin(Rewriter):
    def __init__(self, pinned: set[Buffer]) -> None:
        super().__init__()
        self.pinned = pinned
        self.current: list[Stmt] = []

    def node(self, expr: Expr) -> Expr:
        new = super().node(expr)
        if isinstance(expr, Load) and expr.buffer in self.pinned:
            self.current.append(Let(var := Var(expr.buffer.name, expr.kind), new))
            return var
        return new

    def block(self, block: Iterable[Stmt]) -> Block:
        return self._block(block, ())[0]

    def _block(self, block: Iterable[Stmt], last: Iterable[Expr]) -> tuple[Block, tuple[Expr, ...]]:
        outer, self.current = self.current, []
        with self.scope():
            for stmt in block:
                new = self.stmt(stmt)
                self.current.extend(new)
            exprs = self.exprs(last)
        built, self.current = self.current, outer
        return tuple(built), exprs

    def stmt(self, stmt: Stmt) -> Block:
        if isinstance(stmt, Let) and isinstance(stmt.value, Load):
            return (Let(stmt.var, load(*self.place(stmt.value.buffer, stmt.value.args))),)
        if isinstance(stmt, Repeat):
            body, (again,) = self._block(stmt.body, (stmt.again,))
            return (replace(stmt, body=body, again=again),)
        return super().stmt(stmt)

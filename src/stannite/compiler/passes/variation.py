"""Tells what may differ between runs of a program's body from what the data fix."""

from collections.abc import Iterable

from stannite.ir.buffer import Buffer
from stannite.ir.expr import Expr, Var
from stannite.ir.stmt import Block, Check, Dense, For, FunctionCall, If, Pop, Repeat, Stmt, Write, effects_of


class Variation:
    def __init__(self, body: Block, state: Iterable[Buffer]) -> None:
        names = {buffer.name for buffer in state}
        external = effects_of(body).touches
        self.varying: set[Var | Buffer] = {
            name for name in external if isinstance(name, Buffer) and name.root.name in names
        }
        # Statements that run, or are safe to run, only for some values of the state.
        self.contingent: set[Stmt] = set()
        size = -1
        while size != len(self.varying):
            size = len(self.varying)
            self._block(body, contingent=False)

    def is_fixed(self, *exprs: Expr) -> bool:
        return all(self.varying.isdisjoint(expr.free) for expr in exprs)

    def runs_alike(self, stmt: Stmt) -> bool:
        """Whether all that it reads itself, apart from its blocks, is fixed."""
        return (
            self.varying.isdisjoint(stmt.effects.uses)
            if isinstance(stmt, Dense)
            else self.is_fixed(*stmt.exprs)
        )

    def _block(self, block: Block, contingent: bool) -> bool:
        """Returns whether a guard that varies was met, since what follows relies on it."""
        guarded = False
        for stmt in block:
            varies = not self.runs_alike(stmt)
            if contingent or guarded:
                self.contingent.add(stmt)
            inside = varies or contingent or guarded
            if inside or isinstance(stmt, FunctionCall | Pop):
                self.varying.update(_results(stmt))
            if isinstance(stmt, For | If | Repeat):
                nested = [self._block(inner, inside) for inner in stmt.blocks]
                guarded |= any(nested) and not inside
            guarded |= isinstance(stmt, Check) and stmt.guard and varies
        return guarded


def _results(stmt: Stmt) -> Iterable[Var | Buffer]:
    match stmt:
        case Write(buffer) | Dense(_, buffer):
            return (buffer,)
        case FunctionCall():
            return stmt.outputs
        case For(index):
            return (index,)
    return () if stmt.defines is None else (stmt.defines,)

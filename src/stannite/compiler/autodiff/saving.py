"""Keeps values of the forward sweep that would be gone when the backward one needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stannite.compiler.autodiff.adjoints import Adjoints
from stannite.ir.buffer import Buffer, load, unflatten
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import COSTLY, Apply, Expr, Var, nodes
from stannite.ir.rewrite import Rewriter
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Block,
    For,
    If,
    Pop,
    Push,
    Stmt,
    Store,
    effects_of,
)


class Sweeps(NamedTuple):
    forward: Block
    backward: Block


@dataclass(frozen=True)
class Saving:
    """Where a block saves values that will be gone when its backward sweep runs."""

    arrays: list[Stmt]  # allocations, placed before the outermost statement that saves
    inside: set[Var | Buffer]  # what that statement defines or changes
    loops: tuple[For, ...] | None  # those around the block; None if their extent is not known in advance

    def within(self, stmt: Stmt) -> "Saving":
        if isinstance(stmt, If) or self.loops is None:
            return self
        known_extent = isinstance(stmt, For) and self.inside.isdisjoint(stmt.count.free)
        if isinstance(stmt, For) and known_extent and is_safe_anywhere(stmt.count):
            return replace(self, loops=(*self.loops, stmt))
        return replace(self, loops=None)


def with_terms_deferred(sweeps: Sweeps, sink: Buffer) -> Sweeps:
    """Costly terms of the log density join the backward sweep, which repeats most of their work anyway.

    Only those go for which nothing more has to be saved.
    """
    forward, backward = sweeps
    used = effects_of(backward).uses
    terms = [
        stmt
        for stmt in forward
        if isinstance(stmt, Accumulate)
        and stmt.buffer is sink
        and all(name in used or (isinstance(name, Buffer) and name.readonly) for name in stmt.value.free)
        and any(isinstance(node, Apply) and node.op.cost >= COSTLY for node in nodes([stmt.value]))
    ]
    return Sweeps(tuple(stmt for stmt in forward if stmt not in terms), (*terms, *backward))


def recall(sweeps: Sweeps, saving: Saving) -> Sweeps:
    """Saves the variables of the forward sweep that the backward one uses."""
    forward, backward = sweeps
    used = effects_of(backward).uses
    needed = [stmt.defines for stmt in forward if isinstance(stmt.defines, Var) and stmt.defines in used]
    if saving.loops is None:
        recalled: dict[Expr, Expr] = {var: Var(var.name, var.kind) for var in needed}
        pops = [Pop(var) for var in reversed(recalled.values()) if isinstance(var, Var)]
        return Sweeps((*forward, *map(Push, needed)), (*pops, *Rewriter(recalled).block(backward)))
    index = tuple(loop.index for loop in saving.loops)
    arrays = {
        var: Buffer(f"saved_{var.name}", var.kind, tuple(loop.count for loop in saving.loops))
        for var in needed
    }
    saving.arrays.extend(map(Alloc, arrays.values()))
    stores = [Store(array, index, var) for var, array in arrays.items()]
    return Sweeps(
        (*forward, *stores), Rewriter({var: load(arrays[var], index) for var in needed}).block(backward)
    )


def taped(buffers: Sequence[Buffer], adjoints: Adjoints) -> tuple[Block, tuple[Buffer, ...]]:
    """Code that puts them on the tape, and the copies that the backward sweep now takes back from it."""
    taping, restoring = Builder(), Builder()
    for buffer in reversed(buffers):
        with taping.loop(buffer.size) as position:
            taping.append(Push(taping.let(load(buffer, unflatten(position, buffer.shape)))))
    copies = tuple(restoring.array(buffer.shape, buffer.kind, buffer.name).buffer for buffer in buffers)
    for buffer in copies:
        with restoring.loop(buffer.size) as position:
            restoring.append(Pop(value := Var(buffer.name, buffer.kind)))
            Array(restoring, buffer)[unflatten(buffer.size - 1 - position, buffer.shape)] = value
    adjoints.stmts.extend(restoring.finish())
    return taping.finish(), copies

"""Removes what nothing needs: unused values, writes that are never read, and loops left empty."""

from collections.abc import Collection

from stannite.ir.buffer import Buffer
from stannite.ir.expr import Index, Var
from stannite.ir.stmt import (
    Alloc,
    Block,
    Dense,
    For,
    FunctionCall,
    If,
    Let,
    Repeat,
    Stmt,
    Store,
    Write,
    effects_of,
)


def prune(block: Block, exports: Collection[str] = ()) -> Block:
    exported = {stmt.buffer for stmt in block if isinstance(stmt, Alloc) and stmt.buffer.name in exports}
    return _prune(block, {*effects_of(block).writes, *exported})


def _prune(block: Block, needed: set[Var | Buffer]) -> Block:
    """Walks backwards. `needed` is what later statements use, and is updated to what earlier ones must give."""
    kept: list[Stmt] = []
    overwritten: dict[Buffer, set[Index]] = {}
    for stmt in reversed(block):
        if isinstance(stmt, Let | Alloc):
            if stmt.defines not in needed:
                continue
            needed.remove(stmt.defines)
        elif isinstance(stmt, Write):
            if stmt.buffer not in needed or stmt.index in overwritten.get(stmt.buffer, ()):
                continue
            if isinstance(stmt, Store):
                overwritten.setdefault(stmt.buffer, set()).add(stmt.index)
        elif isinstance(stmt, Dense) or (isinstance(stmt, FunctionCall) and stmt.optional):
            if needed.isdisjoint(stmt.effects.writes):
                continue
        elif stmt.blocks:
            effects = stmt.effects
            if not (effects.ordered or effects.checks) and needed.isdisjoint(effects.writes):
                continue
            stmt = _prune_inside(stmt, needed)
        uses = stmt.effects.uses
        needed |= uses
        for buffer in uses & overwritten.keys():
            del overwritten[buffer]  # type: ignore[arg-type]
        kept.append(stmt)
    return tuple(reversed(kept))


def _prune_inside(stmt: Stmt, needed: set[Var | Buffer]) -> Stmt:
    writes = stmt.effects.writes
    after = set[Var | Buffer](needed & writes)
    if isinstance(stmt, Repeat):
        after |= stmt.again.free
    while True:
        pruned = stmt.with_blocks([_prune(block, set(after)) for block in stmt.blocks])
        # What an iteration reads, the one before it must write.
        carried = pruned.effects.uses & writes
        if isinstance(stmt, If) or (isinstance(stmt, For) and stmt.parallel) or carried <= after:
            return pruned
        after |= carried

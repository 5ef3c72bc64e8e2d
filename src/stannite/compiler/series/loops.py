"""The loops that can become stages: those that no other loop holds."""

from collections.abc import Callable, Iterator

from stannite.ir.stmt import Block, For, If, Stmt


def outermost_loops(block: Block) -> Iterator[For]:
    for stmt in block:
        if isinstance(stmt, If):
            yield from outermost_loops(stmt.then + stmt.otherwise)
        elif isinstance(stmt, For):
            yield stmt


def change_outermost(block: Block, change: Callable[[For], Block | None]) -> Block:
    """`change` gives None for a loop that is to stay as it is."""
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, If):
            stmt = stmt.with_blocks([change_outermost(inner, change) for inner in stmt.blocks])
        new = change(stmt) if isinstance(stmt, For) else None
        result += [stmt] if new is None else new
    return tuple(result)

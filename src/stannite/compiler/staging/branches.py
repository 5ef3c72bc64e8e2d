"""Moves parallel loops out of top-level branches, since only a loop at the top level can be a stage."""

from collections.abc import Iterator
from dataclasses import replace

from stannite.compiler.scans.splitting import is_bare
from stannite.compiler.staging.frame import SharedData
from stannite.ir.expr import TRUE, Expr, Var, select
from stannite.ir.rewrite import clone
from stannite.ir.speculate import is_safe_anywhere, speculate
from stannite.ir.stmt import Alloc, Block, For, If, Let, Stmt


def open_branches(block: Block, shared: SharedData) -> Block:
    return tuple(_open(block, TRUE, shared))


def _inner(block: Block) -> Iterator[Stmt]:
    for stmt in block:
        yield from _inner(stmt.then + stmt.otherwise) if isinstance(stmt, If) else (stmt,)


def _can_open(branch: If, shared: SharedData) -> bool:
    """Its arrays are then allocated, and its loops' lengths worked out, whichever way it goes."""
    inner = list(_inner((branch,)))
    sizes = [size for stmt in inner if isinstance(stmt, Alloc | For) for size in stmt.exprs]
    return (
        any(isinstance(stmt, For) and (stmt.parallel or is_bare(stmt)) for stmt in inner)
        and all(isinstance(stmt, Let | Alloc) or stmt.defines is None for stmt in inner)
        and shared.decide(*sizes)
        and all(map(is_safe_anywhere, sizes))
    )


def _open(block: Block, taken: Expr, shared: SharedData) -> Iterator[Stmt]:
    for stmt in block:
        if isinstance(stmt, If) and _can_open(stmt, shared):
            condition = speculate(stmt.condition)
            yield from _open(stmt.then, taken & condition, shared)
            yield from _open(stmt.otherwise, taken & ~condition, shared)
        elif taken is TRUE or isinstance(stmt, Alloc):
            yield stmt
        elif isinstance(stmt, Let):
            yield Let(stmt.var, speculate(stmt.value))
        elif isinstance(stmt, For) and shared.decide(taken):
            index = Var(stmt.index.name, stmt.index.kind, select(taken, stmt.count, 0))
            yield replace(stmt, index=index, body=clone(stmt.body, {stmt.index: index}))
        elif isinstance(stmt, For) and stmt.parallel:
            yield replace(stmt, body=(If(taken, stmt.body),))
        else:
            yield If(taken, (stmt,))

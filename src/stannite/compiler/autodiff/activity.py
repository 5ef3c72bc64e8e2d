"""Tells which values a derivative can reach."""

from weakref import WeakKeyDictionary

from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import REAL, Apply, Expr, Var
from stannite.ir.stmt import Block, Dense, FunctionCall, Let, Write, walk

_sources: WeakKeyDictionary[Expr, frozenset[Var | Buffer]] = WeakKeyDictionary()


def is_active(expr: Expr, active: set[Var | Buffer]) -> bool:
    return not active.isdisjoint(expr.free) and not active.isdisjoint(_real_sources(expr))


def _real_sources(expr: Expr) -> frozenset[Var | Buffer]:
    """What it reads through reals alone: an index, a condition or a frozen value passes no derivative on."""
    if expr.kind is not REAL:
        return frozenset()
    if isinstance(expr, Load):
        return frozenset((expr.buffer,))
    if not isinstance(expr, Apply):
        return expr.free
    if expr not in _sources:
        _sources[expr] = frozenset().union(*[_real_sources(arg) for arg in expr.args])
    return _sources[expr]


def live_operands(stmt: Dense, active: set[Var | Buffer]) -> list[int]:
    return [at for at, each in enumerate(stmt.operands) if not each.frozen and each.buffer in active]


def active_in(block: Block, seeds: set[Var | Buffer]) -> set[Var | Buffer]:
    """The real variables and buffers whose values may depend on those in `seeds`."""
    active = set(seeds)
    stmts = [stmt for stmt in walk(block) if isinstance(stmt, Let | Write | FunctionCall | Dense)]
    size = -1
    while size != len(active):
        size = len(active)
        for stmt in stmts:
            if isinstance(stmt, FunctionCall):
                if not active.isdisjoint(stmt.inputs):
                    active.update(buffer for buffer in stmt.outputs if buffer.kind is REAL)
            elif isinstance(stmt, Dense):
                active.update([stmt.result] if live_operands(stmt, active) else [])
            elif is_active(stmt.value, active):
                active.add(stmt.var if isinstance(stmt, Let) else stmt.buffer)
    return active

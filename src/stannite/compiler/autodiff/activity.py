"""Tells which values a derivative can reach."""

from weakref import WeakKeyDictionary

from stannite.ir.buffer import Buffer, Load
from stannite.ir.derivatives import custom_derivative, seed, stop_gradient
from stannite.ir.expr import REAL, Apply, Expr, Var, is_op
from stannite.ir.stmt import Block, Dense, FunctionCall, Let, Write, walk

_sources: WeakKeyDictionary[Expr, frozenset[Var | Buffer]] = WeakKeyDictionary()


def is_active(expr: Expr, active: set[Var | Buffer]) -> bool:
    return not active.isdisjoint(expr.free) and not active.isdisjoint(_real_sources(expr))


def _real_sources(expr: Expr) -> frozenset[Var | Buffer]:
    """What it reads through reals alone: an index or a condition passes no derivative on."""
    if expr.kind is not REAL or is_op(expr, stop_gradient):
        return frozenset()
    if isinstance(expr, Load):
        return frozenset((expr.buffer,))
    if not isinstance(expr, Apply):
        return expr.free
    if expr not in _sources:
        if expr.op is seed:
            _sources[expr] = _real_sources(expr.args[0]) | expr.args[2].free
        else:
            operands = expr.args[1:] if expr.op is custom_derivative else expr.args
            _sources[expr] = frozenset().union(*map(_real_sources, operands))
    return _sources[expr]


def live_operands(stmt: Dense, active: set[Var | Buffer]) -> list[int]:
    return [at for at, each in enumerate(stmt.operands) if not each.stop_gradient and each.buffer in active]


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

"""Tells which values a derivative can reach."""

from weakref import WeakKeyDictionary

from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import REAL, Apply, Expr, Var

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

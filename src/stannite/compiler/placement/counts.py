"""Sizes and trip counts in a form that the cache can hold, to be worked out once there are data."""

from collections.abc import Mapping
from typing import Any, Final, TypeAlias

from numpy.typing import NDArray

from stannite.ir import expr as ir
from stannite.ir.buffer import Load
from stannite.ir.expr import REAL, Apply, Const, Expr, Var

Count: TypeAlias = Any  # a number, or a list of an operation's name and its operands

# For what only a run would show, such as the rounds of a `while`.
UNKNOWN: Final = 16
_DEEPEST: Final = 12
_OPERATIONS: Final = {
    op.name: op
    for op in (
        ir.INT_ADD,
        ir.INT_MUL,
        ir.INT_DIV,
        ir.INT_LT,
        ir.INT_LE,
        ir.INT_EQ,
        ir.AND,
        ir.OR,
        ir.NOT,
        ir.SELECT[ir.INT],
    )
}


def encode(expr: Expr, depth: int = 0) -> Count:
    """The index of a loop stands at the middle of its range."""
    if expr.kind is REAL or depth > _DEEPEST:
        return UNKNOWN
    match expr:
        case Const(value):
            return int(value)
        case Var() if expr.bound is not None:
            return encode(expr.bound // 2, depth + 1)
        case Load(buffer, index) if buffer.readonly:
            return ["load", buffer.root.name, encode(buffer.position(index), depth + 1)]
        case Apply(op, operands) if op.name in _OPERATIONS:
            return [op.name, *(encode(each, depth + 1) for each in operands)]
    return UNKNOWN


def evaluate(count: Count, arrays: Mapping[str, NDArray[Any]]) -> int:
    if not isinstance(count, list):
        return int(count)
    if count[0] != "load":
        return int(_OPERATIONS[count[0]].evaluate(*(evaluate(each, arrays) for each in count[1:])))
    array, position = arrays.get(count[1], ()), evaluate(count[2], arrays)
    return int(array[position]) if 0 <= position < len(array) else UNKNOWN

"""The sizes of containers. Each comes back as the very expression that the shape holds."""

from stannite.ir.expr import ONE, ZERO, Expr, select, wrap
from stannite.language.types import ArrayType
from stannite.library.algebra.views import as_matrix
from stannite.library.registry import Invocation, function
from stannite.library.values import Tensor, shape_of


@function("rows")
def rows(call: Invocation, value: Tensor) -> Expr:
    return as_matrix(value).shape[0]


@function("cols")
def cols(call: Invocation, value: Tensor) -> Expr:
    return as_matrix(value).shape[1]


@function("size")
def size(call: Invocation, value: Expr | Tensor) -> Expr:
    if isinstance(value, Expr):
        return ONE
    return value.shape[0] if isinstance(value.type, ArrayType) else value.size


@function("num_elements")
def num_elements(call: Invocation, value: Tensor) -> Expr:
    return value.size


@function("dims")
def dims(call: Invocation, value: Expr | Tensor) -> Tensor:
    shape = shape_of(value)

    def element(position: Expr) -> Expr:
        chosen: Expr = ZERO
        for axis, extent in enumerate(shape):
            chosen = select(position.eq(axis), extent, chosen)
        return chosen

    return Tensor(call.result, (wrap(len(shape)),), element, cheap=True)

"""What all solvers ask of their arguments, and of the results of the user's function."""

from collections.abc import Sequence
from dataclasses import replace

from stannite.ir.derivatives import stop_gradient
from stannite.ir.elementary import is_finite
from stannite.ir.expr import REAL, TRUNCATE, Expr
from stannite.library.algebra.views import vector
from stannite.library.registry import Invocation
from stannite.library.structure import require_each, require_elements, require_finite, require_match
from stannite.library.values import Record, Tensor, Value


def require_finite_arguments(call: Invocation, arguments: Sequence[Value]) -> None:
    for value in arguments:
        if isinstance(value, Record):
            require_finite_arguments(call, value.slots)
        elif value.kind is REAL:
            require_finite(call.builder, f"`{call.name}`: each argument for the function", value)


def starting_vector(call: Invocation, what: str, value: Value) -> Tensor:
    assert isinstance(value, Tensor)
    require_elements(call.builder, f"`{call.name}`: {what}", value)
    require_finite(call.builder, f"`{call.name}`: {what}", value)
    return vector(value.size, value.element, value.cheap)


def sized_result(call: Invocation, result: Value, what: str, size: Expr) -> Tensor:
    assert isinstance(result, Tensor)
    found = f"`{call.name}`: the size of the function's result"
    require_match(call.builder, found, result.size, f"the size of {what}", size)
    return replace(result, shape=(size,))


def tolerance(call: Invocation, what: str, value: Value, *, may_be_zero: bool = False) -> Expr:
    assert isinstance(value, Expr)
    wanted = "finite, and zero or more" if may_be_zero else "positive and finite"
    require_each(
        call.builder,
        f"`{call.name}`: the {what}",
        value,
        lambda x: (x >= 0 if may_be_zero else x > 0) & is_finite(x),
        wanted,
    )
    return stop_gradient(value)


def step_limit(call: Invocation, value: Value) -> Expr:
    """The older functions take it as a real."""
    assert isinstance(value, Expr)
    limit = TRUNCATE(value) if value.kind is REAL else value
    call.builder.check(limit > 0, f"`{call.name}`: the limit on steps must be positive, but is {{}}", value)
    return limit

"""A user's function as a solver sees it: as it is, with no derivative, or with one in forward mode."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import seed, stop_gradient, tangent
from stannite.ir.elementary import fabs, is_finite
from stannite.ir.expr import REAL, Expr, Index, Operand, select, wrap
from stannite.library.algebra.views import vector
from stannite.library.values import Record, Tensor, Value, broadcast

# Emits a call of the user's function with these arguments.
UserFunction: TypeAlias = Callable[..., Value]

_Result = TypeVar("_Result", Expr, Tensor)


class Moving(NamedTuple):
    """A vector argument and its tangent, as functions of an index."""

    value: Callable[[Expr], Expr]
    velocity: Callable[[Expr], Operand]


@dataclass(frozen=True)
class Callback(Generic[_Result]):
    """`function`, with `forwarded` and `data` passed after the solver's own arguments. All must be cheap to read."""

    function: Callable[..., _Result]
    forwarded: tuple[Value, ...]
    data: tuple[Value, ...] = ()  # the probe leaves these at rest

    def __call__(self, *leading: Value) -> _Result:
        return self.function(*leading, *self.forwarded, *self.data)

    def without_gradient(self, *leading: Value) -> _Result:
        return self.function(*leading, *_stopped(self.forwarded + self.data))

    def jvp(self, builder: Builder, size: Expr, *leading: Expr | Moving, probe: bool) -> tuple[Array, Array]:
        """The result's `size` elements, and their tangents, of which one that is not finite counts as zero.

        With `probe`, the forwarded arguments move too, in one fixed direction. The derivative along it is *the probe*.
        Error control watches the probe as well as the value, since a solution can be easy (a state at rest, a
        term with a weight of zero) where its derivatives are not.
        """
        values, tangents = builder.array([size], name="values"), builder.array([size], name="tangents")
        with builder.jvp() as direction:

            def seeded(argument: Moving) -> Tensor:
                return vector(
                    size, lambda i: seed(argument.value(i), argument.velocity(i), direction), cheap=True
                )

            def probed(value: Expr, key: Expr) -> Expr:
                return seed(value, probe_velocity(value, key, 1.0), direction) if probe else value

            own = [seeded(each) if isinstance(each, Moving) else each for each in leading]
            result = self.function(*own, *_map_reals(_stopped(self.forwarded), probed), *_stopped(self.data))
            with builder.loop(size) as i:
                value = broadcast(result, (i,))
                rate = tangent(value, direction)
                values[i], tangents[i] = value, select(is_finite(rate), rate, 0.0)
        return values, tangents


def _stopped(values: tuple[Value, ...]) -> tuple[Value, ...]:
    return _map_reals(values, lambda value, _: stop_gradient(value))


def _map_reals(values: tuple[Value, ...], change: Callable[[Expr, Expr], Expr]) -> tuple[Value, ...]:
    """`change` gets each real, and an integer that sets it apart from its neighbours."""
    numbers = count()

    def changed(value: Value) -> Value:
        if isinstance(value, Record):
            return Record(tuple(map(changed, value.slots)))
        number = wrap(next(numbers))
        if value.kind is not REAL:
            return value
        if isinstance(value, Expr):
            return change(value, number)
        return Tensor(
            value.type, value.shape, lambda *index: change(value[index], _key(number, index)), value.cheap
        )

    return tuple(map(changed, values))


def _key(number: Expr, index: Index) -> Expr:
    return sum((digit * (2 * axis + 3) for axis, digit in enumerate(index)), number)


def probe_velocity(value: Expr, key: Expr, at_zero: Operand) -> Expr:
    """For one input: about its size, and uneven, so that inputs do not cancel."""
    return select(value.eq(0), at_zero, fabs(value)) * (0.25 + ((key * 13 + 5) & 31) / 64)

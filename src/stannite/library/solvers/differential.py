"""Stan's solvers of differential equations. Each name stands for one of two methods, and for its defaults."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from stannite.ir.derivatives import stop_gradient
from stannite.ir.expr import Expr, minimum, wrap
from stannite.language import types
from stannite.library.algebra.views import vector
from stannite.library.registry import Invocation, function
from stannite.library.solvers.arguments import (
    require_finite_arguments,
    sized_result,
    starting_vector,
    step_limit,
    tolerance,
)
from stannite.library.solvers.callbacks import Callback, UserFunction
from stannite.library.solvers.explicit import DormandPrince
from stannite.library.solvers.implicit import Radau
from stannite.library.solvers.stepping import Method, Tolerance, integrate
from stannite.library.structure import (
    require_between,
    require_elements,
    require_finite,
    require_match,
    require_positive,
)
from stannite.library.values import Tensor, Value

_METHODS: Final = ("rk45", "ckrk", "bdf", "adams")
# The relative and absolute tolerance, and the most steps from one output time to the next.
_EXPLICIT_DEFAULTS: Final = (1e-6, 1e-6, 10**6)
_IMPLICIT_DEFAULTS: Final = (1e-10, 1e-10, 10**8)


class _Controls(NamedTuple):
    tolerance: Tolerance
    most_steps: Expr


def _is_implicit(call: Invocation) -> bool:
    return any(word in call.name for word in ("bdf", "adams", "adjoint", "dae"))


def _controls(call: Invocation, given: Sequence[Value]) -> _Controls:
    defaults = _IMPLICIT_DEFAULTS if _is_implicit(call) else _EXPLICIT_DEFAULTS
    relative, absolute, most_steps = given or [wrap(default) for default in defaults]
    floor = tolerance(call, "absolute tolerance", absolute)
    return _Controls(
        Tolerance(tolerance(call, "relative tolerance", relative), lambda _: floor),
        step_limit(call, most_steps),
    )


def _split(call: Invocation, rest: tuple[Value, ...]) -> tuple[_Controls, tuple[Value, ...]]:
    """The controls, and the arguments for the user's function."""
    count = 3 * call.name.endswith("_tol")
    return _controls(call, rest[:count]), rest[count:]


def _require_times(call: Invocation, start: Expr, times: Tensor) -> None:
    builder, what = call.builder, f"`{call.name}`: the output times"
    require_finite(builder, f"`{call.name}`: the initial time", start)
    require_elements(builder, what, times)
    require_finite(builder, what, times)
    text = f"{what} must come after the initial time, {{}}, but the first is {{}}"
    builder.check(start < times[0], text, start, times[0])
    with builder.loop(times.size - 1) as i:
        before, after = times[i], times[i + 1]
        text = f"{what} must be sorted, but number {{}} is {{}} and the next is {{}}"
        builder.check(before <= after, text, i + 1, before, after)


def _solve(
    call: Invocation,
    user: UserFunction,
    forwarded: tuple[Value, ...],
    initial: Tensor,
    start: Expr,
    times: Tensor,
    controls: _Controls,
    data: tuple[Value, ...] = (),
) -> Tensor:
    initial = starting_vector(call, "the initial state", initial)
    _require_times(call, start, times)
    require_finite_arguments(call, forwarded + data)
    builder, size = call.builder, initial.size

    def rate_of(*arguments: Value) -> Tensor:
        return sized_result(call, user(*arguments), "the state", size)

    def residual(time: Expr, state: Tensor, rate: Tensor, *rest: Value) -> Tensor:
        wanted = rate_of(time, state, *rest)
        return vector(size, lambda i: rate[i] - wanted[i])

    system = Callback(rate_of, forwarded, data)
    method: Method
    if _is_implicit(call):
        rate = system.without_gradient(
            stop_gradient(start), vector(size, lambda i: stop_gradient(initial[i]), cheap=True)
        )
        method = Radau(
            builder, Callback(residual, forwarded, data), initial, rate, controls.tolerance, is_ordinary=True
        )
    else:
        method = DormandPrince(builder, system, start, initial, controls.tolerance)
    return integrate(call, method, start, times, controls.most_steps)


@function(*[f"ode_{method}{suffix}" for method in _METHODS for suffix in ("", "_tol")])
def ode(
    call: Invocation, user: UserFunction, initial: Tensor, start: Expr, times: Tensor, *rest: Value
) -> Tensor:
    controls, forwarded = _split(call, rest)
    return _solve(call, user, forwarded, initial, start, times, controls)


@function("integrate_ode", "integrate_ode_rk45", "integrate_ode_bdf", "integrate_ode_adams")
def ode_on_arrays(
    call: Invocation, user: UserFunction, initial: Tensor, start: Expr, times: Tensor, *rest: Value
) -> Tensor:
    parameters, reals, integers, *controls = rest

    def on_vectors(time: Expr, state: Tensor, *others: Value) -> Value:
        return user(time, replace(state, type=types.ArrayType(types.REAL)), *others)

    return _solve(
        call, on_vectors, (parameters,), initial, start, times, _controls(call, controls), (reals, integers)
    )


@function("ode_adjoint_tol_ctl")
def ode_with_adjoint_controls(
    call: Invocation, user: UserFunction, initial: Tensor, start: Expr, times: Tensor, *rest: Value
) -> Tensor:
    """One solve gives values and derivatives, so it keeps the tightest of the three relative tolerances."""
    builder = call.builder
    forward, forward_floors, backward, backward_floors, quadrature, quadrature_floor = rest[:6]
    most_steps, between_checkpoints, polynomial, forward_solver, backward_solver = rest[6:11]

    def floors(given: Value, which: str) -> Callable[[Expr], Expr]:
        assert isinstance(given, Tensor)
        what = f"the {which} absolute tolerances"
        require_match(
            builder, f"`{call.name}`: the number of {what}", given.size, "the size of the state", initial.size
        )
        require_positive(builder, f"`{call.name}`: {what}", given)
        return lambda i: stop_gradient(given[i])

    relative = tolerance(call, "forward relative tolerance", forward)
    for which, value in (("backward", backward), ("quadrature", quadrature)):
        relative = minimum(relative, tolerance(call, f"{which} relative tolerance", value))
    tolerance(call, "quadrature absolute tolerance", quadrature_floor)
    floors(backward_floors, "backward")
    step_limit(call, between_checkpoints)
    for what, choice in (
        ("interpolation polynomial", polynomial),
        ("forward solver", forward_solver),
        ("backward solver", backward_solver),
    ):
        assert isinstance(choice, Expr)
        require_between(builder, f"`{call.name}`: the {what}", choice, 1, 2)
    controls = _Controls(Tolerance(relative, floors(forward_floors, "forward")), step_limit(call, most_steps))
    return _solve(call, user, rest[11:], initial, start, times, controls)


@function("dae", "dae_tol")
def dae(
    call: Invocation,
    user: UserFunction,
    initial: Tensor,
    rate: Tensor,
    start: Expr,
    times: Tensor,
    *rest: Value,
) -> Tensor:
    controls, forwarded = _split(call, rest)
    initial = starting_vector(call, "the initial state", initial)
    rate = starting_vector(call, "the initial derivative", rate)
    what = f"`{call.name}`: the size of the initial derivative"
    require_match(call.builder, what, rate.size, "the size of the state", initial.size)
    _require_times(call, start, times)
    require_finite_arguments(call, forwarded)
    residual = Callback(
        lambda *passed: sized_result(call, user(*passed), "the state", initial.size), forwarded
    )
    method = Radau(call.builder, residual, initial, rate, controls.tolerance, is_ordinary=False)
    return integrate(call, method, start, times, controls.most_steps)

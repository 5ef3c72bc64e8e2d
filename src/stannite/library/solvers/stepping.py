"""Adaptive steps from one output time to the next, for any one-step method."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, Protocol

from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import perturbation, stop_gradient
from stannite.ir.elementary import exp, fabs, is_finite, log
from stannite.ir.expr import Expr, maximum, minimum, select
from stannite.library.registry import Invocation
from stannite.library.solvers.linear import largest
from stannite.library.values import Tensor, in_memory

_SAFETY: Final = 0.9
_LEAST_FACTOR: Final = 0.2
_GREATEST_FACTOR: Final = 6.0
_FIRST_SHARE: Final = 1e-4  # of the first interval, the most that the first step covers
# A step that is a smaller share of its interval than this ignores the probe, which may be singular.
_LEAST_PROBED_SHARE: Final = 1e-7


class Tolerance(NamedTuple):
    relative: Expr
    absolute: Callable[[Expr], Expr]  # of each state

    def allowed(self, i: Expr, before: Expr, after: Expr) -> Expr:
        return self.absolute(i) + self.relative * maximum(fabs(before), fabs(after))


class Errors(NamedTuple):
    """Estimates for one step, as multiples of what is allowed. NaN means that the step failed."""

    state: Expr
    probe: Expr


class Method(Protocol):
    error_order: int  # the power of the step's length that its estimates grow with
    tolerance: Tolerance
    state: Array  # the only part that carries derivatives

    def rate(self, i: Expr) -> Expr:
        """A state's rate of change where the last accepted step ended. It carries no derivative."""

    def attempt(self, time: Expr, step: Expr) -> Errors: ...

    def accept(self, time: Expr, step: Expr) -> None:
        """Advance `state` by the step that was just attempted."""


def table(builder: Builder, rows: Sequence[Sequence[float]]) -> Array:
    """Constants that a loop can index. Short rows end in zeros."""
    width = max(map(len, rows))
    array = builder.array([len(rows), width], name="tableau")
    for i, row in enumerate(rows):
        for j in range(width):
            array[i, j] = float(row[j]) if j < len(row) else 0.0
    return array


def integrate(call: Invocation, method: Method, start: Expr, times: Tensor, most_steps: Expr) -> Tensor:
    """The state at each of `times`, which are sorted, later than `start`, and at least one."""
    builder, state = call.builder, method.state
    (size,) = state.buffer.shape
    # Steps see times with no derivative. Moving an end of the interval moves the state along its rate.
    with builder.loop(size) as i:
        state[i] = state[i] - method.rate(i) * perturbation(start)
    now = builder.cell(stop_gradient(start), "time")
    proposal = builder.cell(
        _first_step(builder, method, stop_gradient(start), stop_gradient(times[0])), "step"
    )
    solution = builder.array([times.size, size], name="solution")
    with builder.loop(times.size) as output:
        goal = stop_gradient(times[output])
        interval = goal - now.get()
        taken = builder.cell(0, "steps")
        with builder.when(interval > 0), builder.repeat() as repetition:
            time, wanted = now.get(), proposal.get()
            arrives = goal - time <= 1.05 * wanted
            step = select(arrives, goal - time, minimum(wanted, 0.5 * (goal - time)))
            text = f"`{call.name}`: {{}} steps, the most allowed, did not reach the next output time, {{}}"
            builder.check(taken.get() < most_steps, text, most_steps, goal)
            text = f"`{call.name}`: no step from time {{}} is accurate; the solution may not be finite there"
            builder.check(time + step > time, text, time)
            errors = method.attempt(time, step)
            probed = is_finite(errors.probe) & (step > _LEAST_PROBED_SHARE * interval)
            error = maximum(errors.state, select(probed, errors.probe, 0.0))
            with builder.when(error <= 1):
                method.accept(time, step)
                now.set(select(arrives, goal, time + step))
                taken.set(taken.get() + 1)
            ideal = _SAFETY * exp(log(error) * (-1 / method.error_order))
            factor = minimum(maximum(_LEAST_FACTOR, ideal), _GREATEST_FACTOR)
            # A step that was cut short to meet an output time is no reason to slow down.
            proposal.set(maximum(step * factor, select(factor >= 1, minimum(wanted, step * ideal), 0.0)))
            repetition.again = now.get() < goal
        with builder.loop(size) as i:
            solution[output, i] = state[i] + method.rate(i) * perturbation(times[output])
    return in_memory(builder, call.result, solution.buffer)


def _first_step(builder: Builder, method: Method, start: Expr, goal: Expr) -> Expr:
    """Short enough that no state changes by more than a hundredth of its scale."""
    relative, absolute = method.tolerance

    def speed(i: Expr) -> Expr:
        return method.rate(i) / (fabs(stop_gradient(method.state[i])) + absolute(i) / relative)

    fastest = largest(builder, method.state.buffer.shape[0], speed)
    return maximum(minimum(_FIRST_SHARE * (goal - start), 0.01 / fastest), 1e-14 * fabs(start))

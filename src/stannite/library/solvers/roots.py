"""Stan's algebraic solvers: Newton's method within a trust region, along Powell's dogleg (1970)."""

from collections.abc import Sequence
from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import perturbation, stop_gradient
from stannite.ir.elementary import INFINITY, is_finite, sqrt, square
from stannite.ir.expr import Expr, maximum, minimum, select, wrap
from stannite.library.algebra.views import stored, vector
from stannite.library.registry import Invocation, function
from stannite.library.solvers.arguments import sized_result, starting_vector, step_limit, tolerance
from stannite.library.solvers.callbacks import Callback, Moving, UserFunction
from stannite.library.solvers.linear import Factors, filled, largest
from stannite.library.values import Tensor, Value

# The tolerance for a step, that for the residual, and the most steps.
_NEWTON_DEFAULTS: Final = (1e-3, 1e-6, 200)
_POWELL_DEFAULTS: Final = (1e-10, 1e-6, 1000)
# The last digits cost Newton's method a step or two, and the derivative is right only at the root.
_LOOSEST_STEP: Final = 1e-10
_FIRST_RADIUS: Final = 100.0  # in lengths of the guess


@function("solve_newton", "solve_powell", "solve_newton_tol", "solve_powell_tol")
def solve(call: Invocation, user: UserFunction, guess: Tensor, *rest: Value) -> Tensor:
    count = 3 * call.name.endswith("_tol")
    return _root(call, user, rest[count:], guess, rest[:count])


@function("algebra_solver", "algebra_solver_newton")
def solve_with_packed_arguments(call: Invocation, user: UserFunction, guess: Tensor, *rest: Value) -> Tensor:
    return _root(call, user, rest[:3], guess, rest[3:])


def _root(
    call: Invocation, user: UserFunction, forwarded: tuple[Value, ...], guess: Tensor, given: Sequence[Value]
) -> Tensor:
    builder = call.builder
    defaults = _NEWTON_DEFAULTS if "newton" in call.name else _POWELL_DEFAULTS
    controls = given or [wrap(default) for default in defaults]
    closeness = minimum(tolerance(call, "step tolerance", controls[0], may_be_zero=True), _LOOSEST_STEP)
    allowed = tolerance(call, "function tolerance", controls[1], may_be_zero=True)
    most_steps = step_limit(call, controls[2])
    guess = starting_vector(call, "the guess", guess)
    size = guess.size
    system = Callback(lambda *passed: sized_result(call, user(*passed), "the guess", size), forwarded)

    search = _Search(builder, system, guess)
    steps = search.run(closeness, most_steps)
    text = (
        f"`{call.name}`: after {{}} steps the residual has the norm {{}}, above the function tolerance, {{}}"
    )
    distance = search.distance.get()
    builder.check(distance <= allowed, text, steps, distance, allowed, hint="Try another guess.")

    # By the implicit function theorem, a Newton step from the root has the root's derivative.
    residual = system(stored(builder, search.point))
    change = filled(builder, size, residual.__getitem__)
    newton = Factors(builder, stored(builder, search.jacobian))
    correction = newton.solve(lambda i: perturbation(change[i]))

    def element(i: Expr) -> Expr:
        # Where the Jacobian is singular the derivative is undefined, but the root stands.
        return search.point[i] - select(is_finite(correction[i]), correction[i], 0.0)

    return stored(builder, filled(builder, size, element, "root"))


class _Search:
    """Keeps the best point so far, with the residual, its norm and the Jacobian there."""

    def __init__(self, builder: Builder, system: Callback[Tensor], guess: Tensor) -> None:
        self.builder, self.system = builder, system
        self.size = size = guess.size
        self.point = filled(builder, size, lambda i: stop_gradient(guess[i]), "point")
        self.residual = filled(builder, size, lambda _: wrap(0.0), "residual")
        self.jacobian = builder.array([size, size], name="jacobian")
        self.distance = builder.cell(INFINITY, "distance")

    def _dot(self, first: Array, second: Array) -> Expr:
        return self.builder.total(self.size, lambda i: first[i] * second[i])

    def _norm(self, array: Array) -> Expr:
        return sqrt(self._dot(array, array))

    def run(self, closeness: Expr, most_steps: Expr) -> Expr:
        """Returns the number of steps taken."""
        builder, size = self.builder, self.size
        step = filled(builder, size, lambda _: wrap(0.0), "step")
        radius = builder.cell(_FIRST_RADIUS * maximum(self._norm(self.point), 1.0), "radius")
        rounds = builder.cell(0, "rounds")
        with builder.repeat() as repetition:
            trial = filled(builder, size, lambda i: self.point[i] + step[i], "trial")
            residual = filled(builder, size, self.system.without_gradient(stored(builder, trial)).__getitem__)
            distance, length = self._norm(residual), self._norm(step)
            negligible = largest(builder, size, lambda i: select(step[i].eq(0), 0.0, step[i] / trial[i]))
            improves = distance < self.distance.get()
            with builder.when(improves):
                self._move(trial, residual, distance)
            radius.set(select(improves, maximum(radius.get(), 2 * length), 0.25 * length))
            taken, best = rounds.get(), self.distance.get()
            goes_on = (taken.eq(0) | (negligible > closeness)) & (taken < most_steps)
            # A root at zero has no relative precision: there the search ends when rounding stops it.
            goes_on &= improves | (length > 1e-16 * self._norm(self.point))
            goes_on &= (best > 0) & is_finite(best)
            with builder.when(goes_on):
                self._dogleg(step, radius.get())
                rounds.set(taken + 1)
            repetition.again = goes_on
        return rounds.get()

    def _move(self, point: Array, residual: Array, distance: Expr) -> None:
        builder, size = self.builder, self.size
        self.distance.set(distance)
        with builder.loop(size) as column:
            self.point[column], self.residual[column] = point[column], residual[column]
            _, slopes = self.system.jvp(builder, size, Moving(point.__getitem__, column.eq), probe=False)
            with builder.loop(size) as i:
                self.jacobian[i, column] = slopes[i]

    def _dogleg(self, step: Array, radius: Expr) -> None:
        """Downhill to the lowest point of the linear model, then on towards Newton's point, within `radius`."""
        builder, size, jacobian = self.builder, self.size, self.jacobian
        elimination = Factors(builder, stored(builder, jacobian))
        newton = elimination.solve(lambda i: -self.residual[i])
        newton_length = self._norm(newton)
        downhill = filled(
            builder, size, lambda j: -builder.total(size, lambda i: jacobian[i, j] * self.residual[i])
        )
        image = vector(size, lambda i: builder.total(size, lambda j: jacobian[i, j] * downhill[j]))
        steepness = self._norm(downhill)
        lowest = square(steepness) / builder.total(size, lambda i: square(image[i]))
        # With no slope at all, as at a guess of zero for `x^2 - 2`, any way out is as good as another.
        corner = filled(
            builder,
            size,
            lambda i: select(
                steepness > 0, minimum(radius / steepness, lowest) * downhill[i], 0.01 * radius / (i + 1)
            ),
        )
        onward = filled(builder, size, lambda i: newton[i] - corner[i])
        along, room = self._dot(corner, onward), maximum(square(radius) - self._dot(corner, corner), 0.0)
        share = room / (along + sqrt(square(along) + self._dot(onward, onward) * room))
        with builder.loop(size) as i:
            bent = corner[i] + select(is_finite(share * onward[i]), share * onward[i], 0.0)
            step[i] = select(newton_length <= radius, newton[i], bent)

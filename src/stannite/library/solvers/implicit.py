"""Radau IIA of order 5, for stiff and for differential-algebraic equations `residual(time, state, rate) = 0`.

The method and its filtered error estimate follow Hairer and Wanner, Solving Ordinary Differential Equations II,
section IV.8. Unlike there, the unknowns are the stages' rates, and each stage has its own exact Jacobian: Newton's
method then contracts so fast that differentiating its last corrections gives the derivative of the step.
"""

import math
from collections.abc import Callable
from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import custom_derivative, stop_gradient
from stannite.ir.elementary import NAN, power
from stannite.ir.expr import ZERO, Expr, Operand, maximum, real, select
from stannite.library.algebra.views import matrix, stored, vector
from stannite.library.solvers.callbacks import Callback, Moving, probe_velocity
from stannite.library.solvers.linear import Factors, filled, largest
from stannite.library.solvers.stepping import Errors, Tolerance, table
from stannite.library.values import Tensor, copy

_ROOT: Final = math.sqrt(6)
_NODES: Final = ((4 - _ROOT) / 10, (4 + _ROOT) / 10, 1.0)
_WEIGHTS: Final = (
    ((88 - 7 * _ROOT) / 360, (296 - 169 * _ROOT) / 1800, (-2 + 3 * _ROOT) / 225),
    ((296 + 169 * _ROOT) / 1800, (88 + 7 * _ROOT) / 360, (-2 - 3 * _ROOT) / 225),
    ((16 - _ROOT) / 36, (16 + _ROOT) / 36, 1 / 9),
)
_REAL_EIGENVALUE: Final = 1 / (3 + 3 ** (2 / 3) - 3 ** (1 / 3))  # of the weights
_STAGES: Final = len(_NODES)
_LAST: Final = _STAGES - 1
_NODE_ROW: Final = _STAGES

_MOST_ITERATIONS: Final = 7
_NEWTON_TOLERANCE: Final = 0.01  # as a share of the error that a step may make
_FURTHEST_GUESS: Final = 8.0  # in lengths of the step before
# The probe starts off the constraints and with no rate, so its first estimates mean nothing.
_UNPROBED_STEPS: Final = 2

_STATE: Final = 0
_PROBE: Final = 1


def _at(state: Expr, stage: Operand) -> Expr:
    """A state's stages lie together, so that a banded Jacobian gives a banded system."""
    return state * _STAGES + stage


def _interpolated(at: Operand, value: Callable[[int], Expr]) -> Expr:
    """The parabola through the values at the nodes."""
    total = real(0)
    for stage, node in enumerate(_NODES):
        first, second = (other for other in _NODES if other != node)
        total += value(stage) * ((at - first) * (at - second) * (1 / ((node - first) * (node - second))))
    return total


class Radau:
    """The arrays that carry no derivative have two lanes: one for the state, and one for the probe."""

    error_order = 4

    def __init__(
        self,
        builder: Builder,
        residual: Callback[Tensor],
        initial: Tensor,
        initial_rate: Tensor,
        tolerance: Tolerance,
        *,
        is_ordinary: bool,
    ) -> None:
        """`is_ordinary` says that the residual is the rate less a function of the state."""
        self.builder, self.residual, self.is_ordinary = builder, residual, is_ordinary
        # The estimate is of lower order than the step, so it overstates the error more as the steps shorten.
        slack = maximum(1.0, 0.2 * power(tolerance.relative, -0.2))
        self.tolerance = Tolerance(slack * tolerance.relative, lambda i: slack * tolerance.absolute(i))
        self.size = size = initial.size
        self.state = copy(builder, initial, "state")
        self.tableau = table(builder, (*_WEIGHTS, _NODES))
        self.start = builder.array([size, 2], name="start")
        self.rates = builder.array([size * _STAGES, 2], name="rates")
        self.last_rates = builder.array([size * _STAGES, 2], name="last_rates")
        self.last_step = builder.cell(0.0, "last_step")
        self.accepted = builder.cell(0, "accepted")
        self.iterations = builder.cell(0, "iterations")
        with builder.loop(size) as i:
            point, rate = stop_gradient(self.state[i]), stop_gradient(initial_rate[i])
            self.start[i, _STATE] = point
            self.start[i, _PROBE] = probe_velocity(point, i, tolerance.absolute(i) / tolerance.relative)
            for stage in range(_STAGES):
                self.last_rates[_at(i, stage), _STATE] = rate
                self.last_rates[_at(i, stage), _PROBE] = 0.0

    def rate(self, i: Expr, lane: Operand = _STATE) -> Expr:
        return self.last_rates[_at(i, _LAST), lane]

    def _advance(self, rates: Callable[[Expr], Expr], i: Expr, stage: Operand) -> Expr:
        """The change of a state up to a stage, for a step of length 1."""
        return self.builder.total(_STAGES, lambda j: self.tableau[stage, j] * rates(_at(i, j)))

    def _point(self, step: Expr, stage: Operand, lane: Operand, i: Expr) -> Expr:
        return self.start[i, lane] + step * self._advance(lambda k: self.rates[k, lane], i, stage)

    def attempt(self, time: Expr, step: Expr) -> Errors:
        builder, size = self.builder, self.size
        self._guess(step)
        jacobians = self._jacobians(time, step)

        def by_rate(i: Expr, j: Expr, stage: Expr) -> Expr:
            return real(i.eq(j)) if self.is_ordinary else jacobians[i, size + j, stage]

        system = builder.array([size * _STAGES, size * _STAGES], name="newton")
        with (
            builder.loop(_STAGES) as other,
            builder.loop(size) as j,
            builder.loop(_STAGES) as stage,
            builder.loop(size) as i,
        ):
            through_state = step * self.tableau[stage, other] * jacobians[i, j, stage]
            direct = select(stage.eq(other), by_rate(i, j, stage), 0.0)
            system[_at(i, stage), _at(j, other)] = through_state + direct
        self.newton = Factors(builder, stored(builder, system))
        converged = self._solve(time, step)

        damping = _REAL_EIGENVALUE * step
        smoother = matrix(size, size, lambda i, j: by_rate(i, j, ZERO) + damping * jacobians[i, j, 0])
        errors = self._errors(step, Factors(builder, smoother), lambda i, j: by_rate(i, j, ZERO))
        settled = self.accepted.get() >= _UNPROBED_STEPS
        return Errors(select(converged, errors[_STATE], NAN), select(settled, errors[_PROBE], 0.0))

    def _guess(self, step: Expr) -> None:
        """Continues the last step's rates, or holds them if that step was much shorter."""
        builder, size = self.builder, self.size
        ratio = step / self.last_step.get()
        reach = select(ratio < _FURTHEST_GUESS, ratio, 0.0)
        with builder.loop(2) as lane, builder.loop(_STAGES) as stage, builder.loop(size) as i:
            self.rates[_at(i, stage), lane] = _interpolated(
                1 + reach * self.tableau[_NODE_ROW, stage], lambda j: self.last_rates[_at(i, j), lane]
            )

    def _jacobians(self, time: Expr, step: Expr) -> Array:
        """At each guessed stage: the residual's derivatives by the state, then if need be by the rate."""
        builder, size = self.builder, self.size
        columns = size if self.is_ordinary else 2 * size
        jacobians = builder.array([size, columns, _STAGES], name="jacobians")
        with builder.loop(_STAGES) as stage:
            point = filled(builder, size, lambda i: self._point(step, stage, _STATE, i))
            now = time + step * self.tableau[_NODE_ROW, stage]
            with builder.loop(columns) as column:
                state = Moving(point.__getitem__, column.eq)
                rate = Moving(lambda i: self.rates[_at(i, stage), _STATE], lambda i: column.eq(size + i))
                _, slopes = self.residual.jvp(builder, size, now, state, rate, probe=False)
                with builder.loop(size) as i:
                    jacobians[i, column, stage] = slopes[i]
        return jacobians

    def _solve(self, time: Expr, step: Expr) -> Expr:
        """Newton's method for the rates. Returns whether it converged."""
        builder, size = self.builder, self.size
        self.iterations.set(0)
        change = builder.cell(math.inf, "change")
        with builder.repeat() as repetition:
            residuals = self._residuals(time, step)
            before = change.get()
            with builder.loop(2) as lane:
                correction = self.newton.solve(lambda k: residuals[k, lane])
                with builder.loop(size * _STAGES) as k:
                    self.rates[k, lane] = self.rates[k, lane] - correction[k]
                with builder.when(lane.eq(_STATE)):
                    change.set(step * self._largest_share(step, correction))
            count, after = self.iterations.get() + 1, change.get()
            self.iterations.set(count)
            progresses = (after > _NEWTON_TOLERANCE) & (after < before) & (count < _MOST_ITERATIONS)
            # The probe's equations are right only once the state's have been solved.
            repetition.again = progresses | (count.eq(1) & (after < before))
        return change.get() <= _NEWTON_TOLERANCE

    def _largest_share(self, step: Expr, correction: Array) -> Expr:
        def of_state(i: Expr) -> Expr:
            peak = largest(self.builder, ZERO + _STAGES, lambda stage: correction[_at(i, stage)])
            return peak / self._allowed(step, _STATE, i)

        return largest(self.builder, self.size, of_state)

    def _allowed(self, step: Expr, lane: Operand, i: Expr) -> Expr:
        return self.tolerance.allowed(i, self.start[i, lane], self._point(step, _LAST, lane, i))

    def _residuals(self, time: Expr, step: Expr) -> Array:
        builder, size = self.builder, self.size
        residuals = builder.array([size * _STAGES, 2], name="residuals")
        with builder.loop(_STAGES) as stage:
            point = filled(builder, size, lambda i: self._point(step, stage, _STATE, i))
            probe = filled(builder, size, lambda i: self._point(step, stage, _PROBE, i))
            state = Moving(point.__getitem__, probe.__getitem__)
            rate = Moving(
                lambda i: self.rates[_at(i, stage), _STATE], lambda i: self.rates[_at(i, stage), _PROBE]
            )
            now = time + step * self.tableau[_NODE_ROW, stage]
            values, slopes = self.residual.jvp(builder, size, now, state, rate, probe=True)
            with builder.loop(size) as i:
                residuals[_at(i, stage), _STATE], residuals[_at(i, stage), _PROBE] = values[i], slopes[i]
        return residuals

    def _errors(self, step: Expr, smoother: Factors, by_rate: Callable[[Expr, Expr], Expr]) -> Array:
        """From how far the stages' rates, continued backwards, miss the rate at the start."""
        builder, size = self.builder, self.size
        errors = builder.array([2], name="errors")
        with builder.loop(2) as lane:

            def miss(i: Expr) -> Expr:
                return self.rate(i, lane) - _interpolated(0.0, lambda j: self.rates[_at(i, j), lane])

            misses = filled(builder, size, miss)

            def defect(i: Expr) -> Expr:
                if self.is_ordinary:
                    return misses[i]
                return builder.total(size, lambda j: by_rate(i, j) * misses[j])

            estimate = smoother.solve(defect)
            share = largest(builder, size, lambda i: estimate[i] / self._allowed(step, lane, i))
            errors[lane] = _REAL_EIGENVALUE * step * share
        return errors

    def accept(self, time: Expr, step: Expr) -> None:
        builder, size = self.builder, self.size
        rates = filled(builder, size * _STAGES, lambda k: self.rates[k, _STATE], "rates")
        # Derivatives start from zero, and converge at the pace that the values did.
        with builder.loop(self.iterations.get()):
            residuals = builder.array([size * _STAGES], name="residuals")
            with builder.loop(_STAGES) as stage:
                point = filled(
                    builder, size, lambda i: self.state[i] + step * self._advance(rates.__getitem__, i, stage)
                )
                residual = self.residual(
                    time + step * self.tableau[_NODE_ROW, stage],
                    vector(size, point.__getitem__, cheap=True),
                    vector(size, lambda i: rates[_at(i, stage)], cheap=True),
                )
                with builder.loop(size) as i:
                    residuals[_at(i, stage)] = residual[i]
            correction = self.newton.solve(residuals.__getitem__)
            with builder.loop(size * _STAGES) as k:
                rates.add_at(k, -correction[k])
        with builder.loop(size) as i:
            change = step * self._advance(rates.__getitem__, i, _LAST)
            self.state.add_at(i, custom_derivative(change, change))  # only its first derivative has converged
            self.start[i, _STATE] = stop_gradient(self.state[i])
            self.start[i, _PROBE] = self._point(step, _LAST, _PROBE, i)
        with builder.loop(size * _STAGES) as k:
            self.last_rates[k, _STATE], self.last_rates[k, _PROBE] = (
                stop_gradient(rates[k]),
                self.rates[k, _PROBE],
            )
        self.last_step.set(step)
        self.accepted.set(self.accepted.get() + 1)

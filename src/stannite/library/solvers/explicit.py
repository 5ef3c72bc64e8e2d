"""The Runge-Kutta pair of orders 5 and 4 of Dormand and Prince (1980), for equations that are not stiff."""

from collections.abc import Iterator
from functools import partial
from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import custom_derivative, stop_gradient
from stannite.ir.expr import Expr, Operand, known, real, wrap
from stannite.ir.stmt import Stmt, may_not_end, walk
from stannite.library.algebra.views import vector
from stannite.library.solvers.callbacks import Callback, Moving, probe_velocity
from stannite.library.solvers.linear import filled, largest
from stannite.library.solvers.stepping import Errors, Tolerance, table
from stannite.library.values import Tensor, copy

_NODES: Final = (0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
# A row for each stage. The last stage is at the step's result, so its rate also starts the next step.
_WEIGHTS: Final = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR_WEIGHTS: Final = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_LAST: Final = len(_NODES) - 1
_ERROR_ROW: Final = _LAST + 1
_NODE_ROW: Final = _LAST + 2
_TABLEAU: Final = (*_WEIGHTS, _ERROR_WEIGHTS, _NODES)
# Stages that are written out keep their rates in registers, but each holds a copy of the user's function.
_LARGEST_UNROLLED: Final = 240  # statements in one evaluation
_MOST_UNROLLED_STATES: Final = 6


class DormandPrince:
    error_order = 5

    def __init__(
        self, builder: Builder, system: Callback[Tensor], time: Expr, initial: Tensor, tolerance: Tolerance
    ) -> None:
        """`system(time, state)` is the state's rate of change."""
        self.builder, self.system, self.tolerance = builder, system, tolerance
        self.size = size = initial.size
        self.state = copy(builder, initial, "state")
        point = filled(builder, size, lambda i: stop_gradient(self.state[i]), "point")
        probe = filled(
            builder, size, lambda i: probe_velocity(point[i], i, tolerance.absolute(i) / tolerance.relative)
        )
        # The state and the probe where the last accepted step ended, and their rates. They carry no derivative.
        self.starts = point, probe
        with builder.capture() as evaluation:
            self.first_rates = self._evaluate(stop_gradient(time), point, probe)
        builder.append(*evaluation)
        is_small = known(size) in range(_MOST_UNROLLED_STATES + 1) and _is_short(evaluation)
        self.tableau = None if is_small else table(builder, _TABLEAU)

    def rate(self, i: Expr) -> Expr:
        return self.first_rates[0][i]

    def _evaluate(self, time: Expr, point: Array, probe: Array) -> tuple[Array, Array]:
        state = Moving(point.__getitem__, probe.__getitem__)
        return self.system.jvp(self.builder, self.size, time, state, probe=True)

    def _stages(self, first: int, last: int) -> Iterator[Expr]:
        if self.tableau is None:
            yield from map(wrap, range(first, last + 1))
        else:
            with self.builder.loop(last + 1 - first) as number:
                yield first + number

    def _by_stage(self, name: str) -> Array:
        array = self.builder.array([self.size, _LAST + 1], name=name)
        for stage in self._stages(0, _LAST) if self.tableau else ():
            with self.builder.loop(self.size) as i:
                array[i, stage] = 0.0
        return array

    def _node(self, stage: Expr) -> Operand:
        return self.tableau[_NODE_ROW, stage] if self.tableau else float(_NODES[known(stage)])

    def _weighted(self, rates: Array, i: Expr, row: Expr) -> Expr:
        """A row that is not known reads all stages, so that its loop unrolls. Those to come must hold zeros."""
        if known(row) is not None:
            weights = enumerate(_TABLEAU[known(row)])
            return sum((weight * rates[i, stage] for stage, weight in weights if weight), real(0))
        tableau = self.tableau
        assert tableau
        return self.builder.total(_LAST, lambda stage: tableau[row, stage] * rates[i, stage])

    def attempt(self, time: Expr, step: Expr) -> Errors:
        builder, size = self.builder, self.size
        self.points = self._by_stage("points"), self._by_stage("probes")
        self.rates = self._by_stage("rates"), self._by_stage("probe_rates")
        lanes = list(zip(self.starts, self.points, self.rates, strict=True))
        with builder.loop(size) as i:
            for (start, points, rates), first in zip(lanes, self.first_rates, strict=True):
                points[i, 0], rates[i, 0] = start[i], first[i]
        for stage in self._stages(1, _LAST):
            here = [builder.array([size], name="point") for _ in lanes]
            with builder.loop(size) as i:
                for (start, points, rates), point in zip(lanes, here, strict=True):
                    point[i] = points[i, stage] = start[i] + step * self._weighted(rates, i, stage)
            results = self._evaluate(time + step * self._node(stage), *here)
            with builder.loop(size) as i:
                for rates, result in zip(self.rates, results, strict=True):
                    rates[i, stage] = result[i]

        def error(start: Array, points: Array, rates: Array) -> Expr:
            def of_state(i: Expr) -> Expr:
                estimate = step * self._weighted(rates, i, wrap(_ERROR_ROW))
                return estimate / self.tolerance.allowed(i, start[i], points[i, _LAST])

            return largest(builder, size, of_state)

        return Errors(*[error(*lane) for lane in lanes])

    def accept(self, time: Expr, step: Expr) -> None:
        """Goes through the stages again for their derivatives alone: the attempt has their values."""
        builder, size = self.builder, self.size
        rates = self._by_stage("rates")

        def point(stage: Expr, i: Expr) -> Expr:
            linearization = self.state[i] + step * self._weighted(rates, i, stage)
            return custom_derivative(self.points[0][i, stage], linearization)

        for stage in self._stages(0, _LAST - 1):
            here = filled(builder, size, partial(point, stage), "point")
            rate = self.system(time + step * self._node(stage), vector(size, here.__getitem__, cheap=True))
            with builder.loop(size) as i:
                rates[i, stage] = rate[i]
        with builder.loop(size) as i:
            self.state[i] = point(wrap(_LAST), i)
            for start, first, points, last in zip(
                self.starts, self.first_rates, self.points, self.rates, strict=True
            ):
                start[i], first[i] = points[i, _LAST], last[i, _LAST]


def _is_short(evaluation: list[Stmt]) -> bool:
    stmts = list(walk(evaluation))
    return len(stmts) <= _LARGEST_UNROLLED and not any(map(may_not_end, evaluation))

"""The Runge-Kutta pair of orders 5 and 4 of Dormand and Prince (1980), for equations that are not stiff."""

from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import stop_gradient
from stannite.ir.expr import Expr, Operand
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


class _Lane:
    """The state, or the probe, during one step. It carries no derivative."""

    def __init__(self, builder: Builder, start: Array) -> None:
        self.start = start
        self.end = builder.array(start.buffer.shape, name="end")
        self.rates = builder.array([*start.buffer.shape, _LAST + 1], name="rates")


class DormandPrince:
    error_order = 5

    def __init__(
        self, builder: Builder, system: Callback[Tensor], time: Expr, initial: Tensor, tolerance: Tolerance
    ) -> None:
        """`system(time, state)` is the state's rate of change."""
        self.builder, self.system, self.tolerance = builder, system, tolerance
        self.size = size = initial.size
        self.state = copy(builder, initial, "state")
        self.tableau = table(builder, (*_WEIGHTS, _ERROR_WEIGHTS, _NODES))
        point = filled(builder, size, lambda i: stop_gradient(self.state[i]), "point")
        probe = filled(
            builder, size, lambda i: probe_velocity(point[i], i, tolerance.absolute(i) / tolerance.relative)
        )
        self.lanes = _Lane(builder, point), _Lane(builder, probe)
        self._evaluate(stop_gradient(time), point, probe, 0)

    def rate(self, i: Expr) -> Expr:
        return self.lanes[0].rates[i, 0]

    def _evaluate(self, time: Expr, point: Array, probe: Array, stage: Operand) -> None:
        state = Moving(point.__getitem__, probe.__getitem__)
        results = self.system.jvp(self.builder, self.size, time, state, probe=True)
        with self.builder.loop(self.size) as i:
            for lane, rates in zip(self.lanes, results, strict=True):
                lane.rates[i, stage] = rates[i]

    def _weighted(self, rates: Array, i: Expr, row: Operand, stages: int = _LAST) -> Expr:
        """Over all stages, so that the loop unrolls. Those still to come must hold zeros."""
        return self.builder.total(stages, lambda stage: self.tableau[row, stage] * rates[i, stage])

    def attempt(self, time: Expr, step: Expr) -> Errors:
        builder = self.builder
        with builder.loop(_LAST) as earlier, builder.loop(self.size) as i:
            for lane in self.lanes:
                lane.rates[i, earlier + 1] = 0.0
        with builder.loop(_LAST) as earlier:
            stage = earlier + 1
            with builder.loop(self.size) as i:
                for lane in self.lanes:
                    lane.end[i] = lane.start[i] + step * self._weighted(lane.rates, i, stage)
            point, probe = (lane.end for lane in self.lanes)
            self._evaluate(time + step * self.tableau[_NODE_ROW, stage], point, probe, stage)

        def error(lane: _Lane) -> Expr:
            def of_state(i: Expr) -> Expr:
                estimate = step * self._weighted(lane.rates, i, _ERROR_ROW, _LAST + 1)
                return estimate / self.tolerance.allowed(i, lane.start[i], lane.end[i])

            return largest(builder, self.size, of_state)

        return Errors(*map(error, self.lanes))

    def accept(self, time: Expr, step: Expr) -> None:
        builder, size = self.builder, self.size
        rates = builder.array([size, _LAST], name="rates")
        with builder.loop(_LAST) as stage, builder.loop(size) as i:
            rates[i, stage] = 0.0
        with builder.loop(_LAST) as stage:
            point = filled(builder, size, lambda i: self.state[i] + step * self._weighted(rates, i, stage))
            rate = self.system(
                time + step * self.tableau[_NODE_ROW, stage], vector(size, point.__getitem__, cheap=True)
            )
            with builder.loop(size) as i:
                rates[i, stage] = rate[i]
        with builder.loop(size) as i:
            self.state.add_at(i, step * self._weighted(rates, i, _LAST))
            for lane in self.lanes:
                lane.start[i], lane.rates[i, 0] = lane.end[i], lane.rates[i, _LAST]

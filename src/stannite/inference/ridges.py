"""Makes trajectories long enough for the slowest parameters, where warm-up has found some.

A diagonal metric cannot straighten a ridge, such as the one between an intercept and its group effects. The
many quick parameters then end each trajectory before the few on the ridge have moved. So the U-turn checks
weight each parameter by its slowness, and ignore spans too short for the slowest one to have turned. Both are
fixed before sampling and treat the two ends of a span alike, so the target stays invariant.
"""

from typing import Final

from stannite.inference.state import Column, Count, Option, State, Value, option
from stannite.ir.elementary import log, sqrt
from stannite.ir.expr import Expr, maximum, minimum, real

_MOST_SLOWNESS: Final = 100.0  # heavy tails give any figure at all
# A parameter turns after a time of at least π √slowness. With few parameters the weights see to that; the
# more there are, the more of that time is insisted on.
_PATIENCE_PER_LOG_DIM: Final = 0.3
_MOST_PATIENCE: Final = 2.5


def find_ridges(state: State) -> None:
    """It happens once in a run, so a single task may go over the parameters."""
    builder, dim = state.builder, option(Option.DIM)
    slowest = builder.cell(1.0, "slowest")
    with builder.loop(dim) as index:
        slowness = _slowness(state, index)
        state.vectors[index, Column.EMPHASIS] = slowness - 1
        slowest.set(maximum(slowest.get(), slowness))
    patience = minimum(_PATIENCE_PER_LOG_DIM * log(dim), _MOST_PATIENCE)
    state.values[Value.SHORTEST_TURN] = patience * sqrt(slowest.get())


def _slowness(state: State, index: Expr) -> Expr:
    """sd(draws) * sd(gradients): the variance that the scale leaves, which is 1 for an independent normal."""
    estimator, draws = state.counts[Count.FOREGROUND], real(state.counts[Count.FOREGROUND_DRAWS])
    position_squares = state.vectors[index, estimator + Column.POSITION_SQUARES]
    gradient_squares = state.vectors[index, estimator + Column.GRADIENT_SQUARES]
    return minimum(maximum(1.0, sqrt(position_squares * gradient_squares) / draws), _MOST_SLOWNESS)

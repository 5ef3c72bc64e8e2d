"""The last stage of a tick: each parameter does what was decided, and starts the next leapfrog step."""

import math
from typing import Final

from stannite.inference import metric
from stannite.inference.measure import finished_momentum
from stannite.inference.slots import momentum_column, sum_column
from stannite.inference.state import (
    Action,
    Column,
    Count,
    Option,
    Purpose,
    State,
    Statistic,
    Value,
    has,
    option,
)
from stannite.ir.elementary import log, polynomial, sqrt
from stannite.ir.expr import Expr
from stannite.ir.program import Stage
from stannite.ir.random import derive, uniform

# sin(x) / x as a series in x², exact to rounding within ±π/2.
_SINE_SERIES: Final = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]


def standard_normal(key: Expr, index: Expr) -> Expr:
    """By Box and Muller. Half a turn of the sine has the law of a whole one, and a series that vectorizes."""
    radius = sqrt(-2 * log(uniform(key, index * 2)))
    angle = math.pi * (uniform(key, index * 2 + 1) - 0.5)
    return radius * angle * polynomial(angle * angle, _SINE_SERIES)


def move(state: State, stages: list[Stage]) -> None:
    builder, vectors = state.builder, state.vectors
    with builder.stage(stages, option(Option.DIM)) as index:
        actions = state.counts[Count.ACTIONS]
        with builder.when(has(actions, Action.PROPOSE)):
            candidate = state.counts[Count.CANDIDATE]
            vectors[index, candidate + Column.PROPOSED_POSITIONS] = state.position[index]
            vectors[index, candidate + Column.PROPOSED_GRADIENTS] = state.gradient[index]
        with builder.when(has(actions, Action.EXTEND)):
            _extend(state, actions, index)
        with builder.when(has(actions, Action.RESTART)):
            _restart(state, actions, index)


def _extend(state: State, actions: Expr, index: Expr) -> None:
    builder, vectors, slot = state.builder, state.vectors, state.counts[Count.SLOT]
    position, gradient = state.position[index], state.gradient[index]
    momentum = finished_momentum(state, index, state.values[Value.PREVIOUS_STEP])
    vectors[index, sum_column(slot)] = (
        vectors[index, sum_column(state.counts[Count.PREVIOUS_SLOT])] + momentum
    )
    with builder.when(has(actions, Action.REVERSE)):
        far_position, far_gradient = vectors[index, Column.FAR_POSITION], vectors[index, Column.FAR_GRADIENT]
        far_momentum = vectors[index, momentum_column(0)]
        _set_far_end(state, index, position, gradient, momentum)
        vectors[index, momentum_column(slot)] = far_momentum
        _begin_step(state, index, far_position, far_gradient, far_momentum)
    with builder.otherwise():
        vectors[index, momentum_column(slot)] = momentum
        _begin_step(state, index, position, gradient, momentum)


def _restart(state: State, actions: Expr, index: Expr) -> None:
    builder, counts = state.builder, state.counts
    position = state.vectors[index, counts[Count.CHOSEN] + Column.PROPOSED_POSITIONS]
    gradient = state.vectors[index, counts[Count.CHOSEN] + Column.PROPOSED_GRADIENTS]
    with builder.when(has(actions, Action.KEEP)):
        state.block[index + len(Statistic), counts[Count.STORED] - 1] = position
    metric.update(state, actions, index, position, gradient)
    momentum = builder.let(standard_normal(derive(counts[Count.KEY], Purpose.MOMENTUM), index), "momentum")
    _set_far_end(state, index, position, gradient, momentum)
    _begin_step(state, index, position, gradient, momentum)


def _set_far_end(state: State, index: Expr, position: Expr, gradient: Expr, momentum: Expr) -> None:
    state.vectors[index, Column.FAR_POSITION] = position
    state.vectors[index, Column.FAR_GRADIENT] = gradient
    state.vectors[index, momentum_column(0)] = momentum
    state.vectors[index, sum_column(0)] = momentum


def _begin_step(state: State, index: Expr, position: Expr, gradient: Expr, momentum: Expr) -> None:
    """The first half kick and the drift."""
    stride = state.values[Value.STEP] * state.vectors[index, Column.SCALE]
    midway = momentum + 0.5 * stride * gradient
    state.vectors[index, Column.MIDWAY_MOMENTUM] = midway
    state.position[index] = position + stride * midway

"""The step size: a search by doubling or halving, then dual averaging (Hoffman and Gelman, 2014)."""

import math
from typing import Final

from stannite.inference.nuts.state import TARGETS, Count, Failure, Phase, State, Value, has
from stannite.inference.warmup.schedule import Event
from stannite.ir.buffer import load
from stannite.ir.elementary import exp, log, sqrt
from stannite.ir.expr import Expr, minimum, real, select

# Beyond these the density is flat, or has a cliff, at every scale that a model could mean.
_LARGEST_STEP: Final = 1e30
_SMALLEST_STEP: Final = 1e-200


def probe(state: State, log_weight: Expr) -> None:
    """Double or halve the step size until the acceptance of a single step crosses a threshold."""
    builder, counts, values = state.builder, state.counts, state.values
    accepted = log_weight > math.log(state.tuning.search_acceptance)
    with builder.when(state.increment(Count.PROBES).eq(1)):
        counts[Count.PROBES_GROW] = accepted
    with builder.when(counts[Count.PROBES_GROW].eq(accepted)):
        _set_step_size(state, values[Value.STEP_SIZE] * select(accepted, 2.0, 0.5))
    with builder.otherwise():
        counts[Count.PHASE] = Phase.TRAJECTORY
        counts[Count.TUNINGS] = 0
        values[Value.SHORTFALL_SUM] = 0.0
        values[Value.LOG_STEP_AVERAGE] = log(values[Value.STEP_SIZE])
        values[Value.LOG_STEP_ANCHOR] = log(state.tuning.anchor_factor * values[Value.STEP_SIZE])


def adapt(state: State, events: Expr) -> None:
    """After an iteration of warm-up."""
    builder, counts, values, tuning = state.builder, state.counts, state.values, state.tuning
    # Short trajectories let the step size stray further, so their errors are no guide.
    whole = values[Value.INVERSE_TIME_LIMIT].eq(0)
    unstable = values[Value.WORST_ENERGY_ERROR] > tuning.unstable_energy_error
    with builder.when(has(events, Event.RAISE_TARGET) & whole & unstable):
        rise = values[Value.TARGET_RISE]
        values[Value.TARGET_RISE] = minimum(rise + (1 - rise) * tuning.target_rise, tuning.most_target_rise)
    with builder.when(has(events, Event.TUNE)):
        _tune(state, has(events, Event.SYMMETRIC))
    with builder.when(has(events, Event.SEARCH)):
        counts[Count.PHASE] = Phase.SEARCH
        counts[Count.PROBES] = 0
    with builder.when(has(events, Event.FIX_STEP_SIZE)):
        _set_step_size(state, exp(values[Value.LOG_STEP_AVERAGE]) * (1 - values[Value.MARGIN]))


def _tune(state: State, symmetric: Expr) -> None:
    counts, values, tuning = state.counts, state.values, state.tuning
    accepted = select(symmetric, values[Value.SYMMETRIC_ACCEPTANCE_SUM], values[Value.ACCEPTANCE_SUM])
    target = load(TARGETS, (counts[Count.ITERATION],))
    target += (1 - target) * values[Value.TARGET_RISE]
    shortfall = state.increase(Value.SHORTFALL_SUM, target - accepted / counts[Count.LEAF])
    tunings = real(state.increment(Count.TUNINGS))
    offset = shortfall * sqrt(tunings) / (tuning.shrinkage * (tunings + tuning.damping))
    log_step = values[Value.LOG_STEP_ANCHOR] - offset
    weight = exp(-tuning.forgetting * log(tunings))
    state.increase(Value.LOG_STEP_AVERAGE, weight * (log_step - values[Value.LOG_STEP_AVERAGE]))
    _set_step_size(state, exp(log_step))


def _set_step_size(state: State, size: Expr) -> None:
    state.values[Value.STEP_SIZE] = size
    with state.builder.when(size > _LARGEST_STEP):
        state.counts[Count.FAILURE] = Failure.STEP_UNBOUNDED
    with state.builder.when(~(size >= _SMALLEST_STEP)):
        state.counts[Count.FAILURE] = Failure.STEP_VANISHED

"""The step size: a search by doubling or halving, then dual averaging (Hoffman and Gelman, 2014)."""

import math
from typing import Final

from stannite.inference.state import TARGETS, Count, Event, Failure, Phase, State, Value, has
from stannite.ir.buffer import load
from stannite.ir.elementary import exp, log, sqrt
from stannite.ir.expr import Expr, maximum, minimum, real, select

_PROBE_ACCEPTANCE: Final = 0.8
# Stan's constants for dual averaging: mu over the first step size, gamma, t0 and kappa.
_ANCHOR_FACTOR: Final = 10.0
_SHRINKAGE: Final = 0.05
_DAMPING: Final = 10.0
_FORGETTING: Final = 0.75
# Beyond these the density is flat, or has a cliff, at every scale that a model could mean.
_LARGEST_STEP: Final = 1e30
_SMALLEST_STEP: Final = 1e-200
# An energy error this large is a divergence or a near miss. Those are far commoner than divergences alone, so
# warm-up sees enough of them. Each takes a share of the rejection rate that is still allowed, up to a limit.
_UNSTABLE_ENERGY_ERROR: Final = 25.0
_CAUTION_PER_EVENT: Final = 0.28
_MOST_CAUTION: Final = 0.7


def probe(state: State, log_weight: Expr) -> None:
    """Double or halve the step size until the acceptance of a single step crosses a threshold."""
    builder, counts, values = state.builder, state.counts, state.values
    accepted = log_weight > math.log(_PROBE_ACCEPTANCE)
    with builder.when(state.increment(Count.PROBES).eq(1)):
        counts[Count.PROBES_GROW] = accepted
    with builder.when(counts[Count.PROBES_GROW].eq(accepted)):
        _set_step_size(state, values[Value.STEP_SIZE] * select(accepted, 2.0, 0.5))
    with builder.otherwise():
        counts[Count.PHASE] = Phase.TRAJECTORY
        counts[Count.TUNINGS] = 0
        values[Value.SHORTFALL_SUM] = 0.0
        values[Value.LOG_STEP_AVERAGE] = log(values[Value.STEP_SIZE])
        values[Value.LOG_STEP_ANCHOR] = log(_ANCHOR_FACTOR * values[Value.STEP_SIZE])


def adapt(state: State, events: Expr) -> None:
    """After an iteration of warm-up."""
    builder, counts, values = state.builder, state.counts, state.values
    # Brief trajectories let the step size stray further, so their errors are no guide.
    unstable = (values[Value.WORST_ENERGY_ERROR] > _UNSTABLE_ENERGY_ERROR) & values[Value.HASTE].eq(0)
    with builder.when(has(events, Event.HEED_INSTABILITY) & unstable):
        caution = values[Value.CAUTION]
        values[Value.CAUTION] = minimum(caution + (1 - caution) * _CAUTION_PER_EVENT, _MOST_CAUTION)
    with builder.when(has(events, Event.TUNE)):
        _tune(state, has(events, Event.SYMMETRIC))
    with builder.when(has(events, Event.SEARCH)):
        counts[Count.PHASE] = Phase.SEARCH
        counts[Count.PROBES] = 0
    with builder.when(has(events, Event.SETTLE)):
        _set_step_size(state, exp(values[Value.LOG_STEP_AVERAGE]) * (1 - values[Value.MARGIN]))


def _tune(state: State, symmetric: Expr) -> None:
    counts, values = state.counts, state.values
    accepted = select(symmetric, values[Value.SYMMETRIC_ACCEPTANCE_SUM], values[Value.ACCEPTANCE_SUM])
    target = load(TARGETS, (counts[Count.ITERATION],))
    target += (1 - target) * values[Value.CAUTION]
    shortfall = state.increase(Value.SHORTFALL_SUM, target - accepted / counts[Count.LEAF])
    tunings = real(state.increment(Count.TUNINGS))
    log_step = values[Value.LOG_STEP_ANCHOR] - shortfall * sqrt(tunings) / (_SHRINKAGE * (tunings + _DAMPING))
    # The average forgets the step sizes that suited an earlier metric.
    weight = maximum(exp(-_FORGETTING * log(tunings)), 1 / real(state.increment(Count.AVERAGED)))
    state.increase(Value.LOG_STEP_AVERAGE, weight * (log_step - values[Value.LOG_STEP_AVERAGE]))
    _set_step_size(state, exp(log_step))


def _set_step_size(state: State, size: Expr) -> None:
    state.values[Value.STEP_SIZE] = size
    with state.builder.when(size > _LARGEST_STEP):
        state.counts[Count.FAILURE] = Failure.STEP_UNBOUNDED
    with state.builder.when(~(size >= _SMALLEST_STEP)):
        state.counts[Count.FAILURE] = Failure.STEP_VANISHED

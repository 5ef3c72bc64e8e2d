"""The diagonal metric, learnt by two running estimators: one in use, and one that fills up to replace it.

By default the inverse metric is sd(draws) / sd(gradients), as in nutpie. That minimizes the Fisher divergence
from a standard normal, and is exact for independent normals after any two draws, at equilibrium or not.
"""

from stannite.inference.nuts.state import Action, Column, Count, Option, State, Value, has, option
from stannite.inference.warmup.schedule import Event, WindowColumn
from stannite.ir.elementary import fabs, is_finite, sqrt
from stannite.ir.expr import Expr, maximum, minimum, real, select


def plan_update(state: State, events: Expr) -> None:
    """After an iteration of warm-up: count the draws, and tell the parameters what to do."""
    builder, counts = state.builder, state.counts
    with builder.when(has(events, Event.RECORD)):
        state.increment(Count.RECORDED)
        row = _newest_row(state)
        state.window[WindowColumn.LP, row] = state.values[Value.CHOSEN_LP]
        state.window[WindowColumn.ITERATION, row] = counts[Count.ITERATION]
        state.request(Action.RECORD)
    with builder.when(has(events, Event.OBSERVE)):
        state.increment(Count.FOREGROUND_DRAWS)
        state.increment(Count.BACKGROUND_DRAWS)
        state.request(Action.OBSERVE)
    fewest = state.tuning.fewest_estimator_draws
    with builder.when(has(events, Event.SWITCH) & (counts[Count.BACKGROUND_DRAWS] >= fewest)):
        counts[Count.FOREGROUND] = 1 - counts[Count.FOREGROUND]
        counts[Count.FOREGROUND_DRAWS] = counts[Count.BACKGROUND_DRAWS]
        counts[Count.BACKGROUND_DRAWS] = 0
    ready = (counts[Count.FOREGROUND_DRAWS] >= fewest) & counts[Count.FITTED].eq(0)
    with builder.when(has(events, Event.RESCALE) & ready):
        state.request(Action.RESCALE)


def _newest_row(state: State) -> Expr:
    return (state.counts[Count.RECORDED] - 1) % option(Option.WINDOW_DRAWS)


def update(state: State, actions: Expr, index: Expr, position: Expr, gradient: Expr) -> None:
    """Do for one parameter what `plan_update` asked."""
    builder, counts = state.builder, state.counts
    foreground = counts[Count.FOREGROUND]
    with builder.when(has(actions, Action.RECORD)):
        row, place = _newest_row(state), index + len(WindowColumn)
        state.window[place, row] = position
        state.window[place + option(Option.DIM), row] = gradient
    with builder.when(has(actions, Action.OBSERVE)):
        for estimator, count in (
            (foreground, Count.FOREGROUND_DRAWS),
            (1 - foreground, Count.BACKGROUND_DRAWS),
        ):
            for means, squares, value in (
                (Column.POSITION_MEANS, Column.POSITION_SQUARES, position),
                (Column.GRADIENT_MEANS, Column.GRADIENT_SQUARES, gradient),
            ):
                _observe(
                    state, (index, estimator + means), (index, estimator + squares), counts[count], value
                )
    with builder.when(has(actions, Action.RESCALE)):
        state.vectors[index, Column.SCALE] = _estimate_scale(state, index, foreground)


def _observe(
    state: State, mean_at: tuple[Expr, Expr], squares_at: tuple[Expr, Expr], draws: Expr, value: Expr
) -> None:
    """Welford's update. `draws` counts this one, so a first draw overwrites whatever was there."""
    started = draws > 1
    mean = select(started, state.vectors[mean_at], value)
    new_mean = mean + (value - mean) * (1 / real(maximum(draws, 1)))
    squares = select(started, state.vectors[squares_at], 0.0)
    state.vectors[mean_at] = new_mean
    state.vectors[squares_at] = squares + (value - mean) * (value - new_mean)


def _estimate_scale(state: State, index: Expr, estimator: Expr) -> Expr:
    estimate = select(
        option(Option.SCALE_FROM_GRADIENTS).ne(0),
        _scale_from_gradients(state, index, estimator),
        _scale_from_draws(state, index, estimator),
    )
    return select(is_finite(estimate) & (estimate > 0), estimate, state.vectors[index, Column.SCALE])


def _scale_from_gradients(state: State, index: Expr, estimator: Expr) -> Expr:
    scale = state.vectors[index, Column.SCALE]
    position_squares = state.vectors[index, estimator + Column.POSITION_SQUARES]
    gradient_squares = state.vectors[index, estimator + Column.GRADIENT_SQUARES]
    # Far out in a transform's tail the slope is constant. A steep one, as from N rows, ends in a curvature of about N;
    # at a scale of only 1 / N, the way back would take thousands of draws.
    slope = fabs(state.vectors[index, estimator + Column.GRADIENT_MEANS])
    on_straight = select((slope > 0) & state.tuning.scale_from_slope, 1 / minimum(slope, sqrt(slope)), scale)
    estimate = select(gradient_squares > 0, sqrt(sqrt(position_squares / gradient_squares)), on_straight)
    return minimum(estimate, scale * state.tuning.most_scale_growth)


def _scale_from_draws(state: State, index: Expr, estimator: Expr) -> Expr:
    draws = real(state.counts[Count.FOREGROUND_DRAWS])
    variance = state.vectors[index, estimator + Column.POSITION_SQUARES] / (draws - 1)
    prior, prior_draws = state.tuning.prior_variance, state.tuning.prior_draws
    return sqrt((variance * draws + prior * prior_draws) / (draws + prior_draws))

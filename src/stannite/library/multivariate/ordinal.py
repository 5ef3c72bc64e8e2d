"""Ordered categories: the intervals between cutpoints that a latent variable may fall in."""

from collections.abc import Callable

from stannite.ir.expr import INT, Expr, Index, maximum, minimum, select
from stannite.library.multivariate.arguments import (
    mass,
    observation_shape,
    predictor_rows,
    sum_observations,
    vector_at,
)
from stannite.library.multivariate.categorical import checked_category, pick
from stannite.library.random import standard_normal
from stannite.library.registry import Invocation, function
from stannite.library.special.logistic import log1m_exp, log_diff_exp, log_inv_logit, logit
from stannite.library.special.normal import log_Phi
from stannite.library.structure import require_elements, require_finite, require_increasing
from stannite.library.values import Tensor, broadcast, reusable, shape_of


def _checked_cutpoints(call: Invocation, cutpoints: Tensor) -> Tensor:
    what = f"`{call.name}`: the cutpoints"
    cutpoints = reusable(call.builder, cutpoints)
    require_elements(call.builder, what, cutpoints)
    require_finite(call.builder, what, cutpoints)
    require_increasing(call.builder, what, cutpoints)
    return cutpoints


def _logistic_interval(location: Expr, low: Expr, high: Expr, has_low: Expr, has_high: Expr) -> Expr:
    """The difference of two logistic functions is a product of three factors, none of which cancels."""
    return (
        select(has_low, log_inv_logit(location - low), 0.0)
        + select(has_high, log_inv_logit(high - location), 0.0)
        + select(has_low & has_high, log1m_exp(low - high), 0.0)
    )


def _normal_interval(location: Expr, low: Expr, high: Expr, has_low: Expr, has_high: Expr) -> Expr:
    # Mirrored where that puts the interval in the left tail, where the log CDF keeps its digits.
    mirrored = has_low & (~has_high | (low > location))
    nearer = log_Phi(select(mirrored, location - low, high - location))
    farther = log_Phi(select(mirrored, location - high, low - location))
    return select(has_low & has_high, log_diff_exp(nearer, farther), nearer)


def _log_mass(
    call: Invocation,
    outcomes: Expr | Tensor,
    located: Index,
    location_at: Callable[[Index], Expr],
    cutpoints: Tensor,
) -> Expr:
    builder, last = call.builder, cutpoints.shape[-1]
    observations = observation_shape(call, shape_of(outcomes), located, cutpoints.shape[:-1])
    shared = _checked_cutpoints(call, cutpoints) if len(cutpoints.shape) == 1 else None
    interval = _normal_interval if "probit" in call.name else _logistic_interval

    def term(index: Index) -> Expr:
        cuts = shared or _checked_cutpoints(call, vector_at(cutpoints, index))
        category, location = checked_category(call, outcomes, index, last + 1), location_at(index)
        require_finite(builder, f"`{call.name}`: the location", location)
        low, high = (pick(builder, cuts, k) for k in (maximum(category - 1, 0), minimum(category, last - 1)))
        return interval(location, low, high, category > 0, category < last)

    return sum_observations(call, observations, term)


@mass("ordered_logistic", "ordered_probit")
def ordered(call: Invocation, outcomes: Expr | Tensor, locations: Expr | Tensor, cutpoints: Tensor) -> Expr:
    return _log_mass(
        call, outcomes, shape_of(locations), lambda index: broadcast(locations, index), cutpoints
    )


@mass("ordered_logistic_glm")
def ordered_glm(
    call: Invocation, outcomes: Expr | Tensor, predictors: Tensor, slopes: Tensor, cutpoints: Tensor
) -> Expr:
    row_at, slopes = predictor_rows(call, predictors, slopes), reusable(call.builder, slopes)

    def location_at(index: Index) -> Expr:
        row = row_at(index)
        return call.builder.total(row.size, lambda j: row[j] * slopes[j])

    return _log_mass(call, outcomes, predictors.shape[:-1], location_at, cutpoints)


@function("ordered_logistic_rng", "ordered_probit_rng")
def draw_ordered(call: Invocation, location: Expr, cutpoints: Tensor) -> Expr:
    cutpoints = _checked_cutpoints(call, cutpoints)
    require_finite(call.builder, f"`{call.name}`: the location", location)
    latent = location + (standard_normal(call) if "probit" in call.name else logit(call.uniform()))
    return 1 + call.builder.total(cutpoints.size, lambda k: cutpoints[k] < latent, INT)

"""Distributions on the positive numbers, or above a positive lower bound."""

import operator

from stannite.ir.elementary import INFINITY, exp, expm1, log, log1p, power, sqrt, square
from stannite.ir.expr import Expr, select
from stannite.library.domains import ANY, FINITE, NON_NEGATIVE, POSITIVE
from stannite.library.random import standard_exponential, standard_gamma, standard_normal
from stannite.library.special.gamma import lgamma
from stannite.library.special.incomplete import gamma_tails
from stannite.library.special.logistic import (
    LOG_TWO,
    Tails,
    log1m_inv_logit,
    log_inv_logit,
    logit,
    multiply_log,
)
from stannite.library.univariate.distribution import OUTCOME, Distribution, Relation, register
from stannite.library.univariate.unbounded_continuous import (
    LOCATION_SCALE,
    hazard_tails,
    normal_log_density,
    normal_tails,
    standardize,
)


def _lognormal_log_density(y: Expr, location: Expr, scale: Expr) -> Expr:
    # At zero the first summand is already −∞.
    return normal_log_density(standardize(log(y), location, scale)) - log(scale) - select(y > 0, log(y), 0.0)


register(
    Distribution(
        "lognormal",
        NON_NEGATIVE,
        LOCATION_SCALE,
        _lognormal_log_density,
        tails=lambda y, location, scale: normal_tails(standardize(log(y), location, scale)),
        draw=lambda call, location, scale: exp(location + scale * standard_normal(call)),
        lowest=0,
    )
)
register(
    Distribution(
        "exponential",
        NON_NEGATIVE,
        {"rate": POSITIVE},
        log_density=lambda y, rate: log(rate) - rate * y,
        tails=lambda y, rate: Tails.from_upper(-rate * y),
        draw=lambda call, rate: standard_exponential(call) / rate,
        lowest=0,
    )
)
register(
    Distribution(
        "gamma",
        POSITIVE,
        {"shape": POSITIVE, "rate": POSITIVE},
        log_density=lambda y, shape, rate: (
            shape * log(rate) + (shape - 1) * log(y) - rate * y - lgamma(shape)
        ),
        tails=lambda y, shape, rate: gamma_tails(shape, rate * y),
        draw=lambda call, shape, rate: standard_gamma(call, shape) / rate,
        lowest=0,
    )
)


def _inverse_gamma_log_density(y: Expr, shape: Expr, scale: Expr) -> Expr:
    kernel = select(y > 0, -(shape + 1) * log(y) - scale * (1 / y), -INFINITY)
    return kernel + shape * log(scale) - lgamma(shape)


INVERSE_GAMMA = register(
    Distribution(
        "inv_gamma",
        ANY,
        {"shape": POSITIVE, "scale": POSITIVE},
        _inverse_gamma_log_density,
        tails=lambda y, shape, scale: gamma_tails(shape, scale / y).swapped(),
        draw=lambda call, shape, scale: scale / standard_gamma(call, shape),
        lowest=0,
    )
)


def _log_ratio(y: Expr, scale: Expr) -> Expr:
    """Two logarithms, since that of the outcome is usually of data and that of the scale often shared."""
    return log(y) - log(scale)


def _weibull_log_density(y: Expr, shape: Expr, scale: Expr) -> Expr:
    hazard = select(y > 0, exp(shape * _log_ratio(y, scale)), select(y < 0, INFINITY, 0.0))
    return log(shape) - shape * log(scale) + select(y < 0, 0.0, multiply_log(shape - 1, y)) - hazard


def _frechet_log_density(y: Expr, shape: Expr, scale: Expr) -> Expr:
    exponent = -shape * _log_ratio(y, scale)
    return log(shape) - log(y) + exponent - exp(exponent)


def _loglogistic_log_density(y: Expr, scale: Expr, shape: Expr) -> Expr:
    log_odds = shape * _log_ratio(y, scale)
    return log(shape) - log(y) + log_inv_logit(log_odds) + log1m_inv_logit(log_odds)


register(
    Distribution(
        "weibull",
        FINITE,
        {"shape": POSITIVE, "scale": POSITIVE},
        _weibull_log_density,
        tails=lambda y, shape, scale: hazard_tails(shape * _log_ratio(y, scale)),
        draw=lambda call, shape, scale: scale * power(standard_exponential(call), 1 / shape),
        lowest=0,
    )
)
register(
    Distribution(
        "frechet",
        POSITIVE,
        {"shape": POSITIVE, "scale": POSITIVE},
        _frechet_log_density,
        tails=lambda y, shape, scale: hazard_tails(-shape * _log_ratio(y, scale)).swapped(),
        draw=lambda call, shape, scale: scale * power(standard_exponential(call), -1 / shape),
        lowest=0,
    )
)
register(
    Distribution(
        "loglogistic",
        POSITIVE,
        {"scale": POSITIVE, "shape": POSITIVE},
        _loglogistic_log_density,
        tails=lambda y, scale, shape: Tails.from_lower(log_inv_logit(shape * _log_ratio(y, scale))),
        draw=lambda call, scale, shape: scale * exp(logit(call.uniform()) / shape),
        lowest=0,
    )
)
register(
    Distribution(
        "rayleigh",
        POSITIVE,
        {"scale": POSITIVE},
        log_density=lambda y, scale: log(y) - 2 * log(scale) - 0.5 * square(y * (1 / scale)),
        tails=lambda y, scale: hazard_tails(2 * _log_ratio(y, scale) - LOG_TWO),
        draw=lambda call, scale: scale * sqrt(2 * standard_exponential(call)),
        lowest=0,
    )
)


def _pareto_log_density(y: Expr, least: Expr, shape: Expr) -> Expr:
    return log(shape) + shape * log(least) - select(y < least, INFINITY, (shape + 1) * log(y))


def _lomax_tails(y: Expr, location: Expr, scale: Expr, shape: Expr) -> Tails:
    tails = Tails.from_upper(-shape * log1p((y - location) / scale))
    return tails.unless(y <= location, y.eq(INFINITY))


def _lomax_log_density(y: Expr, location: Expr, scale: Expr, shape: Expr) -> Expr:
    return log(shape) - log(scale) - (shape + 1) * log1p((y - location) * (1 / scale))


register(
    Distribution(
        "pareto",
        ANY,
        {"minimum": POSITIVE, "shape": POSITIVE},
        _pareto_log_density,
        tails=lambda y, least, shape: _lomax_tails(y, least, least, shape),
        draw=lambda call, least, shape: least * exp(standard_exponential(call) / shape),
    )
)
register(
    Distribution(
        "pareto_type_2",
        ANY,
        {"location": FINITE, "scale": POSITIVE, "shape": POSITIVE},
        _lomax_log_density,
        _lomax_tails,
        draw=lambda call, location, scale, shape: (
            location + scale * expm1(standard_exponential(call) / shape)
        ),
        relations=[Relation((OUTCOME, "location"), "the outcome cannot be below the location", operator.ge)],
    )
)


def _chi_square_log_density(y: Expr, degrees: Expr) -> Expr:
    half = 0.5 * degrees
    return multiply_log(half - 1, y) - 0.5 * y - (half * LOG_TWO + lgamma(half))


register(
    Distribution(
        "chi_square",
        NON_NEGATIVE,
        {"degrees of freedom": POSITIVE},
        _chi_square_log_density,
        tails=lambda y, degrees: gamma_tails(0.5 * degrees, 0.5 * y),
        draw=lambda call, degrees: 2 * standard_gamma(call, 0.5 * degrees),
        lowest=0,
    )
)
register(
    INVERSE_GAMMA.reparameterized(
        "inv_chi_square", {"degrees of freedom": POSITIVE}, lambda degrees: (0.5 * degrees, 0.5)
    )
)
register(
    INVERSE_GAMMA.reparameterized(
        "scaled_inv_chi_square",
        {"degrees of freedom": POSITIVE, "scale": POSITIVE},
        lambda degrees, scale: (0.5 * degrees, 0.5 * degrees * square(scale)),
    )
)

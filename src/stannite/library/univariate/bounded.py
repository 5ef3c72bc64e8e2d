"""The common distributions on the positive numbers and on intervals."""

import operator

from stannite.ir.elementary import INFINITY, exp, log
from stannite.ir.expr import Expr, select
from stannite.library.domains import ANY, FINITE, NON_NEGATIVE, POSITIVE, PROBABILITY, PROPORTION
from stannite.library.random import log_standard_gamma, standard_exponential, standard_gamma, standard_normal
from stannite.library.registry import Invocation
from stannite.library.special.gamma import lgamma
from stannite.library.special.incomplete import beta_tails, gamma_tails
from stannite.library.special.logistic import inv_logit, log1m, multiply_log, scale_log
from stannite.library.special.stirling import lbeta_for_rows
from stannite.library.special.tails import Tails
from stannite.library.univariate.distribution import Distribution, Relation, register
from stannite.library.univariate.real_line import (
    LOCATION_SCALE,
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


def beta_log_odds_draw(call: Invocation, a: Expr, b: Expr) -> Expr:
    return log_standard_gamma(call, a) - log_standard_gamma(call, b)


BETA = register(
    Distribution(
        "beta",
        PROBABILITY,
        {"first shape": POSITIVE, "second shape": POSITIVE},
        log_density=lambda y, a, b: (
            multiply_log(a - 1, y) + scale_log(b - 1, log1m(y)) - lbeta_for_rows(a, b)
        ),
        tails=lambda y, a, b: beta_tails(a, b, select(y < 1, y / (1 - y), INFINITY)),
        draw=lambda call, a, b: inv_logit(beta_log_odds_draw(call, a, b)),
        lowest=0,
    )
)
register(
    BETA.reparameterized(
        "beta_proportion",
        {"mean": PROPORTION, "precision": POSITIVE},
        lambda mean, precision: (mean * precision, (1 - mean) * precision),
    )
)


def uniform_tails(below: Expr, above: Expr) -> Tails:
    """Given the measure of the support on each side of the outcome."""
    smaller = log(select(below < above, below, above) / (below + above))
    return Tails.from_either(below < above, smaller).unless(below <= 0, above <= 0)


register(
    Distribution(
        "uniform",
        ANY,
        {"lower bound": FINITE, "upper bound": FINITE},
        log_density=lambda y, low, high: select((low <= y) & (y <= high), 0.0, -INFINITY) - log(high - low),
        tails=lambda y, low, high: uniform_tails(y - low, high - y),
        draw=lambda call, low, high: low + (high - low) * call.uniform(),
        relations=[Relation(("lower bound", "upper bound"), "the interval must not be empty", operator.lt)],
    )
)

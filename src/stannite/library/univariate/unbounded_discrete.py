"""Distributions of counts with no upper bound."""

from collections.abc import Sequence
from typing import Final

from stannite.ir.elementary import ceil, exp, floor, log
from stannite.ir.expr import Expr, maximum, real, select
from stannite.library.domains import (
    BELOW_INFINITY,
    FINITE,
    FITS_INTEGER,
    NON_NEGATIVE,
    NON_NEGATIVE_FINITE,
    POSITIVE,
    at_least,
    require_in,
)
from stannite.library.random import poisson_draw, standard_exponential, standard_gamma
from stannite.library.registry import Invocation
from stannite.library.special.gamma import lbeta, lgamma, log_rising_factorial
from stannite.library.special.incomplete import beta_tails, gamma_tails
from stannite.library.special.iteration import Iteration, iterative
from stannite.library.special.logistic import Tails, log1m_exp, log_sum_exp, multiply_log, scale_log
from stannite.library.special.stirling import negative_binomial_by_log_mean, negative_binomial_by_mean
from stannite.library.univariate.bounded_continuous import beta_log_odds_draw
from stannite.library.univariate.bounded_discrete import log_sum_of_masses
from stannite.library.univariate.distribution import Distribution, register

register(
    Distribution(
        "poisson",
        NON_NEGATIVE,
        {"rate": NON_NEGATIVE_FINITE},
        log_density=lambda y, rate: multiply_log(y, rate) - rate - lgamma(y + 1),
        tails=lambda y, rate: gamma_tails(y + 1, rate).swapped(),
        draw=poisson_draw,
        lowest=0,
        discrete=True,
    )
)
register(
    Distribution(
        "poisson_log",
        NON_NEGATIVE,
        {"log rate": BELOW_INFINITY},
        log_density=lambda y, log_rate: scale_log(y, log_rate) - exp(log_rate) - lgamma(y + 1),
        draw=lambda call, log_rate: poisson_draw(call, exp(log_rate)),
        discrete=True,
        regression=("poisson_log_glm", "log rate"),
    )
)


def negative_binomial_draw(call: Invocation, mean: Expr, shape: Expr) -> Expr:
    return poisson_draw(call, standard_gamma(call, shape) * (mean / shape))


_NEGATIVE_BINOMIAL: Final = register(
    Distribution(
        "neg_binomial_2",
        NON_NEGATIVE,
        {"mean": POSITIVE, "precision": POSITIVE},
        log_density=lambda y, mean, shape: negative_binomial_by_mean(y, mean, shape) - lgamma(y + 1),
        tails=lambda y, mean, shape: beta_tails(shape, y + 1, shape / mean),
        draw=negative_binomial_draw,
        lowest=0,
        discrete=True,
    )
)
register(
    Distribution(
        "neg_binomial_2_log",
        NON_NEGATIVE,
        {"log mean": FINITE, "precision": POSITIVE},
        log_density=lambda y, eta, shape: negative_binomial_by_log_mean(y, eta, shape) - lgamma(y + 1),
        draw=lambda call, eta, shape: negative_binomial_draw(call, exp(eta), shape),
        discrete=True,
        regression=("neg_binomial_2_log_glm", "log mean"),
    )
)
register(
    _NEGATIVE_BINOMIAL.reparameterized(
        "neg_binomial", {"shape": POSITIVE, "rate": POSITIVE}, lambda shape, rate: (shape / rate, shape)
    )
)


def _waring_log_mass(y: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    return lbeta(y + r, a + b) - lbeta(r, a) + log_rising_factorial(b, y) - lgamma(y + 1)


def _waring_ratio(k: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    return (r + (k - 1)) * (b + (k - 1)) / (k * (r + a + b + (k - 1)))


@iterative(fixed=1)
def _waring_log_cdf(iteration: Iteration, y: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    log_first = _waring_log_mass(real(0), r, a, b)
    return log_sum_of_masses(iteration, log_first, lambda k: _waring_ratio(k, r, a, b), y + 1)


@iterative(fixed=1)
def _waring_log_ccdf(iteration: Iteration, y: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    """The masses fall only as a power, so those from `start` on are summed by Thomae's transformation.

    It gives ₃F₂(1 − r, a + b, a; a + 1, a + b + start; 1), whose terms fall at once if `start` is large.
    """
    r, b = select(r < b, r, b), select(r < b, b, r)  # the distribution is symmetric in them
    start = floor(maximum(r * (a + b), y)) + 60

    def step(n: Expr, log_total: Expr, log_mass: Expr) -> tuple[Sequence[Expr], Expr]:
        log_mass = log_mass + log(_waring_ratio(y + 1 + n, r, a, b))
        log_total = log_sum_exp(log_total, log_mass)
        return (log_total, log_mass), (y + n + 2 < start) & (log_mass > log_total - 55)

    def ratio(n: Expr) -> Expr:
        return (n - r) * (a + b + (n - 1)) * (a + (n - 1)) / (n * (a + n) * (a + b + start + (n - 1)))

    log_total, log_last = iteration.run((_waring_log_mass(y + 1, r, a, b),) * 2, step)
    rest_matters = log_last > log_total - 55
    log_factor = log_rising_factorial(r, a) + log_rising_factorial(b, a) - log_rising_factorial(b + start, a)
    log_rest = log_factor - lgamma(a + 1) + log(iteration.series(1.0, ratio, rest_matters))
    return select(rest_matters, log_sum_exp(log_total, log_rest), log_total)


def _waring_draw(call: Invocation, r: Expr, a: Expr, b: Expr) -> Expr:
    return negative_binomial_draw(call, r * exp(-beta_log_odds_draw(call, a, b)), r)


register(
    Distribution(
        "beta_neg_binomial",
        NON_NEGATIVE,
        {"number of successes": POSITIVE, "first shape": POSITIVE, "second shape": POSITIVE},
        _waring_log_mass,
        tails=lambda *arguments: Tails.from_smaller(
            _waring_log_cdf(*arguments), _waring_log_ccdf(*arguments)
        ),
        draw=_waring_draw,
        lowest=0,
        discrete=True,
    )
)


def _yule_simon_draw(call: Invocation, shape: Expr) -> Expr:
    """A geometric count whose chance of success is exp(−exponential / shape)."""
    log_failure = log1m_exp(-standard_exponential(call) / shape)
    count = maximum(ceil(standard_exponential(call) / -log_failure), 1.0)
    require_in(call, FITS_INTEGER, "draw", count)
    return count


register(
    Distribution(
        "yule_simon",
        at_least(1),
        {"shape": POSITIVE},
        log_density=lambda y, shape: log(shape) + lbeta(y, shape + 1),
        tails=lambda y, shape: Tails.from_upper(log(y) + lbeta(y, shape + 1)),
        draw=_yule_simon_draw,
        lowest=1,
        discrete=True,
    )
)

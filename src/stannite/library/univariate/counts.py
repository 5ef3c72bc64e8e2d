"""The common distributions of binary outcomes and counts."""

import operator
from typing import Final

from stannite.ir.elementary import exp, log
from stannite.ir.expr import Expr, is_op, select
from stannite.ir.special import formula
from stannite.library.domains import (
    ANY,
    BELOW_INFINITY,
    BINARY,
    FINITE,
    NON_NEGATIVE,
    NON_NEGATIVE_FINITE,
    POSITIVE,
    PROBABILITY,
)
from stannite.library.random import standard_gamma
from stannite.library.registry import Invocation, function
from stannite.library.special.gamma import lchoose, lgamma
from stannite.library.special.incomplete import beta_tails, gamma_tails
from stannite.library.special.logistic import (
    inv_logit,
    log1m,
    log1m_inv_logit,
    log_inv_logit,
    log_of,
    multiply_log,
    scale_log,
)
from stannite.library.special.normal import Phi, log_Phi
from stannite.library.special.stirling import negative_binomial_by_log_mean, negative_binomial_by_mean
from stannite.library.special.tails import Tails
from stannite.library.univariate.count_draws import binomial_draw, poisson_draw
from stannite.library.univariate.distribution import (
    OUTCOME,
    Argument,
    Distribution,
    Relation,
    draw,
    linear_predictor,
    register,
)
from stannite.library.values import Tensor

TRIALS: Final = "number of trials"
_WITHIN_TRIALS: Final = Relation((OUTCOME, TRIALS), "there cannot be more successes than trials", operator.le)


def _signed(y: Expr, x: Expr) -> Expr:
    return select(y.eq(0), -x, x)


def _chance_of(y: Expr, chance: Expr) -> Expr:
    return select(y.eq(0), 1 - chance, chance)


def _through_symmetric_link(y: Expr, chance: Expr) -> Expr | None:
    """Equal over the reals, and still finite where the chance rounds to 0 or 1."""
    for link, log_link in ((inv_logit, log_inv_logit), (Phi, log_Phi)):
        if is_op(chance, link):
            return log_link(_signed(y, chance.args[0]))
    return None


@formula(
    lambda _, y, chance: (0.0, _signed(y, 1 / _chance_of(y, chance))),
    simplify=_through_symmetric_link,
    cost=30,
)
def _bernoulli_log_mass(y: Expr, chance: Expr) -> Expr:
    return log_of(_chance_of(y, chance), select(y.eq(0), -chance, chance - 1))


register(
    Distribution(
        "bernoulli",
        BINARY,
        {"probability": PROBABILITY},
        _bernoulli_log_mass,
        tails=lambda y, chance: Tails(log1m(chance), log(chance)).unless(y < 0, y >= 1),
        draw=lambda call, chance: select(call.uniform() < chance, 1, 0),
        discrete=True,
    )
)
_BERNOULLI_LOGIT: Final = register(
    Distribution(
        "bernoulli_logit",
        BINARY,
        {"log odds": ANY},
        log_density=lambda y, log_odds: log_inv_logit(_signed(y, log_odds)),
        draw=lambda call, log_odds: select(call.uniform() < inv_logit(log_odds), 1, 0),
        discrete=True,
        regression=("bernoulli_logit_glm", "log odds"),
    )
)


@function("bernoulli_logit_glm_rng")
def _bernoulli_regression_draws(
    call: Invocation, predictors: Tensor, intercepts: Tensor, slopes: Tensor
) -> Argument:
    return draw(_BERNOULLI_LOGIT, call, linear_predictor(call, predictors, intercepts, slopes))


def _binomial_log_mass(y: Expr, trials: Expr, chance: Expr) -> Expr:
    return multiply_log(y, chance) + scale_log(trials - y, log1m(chance)) + lchoose(trials, y)


def _binomial_logit_log_mass(y: Expr, trials: Expr, log_odds: Expr) -> Expr:
    return y * log_inv_logit(log_odds) + (trials - y) * log1m_inv_logit(log_odds) + lchoose(trials, y)


def _binomial_tails(y: Expr, trials: Expr, chance: Expr) -> Tails:
    return beta_tails(y + 1, trials - y, chance / (1 - chance)).swapped().unless(y < 0, y >= trials)


register(
    Distribution(
        "binomial",
        NON_NEGATIVE,
        {TRIALS: NON_NEGATIVE, "probability": PROBABILITY},
        _binomial_log_mass,
        _binomial_tails,
        binomial_draw,
        discrete=True,
        relations=[_WITHIN_TRIALS],
    )
)
register(
    Distribution(
        "binomial_logit",
        NON_NEGATIVE,
        {TRIALS: NON_NEGATIVE, "log odds": FINITE},
        _binomial_logit_log_mass,
        discrete=True,
        relations=[_WITHIN_TRIALS],
        regression=("binomial_logit_glm", "log odds"),
    )
)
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

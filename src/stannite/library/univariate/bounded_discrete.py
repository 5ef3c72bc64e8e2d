"""Distributions of binary outcomes, and of counts with an upper bound."""

import operator
from collections.abc import Callable, Sequence
from typing import Final

from stannite.ir.elementary import (
    INFINITY,
    floor,
    log,
)
from stannite.ir.expr import TRUNCATE, Expr, is_op, maximum, minimum, select
from stannite.ir.special import formula
from stannite.library.domains import (
    ANY,
    BINARY,
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
)
from stannite.library.random import binomial_draw
from stannite.library.registry import Invocation, function
from stannite.library.special.gamma import lchoose, log_rising_factorial
from stannite.library.special.incomplete import beta_tails
from stannite.library.special.iteration import Iteration, iterative
from stannite.library.special.logistic import (
    Tails,
    inv_logit,
    log1m,
    log1m_inv_logit,
    log_inv_logit,
    log_of,
    log_sum_exp,
    multiply_log,
    scale_log,
)
from stannite.library.special.normal import Phi, log_Phi
from stannite.library.special.stirling import (
    lbeta_for_rows,
)
from stannite.library.univariate.bounded_continuous import beta_log_odds_draw, uniform_tails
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


def log_sum_of_masses(
    iteration: Iteration, log_first: Expr, ratio: Callable[[Expr], Expr], count: Expr
) -> Expr:
    """The log of the sum of `count` masses, of which mass k is `ratio(k)` times mass k − 1."""

    def step(k: Expr, log_total: Expr, log_mass: Expr) -> tuple[Sequence[Expr], Expr]:
        log_total = select(k.eq(1), log_mass, log_sum_exp(log_total, log_mass))
        return (log_total, log_mass + log(ratio(k))), k < count

    return iteration.run((0.0, log_first), step)[0]


def _beta_binomial_log_mass(y: Expr, trials: Expr, a: Expr, b: Expr) -> Expr:
    inside = lbeta_for_rows(y + a, trials - y + b) + lchoose(trials, y)
    return select((y < 0) | (y > trials), -INFINITY, inside) - lbeta_for_rows(a, b)


@iterative(fixed=2)
def _beta_binomial_log_cdf(iteration: Iteration, y: Expr, trials: Expr, a: Expr, b: Expr) -> Expr:
    def ratio(k: Expr) -> Expr:
        return (trials - k + 1) * (a + (k - 1)) / (k * (b + (trials - k)))

    log_first = log_rising_factorial(b, trials) - log_rising_factorial(a + b, trials)
    return log_sum_of_masses(iteration, log_first, ratio, minimum(y, trials) + 1)


def _beta_binomial_tails(y: Expr, trials: Expr, a: Expr, b: Expr) -> Tails:
    lower, upper = (
        _beta_binomial_log_cdf(y, trials, a, b),
        _beta_binomial_log_cdf(trials - y - 1, trials, b, a),
    )
    return Tails.from_smaller(lower, upper).unless(y < 0, y >= trials)


register(
    Distribution(
        "beta_binomial",
        ANY,
        {TRIALS: NON_NEGATIVE, "first shape": POSITIVE, "second shape": POSITIVE},
        _beta_binomial_log_mass,
        _beta_binomial_tails,
        draw=lambda call, trials, a, b: binomial_draw(
            call, trials, inv_logit(beta_log_odds_draw(call, a, b))
        ),
        discrete=True,
    )
)
register(
    Distribution(
        "discrete_range",
        ANY,
        {"lower bound": ANY, "upper bound": ANY},
        log_density=lambda y, low, high: select((low <= y) & (y <= high), -log(high - low + 1), -INFINITY),
        tails=lambda y, low, high: uniform_tails(y - low + 1, high - y),
        draw=lambda call, low, high: low + minimum(floor(call.uniform() * (high - low + 1)), high - low),
        discrete=True,
        relations=[Relation(("lower bound", "upper bound"), "the bounds must be in order", operator.le)],
    )
)


def _hypergeometric_log_mass(y: Expr, drawn: Expr, successes: Expr, failures: Expr) -> Expr:
    return lchoose(successes, y) + lchoose(failures, drawn - y) - lchoose(successes + failures, drawn)


def _hypergeometric_draw(call: Invocation, drawn: Expr, successes: Expr, failures: Expr) -> Expr:
    hits = call.builder.cell(0.0)
    with call.builder.loop(TRUNCATE(maximum(drawn, 0.0))) as taken:
        hits.set(hits.get() + (call.uniform() * (successes + failures - taken) < successes - hits.get()))
    return hits.get()


_URN: Final = ("number drawn", "number of successes", "number of failures")
register(
    Distribution(
        "hypergeometric",
        NON_NEGATIVE,
        dict.fromkeys(_URN, NON_NEGATIVE),
        _hypergeometric_log_mass,
        draw=_hypergeometric_draw,
        discrete=True,
        relations=[
            Relation(_URN, "no more can be drawn than there are", lambda drawn, a, b: drawn <= a + b),
            Relation(
                (OUTCOME, *_URN),
                "the outcome must be possible",
                lambda y, drawn, a, b: (y <= drawn) & (y <= a) & (drawn - y <= b),
            ),
        ],
    )
)

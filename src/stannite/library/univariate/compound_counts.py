"""The less common distributions of counts, most of them mixtures over a beta distribution."""

import operator
from collections.abc import Callable, Sequence
from typing import Final

from stannite.ir.elementary import INFINITY, ceil, exp, floor, log
from stannite.ir.expr import TRUNCATE, Expr, maximum, minimum, real, select
from stannite.library.domains import ANY, NON_NEGATIVE, POSITIVE, at_least, require_in
from stannite.library.elementwise import FITS_INTEGER
from stannite.library.random import standard_exponential
from stannite.library.registry import Invocation
from stannite.library.special.gamma import lbeta, lchoose, lgamma, log_rising_factorial
from stannite.library.special.iteration import Iteration, iterative
from stannite.library.special.logistic import inv_logit, log1m_exp, log_sum_exp
from stannite.library.special.stirling import lbeta_for_rows
from stannite.library.special.tails import Tails
from stannite.library.univariate.bounded import beta_log_odds_draw, uniform_tails
from stannite.library.univariate.count_draws import binomial_draw
from stannite.library.univariate.counts import TRIALS, negative_binomial_draw
from stannite.library.univariate.distribution import OUTCOME, Distribution, Relation, register


def _log_sum(iteration: Iteration, log_first: Expr, ratio: Callable[[Expr], Expr], count: Expr) -> Expr:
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
    return _log_sum(iteration, log_first, ratio, minimum(y, trials) + 1)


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


def _waring_log_mass(y: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    return lbeta(y + r, a + b) - lbeta(r, a) + log_rising_factorial(b, y) - lgamma(y + 1)


def _waring_ratio(k: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    return (r + (k - 1)) * (b + (k - 1)) / (k * (r + a + b + (k - 1)))


@iterative(fixed=1)
def _waring_log_cdf(iteration: Iteration, y: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
    log_first = _waring_log_mass(real(0), r, a, b)
    return _log_sum(iteration, log_first, lambda k: _waring_ratio(k, r, a, b), y + 1)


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

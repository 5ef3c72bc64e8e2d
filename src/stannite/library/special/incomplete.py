"""The regularized incomplete gamma and beta functions, on the log scale and with all their derivatives.

The tail that lies away from the mean is a kernel times a series or a continued fraction.
"""

from stannite.ir.builder import Builder
from stannite.ir.derivatives import stop_gradient
from stannite.ir.elementary import INFINITY, exp, fabs, log, log1p, square
from stannite.ir.expr import Expr, minimum, select
from stannite.ir.special import routine
from stannite.library.special.gamma import digamma, digamma_difference, lgamma1p, lgamma_excess
from stannite.library.special.iteration import Iteration, iterative
from stannite.library.special.logistic import Tails, log1m, log_of


@routine(lambda _, a, x: (log(x) - digamma(a), (a - x) / x), cost=150)
def _log_gamma_kernel(builder: Builder, a: Expr, x: Expr) -> Expr:
    """log(xᵃ exp(−x) / Γ(a))."""
    return a * log_of(x / a, (x - a) / a) - (x - a) - lgamma_excess(a)


def _gamma_ratio_by_x(log_ratio: Expr, a: Expr, x: Expr) -> Expr:
    return (select(x < a + 1, 1.0, -1.0) * exp(-log_ratio) - (a - x)) / x


@iterative(last_partial=_gamma_ratio_by_x)
def _log_gamma_ratio(iteration: Iteration, a: Expr, x: Expr) -> Expr:
    """The log of the tail over the kernel: a power series below a + 1, and Legendre's fraction above."""
    lower = iteration.series(1 / a, lambda n: x / (a + n), x < a + 1)
    upper = iteration.fraction(x - a + 1, lambda n: (n * (a - n), x - a + (2 * n + 1)), x >= a + 1)
    return log(select(x < a + 1, lower, upper))


def _nearly_all_below(a: Expr, x: Expr) -> Expr:
    return (a < 0.125) & (x < a + 1)


@iterative()
def _log_gamma_p_of_small_shape(iteration: Iteration, a: Expr, x: Expr) -> Expr:
    """Each term is of the order of a, so the upper tail keeps its digits however small a is."""
    total = iteration.series(
        -x / (a + 1), lambda n: -x * (a + n) / ((n + 1) * (a + n + 1)), _nearly_all_below(a, x)
    )
    return a * log(x) - lgamma1p(a) + log1p(a * total)


def gamma_tails(a: Expr, x: Expr) -> Tails:
    """Of the gamma distribution with shape a and unit scale."""
    general = _log_gamma_kernel(a, x) + _log_gamma_ratio(a, x)
    tail = select(_nearly_all_below(a, x), _log_gamma_p_of_small_shape(a, x), general)
    return Tails.from_either(x < a + 1, tail).unless(x <= 0, x.eq(INFINITY))


def _shortfall(a: Expr, b: Expr, odds: Expr) -> Expr:
    """a − (a + b) x, where x has these odds."""
    return (a - b * odds) / (1 + odds)


def _beta_kernel_partials(_: Expr, a: Expr, b: Expr, odds: Expr) -> tuple[Expr, Expr, Expr]:
    by_a, by_b = digamma_difference(a, b) - log1p(1 / odds), digamma_difference(b, a) - log1p(odds)
    return by_a, by_b, _shortfall(a, b, odds) / odds


@routine(_beta_kernel_partials, cost=400)
def _log_beta_kernel(builder: Builder, a: Expr, b: Expr, odds: Expr) -> Expr:
    """log(xᵃ (1 − x)ᵇ / B(a, b))."""
    shortfall, rest = _shortfall(a, b, odds), (a + b) / (1 + odds)
    powers = a * log_of(rest * odds / a, -shortfall / a) + b * log_of(rest / b, shortfall / b)
    return powers + lgamma_excess(a + b) - lgamma_excess(a) - lgamma_excess(b)


@iterative(last_partial=lambda log_ratio, a, b, odds: (exp(-log_ratio) - _shortfall(a, b, odds)) / odds)
def _log_beta_ratio(iteration: Iteration, a: Expr, b: Expr, odds: Expr) -> Expr:
    """The log of the lower tail over the kernel, by the fraction of DiDonato and Morris (1992)."""
    x, y, lead = odds / (1 + odds), 1 / (1 + odds), _shortfall(a, b, odds) + 1

    def parts(n: Expr) -> tuple[Expr, Expr]:
        share = x / (a + (2 * n - 1))
        above = (a + (n - 1)) * (a + b + (n - 1)) * square(share) * n * (b - n)
        return above, n + n * (b - n) * share + (a + n) * (lead + n * (1 + y)) / (a + (2 * n + 1))

    return log(iteration.fraction(a * lead / (a + 1), parts))


def beta_tails(a: Expr, b: Expr, odds: Expr) -> Tails:
    """Of the beta distribution at the x with these odds, which keep the digits of both x and 1 − x."""
    is_lower = odds * (b + 1) < a + 1
    near = select(is_lower, a, b), select(is_lower, b, a), select(is_lower, odds, 1 / odds)
    tail = minimum(_log_beta_kernel(*near) + _log_beta_ratio(*near), 0.0)
    return Tails.from_either(is_lower, tail).unless(odds <= 0, odds.eq(INFINITY))


@iterative()
def inv_inc_beta(iteration: Iteration, a: Expr, b: Expr, p: Expr) -> Expr:
    """Newton's method on the log odds, in which the log of a tail is concave, so that it cannot cycle."""
    is_lower = p < 0.5
    a, b, goal = select(is_lower, a, b), select(is_lower, b, a), select(is_lower, log(p), log1m(p))

    def correction(odds: Expr) -> Expr:
        tail = beta_tails(a, b, odds).lower
        return (goal - tail) * exp(tail - _log_beta_kernel(a, b, odds))

    def step(count: Expr, odds: Expr) -> tuple[tuple[Expr], Expr]:
        change = correction(odds)
        moved = odds * exp(select(change < -30, -30.0, minimum(change, 30.0)))
        return (moved,), (fabs(change) > 1e-9) & (count < 200) & (moved > 1e-290) & (moved < 1e290)

    # Only a last step is differentiated: at the root, its derivative is that of the implicit function.
    (odds,) = map(stop_gradient, iteration.run((a / b,), step))
    odds = select(goal.eq(-INFINITY), 0.0, odds * exp(correction(odds)))
    return select(is_lower, 1 / (1 + 1 / odds), 1 / (1 + odds))

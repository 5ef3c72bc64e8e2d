"""Distributions on an interval or on the circle."""

import math
import operator

from stannite.ir.elementary import INFINITY, asin, atan, exp, log, sin, sqrt, square, tan
from stannite.ir.expr import Expr, select
from stannite.library.domains import ANY, FINITE, NON_NEGATIVE_FINITE, POSITIVE, PROBABILITY, PROPORTION
from stannite.library.random import log_standard_gamma
from stannite.library.registry import Invocation
from stannite.library.special.bessel import log_scaled_bessel_i0
from stannite.library.special.incomplete import beta_tails
from stannite.library.special.iteration import Iteration, iterative
from stannite.library.special.logistic import Tails, inv_logit, log1m, multiply_log, scale_log
from stannite.library.special.stirling import lbeta_for_rows
from stannite.library.univariate.distribution import Distribution, Relation, register


def _von_mises_log_density(y: Expr, location: Expr, concentration: Expr) -> Expr:
    normalizer = log_scaled_bessel_i0(concentration) + math.log(2 * math.pi)
    return -2 * concentration * square(sin(0.5 * (y - location))) - normalizer


@iterative()
def _log_von_mises_reach(iteration: Iteration, angle: Expr, concentration: Expr) -> Expr:
    """The log of the mass between an angle in [0, π] and π, over the density at that angle."""
    # Further on the density has fallen by exp(−45).
    faded = square(sin(0.5 * angle)) + 22.5 / concentration
    length = select(faded < 1, 2 * asin(sqrt(faded)), math.pi) - angle

    def relative_density(beyond: Expr) -> Expr:
        return exp(-2 * concentration * sin(0.5 * beyond) * sin(angle + 0.5 * beyond))

    return log(iteration.integral(relative_density, length, order=32))


def _von_mises_tails(y: Expr, location: Expr, concentration: Expr) -> Tails:
    """The circle is cut opposite the location."""
    angle = y - location
    reach = _log_von_mises_reach(select(angle < 0, -angle, angle), concentration)
    tails = Tails.from_either(angle < 0, _von_mises_log_density(y, location, concentration) + reach)
    return tails.unless(angle <= -math.pi, angle >= math.pi)


def _von_mises_draw(call: Invocation, location: Expr, concentration: Expr) -> Expr:
    """Rejection from a wrapped Cauchy distribution, for which tan(angle / 2) is Cauchy.

    With s = sin²(angle / 2), the ratio of the densities is proportional to u exp(−u), u = 2 κ s + offset.
    """
    offset = 0.5 + 0.5 / (1 + 2 * concentration)
    width = sqrt(offset / (offset + 2 * concentration))
    angle = call.builder.cell(0.0)
    with call.builder.repeat() as attempt:
        half = atan(width * tan(math.pi * (call.uniform() - 0.5)))
        angle.set(2 * half)
        level = 2 * concentration * square(sin(half)) + offset
        attempt.again = (call.uniform() > level * exp(1 - level)) & (concentration >= 0)
    return location + angle.get()


register(
    Distribution(
        "von_mises",
        FINITE,
        {"location": FINITE, "concentration": NON_NEGATIVE_FINITE},
        _von_mises_log_density,
        _von_mises_tails,
        _von_mises_draw,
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

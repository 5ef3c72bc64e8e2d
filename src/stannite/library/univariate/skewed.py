"""Skewed distributions on the real line, and the von Mises distribution on the circle."""

import math

from stannite.ir.elementary import asin, atan, exp, fabs, hypot, log, sin, sqrt, square, tan
from stannite.ir.expr import Expr, select
from stannite.library.domains import ANY, FINITE, NON_NEGATIVE_FINITE, POSITIVE, PROPORTION
from stannite.library.random import standard_exponential, standard_normal
from stannite.library.registry import Invocation
from stannite.library.special.bessel import log_scaled_bessel_i0
from stannite.library.special.iteration import Iteration, iterative
from stannite.library.special.logistic import LOG_TWO, log1m, log_diff_exp, log_sum_exp
from stannite.library.special.normal import log_Phi, log_scaled_Phi
from stannite.library.special.owen import skew_normal_log_cdf
from stannite.library.special.tails import Tails
from stannite.library.univariate.distribution import Distribution, register
from stannite.library.univariate.lifetimes import hazard_tails
from stannite.library.univariate.real_line import (
    LOCATION_SCALE,
    normal_log_density,
    register_location_scale,
    standardize,
)

register_location_scale(
    "gumbel",
    lambda z: -z - exp(-z),
    lambda z: hazard_tails(-z).swapped(),
    lambda call: -log(standard_exponential(call)),
)


def _skew_normal_log_density(y: Expr, location: Expr, scale: Expr, slant: Expr) -> Expr:
    z = standardize(y, location, scale)
    return normal_log_density(z) + log_Phi(slant * z) + (LOG_TWO - log(scale))


def _skew_normal_tails(y: Expr, location: Expr, scale: Expr, slant: Expr) -> Tails:
    z = standardize(y, location, scale)
    # Near the median either tail will do, and the median lies between 0 and 0.675, on the side of the slant.
    is_lower = z < 0.6 * slant / hypot(1.0, slant)
    tail = skew_normal_log_cdf(select(is_lower, z, -z), select(is_lower, slant, -slant))
    return Tails.from_either(is_lower, tail)


def _skew_normal_draw(call: Invocation, location: Expr, scale: Expr, slant: Expr) -> Expr:
    mixed = slant * fabs(standard_normal(call)) + standard_normal(call)
    return location + scale * mixed / hypot(1.0, slant)


register(
    Distribution(
        "skew_normal",
        ANY,
        {**LOCATION_SCALE, "shape": FINITE},
        _skew_normal_log_density,
        _skew_normal_tails,
        _skew_normal_draw,
    )
)


def _log_delayed_mass(z: Expr, rate: Expr) -> Expr:
    """The log probability that the normal part lies below z and the sum above it."""
    return log_scaled_Phi(z - rate) + select(z < rate, -0.5 * square(z), rate * (0.5 * rate - z))


def _exp_mod_normal_log_density(y: Expr, location: Expr, scale: Expr, rate: Expr) -> Expr:
    return log(rate) + _log_delayed_mass(standardize(y, location, scale), rate * scale)


def _exp_mod_normal_tails(y: Expr, location: Expr, scale: Expr, rate: Expr) -> Tails:
    z = standardize(y, location, scale)
    delayed = _log_delayed_mass(z, rate * scale)
    # Below zero both terms have the factor exp(−z² / 2), which comes out before they are subtracted.
    scaled = log_diff_exp(log_scaled_Phi(z), select(z < 0, log_scaled_Phi(z - rate * scale), delayed))
    return Tails.from_smaller(scaled - select(z < 0, 0.5 * square(z), 0.0), log_sum_exp(log_Phi(-z), delayed))


def _exp_mod_normal_draw(call: Invocation, location: Expr, scale: Expr, rate: Expr) -> Expr:
    return location + scale * standard_normal(call) + standard_exponential(call) / rate


register(
    Distribution(
        "exp_mod_normal",
        ANY,
        {**LOCATION_SCALE, "rate": POSITIVE},
        _exp_mod_normal_log_density,
        _exp_mod_normal_tails,
        _exp_mod_normal_draw,
    )
)


def _pinball(z: Expr, skewness: Expr) -> Expr:
    return 2 * z * select(z < 0, skewness - 1, skewness)


def _skew_laplace_log_density(y: Expr, location: Expr, scale: Expr, skewness: Expr) -> Expr:
    return log(2 * skewness * (1 - skewness) / scale) - _pinball(standardize(y, location, scale), skewness)


def _skew_laplace_tails(y: Expr, location: Expr, scale: Expr, skewness: Expr) -> Tails:
    z = standardize(y, location, scale)
    return Tails.from_either(z < 0, select(z < 0, log(skewness), log1m(skewness)) - _pinball(z, skewness))


def _skew_laplace_draw(call: Invocation, location: Expr, scale: Expr, skewness: Expr) -> Expr:
    difference = standard_exponential(call) / skewness - standard_exponential(call) / (1 - skewness)
    return location + 0.5 * scale * difference


register(
    Distribution(
        "skew_double_exponential",
        ANY,
        {**LOCATION_SCALE, "skewness": PROPORTION},
        _skew_laplace_log_density,
        _skew_laplace_tails,
        _skew_laplace_draw,
    )
)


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

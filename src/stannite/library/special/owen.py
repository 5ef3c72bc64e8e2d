"""Owen's T function, and the skew normal distribution function that is usually written with it."""

import math

from stannite.ir.builder import Builder
from stannite.ir.elementary import exp, fabs, hypot, log, square
from stannite.ir.expr import Expr, select
from stannite.ir.special import routine
from stannite.library.special.gamma import HALF_LOG_TWO_PI
from stannite.library.special.iteration import Iteration
from stannite.library.special.logistic import LOG_TWO, log_diff_exp, log_sum_exp
from stannite.library.special.normal import ROOT_TWO, Phi, erf, log_Phi, log_scaled_Phi


@routine(None, cost=700)
def _area(builder: Builder, h: Expr, start: Expr, length: Expr) -> Expr:
    """2 T(h, start + length) − 2 T(h, start), over exp(−h² (1 + start²) / 2)."""

    def integrand(beyond: Expr) -> Expr:
        return exp(-square(h) * beyond * (start + 0.5 * beyond)) / (1 + square(start + beyond))

    return Iteration(builder).integral(integrand, length, order=28) / math.pi


def _log_wedge(h: Expr, a: Expr) -> Expr:
    """log(2 T(h, ∞) − 2 T(h, a)) for h, a >= 0.

    Where the difference would cancel it is integrated directly. Elsewhere T is, with a slope above one
    inverted by Owen's (1956) identity between T(h, a) and T(a h, 1 / a).
    """
    direct, inverted = h * a > 2, a > 1
    reach = 76 / (h * (h * a + hypot(h * a, math.sqrt(76))))  # where the exponent has fallen by 38
    area = _area(
        select(inverted & ~direct, h * a, h),
        select(direct, a, 0.0),
        select(direct, reach, select(inverted, 1 / a, a)),
    )
    steep = area - exp(log_scaled_Phi(-h * a)) * erf(h / ROOT_TWO)
    scaled = select(direct, area, select(inverted, steep, exp(log_scaled_Phi(-h)) - area))
    exponent = select(direct, square(h) + square(h * a), square(select(inverted, h * a, h)))
    return log(scaled) - 0.5 * exponent


def _owens_t_partials(_: Expr, h: Expr, a: Expr) -> tuple[Expr, Expr]:
    by_h = -0.5 * exp(-0.5 * square(h) - HALF_LOG_TWO_PI) * erf(a * h / ROOT_TWO)
    return by_h, exp(-0.5 * square(h) * (1 + square(a))) / (2 * math.pi * (1 + square(a)))


@routine(_owens_t_partials, cost=1000)
def owens_t(builder: Builder, h: Expr, a: Expr) -> Expr:
    h, slope = fabs(h), fabs(a)
    size = builder.cell(0.0)
    with builder.when(slope * (1 + h) < 1):
        size.set(0.5 * _area(h, 0.0, slope) * exp(-0.5 * square(h)))
    with builder.otherwise():
        size.set(0.5 * (Phi(-h) - select((slope > 1e150) | (h > 40), 0.0, exp(_log_wedge(h, slope)))))
    return select(a < 0, -1.0, 1.0) * size.get()


def _skew_normal_partials(log_cdf: Expr, z: Expr, slant: Expr) -> tuple[Expr, Expr]:
    by_z = exp(LOG_TWO - HALF_LOG_TWO_PI - 0.5 * square(z) + log_Phi(slant * z) - log_cdf)
    spread = 1 + square(slant)
    return by_z, -exp(-0.5 * square(z) * spread - log_cdf) / (math.pi * spread)


@routine(_skew_normal_partials, cost=1000)
def skew_normal_log_cdf(builder: Builder, z: Expr, slant: Expr) -> Expr:
    """The mass below −|z|, and for positive z the mass between, which does not depend on the slant."""
    wedge = _log_wedge(fabs(z), fabs(slant))
    below = select(slant < 0, log_diff_exp(LOG_TWO + log_Phi(-fabs(z)), wedge), wedge)
    return select(z > 0, log_sum_exp(below, log(erf(z / ROOT_TWO))), below)

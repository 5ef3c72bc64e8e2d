"""Owen's T function, and the skew normal distribution function that is usually written with it."""

import math

from stannite.ir.builder import Builder
from stannite.ir.elementary import exp, expm1, fabs, hypot, log, log1p, square
from stannite.ir.expr import Expr, minimum, select
from stannite.ir.special import routine
from stannite.library.special.gamma import HALF_LOG_TWO_PI
from stannite.library.special.iteration import Iteration
from stannite.library.special.logistic import LOG_TWO, log_diff_exp, log_sum_exp
from stannite.library.special.normal import ROOT_TWO, Phi, erf, log_Phi


@routine(None, cost=10_000)
def _log_wedge(builder: Builder, h: Expr, a: Expr) -> Expr:
    """log(2 T(h, ∞) − 2 T(h, a)) for h, a >= 0, integrated directly since the difference would cancel.

    With t = a + scale (exp(w) − 1), the integrand dies by w = 40 whether its fall is Gaussian or a power.
    """
    scale = 1 / (h * (h * a + 1) + 1 / (1 + a))
    reach = 80 / (h * (h * a + hypot(h * a, math.sqrt(80))))  # where the exponent has fallen by 40

    def integrand(w: Expr) -> Expr:
        beyond = scale * expm1(w)
        return exp(w - square(h) * beyond * (a + 0.5 * beyond)) / (1 + square(a + beyond))

    area = Iteration(builder).integral(integrand, minimum(log1p(reach / scale), 40.0))
    return log(area * scale / math.pi) - 0.5 * square(h) * (1 + square(a))


def _owens_t_partials(_: Expr, h: Expr, a: Expr) -> tuple[Expr, Expr]:
    by_h = -0.5 * exp(-0.5 * square(h) - HALF_LOG_TWO_PI) * erf(a * h / ROOT_TWO)
    return by_h, exp(-0.5 * square(h) * (1 + square(a))) / (2 * math.pi * (1 + square(a)))


@routine(_owens_t_partials, cost=10_000)
def owens_t(builder: Builder, h: Expr, a: Expr) -> Expr:
    h, slope = fabs(h), fabs(a)
    size = builder.cell(0.0)
    with builder.when(slope * (1 + h) < 1):
        area = Iteration(builder).integral(lambda t: exp(-0.5 * square(h * t)) / (1 + square(t)), slope)
        size.set(area * exp(-0.5 * square(h)) / (2 * math.pi))
    with builder.otherwise():
        size.set(0.5 * (Phi(-h) - select((slope > 1e150) | (h > 40), 0.0, exp(_log_wedge(h, slope)))))
    return select(a < 0, -1.0, 1.0) * size.get()


def _skew_normal_partials(log_cdf: Expr, z: Expr, slant: Expr) -> tuple[Expr, Expr]:
    by_z = exp(LOG_TWO - HALF_LOG_TWO_PI - 0.5 * square(z) + log_Phi(slant * z) - log_cdf)
    spread = 1 + square(slant)
    return by_z, -exp(-0.5 * square(z) * spread - log_cdf) / (math.pi * spread)


@routine(_skew_normal_partials, cost=10_000)
def skew_normal_log_cdf(builder: Builder, z: Expr, slant: Expr) -> Expr:
    """The mass below −|z|, and for positive z the mass between, which does not depend on the slant."""
    wedge = _log_wedge(fabs(z), fabs(slant))
    below = select(slant < 0, log_diff_exp(LOG_TWO + log_Phi(-fabs(z)), wedge), wedge)
    return select(z > 0, log_sum_exp(below, log(erf(z / ROOT_TWO))), below)

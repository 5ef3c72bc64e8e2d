"""The common distributions on the whole real line, all of them a standard form with location and scale."""

import math
from collections.abc import Callable, Mapping
from typing import Final

from stannite.ir.elementary import atan, exp, fabs, log, log1p, sqrt, square, tan
from stannite.ir.expr import Expr, real, select
from stannite.library.domains import ANY, FINITE, POSITIVE, Domain
from stannite.library.random import log_standard_gamma, standard_exponential, standard_normal
from stannite.library.registry import Invocation
from stannite.library.special.gamma import HALF_LOG_TWO_PI, log_rising_factorial
from stannite.library.special.incomplete import beta_tails
from stannite.library.special.logistic import LOG_TWO, log1m_inv_logit, log_inv_logit, logit
from stannite.library.special.normal import log_Phi
from stannite.library.special.tails import Tails
from stannite.library.univariate.distribution import Distribution, register

_LOG_PI: Final = math.log(math.pi)
LOCATION_SCALE: Final[Mapping[str, Domain]] = {"location": FINITE, "scale": POSITIVE}


def standardize(y: Expr, location: Expr, scale: Expr) -> Expr:
    """The reciprocal of a scale that all rows share is computed once."""
    return (y - location) * (1 / scale)


def register_location_scale(
    name: str,
    log_density: Callable[[Expr], Expr],
    tails: Callable[[Expr], Tails],
    draw: Callable[[Invocation], Expr],
    regression: tuple[str, str] | None = None,
) -> None:
    register(
        Distribution(
            name,
            ANY,
            LOCATION_SCALE,
            log_density=lambda y, location, scale: log_density(standardize(y, location, scale)) - log(scale),
            tails=lambda y, location, scale: tails(standardize(y, location, scale)),
            draw=lambda call, location, scale: location + scale * draw(call),
            regression=regression,
        )
    )


def normal_log_density(z: Expr) -> Expr:
    return -0.5 * square(z) - HALF_LOG_TWO_PI


def normal_tails(z: Expr) -> Tails:
    return Tails(log_Phi(z), log_Phi(-z))


register(Distribution("std_normal", ANY, {}, normal_log_density, normal_tails, standard_normal))
register_location_scale(
    "normal", normal_log_density, normal_tails, standard_normal, regression=("normal_id_glm", "location")
)


def _student_log_peak(degrees: Expr) -> Expr:
    return log_rising_factorial(0.5 * degrees, 0.5) - 0.5 * log(math.pi * degrees)


def _student_log_density(y: Expr, degrees: Expr, location: Expr, scale: Expr) -> Expr:
    ratio = square(standardize(y, location, scale * sqrt(degrees)))
    return (-0.5 * (degrees + 1)) * log1p(ratio) + (_student_log_peak(degrees) - log(scale))


def _student_tails(y: Expr, degrees: Expr, location: Expr, scale: Expr) -> Tails:
    z = standardize(y, location, scale)
    both_tails = beta_tails(0.5 * degrees, real(0.5), degrees / square(z)).lower
    # At the centre the odds are infinite and have no derivative, but the tangent is exact enough.
    central = square(z) < 1e-16 * degrees / (degrees + 1)
    tangent = log1p(2 * exp(_student_log_peak(degrees)) * select(z < 0, z, -z))
    return Tails.from_either(z < 0, select(central, tangent, both_tails) - LOG_TWO)


def _student_draw(call: Invocation, degrees: Expr, location: Expr, scale: Expr) -> Expr:
    spread = sqrt(0.5 * degrees) * exp(-0.5 * log_standard_gamma(call, 0.5 * degrees))
    return location + scale * spread * standard_normal(call)


register(
    Distribution(
        "student_t",
        ANY,
        {"degrees of freedom": POSITIVE, **LOCATION_SCALE},
        _student_log_density,
        _student_tails,
        _student_draw,
    )
)


def _cauchy_tails(z: Expr) -> Tails:
    distance = select(z < 0, -z, z)
    angle = select(distance < 1, math.pi / 2 - atan(distance), atan(1 / distance))
    return Tails.from_either(z < 0, log(angle) - _LOG_PI)


register_location_scale(
    "cauchy",
    lambda z: -log1p(square(z)) - _LOG_PI,
    _cauchy_tails,
    lambda call: tan(math.pi * (call.uniform() - 0.5)),
)
register_location_scale(
    "logistic",
    lambda z: log_inv_logit(z) + log1m_inv_logit(z),
    lambda z: Tails(log_inv_logit(z), log1m_inv_logit(z)),
    lambda call: logit(call.uniform()),
)
register_location_scale(
    "double_exponential",
    lambda z: -fabs(z) - LOG_TWO,
    lambda z: Tails.from_either(z < 0, select(z < 0, z, -z) - LOG_TWO),
    lambda call: standard_exponential(call) - standard_exponential(call),
)

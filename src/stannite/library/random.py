"""The random draws that the distributions build on. Each emits statements and ends for any arguments.

Poisson and binomial draws use inversion for a small mean, and otherwise the hat functions, without the squeezes, of
Hörmann (1993), "The transformed rejection method for generating Poisson random variables" and "The generation of
binomial random variates".
"""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

from stannite.ir.elementary import cos, exp, fabs, floor, log, sqrt, square
from stannite.ir.expr import Expr, Operand, minimum, real, select
from stannite.library.domains import Domain, require_in
from stannite.library.registry import Invocation
from stannite.library.special.gamma import lgamma, log_rising_factorial
from stannite.library.special.logistic import log1m

_SMALL_MEAN: Final = 10.0
_DRAWABLE_RATE: Final = Domain("below 2^30, so that a draw fits an integer", lambda rate: rate < 2.0**30)


def standard_exponential(call: Invocation) -> Expr:
    return -log(call.uniform())


def standard_normal(call: Invocation) -> Expr:
    """Box and Muller (1958)."""
    return sqrt(2 * standard_exponential(call)) * cos(2 * math.pi * call.uniform())


def _gamma_from_one_up(call: Invocation, shape: Expr) -> Expr:
    """Marsaglia and Tsang (2000), without the squeeze."""
    centre = shape - 1 / 3
    draw = call.builder.cell(0.0, "gamma")
    with call.builder.repeat() as attempt:
        normal = standard_normal(call)
        root = 1 + normal / sqrt(9 * centre)
        cube = root * root * root
        draw.set(centre * cube)
        log_acceptance = 0.5 * normal * normal + centre * (1 - cube + log(cube))
        attempt.again = (root <= 0) | (log(call.uniform()) > log_acceptance)
    return draw.get()


def _gamma_factors(call: Invocation, shape: Expr) -> tuple[Expr, Expr]:
    """A draw, and the log of the factor that brings it down to a shape below one."""
    draw = _gamma_from_one_up(call, select(shape < 1, shape + 1, shape))
    return draw, select(shape < 1, log(call.uniform()) / shape, 0.0)


def standard_gamma(call: Invocation, shape: Operand) -> Expr:
    draw, log_factor = _gamma_factors(call, real(shape))
    return draw * exp(log_factor)


def log_standard_gamma(call: Invocation, shape: Operand) -> Expr:
    """Finite where a small shape makes the draw itself underflow."""
    draw, log_factor = _gamma_factors(call, real(shape))
    return log(draw) + log_factor


class _Hat(NamedTuple):
    centre: Expr
    width: Expr
    flare: Expr
    height: Expr


def _by_inversion(call: Invocation, mass_at_zero: Expr, ratio: Callable[[Expr], Expr]) -> Expr:
    """`ratio(k)` is the mass at k over the mass at k − 1."""
    builder = call.builder
    count, mass, rest = builder.cell(-1.0), builder.cell(mass_at_zero), builder.cell(call.uniform())
    with builder.repeat() as search:
        k, here = count.get() + 1, mass.get()
        left, following = rest.get() - here, here * ratio(k + 1)
        count.set(k)
        rest.set(left)
        mass.set(following)
        search.again = (left > 0) & (following > 0)
    return count.get()


def _by_rejection(call: Invocation, hat: _Hat, log_mass: Callable[[Expr], Expr], most: Expr) -> Expr:
    count = call.builder.cell(0.0)
    with call.builder.repeat() as attempt:
        offset = call.uniform() - 0.5
        margin = 0.5 - fabs(offset)
        k = floor((2 * hat.flare / margin + hat.width) * offset + hat.centre)
        count.set(k)
        level = call.uniform() * hat.height / (hat.flare / square(margin) + hat.width)
        attempt.again = (most >= 0) & ((k < 0) | (k > most) | (log(level) > log_mass(k)))
    return count.get()


def _by_mean(call: Invocation, mean: Expr, small: Callable[[], Expr], large: Callable[[], Expr]) -> Expr:
    count = call.builder.cell(0.0)
    with call.builder.when(mean < _SMALL_MEAN):
        count.set(small())
    with call.builder.otherwise():
        count.set(large())
    return count.get()


def poisson_draw(call: Invocation, rate: Expr) -> Expr:
    require_in(call, _DRAWABLE_RATE, "Poisson rate", rate)
    rate = minimum(rate, 2.0**30)
    width = 0.931 + 2.53 * sqrt(rate)
    hat = _Hat(rate + 0.43, width, 0.02483 * width - 0.059, 1.1239 + 1.1328 / (width - 3.4))
    return _by_mean(
        call,
        rate,
        lambda: _by_inversion(call, exp(-rate), lambda k: rate / k),
        lambda: _by_rejection(call, hat, lambda k: k * log(rate) - rate - lgamma(k + 1), 100 * rate),
    )


def binomial_draw(call: Invocation, trials: Expr, chance: Expr) -> Expr:
    rarer = minimum(chance, 1 - chance)
    odds, spread = rarer / (1 - rarer), sqrt(trials * rarer * (1 - rarer))
    width = 1.15 + 2.53 * spread
    flare = 0.0248 * width + 0.01 * rarer - 0.0873
    hat = _Hat(trials * rarer + 0.5, width, flare, (2.83 + 5.1 / width) * spread)
    mode = floor((trials + 1) * rarer)

    def log_mass_over_mode(k: Expr) -> Expr:
        factorials = log_rising_factorial(mode + 1, k - mode) + log_rising_factorial(
            trials - mode + 1, mode - k
        )
        return (k - mode) * log(odds) - factorials

    count = _by_mean(
        call,
        trials * rarer,
        lambda: _by_inversion(call, exp(trials * log1m(rarer)), lambda k: odds * (trials - k + 1) / k),
        lambda: _by_rejection(call, hat, log_mass_over_mode, trials),
    )
    return select(chance > 0.5, trials - count, count)

"""Bessel functions. The order is a real, and a whole number except in `log_bessel_i`."""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple

from stannite.ir.builder import Builder
from stannite.ir.elementary import (
    INFINITY,
    NAN,
    cbrt,
    exp,
    fabs,
    floor,
    hypot,
    log,
    log1p,
    sinh,
    sqrt,
    square,
)
from stannite.ir.expr import Expr, maximum, real, select
from stannite.ir.special import routine
from stannite.library.special.gamma import lgamma
from stannite.library.special.iteration import MOST_STEPS, Iteration, iterative
from stannite.library.special.logistic import LOG_TWO, scale_log

_EULER: Final = 0.5772156649015329


def _is_odd(n: Expr) -> Expr:
    return n.ne(2 * floor(0.5 * n))


def _negated_if(condition: Expr, value: Expr) -> Expr:
    return select(condition, -value, value)


def _log_bessel_i(iteration: Iteration, order: Expr, x: Expr, *, scaled: bool) -> Expr:
    """The power series is summed both ways from its largest term; for large x, Hankel's series serves."""
    large = x > 25 + square(order)
    peak = floor(0.5 * maximum(hypot(order, x) - order - 1, 0.0))
    quarter = 0.25 * square(x)

    def upwards(n: Expr) -> Expr:
        return quarter / ((peak + n) * (peak + n + order))

    above = iteration.series(upwards(real(1)), lambda n: upwards(n + 1), ~large)
    below = iteration.series(
        1.0, lambda n: select(n > peak, 0.0, (peak - n + 1) * (peak - n + 1 + order) / quarter), ~large
    )
    log_peak = scale_log(order + 2 * peak, log(x) - LOG_TWO) - lgamma(peak + 1) - lgamma(peak + 1 + order)
    near = log_peak + log1p(above + (below - 1))
    hankel = iteration.series(1.0, lambda n: (square(n - 0.5) - square(order)) / (2 * n * x), large)
    far = log(hankel) - 0.5 * log(2 * math.pi * x)
    return select(large, far, near - x) if scaled else select(large, far + x, near)


@iterative()
def log_bessel_i(iteration: Iteration, order: Expr, x: Expr) -> Expr:
    return select(x.eq(INFINITY), x, _log_bessel_i(iteration, order, x, scaled=False))


@iterative()
def log_scaled_bessel_i0(iteration: Iteration, x: Expr) -> Expr:
    """log(I₀(x)) − x."""
    return _log_bessel_i(iteration, real(0), x, scaled=True)


def _bessel_i_partials(_: Expr, n: Expr, x: Expr) -> tuple[float, Expr]:
    return 0.0, 0.5 * (bessel_i(n - 1, x) + bessel_i(n + 1, x))


@routine(_bessel_i_partials, cost=500)
def bessel_i(builder: Builder, n: Expr, x: Expr) -> Expr:
    return _negated_if((x < 0) & _is_odd(n), exp(log_bessel_i(fabs(n), fabs(x))))


def _bessel_k_partials(_: Expr, n: Expr, x: Expr) -> tuple[float, Expr]:
    return 0.0, -0.5 * (bessel_k(n - 1, x) + bessel_k(n + 1, x))


@routine(_bessel_k_partials, cost=1000)
def bessel_k(builder: Builder, n: Expr, x: Expr) -> Expr:
    """The trapezoidal rule on ∫ exp(−x cosh t) cosh(nt) dt, with steps well inside the width of its peak."""
    iteration = Iteration(builder)
    spacing = 0.6 / sqrt(hypot(n, x) + 9)

    def step(count: Expr, total: Expr) -> tuple[Sequence[Expr], Expr]:
        t = count * spacing
        decay = 2 * x * square(sinh(0.5 * t))
        term = exp(n * t - decay) + exp(-n * t - decay)
        return (total + term,), (x > 0) & iteration.matters(term, total)

    value = 0.5 * spacing * iteration.run((1.0,), step)[0] * exp(-x)
    return select(x > 0, select(x < INFINITY, value, 0.0), select(x.eq(0), INFINITY, NAN))


class _Cylinder(NamedTuple):
    j_n: Expr
    y_0: Expr
    y_1: Expr


def _miller(builder: Builder, n: Expr, x: Expr) -> _Cylinder:
    """Recur downwards on J(k) / J(k − 1), gathering J₀ + 2 ΣJ(2k) = 1 and Neumann's series for Y₀ and Y₁.

    It takes about max(n, x) steps, so the result is NaN where that exceeds `MOST_STEPS`.
    """
    top = floor(maximum(n, x) + 12 * cbrt(maximum(n, x)) + 20)

    def step(
        count: Expr, ratio: Expr, product: Expr, norm: Expr, even: Expr, odd: Expr
    ) -> tuple[Sequence[Expr], Expr]:
        k = top - count + 1
        ratio, half = x / (2 * k - x * ratio), floor(0.5 * k)
        sign = select(_is_odd(half), 1.0, -1.0)
        odd_weight = select(k.eq(1), -1.0, sign * k / (half * (half + 1)))
        state = (
            ratio,
            product * select(k <= n, ratio, 1.0),
            ratio * (norm + select(_is_odd(k), 0.0, 2.0)),
            ratio * (even + select(_is_odd(k), 0.0, 2 * sign / half)),
            ratio * (odd + select(_is_odd(k), odd_weight, 0.0)),
        )
        return state, (k > 1) & (top < MOST_STEPS)

    ratio, product, norm, even, odd = Iteration(builder).run((0.0, 1.0, 0.0, 0.0, 0.0), step)
    j_0 = select(top < MOST_STEPS, 1 / (1 + norm), NAN)
    logarithm, scale = log(0.5 * x) + _EULER, 2 / math.pi * j_0
    return _Cylinder(j_0 * product, scale * (logarithm + even), scale * (logarithm * ratio - 1 / x + odd))


def _bessel_j_partials(_: Expr, n: Expr, x: Expr) -> tuple[float, Expr]:
    return 0.0, 0.5 * (bessel_j(n - 1, x) - bessel_j(n + 1, x))


@routine(_bessel_j_partials, cost=1000)
def bessel_j(builder: Builder, n: Expr, x: Expr) -> Expr:
    value = _miller(builder, fabs(n), fabs(x)).j_n
    return _negated_if(_is_odd(n) & (x < 0), _negated_if(_is_odd(n) & (n < 0), value))


def _bessel_y_partials(_: Expr, n: Expr, x: Expr) -> tuple[float, Expr]:
    return 0.0, 0.5 * (bessel_y(n - 1, x) - bessel_y(n + 1, x))


@routine(_bessel_y_partials, cost=1000)
def bessel_y(builder: Builder, n: Expr, x: Expr) -> Expr:
    _, y_0, y_1 = _miller(builder, real(0), x)

    def step(k: Expr, previous: Expr, current: Expr) -> tuple[Sequence[Expr], Expr]:
        return (current, 2 * k / x * current - previous), (k < fabs(n)) & (current > -INFINITY)

    value = select(n.eq(0), y_0, Iteration(builder).run((y_0, y_1), step)[0])
    return _negated_if(_is_odd(n) & (n < 0), select(x.eq(0), -INFINITY, value))

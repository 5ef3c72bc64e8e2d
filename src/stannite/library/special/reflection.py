"""The gamma function and its relatives on the whole real line, by the reflection formula."""

import math
from typing import Final

from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, NAN, exp, fabs, floor, log, polynomial, square
from stannite.ir.expr import Expr, select
from stannite.ir.special import routine
from stannite.library.special.gamma import digamma, lgamma, trigamma

# sin(πx) / (πx), in powers of x² for |x| <= 1/2
_SINC: Final = tuple((-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(11))


def _fraction(x: Expr) -> Expr:
    """The signed distance from the nearest integer."""
    return x - floor(x + 0.5)


def _sine(fraction: Expr) -> Expr:
    """sin(πx) / π."""
    return fraction * polynomial(square(fraction), _SINC)


def _cotangent(x: Expr) -> Expr:
    """π cot(πx)."""
    return math.pi * _sine(0.5 - fabs(_fraction(x))) / _sine(_fraction(x))


def _mirrored(x: Expr) -> Expr:
    return select(x < 0, 1 - x, x)


def _trigamma_slope(_: Expr, x: Expr) -> tuple[Expr]:
    assert trigamma.partials
    (slope,) = trigamma.partials(_, _mirrored(x))
    assert slope is not None
    return (slope - select(x < 0, 2 * _cotangent(x) / square(_sine(_fraction(x))), 0.0),)


@routine(_trigamma_slope, cost=110)
def trigamma_anywhere(builder: Builder, x: Expr) -> Expr:
    value = trigamma(_mirrored(x))
    return select(x < 0, 1 / square(_sine(_fraction(x))) - value, value)


@routine(lambda _, x: (trigamma_anywhere(x),), cost=90)
def digamma_anywhere(builder: Builder, x: Expr) -> Expr:
    reflection = select(_fraction(x).eq(0), NAN, _cotangent(x))
    return digamma(_mirrored(x)) - select(x < 0, reflection, 0.0)


@routine(lambda _, x: (digamma_anywhere(x),), cost=110)
def lgamma_anywhere(builder: Builder, x: Expr) -> Expr:
    value = lgamma(_mirrored(x))
    return select(x < 0, -log(fabs(_sine(_fraction(x)))) - value, value)


@routine(lambda result, x: (result * digamma_anywhere(x),), cost=140)
def tgamma(builder: Builder, x: Expr) -> Expr:
    size, whole = exp(lgamma_anywhere(x)), x.eq(floor(x))
    negative = (x < 0) & floor(x).ne(2 * floor(0.5 * x))
    # Small factorials are close enough to be rounded to the exact integer.
    value = select(whole & (x <= 16), floor(size + 0.5), select(negative, -size, size))
    return select(whole & (x <= 0), select(x.eq(0), INFINITY, NAN), value)

"""The gamma function's logarithm and its derivatives, free of branches. Reflection serves negative arguments.

Stirling's series serves from `SHIFT` upwards, and the recurrence Γ(x + 1) = x Γ(x) brings smaller arguments
into range. Coefficients interpolate at Chebyshev nodes (`mpmath.chebyfit` at 50 digits).
"""

import math
from typing import Final

from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, NAN, exp, fabs, floor, log, log1p, polynomial, square
from stannite.ir.expr import Expr, maximum, minimum, real, select
from stannite.ir.special import routine

SHIFT: Final = 8.0
HALF_LOG_TWO_PI: Final = 0.9189385332046728

# fmt: off
# lgamma(2 + t) / t for |t| <= 1/2
_NEAR_TWO: Final = (
    0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338, -0.007385551028935545,
    0.002890510330865901, -0.0011927539009983087, 0.0005096695196526673, -0.00022315497746292723,
    9.945761692157133e-05, -4.4923727564247656e-05, 2.050601970174762e-05, -9.45628851510172e-06,
    4.3828545383846665e-06, -1.9743106888421067e-06, 9.242852225162277e-07, -5.811277768921246e-07,
    2.7475390051909663e-07,
)
# x times the remainder of Stirling's formula, and x² times its derivative, in powers of 1 / x² for x >= 8
_REMAINDER: Final = (
    0.0833333333333333, -0.002777777777606244, 0.0007936506649488252, -0.0005952025951802712,
    0.0008372834512071336, -0.0016526004455595122,
)
_REMAINDER_SLOPE: Final = (
    -0.08333333333333287, 0.008333333331168558, -0.003968252342841619, 0.004166217650696842,
    -0.007519088230747095, 0.017711160415846534,
)
# fmt: on
_BERNOULLI: Final = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
# sin(πx) / (πx), in powers of x² for |x| <= 1/2
_SINC: Final = tuple((-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(11))


def stirling_remainder(reciprocal: Expr) -> Expr:
    """lgamma(x) − (x − ½) log(x) + x − ½ log(2π), from 1 / x."""
    return reciprocal * polynomial(reciprocal * reciprocal, _REMAINDER)


def digamma_remainder(reciprocal: Expr) -> Expr:
    """digamma(x) − log(x), from 1 / x."""
    return reciprocal * (reciprocal * polynomial(reciprocal * reciprocal, _REMAINDER_SLOPE) - 0.5)


def shift_product(x: Expr, shifted: Expr, unit: Expr | float = 1.0) -> tuple[Expr, Expr]:
    """x (x + unit) ... (x + 7 unit) and its derivative where `shifted` holds, and else 1 and 0."""
    outer, area = x * (x + 7 * unit), unit * unit  # the factors pair up from both ends
    first, second = outer * (outer + 6 * area), (outer + 10 * area) * (outer + 12 * area)
    slope = (4 * x + 14 * unit) * ((outer + 3 * area) * second + (outer + 11 * area) * first)
    return select(shifted, first * second, 1.0), select(shifted, slope, 0.0)


def _polygamma(order: int, x: Expr) -> Expr:
    """The magnitude of digamma's derivative of this order."""

    def power(base: Expr, exponent: int) -> Expr:
        return math.prod([base] * exponent, start=real(1))

    steps = 10
    near = sum(power(1 / (x + step), order + 1) for step in reversed(range(steps)))
    reciprocal = 1 / (x + steps)
    series = [number * math.perm(2 * k + order + 1, order - 1) for k, number in enumerate(_BERNOULLI)]
    tail = math.factorial(order) / 2 + reciprocal * polynomial(reciprocal * reciprocal, series)
    far = power(reciprocal, order) * (math.factorial(order - 1) + reciprocal * tail)
    return far + math.factorial(order) * near


@routine(lambda _, x: (-_polygamma(2, x),), cost=90)
def trigamma(builder: Builder, x: Expr) -> Expr:
    return _polygamma(1, x)


@routine(lambda _, x: (trigamma(x),), cost=60)
def digamma(builder: Builder, x: Expr) -> Expr:
    small = x < SHIFT
    moved = select(small, x + SHIFT, x)
    product, slope = shift_product(x, small)
    return select(x > 0, log(moved) + digamma_remainder(1 / moved) - slope / product, NAN)


@routine(lambda _, x: (digamma(x),), cost=70)
def lgamma(builder: Builder, x: Expr) -> Expr:
    """Small arguments go to 2 + t, so that the zeros at 1 and 2 are exact."""
    small = x < SHIFT
    t = x - floor(x + 0.5)
    product = select(x < 0.5, x * (x + 1), select(x < 1.5, x, 1.0))
    for step in range(2, int(SHIFT)):
        product = product * select(x < step + 0.5, 1.0, t + step)
    logarithm = log(select(small, product, x))
    near = t * polynomial(t, _NEAR_TWO) + select(x < 1.5, -logarithm, logarithm)
    far = (x - 0.5) * (logarithm - 1) + (HALF_LOG_TWO_PI - 0.5) + stirling_remainder(1 / x)
    return select(small, select(x < 0, NAN, near), far)


@routine(lambda _, x: (digamma(1 + x),), cost=100)
def lgamma1p(builder: Builder, x: Expr) -> Expr:
    """lgamma(1 + x), to full relative precision for small x."""
    return select(x < 0.5, x * polynomial(x, _NEAR_TWO) - log1p(x), lgamma(1 + x))


@routine(lambda _, x: (digamma(x) - log(x),), cost=110)
def lgamma_excess(builder: Builder, x: Expr) -> Expr:
    """lgamma(x) − x log(x) + x: what is left when a density's large terms have cancelled."""
    far = HALF_LOG_TWO_PI - 0.5 * log(x) + stirling_remainder(1 / x)
    return select(x < SHIFT, lgamma(x) - x * (log(x) - 1), far)


def _shift_together(x: Expr, count: Expr) -> tuple[Expr, Expr, Expr, tuple[Expr, Expr], tuple[Expr, Expr]]:
    """A shift, `x` and `x + count` moved up by it, and their `shift_product`s over the moved values' 8th powers.

    Undivided, a product would overflow a float from 65,000 on.
    """
    small = minimum(x, x + count) < SHIFT
    shift = select(small, SHIFT, 0.0)

    def scaled(end: Expr) -> tuple[Expr, Expr]:
        unit = 1 / (end + SHIFT)
        product, slope = shift_product(end * unit, small, unit)
        return product, slope * unit

    return shift, x + shift, x + shift + count, scaled(x), scaled(minimum(x + count, 1e30))


@routine(lambda _, x, count: (trigamma(x + count) - trigamma(x), trigamma(x + count)), cost=90)
def digamma_difference(builder: Builder, x: Expr, count: Expr) -> Expr:
    """digamma(x + count) − digamma(x), without their cancellation when x is large."""
    _, low, high, (product, slope), (high_product, high_slope) = _shift_together(x, count)
    remainders = digamma_remainder(1 / high) - digamma_remainder(1 / low)
    return log1p(count * (1 / low)) + remainders + (slope / product - high_slope / high_product)


@routine(lambda _, x, count: (digamma_difference(x, count), digamma(x + count)), cost=120)
def log_rising_factorial(builder: Builder, x: Expr, count: Expr) -> Expr:
    """lgamma(x + count) − lgamma(x), without their cancellation when x is large."""
    shift, low, high, (product, _), (high_product, _) = _shift_together(x, count)
    leading = (high - shift - 0.5) * log1p(count * (1 / low)) + count * (log(low) - 1)
    remainders = stirling_remainder(1 / high) - stirling_remainder(1 / low)
    return leading + remainders + log(product / high_product)


@routine(lambda _, a, b: (-digamma_difference(a, b), -digamma_difference(b, a)), cost=200)
def lbeta(builder: Builder, a: Expr, b: Expr) -> Expr:
    smaller, larger = select(a < b, a, b), maximum(b, a)
    value = lgamma(smaller) - log_rising_factorial(larger, smaller)
    value = select(larger < INFINITY, value, -larger)
    return select(smaller.eq(0), INFINITY, select((a >= 0) & (b >= 0), value, NAN))


def _lchoose_partials(_: Expr, n: Expr, k: Expr) -> tuple[Expr, Expr]:
    return digamma_difference(n - k + 1, k), digamma(n - k + 1) - digamma(k + 1)


@routine(_lchoose_partials, cost=220)
def lchoose(builder: Builder, n: Expr, k: Expr) -> Expr:
    fewer = minimum(k, n - k)
    value = log_rising_factorial(n - fewer + 1, fewer) - lgamma(fewer + 1)
    return select(fewer.eq(0), 0.0, value)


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

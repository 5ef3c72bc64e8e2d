"""Arithmetic and elementary functions of one complex number.

Branch cuts are those of C and C++. The inverse functions and `tanh` follow Kahan, Branch Cuts for Complex
Elementary Functions (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from stannite.ir import elementary as re
from stannite.ir.derivatives import custom_derivative, stop_gradient
from stannite.ir.elementary import INFINITY, fabs, square
from stannite.ir.expr import Expr, Operand, known, maximum, real, select

_LARGEST_MULTIPLIED_POWER: Final = 8
_SATURATED: Final = 20.0  # from here on the real `tanh` rounds to one


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def __truediv__(self, other: Complex) -> Complex:
        if known(other.imag) == 0:
            return Complex(self.real / other.real, self.imag / other.real)
        # The scale cancels, and keeps the squares from overflowing.
        scale = stop_gradient(maximum(fabs(other.real), fabs(other.imag)))
        unit = Complex(other.real / scale, other.imag / scale)
        product, divisor = self * conj(unit), norm(unit) * scale
        return Complex(product.real / divisor, product.imag / divisor)

    def scaled(self, factor: Operand) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def shifted(self, offset: float) -> Complex:
        """Adding a real keeps the sign of an imaginary zero, which tells the sides of a cut apart."""
        return Complex(self.real + offset, self.imag)

    @property
    def turned(self) -> Complex:
        """Times i."""
        return Complex(-self.imag, self.real)


Unary = Callable[[Complex], Complex]

ONE: Final = Complex(real(1), real(0))


def choose(condition: Expr, if_true: Complex, if_false: Complex) -> Complex:
    return Complex(
        select(condition, if_true.real, if_false.real), select(condition, if_true.imag, if_false.imag)
    )


def _sign(x: Expr) -> Expr:
    """Of a zero too."""
    return select(re.to_bits(x) < 0, -1.0, 1.0)


def _holomorphic(derivative: Callable[[Complex, Complex], Complex]) -> Callable[[Unary], Unary]:
    """Gives a function the rule `derivative(z, result)`, so that its formula is free to branch."""

    def declare(formula: Unary) -> Unary:
        def function(z: Complex) -> Complex:
            fixed = Complex(stop_gradient(z.real), stop_gradient(z.imag))
            result = formula(fixed)
            change = derivative(fixed, result) * z
            return Complex(
                custom_derivative(result.real, change.real), custom_derivative(result.imag, change.imag)
            )

        return function

    return declare


def conj(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def norm(z: Complex) -> Expr:
    return square(z.real) + square(z.imag)


def modulus(z: Complex) -> Expr:
    """Like the real `abs`, it has a slope of zero at zero."""
    return select(z.real.eq(0) & z.imag.eq(0), 0.0, re.hypot(z.real, z.imag))


def arg(z: Complex) -> Expr:
    return re.atan2(z.imag, z.real)


def polar(length: Expr, angle: Expr) -> Complex:
    return Complex(length * re.cos(angle), length * re.sin(angle))


def proj(z: Complex) -> Complex:
    infinite = fabs(z.real).eq(INFINITY) | fabs(z.imag).eq(INFINITY)
    return choose(infinite, Complex(real(INFINITY), 0.0 * _sign(z.imag)), z)


@_holomorphic(lambda z, result: result)
def exp(z: Complex) -> Complex:
    result = polar(re.exp(z.real), z.imag)
    return Complex(result.real, select(z.imag.eq(0), z.imag, result.imag))


def log(z: Complex) -> Complex:
    return Complex(re.log(re.hypot(z.real, z.imag)), arg(z))


def log10(z: Complex) -> Complex:
    return log(z).scaled(1 / math.log(10))


def power(base: Complex, exponent: Complex) -> Complex:
    count = known(exponent.real)
    if known(exponent.imag) == 0 and count in range(_LARGEST_MULTIPLIED_POWER + 1):
        return math.prod([base] * (int(count) - 1), start=base) if count else ONE
    at_zero = Complex(real(exponent.real.eq(0) & exponent.imag.eq(0)), real(0))
    vanishes = base.real.eq(0) & base.imag.eq(0) & (exponent.real >= 0)
    return choose(vanishes, at_zero, exp(exponent * log(base)))


def _root(z: Complex) -> Complex:
    larger = re.sqrt(0.5 * fabs(z.real) + 0.5 * re.hypot(z.real, z.imag))
    smaller = select(larger.eq(0), 0.0, fabs(z.imag) / (2 * larger))
    left = z.real < 0
    return Complex(select(left, smaller, larger), _sign(z.imag) * select(left, larger, smaller))


sqrt: Final = _holomorphic(lambda z, root: ONE / root.scaled(2.0))(_root)


def sinh(z: Complex) -> Complex:
    return Complex(re.sinh(z.real) * re.cos(z.imag), re.cosh(z.real) * re.sin(z.imag))


def cosh(z: Complex) -> Complex:
    return Complex(re.cosh(z.real) * re.cos(z.imag), re.sinh(z.real) * re.sin(z.imag))


@_holomorphic(lambda z, result: (-(result * result)).shifted(1.0))
def tanh(z: Complex) -> Complex:
    slope, height = re.tan(z.imag), re.sinh(z.real)
    secant_squared = 1 + square(slope)
    divisor = 1 + secant_squared * square(height)
    near = Complex(secant_squared * re.cosh(z.real) * height / divisor, slope / divisor)
    far = Complex(_sign(z.real), 2 * re.sin(2 * z.imag) * re.exp(-2 * fabs(z.real)))
    return choose(fabs(z.real) > _SATURATED, far, near)


def _roots_about_one(z: Complex) -> tuple[Complex, Complex]:
    """Of `1 - z` and `1 + z`."""
    return _root((-z).shifted(1.0)), _root(z.shifted(1.0))


def _asin_slope(z: Complex) -> Complex:
    below, above = _roots_about_one(z)
    return ONE / (below * above)


@_holomorphic(lambda z, _: _asin_slope(z))
def asin(z: Complex) -> Complex:
    below, above = _roots_about_one(z)
    return Complex(re.atan2(z.real, (below * above).real), re.asinh((conj(below) * above).imag))


@_holomorphic(lambda z, _: -_asin_slope(z))
def acos(z: Complex) -> Complex:
    below, above = _roots_about_one(z)
    return Complex(2 * re.atan2(below.real, above.real), re.asinh((conj(above) * below).imag))


@_holomorphic(lambda z, _: ONE / (_root(z.shifted(-1.0)) * _root(z.shifted(1.0))))
def acosh(z: Complex) -> Complex:
    below, above = _root(z.shifted(-1.0)), _root(z.shifted(1.0))
    return Complex(re.asinh((conj(below) * above).real), 2 * re.atan2(below.imag, above.real))


@_holomorphic(lambda z, _: ONE / ((-z).shifted(1.0) * z.shifted(1.0)))
def atanh(z: Complex) -> Complex:
    x, y = fabs(z.real), z.imag
    size = 0.25 * re.log1p(4 * x / (square(1 - x) + square(y)))
    return Complex(_sign(z.real) * size, 0.5 * re.atan2(2 * y, (1 - x) * (1 + x) - square(y)))


def _turned_about(function: Unary) -> Unary:
    """`f(iz) / i`, which takes an odd circular function to its hyperbolic one, and back."""
    return lambda z: -function(z.turned).turned


def cos(z: Complex) -> Complex:
    return cosh(z.turned)


sin: Final = _turned_about(sinh)
tan: Final = _turned_about(tanh)
asinh: Final = _turned_about(asin)
atan: Final = _turned_about(atanh)

"""The functions that every platform's math library has. `exp` and `log` also have branch-free routines."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from stannite.ir.builder import Builder
from stannite.ir.expr import (
    INT,
    NEG,
    REAL,
    SELECT,
    WRAPPING_ADD,
    Expr,
    Op,
    Operand,
    is_op,
    known,
    maximum,
    minimum,
    real,
    select,
)
from stannite.ir.special import Partials, Simplify, routine

INFINITY: Final = math.inf
NAN: Final = math.nan
EPSILON: Final = 2.0**-52

LN2_HIGH: Final = 0.6931471803691238  # few enough bits that a multiple of it is exact
LN2_LOW: Final = 1.9082149292705877e-10
ROUNDER: Final = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
SMALLEST_NORMAL: Final = 2.0**-1022

# fmt: off
# These interpolate at Chebyshev nodes (`mpmath.chebyfit` at 50 digits), and need fewer terms than the series do.
# (exp(r) − 1 − r) / r², in powers of r for |r| <= log(2) / 2
_EXP: Final = (
    0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326112, 0.001388888888888373,
    0.0001984126987490126, 2.4801587325605324e-05, 2.7557255297969643e-06, 2.755727357010214e-07,
    2.5105259538448494e-08, 2.0914717341716378e-09,
)
# (2 atanh(s) / s − 2) / s², in powers of s² for |s| <= (√2 − 1) / (√2 + 1)
_ATANH: Final = (
    0.6666666666666666, 0.4000000000000088, 0.28571428570803514, 0.2222222239173592, 0.18181795637781728,
    0.15386239830697943, 0.1326876971386881, 0.1308666196353411,
)
# fmt: on


def _quiet(function: Callable[..., Any]) -> Callable[..., float]:
    """NumPy's function, which gives infinities and NaN where Python's raises."""

    def evaluate(*values: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*values))

    return evaluate


def _native(
    name: str, function: Any, partials: Partials, simplify: Simplify | None = None, cost: int = 30
) -> Op:
    return Op(
        name, (REAL,) * function.nin, REAL, _quiet(function), partials, simplify, native=name, cost=cost
    )


to_bits: Final = Op("to_bits", (REAL,), INT, lambda x: struct.unpack("q", struct.pack("d", x))[0])
from_bits: Final = Op("from_bits", (INT,), REAL, lambda bits: struct.unpack("d", struct.pack("q", bits))[0])


def _without_sign(x: Expr) -> Expr | None:
    """An outcome often only picks the sign, and without it the magnitude may be the same for all rows."""
    if is_op(x, SELECT[REAL]) and x.args[1] is -x.args[2]:
        return fabs(x.args[2])
    return fabs(x.args[0]) if is_op(x, NEG) else None


fabs: Final[Op] = _native(
    "fabs", np.fabs, lambda _, x: (select(x > 0, 1.0, select(x < 0, -1.0, x * 0.0)),), _without_sign, cost=1
)
floor: Final = _native("floor", np.floor, lambda _, x: (0.0,), cost=1)
ceil: Final = _native("ceil", np.ceil, lambda _, x: (0.0,), cost=1)
trunc: Final = _native("trunc", np.trunc, lambda _, x: (0.0,), cost=1)
# As in Stan, the slope at zero is taken as zero, so that the root of an underflow leaves a finite gradient.
sqrt: Final = _native("sqrt", np.sqrt, lambda root, x: (select(root.eq(0), 0.0, 0.5 / root),), cost=8)
cbrt: Final = _native("cbrt", np.cbrt, lambda root, x: (1 / (3 * root * root),))
sin: Final[Op] = _native("sin", np.sin, lambda _, x: (cos(x),))
cos: Final[Op] = _native("cos", np.cos, lambda _, x: (-sin(x),))
tan: Final = _native("tan", np.tan, lambda y, x: (1 + y * y,))
asin: Final = _native("asin", np.arcsin, lambda _, x: (1 / sqrt((1 - x) * (1 + x)),))
acos: Final = _native("acos", np.arccos, lambda _, x: (-1 / sqrt((1 - x) * (1 + x)),))
atan: Final = _native("atan", np.arctan, lambda _, x: (1 / (1 + x * x),))
atan2: Final = _native("atan2", np.arctan2, lambda _, y, x: (x / (x * x + y * y), -y / (x * x + y * y)))
sinh: Final[Op] = _native("sinh", np.sinh, lambda _, x: (cosh(x),))
cosh: Final[Op] = _native("cosh", np.cosh, lambda _, x: (sinh(x),))
asinh: Final = _native("asinh", np.arcsinh, lambda _, x: (1 / hypot(x, 1.0),))
acosh: Final = _native("acosh", np.arccosh, lambda _, x: (1 / (sqrt(x - 1) * sqrt(x + 1)),))
atanh: Final = _native("atanh", np.arctanh, lambda _, x: (1 / ((1 - x) * (1 + x)),))
hypot: Final[Op] = _native("hypot", np.hypot, lambda length, x, y: (x / length, y / length))
fmod: Final = _native("fmod", np.fmod, lambda _, x, y: (1.0, -trunc(x / y)))


def _simplify_power(base: Expr, exponent: Expr) -> Expr | None:
    match known(exponent):
        case 0:
            return real(1.0)
        case 1:
            return base
        case 2:
            return base * base
        case 3:
            return base * base * base
        case -1:
            return 1 / base
        case -2:
            return 1 / (base * base)
    return None


def _power_partials(result: Expr, base: Expr, exponent: Expr) -> tuple[Expr, Expr]:
    # At a base of zero the textbook forms are 0 / 0 and 0 * log(0); Stan takes both as zero.
    by_base = select(base.eq(0), select(exponent.eq(1), 1.0, 0.0), exponent * result / base)
    return by_base, select(base.eq(0), 0.0, result * log(base))


power: Final = _native("pow", np.power, _power_partials, _simplify_power, cost=60)


def is_nan(x: Expr) -> Expr:
    return x.ne(x)


def is_finite(x: Operand) -> Expr:
    return fabs(x) < INFINITY


def square(x: Expr) -> Expr:
    return x * x


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first. Even and odd powers form two chains, which the processor overlaps."""
    if len(coefficients) > 6:
        return _horner(x * x, coefficients[0::2]) + x * _horner(x * x, coefficients[1::2])
    return _horner(x, coefficients)


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = real(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def reduce_exponent(x: Expr, slight: Expr | None = None) -> tuple[Expr, Expr]:
    """`exp(x + slight) = (1 + excess) * 2**whole`, where `whole` is in the low bits of the first result."""
    shifted = x * (1 / math.log(2)) + ROUNDER
    whole = shifted - ROUNDER
    rest = x - whole * LN2_HIGH - (whole * LN2_LOW if slight is None else whole * LN2_LOW - slight)
    return shifted, rest + rest * rest * polynomial(rest, _EXP)


def _factors_of_exp(x: Expr) -> tuple[Expr, Expr, Expr]:
    """`exp(x) = (1 + excess) * first * second`. Two powers of two reach subnormals and overflow alike."""
    shifted, excess = reduce_exponent(minimum(maximum(x, -750.0), 710.0))
    twice_biased = WRAPPING_ADD(to_bits(shifted), 2046) & 0xFFF
    half = twice_biased >> 1
    return excess, from_bits(half << 52), from_bits((twice_biased - half) << 52)


@routine(lambda result, x: (result,), native=("exp", _quiet(np.exp)), cost=20)
def exp(builder: Builder, x: Expr) -> Expr:
    excess, first, second = _factors_of_exp(x)
    return (excess * first + first) * second


@routine(lambda _, x: (exp(x),), native=("expm1", _quiet(np.expm1)), cost=25)
def expm1(builder: Builder, x: Expr) -> Expr:
    excess, first, second = _factors_of_exp(x)
    scale = first * second
    return select(x > 700, (excess * first + first) * second, excess * scale + (scale - 1))


def split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """A positive normal `x` as `2**exponent * mantissa`, with the mantissa between √½ and √2."""
    root_half = to_bits(math.sqrt(0.5))
    moved = WRAPPING_ADD(to_bits(x), to_bits(1.0) - root_half)
    exponent = from_bits((moved >> 52) | to_bits(2.0**52)) - (2.0**52 + 1023)
    return exponent, from_bits((moved & (2**52 - 1)) + root_half)


def atanh_tail(s: Expr) -> Expr:
    """`2 atanh(s) / s - 2`, for the `s` of a mantissa."""
    return s * s * polynomial(s * s, _ATANH)


def _log_from_parts(exponent: Expr, excess: Expr) -> Expr:
    """`log(2**exponent * (1 + excess))`, by the series of `2 atanh(s)`."""
    s = excess / (2 + excess)
    return exponent * LN2_HIGH + (excess - (s * (excess - atanh_tail(s)) - exponent * LN2_LOW))


def _log_at_the_edges(x: Expr, ordinary: Expr) -> Expr:
    return select(x > 0, select(x < INFINITY, ordinary, x), select(x.eq(0), -INFINITY, NAN))


@routine(
    lambda _, x: (1 / x,),
    simplify=lambda x: x.args[0] if is_op(x, exp) else None,
    native=("log", _quiet(np.log)),
    cost=25,
)
def log(builder: Builder, x: Expr) -> Expr:
    subnormal = x < SMALLEST_NORMAL
    exponent, mantissa = split_exponent(select(subnormal, x * 2.0**54, x))
    return _log_at_the_edges(x, _log_from_parts(select(subnormal, exponent - 54, exponent), mantissa - 1))


@routine(lambda _, x: (1 / (1 + x),), native=("log1p", _quiet(np.log1p)), cost=25)
def log1p(builder: Builder, x: Expr) -> Expr:
    exponent, mantissa = split_exponent(1 + x)
    # Where no power of two comes out, `x` itself has the digits that `1 + x` rounded away.
    return _log_at_the_edges(1 + x, _log_from_parts(exponent, select(exponent.eq(0), x, mantissa - 1)))

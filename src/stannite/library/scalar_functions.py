"""Stan's common functions of scalars, which apply to containers element by element."""

import math
import sys
from typing import Final

from stannite.ir import elementary
from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, NAN, exp, expm1, fabs, floor, is_nan, log, power, sqrt, trunc
from stannite.ir.expr import INT, TRUNCATE, Expr, is_op, maximum, minimum, real, select
from stannite.ir.special import formula, routine
from stannite.library.domains import (
    FITS_INTEGER,
    NON_NEGATIVE,
    PROBABILITY,
    Domain,
    at_least,
    at_most,
    checked,
    elementwise,
    real_functions,
    require_in,
)
from stannite.library.registry import Invocation, function
from stannite.library.special import gamma, logistic, normal
from stannite.library.special.logistic import inv_logit, log1m_exp, log1m_inv_logit, log_inv_logit
from stannite.library.values import Tensor

_CONSTANTS: Final = {
    "e": math.e,
    "pi": math.pi,
    "sqrt2": math.sqrt(2),
    "machine_precision": sys.float_info.epsilon,
    "not_a_number": NAN,
    "negative_infinity": -INFINITY,
    "positive_infinity": INFINITY,
}


@function(*_CONSTANTS)
def _constant(call: Invocation) -> Expr:
    return real(_CONSTANTS[call.name])


@function("log2", "log10")
def _logarithm_to_base(call: Invocation, x: Expr | Tensor | None = None) -> Expr | Tensor:
    """With no argument, the natural logarithm of the base."""
    base = 2.0 if call.name == "log2" else 10.0

    def logarithm(value: Expr) -> Expr:
        return _exact_at_powers(log(value) / math.log(base), value, base)

    return real(math.log(base)) if x is None else call.map(logarithm, x)


@formula(lambda _, logarithm, x, base: (1.0, 0.0, 0.0), cost=60)
def _exact_at_powers(logarithm: Expr, x: Expr, base: Expr) -> Expr:
    """So that `floor(log10(1000))` is 3."""
    whole = floor(logarithm + 0.5)
    return select(power(base, whole).eq(x), whole, logarithm)


def _log(x: Expr) -> Expr:
    """Equal over the reals, and still finite where the probability underflows."""
    for inverse_link, logarithm in ((inv_logit, log_inv_logit), (normal.Phi, normal.log_Phi)):
        if is_op(x, inverse_link):
            return logarithm(x.args[0])
    return log(x)


def _round(x: Expr) -> Expr:
    """Halves go away from zero."""
    whole = trunc(fabs(x))
    size = select(fabs(x) - whole >= 0.5, whole + 1, whole)
    return select(x < 0, -size, size)


def _log_inv_logit_diff(x: Expr, y: Expr) -> Expr:
    return log_inv_logit(x) + log1m_inv_logit(y) + log1m_exp(y - x)


_SAME_NAME_IN_IR: Final = """
    acos asin asinh atan atan2 cbrt ceil cos cosh exp expm1 floor fmod hypot sin sinh sqrt square tan trunc
"""
_SAME_NAME_IN_LOGISTIC: Final = """
    inv_logit log1m_exp log1m_inv_logit log1p_exp log_diff_exp log_inv_logit logit tanh
"""
real_functions({name: getattr(elementary, name) for name in _SAME_NAME_IN_IR.split()})
real_functions({name: getattr(logistic, name) for name in _SAME_NAME_IN_LOGISTIC.split()})
real_functions(
    {
        "Phi": normal.Phi,
        "Phi_approx": lambda x: inv_logit(x * (0.07056 * x * x + 1.5976)),
        "digamma": gamma.digamma_anywhere,
        "erf": normal.erf,
        "erfc": normal.erfc,
        "exp2": lambda x: power(2.0, x),
        "fdim": lambda x, y: select(x <= y, 0.0, x - y),
        "fma": lambda x, y, z: x * y + z,
        "fmax": lambda x, y: select((x > y) | is_nan(y), x, y),
        "fmin": lambda x, y: select((x < y) | is_nan(y), x, y),
        "inv": lambda x: 1 / x,
        "inv_cloglog": lambda x: -expm1(-exp(x)),
        "inv_erfc": lambda x: normal.inv_Phi(0.5 * x) * -math.sqrt(0.5),
        "inv_sqrt": lambda x: 1 / sqrt(x),
        "inv_square": lambda x: 1 / (x * x),
        "lgamma": gamma.lgamma_anywhere,
        "lmultiply": logistic.multiply_log,
        "log": _log,
        "log_inv_logit_diff": _log_inv_logit_diff,
        "pow": power,
        "round": _round,
        "step": lambda x: select(x < 0, 0.0, 1.0),
        "tgamma": gamma.tgamma,
        "trigamma": gamma.trigamma_anywhere,
    }
)

checked("acosh", elementary.acosh, argument=at_least(1))
checked("atanh", elementary.atanh, argument=Domain("between -1 and 1", lambda x: fabs(x) <= 1))
checked("log1p", elementary.log1p, argument=at_least(-1))
checked("log1m", logistic.log1m, argument=at_most(1))
checked("inv_Phi", normal.inv_Phi, probability=PROBABILITY)
checked("std_normal_qf", normal.inv_Phi, probability=PROBABILITY)
checked("std_normal_log_qf", normal.inv_log_Phi, log_probability=at_most(0))
checked("lbeta", gamma.lbeta, first_argument=NON_NEGATIVE, second_argument=NON_NEGATIVE)
checked("lchoose", gamma.lchoose, first_argument=at_least(-1), second_argument=at_least(-1))

elementwise("abs", lambda _, x: maximum(x, -x) if x.kind is INT else fabs(x))
elementwise("int_step", lambda _, x: x > 0)
elementwise("is_inf", lambda _, x: fabs(x).eq(INFINITY))
elementwise("is_nan", lambda _, x: is_nan(x))


def _to_int(call: Invocation, x: Expr) -> Expr:
    require_in(call, FITS_INTEGER, "argument", x)
    return x if x.kind is INT else TRUNCATE(x)


@routine(None, cost=100)
def _binomial_coefficient(builder: Builder, n: Expr, k: Expr) -> Expr:
    """Each partial product is a binomial coefficient too. By 40 factors it is far beyond any integer."""
    value = builder.cell(1.0)
    with builder.loop(TRUNCATE(maximum(minimum(minimum(k, n - k), 40.0), 0.0))) as step:
        value.set(value.get() * (n - step) / (step + 1))
    return select(k > n, 0.0, value.get())


def _choose(call: Invocation, n: Expr, k: Expr) -> Expr:
    require_in(call, NON_NEGATIVE, "first argument", n)
    require_in(call, NON_NEGATIVE, "second argument", k)
    require_in(call, FITS_INTEGER, "result", _binomial_coefficient(n, k))
    return TRUNCATE(_binomial_coefficient(n, k))


elementwise("to_int", _to_int)
elementwise("choose", _choose)

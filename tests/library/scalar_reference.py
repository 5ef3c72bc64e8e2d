"""Stan's scalar functions by their definitions in mpmath, with points to try. Python's types are Stan's."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import mpmath as mp
from scipy.special import betaincinv, logit

Point = tuple[int | float, ...]


class Case(NamedTuple):
    name: str
    definition: Callable
    points: tuple[Point, ...]
    tolerance: float = 2e-13
    floor: float = 0.0  # errors are relative to at least this

    @cache  # noqa: B019 (the cases live as long as the process)
    def expected(self, point: Point) -> list[float]:
        """The value, and the derivative by each real argument."""
        with mp.workdps(60):
            exact = [mp.mpf(x) for x in point]
            results = [self.definition(*exact)]
            for position in (k for k, x in enumerate(point) if isinstance(x, float)):
                step = (abs(exact[position]) or 1) * mp.mpf("1e-22")
                ends = [[x + sign * step * (k == position) for k, x in enumerate(exact)] for sign in (1, -1)]
                results.append((self.definition(*ends[0]) - self.definition(*ends[1])) / (2 * step))
            return [float(mp.re(result)) for result in results]

    def check(self, point: Point, found: Sequence[float]) -> None:
        """A derivative that barely moves the value need only be accurate beside that value."""
        expected = self.expected(point)
        sizes = [0, *(1e-3 * abs(expected[0] / (x or 1)) for x in point if isinstance(x, float))]
        for number, exact, size in zip(found, expected, sizes, strict=True):
            allowed = self.tolerance * max(abs(exact), size, self.floor)
            assert abs(number - exact) <= allowed, f"{self.name}{point}: {found}, not {expected}"


def unary(name: str, definition: Callable, *points: float, **options: float) -> Case:
    return Case(name, definition, tuple((float(x),) for x in points), **options)


def several(name: str, definition: Callable, *points: Point, **options: float) -> Case:
    return Case(name, definition, points, **options)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def lbeta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def lchoose(n, k):
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


def inc_beta(a, b, x):
    """By a series of positive terms, which converges for any x below one."""
    if x > 0.99 and (1 - x) * a < 50:
        return 1 - inc_beta(b, a, 1 - x)
    series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6, force_series=True)
    return mp.exp(a * mp.log(x) + b * mp.log1p(-x) - lbeta(a, b)) / a * series


def gamma_p(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def gamma_q(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def integral(integrand, edges):
    """A fixed rule: its error is smooth in the arguments, so it can be differenced."""
    return mp.fsum(
        weight * (high - low) / 2 * integrand((low + high + node * (high - low)) / 2)
        for low, high in pairwise(edges)
        for node, weight in _legendre_rule()
    )


@cache
def _legendre_rule():
    return mp.calculus.quadrature.GaussLegendre(mp.mp).calc_nodes(4, 200)


def _inverse_log_Phi(log_p):
    if log_p > -0.5:
        return -_inverse_log_Phi(mp.log(-mp.expm1(log_p)))
    return mp.findroot(lambda z: mp.log(mp.ncdf(z)) / log_p - 1, -mp.sqrt(-2 * log_p - 1))


def _inverse_inc_beta(a, b, p):
    start = logit(betaincinv(float(a), float(b), float(p)))
    return sigmoid(mp.findroot(lambda t: inc_beta(a, b, sigmoid(t)) / p - 1, (start, start + 1e-9)))


def _owens_t(h, a):
    edges = [0, *(a / 2**k for k in range(8, -1, -1))]
    return integral(lambda t: mp.exp(-h * h * (1 + t * t) / 2) / (1 + t * t), edges) / (2 * mp.pi)


def _lmgamma(n, x):
    return n * (n - 1) / 4 * mp.log(mp.pi) + mp.fsum(mp.loggamma(x - k / 2) for k in range(int(n)))


def _bessel_k(n, x):
    """mpmath's own takes a slow limit at whole orders."""
    with mp.workdps(90):
        return mp.besselk(n + mp.mpf("1e-25"), x)


_GAMMA_POINTS = (1e-100, 0.01, 0.49, 0.5, 0.9999, 1.2, 1.5, 2.0001, 3.7, 7.6, 8, 33.3, 1e12, -0.3, -7.75)
_INCOMPLETE_GAMMA = (
    (0.5, 0.2),
    (3.0, 4.0),
    (3.0, 60.0),
    (1e-6, 0.5),
    (250.0, 240.0),
    (40.0, 0.01),
    (1.0, 2.5),
)

FUNCTIONS = [
    *(unary(name, getattr(mp, name), -0.6, 1e-9, 0.95) for name in ("acos", "asin", "atanh")),
    *(unary(name, getattr(mp, name), -2.5, 0, 3) for name in ("asinh", "atan", "cosh", "sin", "sinh", "tan")),
    *(unary(name, getattr(mp, name), -30, 1e-9, 4) for name in ("cos", "exp", "expm1")),
    *(unary(name, getattr(mp, name), 1e-30, 0.9, 77) for name in ("cbrt", "log", "log10", "log1p", "sqrt")),
    unary("acosh", mp.acosh, 1.001, 50),
    unary("abs", abs, -2, 3),
    unary("exp2", lambda x: 2**x, -3.3, 10),
    unary("log2", lambda x: mp.log(x, 2), 0.3, 8),
    unary("inv", lambda x: 1 / x, -0.3),
    unary("inv_sqrt", lambda x: x**-0.5, 0.3),
    unary("inv_square", lambda x: x**-2, -0.3),
    unary("square", lambda x: x**2, -0.3),
    unary("log1m", lambda x: mp.log1p(-x), -4, 1e-20, 0.999),
    unary("tanh", mp.tanh, -25, -1e-12, 0, 0.4, 3),
    unary("inv_logit", sigmoid, -700, -2, 0, 1e-5, 40),
    unary("logit", lambda p: mp.log(p / (1 - p)), 1e-300, 0.3, 0.5, 0.5000001, 1 - 1e-12),
    unary("log1p_exp", lambda x: mp.log1p(mp.exp(x)), -700, -2, 0, 30, 800),
    unary("log_inv_logit", lambda x: -mp.log1p(mp.exp(-x)), -800, -2, 0, 27, 600),
    unary("log1m_inv_logit", lambda x: -mp.log1p(mp.exp(x)), -600, 0, 2, 800),
    unary("log1m_exp", lambda x: mp.log1p(-mp.exp(x)), -300, -25, -0.7, -0.69, -1e-15),
    unary("inv_cloglog", lambda x: -mp.expm1(-mp.exp(x)), -40, 0, 2),
    unary("erf", mp.erf, -4, -0.51, 0, 1e-20, 0.49, 1.3),
    unary("erfc", mp.erfc, -3, 0, 0.2, 2, 9, 26),
    unary("Phi", mp.ncdf, -37, -8, -1, 0, 0.3, 6),
    unary("Phi_approx", lambda x: sigmoid(0.07056 * x**3 + 1.5976 * x), -3, 0.5),
    unary(
        "inv_Phi", lambda p: _inverse_log_Phi(mp.log(p)), 1e-300, 1e-5, 0.37, 0.38, 0.5000001, 0.9, 1 - 1e-15
    ),
    unary("std_normal_qf", lambda p: _inverse_log_Phi(mp.log(p)), 0.975),
    unary("std_normal_log_qf", _inverse_log_Phi, -1e30, -1e6, -30, -0.8, -0.2, -1e-40),
    unary("inv_erfc", lambda x: -_inverse_log_Phi(mp.log(x / 2)) / mp.sqrt(2), 1e-100, 0.999, 1.7),
    unary("lgamma", mp.loggamma, *_GAMMA_POINTS),
    unary("digamma", mp.digamma, *_GAMMA_POINTS),
    unary("trigamma", lambda x: mp.psi(1, x), 1e-50, 0.4, 2, 15, 1e9, -2.3),
    unary("tgamma", mp.gamma, 1e-20, 0.5, 5, 20.5, 170, -0.5, -1.5),
    unary("lambert_w0", mp.lambertw, -0.36787, -0.367, -0.26, -0.24, 1e-30, 1, 30, 1e300, tolerance=2e-11),
    unary("lambert_wm1", lambda x: mp.lambertw(x, -1), -0.367, -0.26, -0.24, -0.01, -1e-300),
    several("atan2", mp.atan2, (1.0, -2.0)),
    several("hypot", mp.hypot, (3.0, -2.0)),
    several("pow", mp.power, (1.7, -2.3), (-2.0, 3)),
    several("fmod", mp.fmod, (7.5, 2.0)),
    several("fma", lambda x, y, z: x * y + z, (1.5, -2.0, 0.25)),
    several("fdim", lambda x, y: max(x - y, 0), (3.0, 1.0), (1.0, 3.0)),
    several("fmax", max, (3.0, 1.0), (1.0, 3.0)),
    several("fmin", min, (3.0, 1.0), (1.0, 3.0)),
    several("ldexp", lambda x, n: x * 2**n, (0.7, 5), (-3.0, -20)),
    several("lmultiply", lambda x, y: x * mp.log(y), (0.0, 3.0), (2.0, 0.1)),
    several("log_diff_exp", lambda x, y: mp.log(mp.exp(x) - mp.exp(y)), (900.0, 899.5), (-3.0, -40.0)),
    several("log_inv_logit_diff", lambda x, y: mp.log(sigmoid(x) - sigmoid(y)), (0.0, -1.0), (41.0, 40.0)),
    several("binary_log_loss", lambda y, p: -mp.log(p if y else 1 - p), (0, 1e-9), (1, 0.3)),
    several("lbeta", lbeta, (0.3, 0.1), (2.5, 7.9), (1e15, 0.5), (3.0, 1e9), (4e5, 7e5), (1e-80, 2.0)),
    several("beta", mp.beta, (0.3, 4.0)),
    several("lchoose", lchoose, (5.0, 2.0), (1e12, 3.0), (7.5, 7.25), (30.0, 0.0), floor=1e-3),
    several("log_rising_factorial", lambda x, n: mp.log(mp.rf(x, n)), (0.3, 4.5), (1e14, 3.0), (9.0, -5.5)),
    several("log_falling_factorial", lambda x, n: mp.log(mp.ff(x, n)), (6.5, 4.0), (1e14, 3.0)),
    several("rising_factorial", mp.rf, (1.5, 4), (-2.0, 5), (3.0, 0)),
    several("falling_factorial", mp.ff, (1.5, 3), (2.0, 4), (9.25, 1)),
    several("lmgamma", _lmgamma, (1, 0.7), (4, 2.6)),
    several("gamma_p", gamma_p, *_INCOMPLETE_GAMMA),
    several("gamma_q", gamma_q, *_INCOMPLETE_GAMMA),
    several("inc_beta", inc_beta, (0.5, 0.5, 0.3), (3.0, 2.0, 0.9), (300.0, 500.0, 0.37), (20.0, 1.0, 1e-5)),
    several("inv_inc_beta", _inverse_inc_beta, (0.5, 0.2, 0.3), (3.0, 2.0, 0.99), (30.0, 50.0, 1e-30)),
    several("owens_t", _owens_t, (0.0, 1.0), (0.3, 0.2), (-2.0, 0.5), (1e-3, 40.0), (9.0, -0.2), (1.0, 1e-9)),
    several("bessel_first_kind", mp.besselj, (0, 1e-3), (1, -2.5), (-3, 7.0), (40, 3.0), (2, 300.0)),
    several("bessel_second_kind", mp.bessely, (0, 1e-3), (1, 2.5), (-3, 7.0), (20, 3.0), (2, 300.0)),
    several("modified_bessel_first_kind", mp.besseli, (0, 0.1), (1, -2.5), (7, 40.0), (1, 200.0)),
    several("modified_bessel_second_kind", _bessel_k, (0, 1e-6), (1, 2.5), (-30, 4.0), (2, 200.0)),
    several(
        "log_modified_bessel_first_kind",
        lambda order, x: mp.log(mp.besseli(order, x)),
        *((0.0, 1e-5), (2.5, 9.0), (-0.5, 24.0), (0.5, 26.0), (40.0, 900.0), (3.0, 1e7)),
        tolerance=2e-12,
    ),
    several("hypergeometric_1F0", lambda a, z: (1 - z) ** -a, (2.5, -0.4)),
    several(
        "hypergeometric_2F1", mp.hyp2f1, (0.5, 1.5, 2.2, 0.9), (1.2, 0.7, 3.0, -8.0), (-3.0, 2.0, 1.5, 0.4)
    ),
]

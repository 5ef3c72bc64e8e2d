"""Stan's univariate distributions by their definitions in mpmath, with points to try."""

from collections.abc import Callable, Iterator
from functools import cache

import mpmath as mp
from library.scalar_reference import (
    Case,
    Point,
    gamma_p,
    gamma_q,
    inc_beta,
    integral,
    lbeta,
    lchoose,
    sigmoid,
)
from mpmath import exp, log, loggamma, ncdf, npdf, pi


def _family(
    name: str, density: Callable, tails: Callable | None, *points: Point, tolerance: float = 5e-13
) -> Iterator[Case]:
    """`tails` gives both probabilities; only the smaller needs to be accurate."""
    suffix = "lpmf" if isinstance(points[0][0], int) else "lpdf"
    yield Case(f"{name}_{suffix}", lambda *x: log(density(*x)), points, tolerance, floor=1.0)
    if tails:
        tails = cache(tails)

        def log_tail(this, other):
            return log(this) if this < other else mp.log1p(-other)

        if name != "loglogistic":
            yield Case(f"{name}_lcdf", lambda *x: log_tail(*tails(*x)), points, tolerance)
            yield Case(f"{name}_lccdf", lambda *x: log_tail(*tails(*x)[::-1]), points, tolerance)
        if name != "beta_proportion":
            yield Case(f"{name}_cdf", lambda *x: tails(*x)[0], points[:1], tolerance)


def _scaled(
    name: str, density: Callable, tails: Callable, *points: Point, **options: float
) -> Iterator[Case]:
    """From the standard form. Further parameters follow the location and the scale."""
    return _family(
        name,
        lambda y, location, scale, *rest: density((y - location) / scale, *rest) / scale,
        lambda y, location, scale, *rest: tails((y - location) / scale, *rest),
        *points,
        **options,
    )


def _symmetric(cdf: Callable) -> Callable:
    return lambda z: (cdf(z), cdf(-z))


def _survival(log_upper):
    return -mp.expm1(log_upper), exp(log_upper)


def _complete(lower):
    return lower, 1 - lower


def _gamma(y, shape, rate):
    return rate**shape * y ** (shape - 1) * exp(-rate * y - loggamma(shape))


def _gamma_tails(shape, x):
    return gamma_p(shape, x), gamma_q(shape, x)


def _beta(y, a, b):
    return y ** (a - 1) * (1 - y) ** (b - 1) / exp(lbeta(a, b))


def _beta_tails(y, a, b):
    return _complete(inc_beta(a, b, y)) if y < a / (a + b) else _complete(inc_beta(b, a, 1 - y))[::-1]


def _student(y, degrees, location, scale):
    kernel = (1 + ((y - location) / scale) ** 2 / degrees) ** (-(degrees + 1) / 2)
    return kernel / (scale * mp.sqrt(degrees) * exp(lbeta(degrees / 2, 0.5)))


def _student_tails(y, degrees, location, scale):
    z = (y - location) / scale
    if z * z < 20:
        return _complete((1 + mp.sign(z) * inc_beta(0.5, degrees / 2, z * z / (degrees + z * z))) / 2)
    return _complete(inc_beta(degrees / 2, 0.5, degrees / (degrees + z * z)) / 2)[:: 1 if z < 0 else -1]


def _skew_normal_tails(z, slant):
    if z > 0.5:
        return _skew_normal_tails(-z, -slant)[::-1]
    edges = [z - mp.mpf(12) / 3**k for k in range(7)] + [z]
    return _complete(integral(lambda t: 2 * npdf(t) * ncdf(slant * t), edges))


def _delayed(y, location, scale, rate):
    return exp(rate * (location - y + rate * scale**2 / 2)) * ncdf((y - location) / scale - rate * scale)


def _exp_mod_normal_tails(y, location, scale, rate):
    delayed = _delayed(y, location, scale, rate)
    return ncdf(y, location, scale) - delayed, ncdf(-y, -location, scale) + delayed


def _skew_laplace_tails(z, skewness):
    if z < 0:
        return _complete(skewness * exp(2 * (1 - skewness) * z))
    return _complete((1 - skewness) * exp(-2 * skewness * z))[::-1]


def _von_mises(y, location, concentration):
    return exp(concentration * mp.cos(y - location)) / (2 * pi * mp.besseli(0, concentration))


def _von_mises_tails(y, location, concentration):
    start = abs(y - location)
    edges = [start] + [start + (pi - start) / 3**k for k in range(5, -1, -1)]
    area = integral(lambda t: exp(concentration * mp.cos(t)), edges)
    return _complete(area / (2 * pi * mp.besseli(0, concentration)))[:: 1 if y < location else -1]


def _binomial(y, trials, chance):
    return exp(lchoose(trials, y)) * chance**y * (1 - chance) ** (trials - y)


def _poisson(y, rate):
    return rate**y * exp(-rate - loggamma(y + 1))


def _negative_binomial(y, mean, shape):
    return exp(lchoose(y + shape - 1, y)) * (mean / (mean + shape)) ** y * (shape / (mean + shape)) ** shape


def _beta_binomial(y, trials, a, b):
    return exp(lchoose(trials, y) + lbeta(y + a, trials - y + b) - lbeta(a, b))


def _waring(y, r, a, b):
    return exp(lchoose(y + b - 1, y) + lbeta(y + r, a + b) - lbeta(r, a))


def _summed(name: str, mass: Callable, *points: Point, first: int = 0, **options: float) -> Iterator[Case]:
    def tails(y, *parameters):
        with mp.workdps(130):
            return _complete(mp.fsum(mass(mp.mpf(k), *parameters) for k in range(first, int(y) + 1)))

    return _family(name, mass, tails, *points, **options)


_PLACES = ((0.3, -0.2, 1.5), (2.0, 2.0, 0.7), (-45.0, 0.0, 1.0), (25.0, 1.0, 2.0))
_POSITIVE = ((0.8, 1.5, 2.0), (1e-4, 3.0, 0.5), (60.0, 0.7, 1.2))

# fmt: off
DISTRIBUTIONS = [
    *_family("std_normal", npdf, _symmetric(ncdf), (0.4,), (0.0,), (12.0,), (45.0,), (-1e5,)),
    *_scaled("normal", npdf, _symmetric(ncdf), *_PLACES),
    *_scaled("cauchy", lambda z: 1 / (pi * (1 + z * z)), _symmetric(lambda z: 0.5 + mp.atan(z) / pi),
             *_PLACES, (-1e12, 0.0, 1.0)),
    *_scaled("logistic", lambda z: sigmoid(z) * sigmoid(-z), _symmetric(sigmoid), *_PLACES,
             (900.0, 0.0, 1.0)),
    *_scaled("double_exponential", lambda z: exp(-abs(z)) / 2, lambda z: _skew_laplace_tails(z, mp.mpf(0.5)),
             *_PLACES),
    *_scaled("gumbel", lambda z: exp(-z - exp(-z)), lambda z: _survival(-exp(-z))[::-1],
             (0.3, -0.2, 1.5), (-5.0, 0.0, 1.0), (900.0, 0.0, 1.0)),
    *_scaled("skew_normal", lambda z, slant: 2 * npdf(z) * ncdf(slant * z), _skew_normal_tails,
             (0.3, -0.2, 1.5, 2.0), (-6.0, 0.0, 1.0, 3.0), (9.0, 0.0, 1.0, 0.5), (1.0, 1.0, 2.0, -4.0),
             (0.01, 0.0, 1.0, 20.0), (-0.09, 0.0, 1.0, 20.0), (-2.2, 0.0, 1.0, 0.9)),
    *_scaled("skew_double_exponential", lambda z, tau: 2 * tau * (1 - tau) * exp(-2 * z * (tau - (z < 0))),
             _skew_laplace_tails, (0.3, -0.2, 1.5, 0.2), (-900.0, 0.0, 1.0, 0.3)),
    *_family("student_t", _student, _student_tails, (0.3, 3.0, -0.2, 1.5), (0.0, 3.0, 0.0, 2.5),
             (-1e15, 4.0, 0.0, 1.0), (2.5, 1e7, 0.0, 1.0), (40.0, 300.0, 0.0, 1.0), (1e-7, 0.2, 0.0, 1.0)),
    *_family("exp_mod_normal", lambda *x: x[3] * _delayed(*x), _exp_mod_normal_tails, (0.3, -0.2, 1.5, 2.0),
             (-30.0, 0.0, 1.0, 2.0), (900.0, 0.0, 1.0, 1.0), (0.5, 0.0, 1.0, 1e5)),
    *_family("von_mises", _von_mises, _von_mises_tails, (0.3, -0.2, 1.5), (-2.5, 0.0, 20.0),
             (0.4, 0.1, 900.0),
             (3.0, 0.0, 0.01)),
    *_family("lognormal", lambda y, mu, sigma: npdf(log(y), mu, sigma) / y,
             lambda y, mu, sigma: _symmetric(ncdf)((log(y) - mu) / sigma), *_POSITIVE),
    *_family("exponential", lambda y, rate: rate * exp(-rate * y), lambda y, rate: _survival(-rate * y),
             (0.8, 1.5), (1e-20, 2.0), (900.0, 3.0)),
    *_family("gamma", _gamma, lambda y, shape, rate: _gamma_tails(shape, rate * y), *_POSITIVE,
             (5000.0, 2.0, 1.0), (1.0, 0.001, 0.001), (1e-3, 400.0, 1.0)),
    *_family("inv_gamma", lambda y, shape, scale: _gamma(1 / y, shape, scale) / y**2,
             lambda y, shape, scale: _gamma_tails(shape, scale / y)[::-1], *_POSITIVE),
    *_family("chi_square", lambda y, nu: _gamma(y, nu / 2, 0.5), lambda y, nu: _gamma_tails(nu / 2, y / 2),
             (0.8, 3.0), (90.0, 2.0)),
    *_family("inv_chi_square", lambda y, nu: _gamma(1 / y, nu / 2, 0.5) / y**2,
             lambda y, nu: _gamma_tails(nu / 2, 0.5 / y)[::-1], (0.8, 3.0), (0.01, 2.0)),
    *_family("scaled_inv_chi_square", lambda y, nu, s: _gamma(1 / y, nu / 2, nu * s * s / 2) / y**2,
             lambda y, nu, s: _gamma_tails(nu / 2, nu * s * s / (2 * y))[::-1], *_POSITIVE),
    *_family("weibull", lambda y, k, s: k / y * (y / s) ** k * exp(-((y / s) ** k)),
             lambda y, k, s: _survival(-((y / s) ** k)), *_POSITIVE, (1e-100, 9.0, 1.0)),
    *_family("frechet", lambda y, k, s: k / y * (s / y) ** k * exp(-((s / y) ** k)),
             lambda y, k, s: _survival(-((s / y) ** k))[::-1], *_POSITIVE),
    *_family("loglogistic", lambda y, s, k: k / y * (y / s) ** k / (1 + (y / s) ** k) ** 2,
             lambda y, s, k: _complete(1 / (1 + (s / y) ** k)), *_POSITIVE),
    *_family("rayleigh", lambda y, s: y / s**2 * exp(-((y / s) ** 2) / 2),
             lambda y, s: _survival(-((y / s) ** 2) / 2), (0.8, 1.5), (50.0, 1.0)),
    *_family("pareto", lambda y, least, k: k / y * (least / y) ** k,
             lambda y, least, k: _survival(k * log(least / y)), (2.0, 1.5, 3.0), (1e90, 1.0, 5.0)),
    *_scaled("pareto_type_2", lambda z, k: k * (1 + z) ** (-k - 1), lambda z, k: _survival(-k * mp.log1p(z)),
             (2.0, -1.0, 1.5, 3.0), (1e-12, 0.0, 1.0, 5.0)),
    *_family("beta", _beta, _beta_tails, (0.3, 2.0, 5.0), (1e-30, 20.0, 0.5), (0.999, 0.1, 9.0),
             (0.4, 300.0, 500.0), (1e-9, 3.0, 1e9)),
    *_family("beta_proportion", lambda y, mu, kappa: _beta(y, mu * kappa, (1 - mu) * kappa),
             lambda y, mu, kappa: _beta_tails(y, mu * kappa, (1 - mu) * kappa), (0.3, 0.4, 5.0)),
    *_family("uniform", lambda y, low, high: 1 / (high - low),
             lambda y, low, high: _complete((y - low) / (high - low)), (0.3, -1.0, 2.0), (1.9, -1.0, 2.0)),
    *_summed("bernoulli", lambda y, p: p if y else 1 - p, (0, 0.3), (0, 1e-20)),
    *_family("bernoulli", lambda y, p: p, None, (1, 0.3)),
    Case("bernoulli_logit_lpmf", lambda y, x: -mp.log1p(exp(-x if y else x)),
         ((1, 27.0), (0, -27.0), (0, 0.0), (1, 0.0), (1, -800.0), (0, 1.3))),
    *_summed("binomial", _binomial, (3, 10, 0.4), (0, 2000, 0.6), (40, 50, 0.1), (7, 10**9, 1e-8)),
    *_family("binomial_logit", lambda y, n, x: _binomial(y, n, sigmoid(x)), None,
             (3, 10, 0.0), (0, 5, 40.0), (5, 5, -800.0)),
    *_summed("poisson", _poisson, (3, 2.5), (0, 1e-12), (2, 3000.0), (60, 4.0)),
    *_family("poisson_log", lambda y, x: _poisson(y, exp(x)), None, (3, 0.7), (0, -40.0), (2, -800.0)),
    *_summed("neg_binomial_2", _negative_binomial, (3, 2.5, 1.5), (0, 4.0, 0.05), (3, 7.4, 1e15),
             (2, 1e12, 8.0), (90, 1.0, 7.9)),
    # Near the Poisson limit, the slope of the log CDF by the precision is a difference that cancels 5 digits.
    *_summed("neg_binomial_2", _negative_binomial, (40, 7.4, 99999.0), tolerance=5e-12),
    *_family("neg_binomial_2_log", lambda y, x, shape: _negative_binomial(y, exp(x), shape), None,
             (3, 0.7, 1.5), (0, -30.0, 2.0), (240, 2.0, 1e15), (5, 800.0, 0.5), (4, 1.0, 1e-12),
             (2, -800.0, 20.0)),
    *_summed("neg_binomial", lambda y, shape, rate: _negative_binomial(y, shape / rate, shape),
             (3, 2.5, 1.5)),
    *_summed("beta_binomial", _beta_binomial, (3, 10, 2.0, 0.5), (0, 40, 30.0, 2.0), (38, 40, 0.5, 60.0)),
    *_summed("beta_neg_binomial", _waring, (3, 2.5, 3.0, 1.5), (40, 0.5, 30.0, 2.0), (0, 9.0, 0.3, 12.0),
             (70, 1.0, 2.0, 4.0), tolerance=5e-12),
    *_summed("yule_simon", lambda y, shape: shape * mp.beta(y, shape + 1), (1, 2.5), (50, 9.0), first=1),
    *_summed("discrete_range", lambda y, low, high: (low <= y) / (high - low + 1), (3, 1, 10), (8, 0, 9)),
    *_family("hypergeometric", lambda y, n, a, b: exp(lchoose(a, y) + lchoose(b, n - y) - lchoose(a + b, n)),
             None, (3, 8, 10, 12)),
]
# fmt: on

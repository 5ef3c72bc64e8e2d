"""Families of sizes, lifetimes and reaction times."""

from dataclasses import replace
from typing import Final

from stannite.formula.families.catalogue.common import (
    BIAS,
    BS,
    CONTINUOUS,
    NDT,
    NU,
    SHAPE,
    SIGMA,
    SIZE_LINKS,
    TAILS,
)
from stannite.formula.families.laws import Templates, stan
from stannite.formula.families.records import (
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_LINKS,
    Default,
    Family,
)

GAMMA: Final = Family(
    "gamma",
    POSITIVE,
    SIZE_LINKS,
    stan("gamma", "{shape}, {shape} / {mu}", size_biased=stan("gamma", "{shape} + 1, {shape} / {mu}")),
    (SHAPE,),
    CONTINUOUS,
)

EXPONENTIAL: Final = Family(
    "exponential",
    POSITIVE,
    SIZE_LINKS,
    stan("exponential", "inv({mu})", size_biased=stan("gamma", "2, inv({mu})")),
    additions=CONTINUOUS,
)

_WEIBULL_SCALE: Final = "exp({mu.log} - lgamma(1 + inv({shape})))"
WEIBULL: Final = Family(
    "weibull",
    POSITIVE,
    SIZE_LINKS,
    stan(
        "weibull",
        f"{{shape}}, {_WEIBULL_SCALE}",
        size_biased=stan(
            "gamma", "1 + inv({shape}), 1", f"pow(fmax({{y}}, 0) / {_WEIBULL_SCALE}, {{shape}})"
        ),
    ),
    (SHAPE,),
    CONTINUOUS,
)

_FRECHET_SCALE: Final = "exp({mu.log} - lgamma(1 - inv({nu})))"
FRECHET: Final = Family(
    "frechet",
    POSITIVE,
    SIZE_LINKS,
    stan(
        "frechet",
        f"{{nu}}, {_FRECHET_SCALE}",
        size_biased=stan("inv_gamma", "1 - inv({nu}), 1", f"pow(fmax({{y}}, 0) / {_FRECHET_SCALE}, {{nu}})"),
    ),
    (NU,),
    CONTINUOUS,
)

_LOGNORMAL_MEAN: Final = "exp({mu} + square({sigma}) / 2)"
_BIASED_LOGNORMAL: Final = "{mu} + square({sigma}), {sigma}"
LOGNORMAL: Final = Family(
    "lognormal",
    POSITIVE,
    ("identity", "inverse"),
    stan(
        "lognormal", "{mu}, {sigma}", mean=_LOGNORMAL_MEAN, size_biased=stan("lognormal", _BIASED_LOGNORMAL)
    ),
    (SIGMA,),
    CONTINUOUS,
    models_log_of_response=True,
)

_DELAYED: Final = "fmax({y} - {ndt}, 0)"
SHIFTED_LOGNORMAL: Final = Family(
    "shifted_lognormal",
    POSITIVE,
    ("identity", "inverse"),
    stan(
        "lognormal",
        "{mu}, {sigma}",
        _DELAYED,
        draw="{ndt} + lognormal_rng({mu}, {sigma})",
        mean=f"{{ndt}} + {_LOGNORMAL_MEAN}",
        origin="{ndt}",
        size_biased=stan("lognormal", _BIASED_LOGNORMAL, _DELAYED),
    ),
    (SIGMA, NDT),
    TAILS,
    models_log_of_response=True,
)

# With weights in proportion to y, the distribution is that of mu² / Y.
_MIRRORED: Final = "square({mu}) / fmax({y}, 0) | {mu}, {shape}"
INVERSE_GAUSSIAN: Final = Family(
    "inverse.gaussian",
    POSITIVE,
    ("1/mu^2", "inverse", "identity", "log", "softplus", "squareplus"),
    stan(
        "wald",
        "{mu}, {shape}",
        size_biased=Templates("", f"wald_lccdf({_MIRRORED})", f"wald_lcdf({_MIRRORED})"),
        functions="""
// the inverse Gaussian distribution
real wald_lpdf(real y, real mu, real shape) {
  return normal_lpdf((y - mu) / sqrt(y) | 0, mu / sqrt(shape)) + log(mu) - 1.5 * log(y);
}
real wald_reflection(real y, real mu, real shape) {
  return 2 * shape / mu + std_normal_lcdf(-sqrt(shape / y) * (y / mu + 1));
}
real wald_lcdf(real y, real mu, real shape) {
  if (y <= 0) return negative_infinity();
  if (is_inf(y)) return 0;
  return log_sum_exp(std_normal_lcdf(sqrt(shape / y) * (y / mu - 1)), wald_reflection(y, mu, shape));
}
real wald_lccdf(real y, real mu, real shape) {
  if (y <= 0) return 0;
  if (is_inf(y)) return negative_infinity();
  return log_diff_exp(std_normal_lcdf(sqrt(shape / y) * (1 - y / mu)), wald_reflection(y, mu, shape));
}
// one of the two values that give a chi-square draw (Michael, Schucany and Haas, 1976)
real wald_rng(real mu, real shape) {
  real w = mu * square(std_normal_rng()) / (2 * shape);
  real ratio = 1 + w + sqrt(w * (w + 2));
  return bernoulli_rng(inv(1 + ratio)) ? mu * ratio : mu / ratio;
}
""",
    ),
    (replace(SHAPE, prior=Default.IN_UNITS_OF_RESPONSE),),
    CONTINUOUS,
)

# The baseline's splines are data, named after the times at which they are taken.
_HAZARD: Final = "{mu} * (Zcbhaz_{y} * {sbhaz})"
_NO_END: Final = (
    "Its baseline hazard is known only up to the last time. "
    'Use `type="survival"` or `"rmst"` with `times=`, or `type="link"` for log hazard ratios. '
    '`pp_check` has "km_overlay" and "loo_pit_qq".'
)
COX: Final = Family(
    "cox",
    NON_NEGATIVE,
    POSITIVE_LINKS,
    Templates(
        f"{{mu.log}} + log(Zbhaz_{{y}} * {{sbhaz}}) - {_HAZARD}",
        f"log_failure(-{_HAZARD})",
        f"-{_HAZARD}",
        mean=None,
        hints={"mean": _NO_END, "random draw": _NO_END},
    ),
    additions=(*TAILS, "bhaz"),
)

_DIFFUSION: Final = "{bs}, {ndt}, {bias}, {mu}"
WIENER: Final = Family(
    "wiener",
    POSITIVE,
    ("identity", "log", "softplus", "squareplus"),
    Templates(
        # Stan rejects a time within `ndt`, which in new rows is no fault: it has no chance.
        "({y} <= {ndt} ? negative_infinity()"
        " : wiener_lpdf({y} | {bs}, {ndt}, {dec} ? {bias} : {bias.complement}, {dec} ? {mu} : -{mu}))",
        log_ccdf=f"log_undecided({{y}}, {_DIFFUSION})",
        mean="{ndt} + decision_time({bs}, {bias}, {mu})",
        origin="{ndt}",
        functions="""
// the log chance that a diffusion has reached neither boundary by the time y
real log_undecided(real y, real bs, real ndt, real bias, real drift) {
  if (y <= ndt) return 0;
  return log_sum_exp(wiener_lccdf_unnorm(y, bs, ndt, bias, drift), wiener_lccdf_unnorm(y, bs, ndt, 1 - bias, -drift));
}
// the mean time to reach either boundary, mirrored so that the drift is upward
real decision_time(real bs, real bias, real drift) {
  real pull = 2 * abs(drift) * bs;
  real start = drift < 0 ? 1 - bias : bias;
  if (pull < 1e-5) return square(bs) * start * (1 - start) * (1 + pull * (1 - 2 * start) / 6);
  return bs * (expm1(-pull * start) / expm1(-pull) - start) / abs(drift);
}
""",
    ),
    (BS, NDT, BIAS),
    additions=("dec",),
    required_additions=("dec",),
)

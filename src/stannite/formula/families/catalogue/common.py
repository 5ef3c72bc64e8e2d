"""Parameters, links and addition terms that many families share."""

import math
from typing import Final

from stannite.formula.families.records import Default, Dpar

UNIT_LINKS: Final = ("logit", "probit", "probit_approx", "cloglog", "cauchit", "softit")
PROBABILITY_LINKS: Final = (*UNIT_LINKS, "identity", "log")
LOCATION_LINKS: Final = ("identity", "log", "inverse", "softplus", "squareplus")
SIZE_LINKS: Final = ("log", "identity", "inverse", "softplus", "squareplus")
COUNT_LINKS: Final = ("log", "identity", "sqrt", "softplus", "squareplus")

TAILS: Final = ("cens", "trunc")
CONTINUOUS: Final = (*TAILS, "mi")

VAGUE_GAMMA: Final = "gamma(0.01, 0.01)"


def _chance(name: str, meaning: str) -> Dpar:
    return Dpar(name, meaning, "beta(1, 1)", "logistic(0, 1)", ("logit", "identity"), upper=1)


SIGMA: Final = Dpar("sigma", "residual scale", Default.SCALE_OF_RESPONSE)
SHAPE: Final = Dpar("shape", "shape", VAGUE_GAMMA)
PHI: Final = Dpar("phi", "precision", VAGUE_GAMMA)
NU: Final = Dpar(
    "nu", "weight of the tails", "gamma(2, 0.1)", "normal(2.7, 0.8)", ("logm1", "identity"), lower=1
)
KAPPA: Final = Dpar("kappa", "concentration", "gamma(2, 0.01)", "normal(5.0, 0.8)")
NDT: Final = Dpar("ndt", "non-decision time", Default.BELOW_RESPONSE, "")
ZI: Final = _chance("zi", "chance of an extra zero")
HU: Final = _chance("hu", "chance of a zero")
ALPHA: Final = Dpar(
    "alpha", "skew", "normal(0, 4)", "normal(0, 4)", ("identity", "log", "softplus", "squareplus"), -math.inf
)
BETA: Final = Dpar("beta", "mean of the exponential part", "gamma(1, 0.1)", "normal(1.7, 1.3)")
XI: Final = Dpar("xi", "shape", "normal(0, 2.5)", "normal(0, 4)", ("log1p", "identity"), -math.inf)
QUANTILE: Final = _chance("quantile", "the quantile that mu stands for")
BS: Final = Dpar("bs", "separation of the boundaries", "gamma(1, 1)", "normal(-0.6, 1.3)")
BIAS: Final = _chance("bias", "start, as a share of the separation")
ZOI: Final = _chance("zoi", "chance of 0 or 1")
COI: Final = _chance("coi", "chance of 1, given 0 or 1")
DISC: Final = Dpar("disc", "discrimination", "lognormal(0, 1)", "normal(0, 1)", fixed=1)

# As in brms, a parameter of a mixture or of a custom family has the default priors that go with its name.
USUAL_DPARS: Final = {
    dpar.name: dpar
    for dpar in (
        SIGMA,
        SHAPE,
        PHI,
        NU,
        KAPPA,
        NDT,
        ZI,
        HU,
        ALPHA,
        BETA,
        XI,
        QUANTILE,
        BS,
        BIAS,
        ZOI,
        COI,
        DISC,
    )
}

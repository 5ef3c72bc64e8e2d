"""The built-in families, by their brms names in lower case."""

from typing import Final

from stannite.formula.families.catalogue import counts, positive, proportions, real_line
from stannite.formula.families.catalogue.categories import CATEGORIES
from stannite.formula.families.catalogue.ordinal import ORDINAL
from stannite.formula.families.catalogue.zeros import WITH_ZEROS

FAMILIES: Final = {
    record.name: record
    for record in (
        real_line.GAUSSIAN,
        real_line.STUDENT,
        real_line.SKEW_NORMAL,
        real_line.EXGAUSSIAN,
        real_line.ASYM_LAPLACE,
        real_line.GEN_EXTREME_VALUE,
        real_line.VON_MISES,
        positive.GAMMA,
        positive.EXPONENTIAL,
        positive.WEIBULL,
        positive.FRECHET,
        positive.LOGNORMAL,
        positive.SHIFTED_LOGNORMAL,
        positive.INVERSE_GAUSSIAN,
        positive.COX,
        positive.WIENER,
        counts.BERNOULLI,
        counts.BINOMIAL,
        counts.BETA_BINOMIAL,
        counts.POISSON,
        counts.NEGBINOMIAL,
        counts.NEGBINOMIAL2,
        counts.GEOMETRIC,
        counts.DISCRETE_WEIBULL,
        counts.COM_POISSON,
        proportions.BETA,
        proportions.ZERO_ONE_INFLATED_BETA,
        proportions.XBETA,
        *WITH_ZEROS,
        *ORDINAL,
        *CATEGORIES,
    )
}

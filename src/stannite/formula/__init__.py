"""Formula, table and priors to readable Stan text and its data."""

from stannite.formula.building import build, default_prior, make_stancode, make_standata
from stannite.formula.codegen.stanvars import stanvar
from stannite.formula.families.choice import family, mixture
from stannite.formula.families.custom import custom_family
from stannite.formula.model import FormulaModel
from stannite.formula.priors.prior import prior
from stannite.formula.terms.formulas import bf, lf, mvbf, nlf, set_mecor, set_rescor

get_prior = default_prior
set_prior = prior

__all__ = [
    "FormulaModel",
    "bf",
    "build",
    "custom_family",
    "default_prior",
    "family",
    "get_prior",
    "lf",
    "make_stancode",
    "make_standata",
    "mixture",
    "mvbf",
    "nlf",
    "prior",
    "set_mecor",
    "set_prior",
    "set_rescor",
    "stanvar",
]

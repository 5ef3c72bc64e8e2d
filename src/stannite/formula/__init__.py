"""Formula, table and priors to readable Stan text and its data."""

from stannite.formula.building import ModelOptions, build, default_prior, make_stancode, make_standata
from stannite.formula.codegen.prediction import Prediction
from stannite.formula.codegen.stanvars import stanvar
from stannite.formula.components import PredictionKind
from stannite.formula.families.choice import family, mixture
from stannite.formula.families.custom import custom_family
from stannite.formula.families.records import Family
from stannite.formula.model import FormulaModel, ResponseInfo
from stannite.formula.priors.prior import Prior, prior
from stannite.formula.stan.outputs import EffectTable, GroupSummary, Outline, Output, Section
from stannite.formula.terms.formulas import (
    AnyFormula,
    Formula,
    MultiFormula,
    bf,
    lf,
    mvbf,
    nlf,
    set_mecor,
    set_rescor,
)

get_prior = default_prior
set_prior = prior

__all__ = [
    "AnyFormula",
    "EffectTable",
    "Family",
    "Formula",
    "FormulaModel",
    "GroupSummary",
    "ModelOptions",
    "MultiFormula",
    "Outline",
    "Output",
    "Prediction",
    "PredictionKind",
    "Prior",
    "ResponseInfo",
    "Section",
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

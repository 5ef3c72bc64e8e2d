"""Formula, table and priors to readable Stan text and its data."""

from stannite.formula.families import Family, family
from stannite.formula.formulas import Formula, bf
from stannite.formula.model import FormulaModel, build, default_prior, make_stancode, make_standata
from stannite.formula.outputs import EffectTable, Outline, Output, Section
from stannite.formula.prediction import Prediction
from stannite.formula.priors import Prior, prior
from stannite.formula.spec import ModelSpec

__all__ = [
    "EffectTable",
    "Family",
    "Formula",
    "FormulaModel",
    "ModelSpec",
    "Outline",
    "Output",
    "Prediction",
    "Prior",
    "Section",
    "bf",
    "build",
    "default_prior",
    "family",
    "make_stancode",
    "make_standata",
    "prior",
]

"""Families, addition terms and likelihoods. The rest of `formula` uses only these names."""

from stannite.formula.families.additions import LeftSide, parse_left_side
from stannite.formula.families.choice import as_family, family, family_from_json, mixture
from stannite.formula.families.custom import custom_family
from stannite.formula.families.likelihood import Likelihood
from stannite.formula.families.links import Link
from stannite.formula.families.missing import normal_given_measurement
from stannite.formula.families.pieces import Predicted, PredictorPlan
from stannite.formula.families.records import Evidence, Family

__all__ = [
    "Evidence",
    "Family",
    "LeftSide",
    "Likelihood",
    "Link",
    "Predicted",
    "PredictorPlan",
    "as_family",
    "custom_family",
    "family",
    "family_from_json",
    "mixture",
    "normal_given_measurement",
    "parse_left_side",
]

"""Families, addition terms and likelihoods. The rest of `formula` uses only these names."""

from stannite.formula.responses.additions import LeftSide, parse_left_side
from stannite.formula.responses.custom import custom_family
from stannite.formula.responses.families import (
    as_family,
    family,
    family_from_json,
    family_to_json,
    mixture,
)
from stannite.formula.responses.likelihood import Likelihood
from stannite.formula.responses.links import Link
from stannite.formula.responses.missing import normal_given_measurement
from stannite.formula.responses.pieces import Predicted, PredictorPlan
from stannite.formula.responses.records import Evidence, Family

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
    "family_to_json",
    "mixture",
    "normal_given_measurement",
    "parse_left_side",
]

"""The entry points: from a formula, a table and priors to a model that is ready to compile."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from stannite.errors import FormulaError
from stannite.formula.default_priors import prior_frame, prior_slots
from stannite.formula.families import Family
from stannite.formula.formulas import Formula
from stannite.formula.hints import doubts, initialization_hints
from stannite.formula.outputs import Outline, Output, list_outputs, outline_of
from stannite.formula.prediction import Prediction, PredictionKind, plan_prediction
from stannite.formula.prior_matching import match_priors
from stannite.formula.priors import Prior
from stannite.formula.spec import ModelSpec
from stannite.formula.stancode import model_program
from stannite.formula.standata import StanData
from stannite.formula.table import DeclaredLevels
from stannite.formula.training import train

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class FormulaModel:
    """A Stan program, its data, and what turns its draws back into the user's terms.

    `spec.to_json()`, `stancode` and `standata` are all that must be saved to make it again.
    """

    spec: ModelSpec = field(repr=False)
    stancode: str
    standata: StanData = field(repr=False)

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        """The reported scalars in brms's order, in runs that each come from one Stan variable."""
        return list_outputs(self.spec)

    @property
    def kept_variables(self) -> tuple[str, ...]:
        """The Stan variables that reports and predictions need; the others need not be stored."""
        return tuple(dict.fromkeys(output.variable for output in self.outputs))

    @property
    def names(self) -> list[str]:
        return [name for output in self.outputs for name in output.names]

    @property
    def outline(self) -> Outline:
        return outline_of(self.spec, nobs=int(self.standata["N"]))

    @property
    def initialization_hints(self) -> tuple[str, ...]:
        """Likely cures, should no chain find a starting point."""
        return initialization_hints(self.spec, self.standata)

    @property
    def doubts(self) -> tuple[str, ...]:
        return doubts(self.spec, self.standata)

    def prediction(
        self, newdata: object = None, kind: PredictionKind = "epred", allow_new_levels: bool = False
    ) -> Prediction:
        """A program that computes `kind` for the rows of `newdata`, by default the training rows."""
        return plan_prediction(self.spec, self.standata, newdata, kind, allow_new_levels)


def build(
    formula: str | Formula,
    data: object,
    family: str | Family | None = None,
    prior: Prior | Sequence[Prior] | None = None,
    *,
    factors: DeclaredLevels | None = None,
    ordered: Sequence[str] | None = None,
    sample_prior: str | bool = "no",
) -> FormulaModel:
    """Check the model against the table, and write its program and data."""
    prior_only = _is_prior_only(sample_prior)
    spec, standata = train(formula, data, family, factors, ordered)
    slots, prior_data = prior_slots(spec, standata)
    priors = match_priors(slots, prior, require_proper=prior_only)
    standata |= {name: prior_data[name] for name in priors.data_names}
    return FormulaModel(spec, model_program(spec, priors, prior_only), standata)


def make_stancode(
    formula: str | Formula,
    data: object,
    family: str | Family | None = None,
    prior: Prior | Sequence[Prior] | None = None,
    *,
    factors: DeclaredLevels | None = None,
    ordered: Sequence[str] | None = None,
    sample_prior: str | bool = "no",
) -> str:
    """The Stan program that `brm` would run."""
    model = build(formula, data, family, prior, factors=factors, ordered=ordered, sample_prior=sample_prior)
    return model.stancode


def make_standata(
    formula: str | Formula,
    data: object,
    family: str | Family | None = None,
    prior: Prior | Sequence[Prior] | None = None,
    *,
    factors: DeclaredLevels | None = None,
    ordered: Sequence[str] | None = None,
    sample_prior: str | bool = "no",
) -> StanData:
    """The data for the program of `make_stancode`, as numbers and NumPy arrays."""
    model = build(formula, data, family, prior, factors=factors, ordered=ordered, sample_prior=sample_prior)
    return model.standata


def default_prior(
    formula: str | Formula,
    data: object,
    family: str | Family | None = None,
    *,
    factors: DeclaredLevels | None = None,
    ordered: Sequence[str] | None = None,
) -> "pd.DataFrame":
    """Everything that can take a prior, with its default.

    An empty prior is inherited from the more general row; where that is empty too, it is flat.
    """
    slots, _ = prior_slots(*train(formula, data, family, factors, ordered))
    return prior_frame(slots)


def _is_prior_only(sample_prior: str | bool) -> bool:
    if sample_prior in ("yes", True):
        raise FormulaError(
            '`sample_prior="yes"` is not supported yet.',
            hint='Draw from the prior in a second fit, with `sample_prior="only"`.',
        )
    if sample_prior not in ("no", "only", False):
        raise FormulaError(f'`sample_prior` must be "no" or "only", not {sample_prior!r}.')
    return sample_prior == "only"

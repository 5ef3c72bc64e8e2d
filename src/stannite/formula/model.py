"""A model that is ready to compile, and all that the rest of the package may ask of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula.codegen.assembly import Response, TrainedModel, trained_on
from stannite.formula.codegen.conditioning import OwnRows, own_rows
from stannite.formula.codegen.prediction import Prediction, chosen_predictors, plan_prediction
from stannite.formula.codegen.requests import (
    Request,
    chosen_responses,
    named_responses,
    open_new_data,
    row_reader,
)
from stannite.formula.codegen.specification import ModelSpec
from stannite.formula.codegen.stancode import ModelText, model_text, value_of
from stannite.formula.codegen.starts import doubts, initialization_hints
from stannite.formula.codegen.training import FACTOR_SCHEMA, TrainingTable, chosen_rows
from stannite.formula.components import PredictionKind
from stannite.formula.families.records import Layout
from stannite.formula.priors.matching import MatchedPriors, address_of, match_priors
from stannite.formula.reparameterization.program import Reparameterized, reparameterized
from stannite.formula.stan.outputs import COEFFICIENTS, GroupSummary, Outline, Output, sections_of
from stannite.formula.syntax.expressions import column_names, show
from stannite.formula.syntax.rows import StanData, new_rows
from stannite.formula.terms.groups.effects import GroupEffects
from stannite.formula.terms.parsing import parse_responses
from stannite.formula.terms.population import Population
from stannite.formula.terms.smooths import Smooth
from stannite.support.codec import Arrays, packed, unpacked
from stannite.tables.factors import Factor, Levels, is_ranked_otherwise
from stannite.tables.indexes import loaded_index, saved_index
from stannite.tables.table import Table, own_index

if TYPE_CHECKING:
    import pandas as pd


class SmoothInfo(NamedTuple):
    """Either `dpar` or `nlpar` is empty."""

    text: str
    dpar: str
    nlpar: str
    columns: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ResponseInfo:
    """`name` is what `resp=` takes, and `label` is as written. `additions` has the columns of each addition term."""

    name: str
    label: str
    columns: tuple[str, ...]
    family: str
    is_discrete: bool
    is_ordinal: bool
    subtracts_thresholds: bool
    #: Whether the mean's predictor multiplies a baseline hazard, so that its level has no meaning by itself.
    has_baseline: bool
    categories: tuple[str, ...]
    success: str | None
    #: How a drawn response codes each category.
    category_numbers: range
    dpars: tuple[str, ...]
    additions: dict[str, tuple[str, ...]]
    smooths: tuple[SmoothInfo, ...]
    nobs: int


def described(response: Response) -> ResponseInfo:
    likelihood = response.likelihood
    return ResponseInfo(
        name=response.name,
        label=show(likelihood.left.response),
        columns=tuple(column_names([likelihood.left.response])),
        family=likelihood.family.name,
        is_discrete=likelihood.is_discrete,
        is_ordinal=likelihood.family.layout is Layout.ORDERED,
        subtracts_thresholds=likelihood.family.subtracts_thresholds,
        has_baseline="bhaz" in likelihood.family.additions,
        categories=likelihood.outcome.categories,
        success=likelihood.outcome.success,
        category_numbers=likelihood.category_numbers,
        dpars=tuple(dict.fromkeys([*likelihood.plans, *likelihood.dpars])),
        additions={name: tuple(column_names([expr])) for name, expr in likelihood.left.additions.items()},
        smooths=tuple(
            SmoothInfo(term.text, one.scope.dpar, one.scope.nlpar, term.columns)
            for one in response.predictors
            for term in one.terms
            if isinstance(term, Smooth)
        ),
        nobs=response.rows.count,
    )


@dataclass(frozen=True, eq=False)
class FormulaModel:
    """A Stan program, its data, and what turns its draws back into the user's terms."""

    spec: ModelSpec = field(repr=False)
    trained: TrainedModel = field(repr=False)
    priors: MatchedPriors = field(repr=False)
    _text: ModelText = field(repr=False)
    stancode: str
    standata: StanData = field(repr=False)

    @property
    def outputs(self) -> tuple[Output, ...]:
        """What is reported, in brms's order, in runs that each come from one Stan variable."""
        return self._text.outputs

    def reparameterized(self) -> Reparameterized | None:
        """The program that is sampled, unless that is `stancode`."""
        return None if self._text.is_prior_only else reparameterized(self._text, self.standata)

    @property
    def names(self) -> list[str]:
        return [name for output in self.outputs for name in output.names]

    @property
    def outline(self) -> Outline:
        responses = self.trained.responses
        families = ", ".join(response.likelihood.family.name for response in responses)
        designs = (
            one.design for one in self.trained.components if isinstance(one, Population | GroupEffects)
        )
        return Outline(
            family=families if len(responses) == 1 else f"MV({families})",
            links={
                response.scope.reported(dpar): link
                for response in responses
                for dpar, link in response.likelihood.links.items()
                if not (dpar == "nu" and self.trained.rescor)
            },
            formulas=tuple(str(self.spec.formula).split("\n")),
            nobs=self.trained.training.table.row_count,
            sections=sections_of(self.outputs),
            reference_levels={name: level for one in designs for name, level in one.reference_levels.items()},
        )

    @property
    def initialization_hints(self) -> tuple[str, ...]:
        """Likely cures, should no chain find a starting point."""
        return initialization_hints(self.trained, self.standata)

    @property
    def doubts(self) -> tuple[str, ...]:
        return doubts(self.trained, self.standata)

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The columns and rows in use. Factors keep the levels that no row has."""
        parsed = parse_responses(self.spec.with_families, self.trained.learned["table columns"])
        return self.trained.training.frame(column_names(expr for one in parsed for expr in one.reads.values))

    @property
    def arguments(self) -> dict[str, Any]:
        """With `data=`, what `build` takes to make this model."""
        return self.spec.arguments

    @property
    def declarations(self) -> dict[str, Any]:
        """The `factors` and `ordered` that `build` was given, for another table."""
        training = self.trained.training
        levels = {
            name: training.all_levels[name] for name in training.declared if name in training.all_levels
        }
        # To list the labels of numbers in text would be to choose the alphabet as their order.
        by_value = {
            name for name, one in self._factors.items() if name in levels and is_ranked_otherwise(one)
        }
        return {
            "factors": {name: () if name in by_value else one.labels for name, one in levels.items()},
            "ordered": [name for name, one in levels.items() if one.ordered],
        }

    @property
    def _factors(self) -> dict[str, Factor]:
        return {
            name: one for name, one in self.trained.training.table.columns.items() if isinstance(one, Factor)
        }

    def level_labels(self, group: str) -> "pd.Index[Any]":
        """The levels of a grouping factor as the table has them. Those of `a:b` are text."""
        import pandas as pd

        grouping = next(one for one in self.trained.groupings if one.name == group)
        if any(len(member) > 1 for member in grouping.term.members):
            return pd.Index(grouping.levels, name=group)
        names = [column.name for (column,) in grouping.term.members]
        return self.trained.training.own_levels(names, grouping.levels).rename(group)

    def learned(self, topic: Literal["ranges", "bases"]) -> dict[str, Any]:
        """For `build`, so that other rows get the levels and ends of these, or their bases."""
        learned: dict[str, Any] = {topic: self.trained.learned.get(topic, {})}
        if topic == "ranges":
            factors = self._factors.items()
            learned["declarations"] = {name: one.declaration for name, one in factors if one.declaration}
        return learned

    @property
    def is_of_first_release(self) -> bool:
        return self.trained.responses[0].rows.evaluator.table.is_of_first_release

    @property
    def needs_all_rows(self) -> bool:
        """Whether a fit must keep a row in its table in order to predict it."""
        return any(component.needs_all_rows for component in self.trained.components)

    @property
    def has_joint_residuals(self) -> bool:
        return any(response.likelihood.joint for response in self.trained.responses)

    def leaving_out(self, rows: NDArray[np.intp], resp: str | Sequence[str] | None) -> dict[str, Any]:
        """Learned state for `build`, so that the responses of these rows do not count. Correlated ones go together."""
        responses = chosen_responses(self.trained, None if self.trained.rescor else resp)
        return {"left out": {one.scope.resp: rows for one in responses}}

    def own_rows(self, newdata: object, options: Mapping[str, Any]) -> OwnRows:
        """Those with a latent value to themselves, in the log likelihood that has these options."""
        known = {part.name for part in fields(Request)}
        request = Request("log_lik", newdata, **{name: options[name] for name in options.keys() & known})
        responses = chosen_responses(self.trained, request.resp)
        rows = row_reader(self.trained, request)(responses[0])
        return own_rows(self.trained, responses, chosen_predictors(self.trained, request), rows)

    def prior_table(self) -> "pd.DataFrame":
        """`default_prior`'s table with the user's priors in place, and a column `source`."""
        return self.priors.frame()

    def prior_of(self, name: str) -> str | None:
        """Under `sample_prior="yes"`, the reported scalar that holds draws from the prior of another."""
        return self._text.prior_names.get(name)

    @property
    def coefficients(self) -> dict[str, str]:
        """From the reported name of each population-level effect to its label, in the order of `fixef`."""
        sections = (section for section in sections_of(self.outputs) if section.title == COEFFICIENTS)
        return {name: label for section in sections for name, label in section.rows.items()}

    @property
    def groups(self) -> list[GroupSummary]:
        summaries: dict[str, GroupSummary] = {}
        for block in self.trained.blocks:
            new = block.summary()
            known = summaries.setdefault(new.name, new)
            known.effects.update(new.effects)
            known.sds.update(new.sds)
            known.correlations.update(new.correlations)
        return list(summaries.values())

    @property
    def grouping_columns(self) -> list[str]:
        return list(column_names(name for one in self.trained.groupings for name in one.term.reads.labels))

    @property
    def responses(self) -> list[ResponseInfo]:
        return list(map(described, self.trained.responses))

    def response(self, newdata: object = None, resp: str | Sequence[str] | None = None) -> NDArray[Any]:
        """The observed response, laid out and coded as one draw of a `predict` prediction is."""
        rows_of = row_reader(self.trained, Request(newdata=newdata))
        values = [one.likelihood.outcome.read(rows_of(one)) for one in chosen_responses(self.trained, resp)]
        return values[0] if len(values) == 1 else np.column_stack(values)

    def rows_of(self, resp: str | None = None, newdata: object = None) -> NDArray[np.intp]:
        """The places of a response's rows in `table` or `newdata`: all of them, but for `subset()`."""
        response = chosen_responses(self.trained, resp)[0]
        whole = new_rows(
            response.rows, open_new_data(self.trained, self.table if newdata is None else newdata), None, {}
        )
        subset = response.likelihood.left.subset
        if subset is None or not whole.has(subset):
            return np.arange(whole.count)
        return np.flatnonzero(chosen_rows(subset, whole.evaluator))

    def index_of(self, count: int, resp: Any = None, newdata: object = None) -> "pd.Index[Any]":
        """The labels of the `count` rows that a response has in `table` or `newdata`."""
        import pandas as pd

        index = self.trained.training.index if newdata is None else own_index(newdata)
        if chosen_responses(self.trained, resp)[0].likelihood.left.subset is None:
            return pd.RangeIndex(count) if index is None else index.copy()
        places = self.rows_of(resp, newdata)
        return pd.Index(places) if index is None else index[places]

    def censoring(self, newdata: object = None, resp: str | None = None) -> NDArray[np.int32] | None:
        """For one response: -1 for left, 0 for none, 1 for right and 2 for an interval."""
        return self.addition("cens", newdata, resp)

    def addition(self, name: str, newdata: object = None, resp: str | None = None) -> NDArray[Any] | None:
        response = chosen_responses(self.trained, resp)[0]
        return response.likelihood.addition(
            name, row_reader(self.trained, Request(newdata=newdata))(response)
        )

    def effects(self, resp: str | Sequence[str] | None = None) -> list[tuple[str, ...]]:
        """The columns of each population-level term, special terms and non-linear covariates included."""
        predictors = (one for response in named_responses(self.trained, resp) for one in response.predictors)
        found = (
            columns for predictor in predictors for term in predictor.terms for columns in term.effects()
        )
        distinct: dict[frozenset[str], tuple[str, ...]] = {}
        for columns in filter(None, found):
            distinct.setdefault(frozenset(columns), columns)
        return sorted(distinct.values(), key=len)

    def prediction(
        self,
        newdata: object = None,
        kind: PredictionKind = "epred",
        allow_new_levels: bool = False,
        **options: Any,
    ) -> Prediction:
        """A program that computes `kind` for the rows of `newdata`. `options` are the other fields of `Request`."""
        return plan_prediction(
            self.trained, Request(kind, newdata, allow_new_levels=allow_new_levels, **options)
        )

    def to_saved(self) -> tuple[dict[str, Any], Arrays]:
        """What JSON can hold, and numeric arrays. The model is built again from them."""
        training = self.trained.training
        saved = {
            "recipe": self.spec.to_saved(),
            "lessons": self.trained.learned,
            "columns": {
                name: FACTOR_SCHEMA.saved(column) if isinstance(column, Factor) else column
                for name, column in training.table.columns.items()
            },
            "row_count": training.table.row_count,
            "kept_rows": training.table.kept_rows,
            "index": None if training.own_index is None else saved_index(training.own_index),
            "all_levels": {name: (one.labels, one.ordered) for name, one in training.all_levels.items()},
            "declared": tuple(training.declared),
        }
        arrays: Arrays = {}
        return packed(saved, arrays), arrays

    @staticmethod
    def from_saved(description: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "FormulaModel":
        saved = unpacked(description, arrays)
        columns = {
            name: FACTOR_SCHEMA.loaded(one) if isinstance(one, dict) else one
            for name, one in saved["columns"].items()
        }
        all_levels = {name: Levels(*one) for name, one in saved["all_levels"].items()}
        table, index = Table(columns, saved["row_count"], saved["kept_rows"]), saved["index"]
        training = TrainingTable(table, all_levels, saved["declared"], index and loaded_index(index))
        spec = ModelSpec.from_saved(saved["recipe"])
        return model_of(spec, trained_on(training, spec, saved["lessons"]), quiet=True)


def model_of(
    spec: ModelSpec, trained: TrainedModel, quiet: bool = False, drop_unmatched: bool = False
) -> FormulaModel:
    if drop_unmatched:
        spec = replace(
            spec, prior=tuple(one for one in spec.prior if not one.check or address_of(one) in trained.slots)
        )
    priors = match_priors(trained.slots, spec.prior, spec.sample_prior == "only", quiet)
    return written_model(spec, trained, priors)


def written_model(spec: ModelSpec, trained: TrainedModel, priors: MatchedPriors) -> FormulaModel:
    formulas = [line for one in spec.formula.responses for line in one.lines]
    text = model_text(trained, priors, formulas, spec.sample_prior)
    stancode, used = text.written()
    standata = {datum.name: value_of(datum, response.rows) for datum, response in used}
    return FormulaModel(spec, trained, priors, text, stancode, standata)

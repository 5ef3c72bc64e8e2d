"""The fit of a formula: draws under brms's names, its summary, and all that follows a fit."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, Unpack

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.formula import FormulaModel, Outline, Output
from stannite.formula.naming import Arrays, Dims, stan_variables
from stannite.formula.saving import packed, unpacked
from stannite.notices import warn
from stannite.regression import (
    coefficients,
    conditional,
    hypotheses,
    predictions,
    predictive_checks,
    refits,
    validation,
)
from stannite.regression.absent import missing_method
from stannite.regression.unconstrained import parameter_draws
from stannite.results import Approximation, Fit, report, warn_after_run
from stannite.results.checks import Vocabulary
from stannite.results.contents import Attachment, Contents
from stannite.results.draws import select
from stannite.results.info import APPROXIMATIONS

if TYPE_CHECKING:
    import pandas as pd

_HEADINGS: Final = {
    "mean": "Estimate",
    "sd": "Est.Error",
    "q2.5": "l-95% CI",
    "q97.5": "u-95% CI",
    "rhat": "Rhat",
    "ess_bulk": "Bulk_ESS",
    "ess_tail": "Tail_ESS",
}


class FormulaFit(Fit):
    """What `brm` returns."""

    _vocabulary: ClassVar = Vocabulary('control={{"{name}": {value:g}}}', warmup="warmup", iterations="iter")

    def __init__(
        self,
        model: FormulaModel,
        stan_dims: Dims,
        settings: Mapping[str, Any],
        tables: int,
        **contents: Unpack[Contents],
    ) -> None:
        """`stan_dims` are the shapes of the program's variables that `contents` holds, mostly renamed.

        `settings` are the sampling arguments of `brm`, and `tables` counts the data sets whose draws are pooled.
        """
        super().__init__(**contents)
        self._model, self._stan_dims, self._settings, self._tables = model, stan_dims, settings, tables
        self._digests: Mapping[str, str] = {}  # of the parts of its call that it does not hold
        self._later_models: Sequence[FormulaModel] = ()  # of the pooled tables after the first
        self._draw_count = math.prod(self._shape)
        if tables > 1:
            # Chains on different data rightly disagree, so the notes hold the warnings of each part instead.
            self.warnings = tuple(contents.get("notes", ()))

    posterior_epred = predictions.posterior_epred
    posterior_linpred = predictions.posterior_linpred
    posterior_predict = predictions.posterior_predict
    posterior_smooths = predictions.posterior_smooths
    log_lik = predictions.log_lik
    fitted = predictions.fitted
    predict = predictions.predict
    residuals = predictions.residuals
    bayes_R2 = predictions.bayes_R2
    fixef = coefficients.fixef
    ranef = coefficients.ranef
    coef = coefficients.coef
    VarCorr = coefficients.VarCorr
    prior_summary = coefficients.prior_summary
    prior_draws = hypotheses.prior_draws
    hypothesis = hypotheses.hypothesis
    loo = validation.loo
    waic = validation.waic
    kfold = validation.kfold
    update = refits.update
    pp_check = predictive_checks.pp_check
    conditional_effects = conditional.conditional_effects
    conditional_smooths = conditional.conditional_smooths

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            if error := missing_method(name):
                raise error
            return object.__getattribute__(self, name)

    @property
    def data(self) -> "pd.DataFrame":
        """A copy of the rows and columns that the model uses."""
        return self._model.table.copy()

    def standata(self) -> dict[str, Any]:
        """A copy of the data of `stancode()`."""
        return {
            name: np.copy(value) if np.ndim(value) else value for name, value in self._model.standata.items()
        }

    def create_inits(self, seed: int | None = None, chains: int = 4) -> list[dict[str, Any]] | dict[str, Any]:
        """A random draw of the parameters of `stancode()` for each chain, as `init` takes them."""
        return self._of_parameters().create_inits(seed, chains)

    def _of_parameters(self) -> Fit:
        """The draws under the program's own names, from which a run can start."""
        contents = self._contents.copy()
        contents["variables"] = {
            name: values.reshape(*self._shape, *values.shape[1:])
            for name, values in parameter_draws(self).items()
        }
        contents["labels"] = {}
        return Fit(**contents)

    def _stan_draws(self, names: Collection[str], draws: NDArray[np.intp] | None) -> Arrays:
        """Variables of the program as `(draws, *dims)`, for some draws or all."""
        if lacking := [name for name in names if name not in self._stan_dims]:
            hint = 'Fit with `save_pars={"all": True}`.'
            raise DataError(
                f"This needs the draws of `{lacking[0]}` in `stancode()`, which were not saved.", hint=hint
            )

        def chosen(name: str) -> NDArray[Any]:
            return (
                self.stan_variable(name)
                if draws is None
                else self.variable(name)[np.unravel_index(draws, self._shape)]
            )

        saved = [output for output in self._model.outputs if output.variable in self._stan_dims]
        sharers = Counter(table.name for output in saved for table in output.tables)
        # There may be gigabytes of group effects, so a table that is one whole variable is not copied.
        restored = {
            one.variable: chosen(one.tables[0].name).reshape(-1, *self._stan_dims[one.variable])
            for one in saved
            if one.variable in names and len(one.tables) == 1 and sharers[one.tables[0].name] == 1
        }
        wanted = set(names) - restored.keys()
        # Blocks of effects that share a table are told apart by their order in it.
        tables = {table.name for output in saved if output.variable in wanted for table in output.tables}
        if outputs := [one for one in saved if one.variable in wanted or tables.intersection(_reported(one))]:
            reported = {name: chosen(name) for output in outputs for name in _reported(output)}
            restored |= stan_variables(outputs, self._stan_dims, reported)
        return {name: restored[name] if name in restored else chosen(name) for name in names}

    def _attachment(self) -> Attachment:
        model, arrays = self._model.to_saved()
        settings = packed(self._settings, arrays)
        return Attachment(
            {
                "model": model,
                "stan_dims": self._stan_dims,
                "settings": settings,
                "tables": self._tables,
                "digests": self._digests,
                "later_models": packed([one.to_saved() for one in self._later_models], arrays),
            },
            arrays,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """An executor sends a fit between processes in the form in which it is saved."""
        return restore, (self._contents, self._attachment())

    def _main_variables(self) -> list[str]:
        return [name for section in self._model.outline.sections for name in self._saved(section.rows)]

    def _saved(self, names: Collection[str]) -> list[str]:
        return [
            name for name in names if name in self._variables or name.partition("[")[0] in self._variables
        ]

    def _report(self) -> list[report.Part]:
        outline = self._model.outline
        pooled = f", in each of {self._tables} data sets whose draws are pooled" * (self._tables > 1)
        ignored = ", left out of these draws from the prior" * (self._model.recipe.sample_prior == "only")
        fields = [
            ("Family", outline.family),
            ("Links", "; ".join(f"{dpar} = {link}" for dpar, link in outline.links.items())),
            ("Formula", "\n".join(outline.formulas)),
            ("Data", f"{outline.nobs} observations{pooled}{ignored}"),
            *self._run_fields(),
        ]
        parts: list[report.Part] = [report.Header(fields), *self._sections(outline)]
        if levels := "; ".join(f"{name} = {level}" for name, level in outline.reference_levels.items()):
            parts.append(report.Paragraph(f"Reference levels: {levels}"))
        for response in self._model.responses:
            # Words in the wrong order would give a wrong model that looks right.
            if response.is_ordinal and response.categories != tuple(map(str, response.category_numbers)):
                parts.append(
                    report.Paragraph(f"Order of {response.label}: {' < '.join(response.categories)}")
                )
        return parts

    def _sections(self, outline: Outline) -> Iterator[report.Table]:
        headings = {name: title for name, title in _HEADINGS.items() if name in self._summary_columns}
        previous_title = None
        for section in outline.sections:
            if not (names := self._saved(section.rows)):
                continue
            titles = [] if section.title == previous_title else [f"{section.title}:"]
            if section.group is not None:
                titles.append(f"~{section.group} (Number of levels: {section.level_count})")
            statistics = self._statistics.table(select(self._variables, names), list(headings))
            yield report.table([section.rows[name] for name in names], statistics, headings)._replace(
                titles=titles
            )
            previous_title = section.title


class FormulaApproximation(FormulaFit, Approximation):
    """What `brm` returns for an `algorithm` that approximates the posterior."""


def warn_of_new_fit(fit: FormulaFit) -> None:
    if isinstance(fit, FormulaApproximation):
        for message in fit._model.doubts:  # the algorithm has raised the others
            warn(message)
    else:
        warn_after_run(fit)


def formula_fit(
    model: FormulaModel, stan_dims: Dims, settings: Mapping[str, Any], contents: Contents, tables: int = 1
) -> FormulaFit:
    kind = FormulaApproximation if contents["info"].algorithm in APPROXIMATIONS else FormulaFit
    return kind(model, stan_dims, settings, tables, **contents)


def restore(contents: Contents, attachment: Attachment) -> FormulaFit:
    saved, arrays = attachment
    model = FormulaModel.from_saved(saved["model"], arrays)
    fit = formula_fit(
        model, saved["stan_dims"], unpacked(saved["settings"], arrays), contents, saved["tables"]
    )
    fit._digests = saved.get("digests", {})
    later = unpacked(saved.get("later_models", ()), arrays)
    fit._later_models = [FormulaModel.from_saved(*one) for one in later]
    return fit


def _reported(output: Output) -> list[str]:
    return [*output.reported_variables, *(table.name for table in output.tables)]

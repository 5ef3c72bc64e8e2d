"""Tables of a formula's parameters, as in brms. These are methods of its fit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np

from stannite.formula.stan.outputs import GroupSummary
from stannite.postfit.requests import listed, one_of
from stannite.postfit.summaries import PROBS, Summary
from stannite.results.draws import Scalars
from stannite.results.plots import Row
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

    from stannite.postfit.fit import FormulaFit

Names = str | Iterable[str] | None

_THRESHOLD: Final = re.compile(r"(.*Intercept)\[.*\]")


class LevelEffects(NamedTuple):
    """Each coefficient as `(draws, levels)`."""

    group: str
    levels: "pd.Index[Any]"
    draws: dict[str, Floats]

    def column(self, label: str) -> Floats:
        if label not in self.draws:
            raise DataError(
                f"`{self.group}` has no coefficient `{label}`.", hint=f"It has {', '.join(self.draws)}."
            )
        return self.draws[label]

    def reported(self, labels: Sequence[str], summary: Summary | None) -> Any:
        if summary is None:
            return np.stack([self.draws[label] for label in labels], axis=-1)
        table = np.stack([summary.of(self.draws[label]) for label in labels], axis=1)
        return summary.frame(table, self.levels, labels)


def fixef(
    fit: "FormulaFit",
    summary: bool = True,
    *,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    pars: Names = None,
) -> "pd.DataFrame":
    """A row for each population-level effect in `pars`; without `summary`, a column of draws for each."""
    import pandas as pd

    effects = _population(fit)
    draws = pd.DataFrame(
        {label: effects[label] for label in _chosen("pars", pars, effects)}, range(fit._draw_count)
    )
    return Summary(probs, robust).of_frame(draws) if summary else draws


def ranef(
    fit: "FormulaFit",
    summary: bool = True,
    *,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    pars: Names = None,
    groups: Names = None,
) -> dict[str, Any]:
    """The deviations of each level: `ranef()[group][coefficient]` has a row for each.

    Without `summary`, each grouping factor has an array `(draws, levels, coefficients)`.
    """
    found = [by_level(fit, name, with_population=False) for name in _chosen("groups", groups, _groups(fit))]
    wanted = _chosen("pars", pars, dict.fromkeys(label for effects in found for label in effects.draws))
    return {
        effects.group: effects.reported(labels, Summary(probs, robust) if summary else None)
        for effects in found
        if (labels := [label for label in wanted if label in effects.draws])
    }


def coef(
    fit: "FormulaFit", summary: bool = True, *, robust: bool = False, probs: Sequence[float] = PROBS
) -> dict[str, Any]:
    """Each level's own coefficients, the sums of `fixef` and `ranef`, laid out like `ranef`."""
    found = [by_level(fit, name, with_population=True) for name in _groups(fit)]
    return {
        one.group: one.reported(list(one.draws), Summary(probs, robust) if summary else None) for one in found
    }


def by_level(fit: "FormulaFit", name: str, with_population: bool) -> LevelEffects:
    groups = _groups(fit)
    group, own = groups[one_of("group", name, groups)], {}
    for label, (table, column) in group.effects.items():
        if table not in fit._variables:
            raise DataError(
                f"The effects of `{name}` were not saved.", hint='Fit with `save_pars={"group": True}`.'
            )
        own[label] = fit.stan_variable(table)[..., fit._variables[table].labels[1].index(column)]
    levels = fit._model.level_labels(name)
    if not with_population:
        return LevelEffects(name, levels, own)
    sums, zeros = dict(own), np.zeros((1, len(group.levels)))
    for label, draws in _population(fit).items():
        if threshold := _THRESHOLD.fullmatch(label):
            # A level's intercept moves every threshold, or under `cs` one, in the direction that the family gives it.
            sums.pop(threshold[1], None)
            shift = own.get(threshold[1], zeros) + own.get(label, zeros)
            sums[label] = _threshold_sign(fit, label) * (draws[:, np.newaxis] - shift)
        else:
            sums[label] = draws[:, np.newaxis] + own.get(label, zeros)
    return LevelEffects(name, levels, sums)


def forest_rows(fit: "FormulaFit", scalars: Scalars) -> list[Row]:
    """If these are group effects: for each coefficient, that of each level and then the population's."""
    columns = {
        column: label
        for group in fit._model.groups
        for label, (table, column) in group.effects.items()
        if table == scalars.variable.name
    }
    if not columns:
        return []
    (levels, kinds), deviations, rows = scalars.labels(), scalars.values(), []
    population = {label: name for name, label in fit._model.coefficients.items()}
    # The intercept of a Cox model only scales its baseline hazard, and would hide the levels' hazard ratios.
    for one in fit._model.responses:
        if one.has_baseline:
            population.pop(f"{one.name}_" * (len(fit._model.responses) > 1) + "Intercept", None)
    for kind in dict.fromkeys(kinds):
        suffix = f": {kind}" * (len(columns) > 1)
        overall = [fit.variable(population[columns[kind]])] if columns[kind] in population else []
        pairs = zip(levels[kinds == kind], deviations[kinds == kind], strict=True)
        rows += [Row(level + suffix, draws + sum(overall)) for level, draws in pairs]
        rows += [Row("Overall" + suffix, draws, is_overall=True) for draws in overall]
    return rows


def _threshold_sign(fit: "FormulaFit", label: str) -> int:
    responses = fit._model.responses
    response = next((one for one in responses if label.startswith(f"{one.name}_")), responses[0])
    return -1 if response.subtracts_thresholds else 1


def VarCorr(
    fit: "FormulaFit", summary: bool = True, *, robust: bool = False, probs: Sequence[float] = PROBS
) -> dict[str, dict[str, Any]]:
    """For each grouping factor, and for `residual__`: `"sd"`, and where there are correlations `"cor"` and `"cov"`.

    `VarCorr()[group]["cor"][coefficient]` summarizes a column of the matrix. Without `summary`, they are arrays.
    """
    parts = {group.name: (group.sds, group.correlations) for group in fit._model.groups}
    names = [response.name for response in fit._model.responses]
    sigmas = {name: f"sigma_{name}" if len(names) > 1 else "sigma" for name in names}
    if sigmas := {name: variable for name, variable in sigmas.items() if variable in fit._variables}:
        pairs = {(first, second): f"rescor__{first}__{second}" for first in sigmas for second in sigmas}
        parts["residual__"] = sigmas, {pair: name for pair, name in pairs.items() if name in fit._variables}
    if not parts:
        raise DataError("The model has no group effects and no residual standard deviation.")
    how = Summary(probs, robust)

    def reported(draws: Floats, labels: list[str]) -> Any:
        return how.frame(how.of(draws), labels, labels if draws.ndim == 3 else None) if summary else draws

    return {
        name: {key: reported(draws, list(sds)) for key, draws in _covariances(fit, sds, correlations).items()}
        for name, (sds, correlations) in parts.items()
    }


def _covariances(
    fit: "FormulaFit", sds: Mapping[str, str], correlations: Mapping[tuple[str, str], str]
) -> dict[str, Floats]:
    sd = np.column_stack([fit.stan_variable(name) for name in sds.values()])
    if not correlations:
        return {"sd": sd}
    cor = np.tile(np.eye(len(sds)), (len(sd), 1, 1))
    for pair, name in correlations.items():
        first, second = map(list(sds).index, pair)
        cor[:, first, second] = cor[:, second, first] = fit.stan_variable(name)
    return {"sd": sd, "cor": cor, "cov": cor * sd[:, :, np.newaxis] * sd[:, np.newaxis]}


def prior_summary(fit: "FormulaFit", all: bool = True) -> "pd.DataFrame":
    """The table of `default_prior` with the priors in use, and their `source`. Without `all`, only stated ones."""
    table = fit._model.prior_table()
    return table if all else table[table["prior"] != ""].reset_index(drop=True)


def _population(fit: "FormulaFit") -> dict[str, Floats]:
    return {label: fit.stan_variable(name) for name, label in fit._model.coefficients.items()}


def _groups(fit: "FormulaFit") -> dict[str, GroupSummary]:
    if not (groups := fit._model.groups):
        raise DataError("The model has no group effects.", hint="`fixef` has its coefficients.")
    return {group.name: group for group in groups}


def _chosen(argument: str, given: Names, known: Iterable[str]) -> list[str]:
    return list(known) if given is None else [one_of(argument, name, known) for name in listed(given)]

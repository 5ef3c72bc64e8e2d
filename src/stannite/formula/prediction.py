"""A small Stan program that turns posterior draws into predictions for given rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError, FormulaError
from stannite.formula.evaluation import Evaluator
from stannite.formula.factors import Factor, quoted
from stannite.formula.groupings import NEW_LEVEL, UNNAMED_GROUP, Grouping, group_factor
from stannite.formula.spec import ModelSpec
from stannite.formula.stan_predictors import linear_predictor, predictor_declarations
from stannite.formula.stan_text import block, join_blocks
from stannite.formula.standata import StanData, addition_data, predictor_data
from stannite.formula.syntax import column_names
from stannite.formula.table import Table, open_table, read_new_rows

PredictionKind = Literal["linpred", "epred"]


@dataclass(frozen=True, slots=True, eq=False)
class _LevelChoice:
    """For each level that the rows use, its place among the fitted levels, or `NEW_LEVEL`."""

    fitted_places: NDArray[np.int32]
    fitted_count: int
    variables: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    """A program whose parameters are posterior quantities, all unconstrained.

    Its one generated quantity is `vector[N] prediction`. Run it on any blocks of rows and draws.
    """

    variable: ClassVar[str] = "prediction"

    stancode: str
    row_count: int
    _data: StanData = field(repr=False)
    _copied_variables: tuple[str, ...] = field(repr=False)
    _level_choices: tuple[_LevelChoice, ...] = field(repr=False)

    def data(self, rows: slice = slice(None)) -> StanData:
        """The program's data for a block of rows."""
        data = {name: value[rows] if np.ndim(value) else value for name, value in self._data.items()}
        return data | {"N": len(range(self.row_count)[rows])}

    def parameters(
        self, draws: Mapping[str, NDArray[Any]], rng: np.random.Generator
    ) -> dict[str, NDArray[np.float64]]:
        """The program's parameters, from the fit's Stan variables; both as `(draws, *dims)`.

        In each draw, a new level borrows all the effects of one fitted level, chosen at random.
        So call this once for a block of draws, and use the result for every block of rows.
        """
        values = {name: draws[name] for name in self._copied_variables}
        for choice in self._level_choices:
            is_new = choice.fitted_places == NEW_LEVEL
            draw_count = len(draws[choice.variables[0]])
            lenders = rng.integers(choice.fitted_count, size=(draw_count, int(is_new.sum())))
            for name in choice.variables:
                values[name] = draws[name][:, choice.fitted_places]
                values[name][:, is_new] = draws[name][np.arange(draw_count)[:, None], lenders]
        return values


def plan_prediction(
    spec: ModelSpec, training_data: StanData, newdata: object, kind: PredictionKind, allow_new_levels: bool
) -> Prediction:
    if kind not in get_args(PredictionKind):
        raise FormulaError(
            f"The kind of prediction must be {quoted(get_args(PredictionKind))}, not {kind!r}."
        )
    expression = spec.family.mean if kind == "epred" else "{mu}"
    spec = spec.restricted_to(expression)
    if newdata is None:
        data = training_data
        places = {group.number: np.arange(len(group.levels), dtype=np.int32) for group in spec.groupings}
    else:
        data, places = _new_data(spec, newdata, allow_new_levels)
    declarations = predictor_declarations(spec)
    parameters = _parameter_declarations(spec)
    choices = tuple(
        _LevelChoice(
            fitted_places=places[grouping.number],
            fitted_count=len(grouping.levels),
            variables=tuple(f"r_{effects.number}" for effects in spec.blocks if effects.grouping is grouping),
        )
        for grouping in spec.groupings
    )
    program = join_blocks(
        block("data", declarations.values()),
        block("parameters", [*parameters.values(), *_effect_declarations(spec)]),
        block("generated quantities", _computation(spec, expression, on_response_scale=kind == "epred")),
    )
    needed = {name: data[name] for name in declarations}
    return Prediction(program, int(data["N"]), needed, tuple(parameters), choices)


def _parameter_declarations(spec: ModelSpec) -> dict[str, str]:
    types = {}
    for predictor in spec.predictors:
        if predictor.design.intercept:
            types[f"b{predictor.suffix}_Intercept"] = "real"
        if predictor.design.terms:
            types[f"b{predictor.suffix}"] = f"vector[K{predictor.suffix}]"
    types |= {dpar.name: "real" for dpar in spec.constant_dpars}
    return {name: f"{stan_type} {name};" for name, stan_type in types.items()}


def _effect_declarations(spec: ModelSpec) -> list[str]:
    return [f"{effects.stan_type} r_{effects.number};" for effects in spec.blocks]


def _computation(spec: ModelSpec, expression: str, on_response_scale: bool) -> list[str]:
    lines = [
        line
        for predictor in spec.predictors
        for line in linear_predictor(spec, predictor, centered=False, apply_link=on_response_scale)
    ]
    result = expression.format_map({name: name for name in spec.quantities})
    return [f"vector[N] {Prediction.variable};", *block("", [*lines, f"{Prediction.variable} = {result};"])]


def _new_data(
    spec: ModelSpec, newdata: object, allow_new_levels: bool
) -> tuple[StanData, dict[int, NDArray[np.int32]]]:
    source = open_table(newdata, text_columns=[*spec.learned.column_levels, *spec.grouping_columns])
    # As in brms, rows that name no group stand for a new one.
    grouping_columns = [
        name for name in spec.grouping_columns if name in source.names or not allow_new_levels
    ]
    table = read_new_rows(
        source,
        complete=column_names([*spec.predictor_expressions, *spec.additions.values()]),
        may_be_missing=grouping_columns,
        levels=spec.learned.column_levels,
    )
    evaluator = Evaluator(table, spec.learned.constants)
    data = predictor_data(spec, evaluator) | addition_data(spec, evaluator)
    places = {}
    for grouping in spec.groupings:
        factor = _groups_of_rows(grouping, table)
        places[grouping.number] = _fitted_places(grouping, factor, allow_new_levels)
        data |= {grouping.count_name: len(factor.levels), grouping.index_name: factor.codes + 1}
    return data, places


def _groups_of_rows(grouping: Grouping, table: Table) -> Factor:
    if all(name in table.columns for name in grouping.columns):
        return group_factor(grouping.columns, table)
    return Factor(np.zeros(table.row_count, dtype=np.int32), (UNNAMED_GROUP,))


def _fitted_places(grouping: Grouping, factor: Factor, allow_new_levels: bool) -> NDArray[np.int32]:
    place_of = {level: place for place, level in enumerate(grouping.levels)}
    new_levels = [level for level in factor.levels if level not in place_of]
    if new_levels and not allow_new_levels:
        raise DataError(
            f"`{grouping.name}` has levels that the fit has not seen: {quoted(new_levels)}.",
            hint="Pass `allow_new_levels=True` to predict for new groups.",
        )
    return np.array([place_of.get(level, NEW_LEVEL) for level in factor.levels], dtype=np.int32)

"""The rows at which conditional effects are predicted."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from itertools import product
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np

from stannite.formula import FormulaModel
from stannite.formula.codegen.requests import Request, chosen_responses, row_reader
from stannite.formula.families.laws import FAR_COUNT
from stannite.formula.model import ResponseInfo
from stannite.formula.syntax.expressions import Name, RCall, column_names, show, walk
from stannite.formula.terms.gp.approximate import ApproximateProcess
from stannite.formula.terms.imputed import mi_arguments
from stannite.postfit.requests import listed, one_of
from stannite.support.errors import DataError
from stannite.tables.factors import label_of, label_values

if TYPE_CHECKING:
    import pandas as pd

# No mean or draw reads these.
_OF_THE_LIKELIHOOD: Final = ("weights", "cens", "rcens")
MAKE_LEVELS: Final = ("factor", "as.factor", "ordered", "as.ordered", "mo", "C", "as.character", "addNA")


class Addition(NamedTuple):
    """An addition term, which is held still as a whole, since predictors may share its columns.

    `name` is that of its data. If `is_column`, it is just its one column.
    """

    name: str
    columns: tuple[str, ...]
    is_column: bool
    typical: float

    def follows(self, given: Collection[str]) -> bool:
        """Whether the given columns decide it."""
        return bool(self.columns) and set(self.columns) <= set(given)


def additions_of(model: FormulaModel, resp: str) -> list[Addition]:
    (response,) = chosen_responses(model.trained, resp)
    return [
        Addition(
            name,
            tuple(column_names([expr])),
            isinstance(expr, Name),
            _typical(name, np.asarray(response.likelihood.addition(name, response.rows))),
        )
        for name, expr in response.likelihood.left.by_row.items()
        if name not in _OF_THE_LIKELIHOOD
    ]


def _typical(name: str, values: np.ndarray) -> float:
    if name == "trials":
        return 1
    if name == "dec":
        return int(values.min())
    is_bound = name in ("lb", "ub")
    if is_bound and (
        np.isinf(values).any() or (values.dtype.kind == "i" and np.abs(values).max() >= FAR_COUNT)
    ):
        return np.sort(values)[len(values) // 2].item()
    if values.dtype.kind == "i" or (is_bound and not (values % 1).any()):
        return round(values.mean())
    return float(values.mean())


class Grids:
    """For one response. `values` are the `int_conditions`."""

    def __init__(
        self,
        model: FormulaModel,
        response: ResponseInfo,
        conditions: object,
        values: Mapping[str, Any],
        resolution: int,
    ) -> None:
        self.model, self.response, self.values, self.resolution = model, response, values, resolution
        self.table: Any = self.model.table.iloc[model.rows_of(response.name)]
        sides = [part.sides[1] for one in self.model.spec.formula.responses for part in one.parts]
        self.predictors = {*column_names(sides), *(name for each in model.effects() for name in each)}
        self.additions = additions_of(model, response.name)
        calls = [each for side in sides for each in walk(side) if isinstance(each, RCall)]
        self.makers = {
            name: call.function
            for call in calls
            if call.function in MAKE_LEVELS
            for name in column_names(call.positional[:1])
        }
        axes, rows = model.trained.training.time_axes(), model.rows_of(response.name)
        self.table = self.table.assign(
            **{name: axes[name][rows] for name in axes.keys() - self.makers.keys()}
        )
        self.links: set[str] = set()
        for call in calls:
            if call.function == "mi":
                self._follow_index(call)
        self.conditions = _condition_table(conditions)
        for argument, names in (
            ("conditions", self.conditions.columns.drop("cond__")),
            ("int_conditions", values),
        ):
            for name in names:
                one_of(argument, name, self.table)

    def _follow_index(self, call: RCall) -> None:
        """Under `mi(x, idx=)`, a row's `x` is that of another row. `links` gets the columns that pair them."""
        arguments = mi_arguments(call)
        source = next(one for one in self.model.responses if one.label == show(arguments.given["x"]))
        if not arguments.grouping("idx") or source.name == self.response.name:
            return
        (ids, *_), (index,) = column_names(arguments.grouping("idx")), source.additions["index"]
        self.links |= {ids, index}
        rows = self.model.table.iloc[self.model.rows_of(source.name)]
        meant = rows.set_axis(short_labels(rows[index].tolist())).reindex(
            short_labels(self.table[ids].tolist())
        )
        self.table = self.table.assign(**{name: meant[name].to_numpy() for name in source.columns})

    def is_discrete(self, name: str) -> bool:
        return name in self.makers or self.table[name].dtype.kind not in "iufMm"

    def split_by(self, names: Sequence[str]) -> None:
        """A condition for each combination of a few values of these columns."""
        if names:
            values = product(*(self._along(name, is_axis=False) for name in names))
            self.conditions = _condition_table([dict(zip(names, row, strict=True)) for row in values])

    def effects(self, given: Any, most: int) -> list[tuple[str, ...]]:
        known = self.model.effects(self.response.name)
        if given is None:
            # A number goes along the axis, and a factor gives the colors.
            return [tuple(sorted(each, key=self.is_discrete)) for each in known if len(each) <= most]
        chosen = [
            (name,) if name in self.table else tuple(map(str.strip, str(name).split(":")))
            for name in listed(given)
        ]
        for variables in chosen:
            if len(set(variables)) != len(variables) or len(variables) > 2:
                raise DataError(
                    f"An effect is one column or two, not `{':'.join(variables)}`.",
                    hint="Put others in `conditions`.",
                )
            for name in variables:
                one_of("effects", name, self.model.table)
        return chosen

    def rows(self, variables: tuple[str, ...], surface: bool) -> "pd.DataFrame":
        import pandas as pd

        table: Any = self.conditions.drop(columns=list(variables), errors="ignore")
        for number, name in enumerate(variables, 1):
            is_axis = not self.is_discrete(name) and (number == 1 or surface)
            values = self._along(name, is_axis)
            shown = values if is_axis else pd.Categorical(labels := short_labels(values), labels)
            table = table.merge(pd.DataFrame({name: values, f"effect{number}__": shown}), how="cross")
        in_terms = {name for each in self.model.effects() for name in each}
        optional = {*self.model.grouping_columns, *(self._subset_columns() if self.links else ())} - in_terms
        held = [name for name in self.table if name not in table and name not in optional]
        table = table.assign(**{name: self._typical(name) for name in held})
        if shared := sorted(self.links & in_terms):
            raise DataError(
                f"`{shared[0]}` is a predictor, and also pairs rows for `mi(idx=)`, so it cannot be held still.",
                hint="Fit the model with a copy of the column for one of the two.",
            )
        table = table.assign(**dict.fromkeys(sorted(self.links), np.arange(len(table))))
        table = table.iloc[self.model.rows_of(self.response.name, table)].reset_index(drop=True)
        table = table if surface else self._within_bases(table, variables)
        return table[
            [*dict.fromkeys([*variables, *held, *sorted(table, key=lambda name: name.endswith("__"))])]
        ]

    def held(self, variables: tuple[str, ...]) -> dict[str, float]:
        """The addition terms that take their typical value: all whose columns the user has not set."""
        given = {*self.conditions} - {*variables} | {*variables} - self.predictors
        return {one.name: one.typical for one in self.additions if not one.follows(given)}

    def _within_bases(self, table: "pd.DataFrame", variables: tuple[str, ...]) -> "pd.DataFrame":
        """Under `by`, an approximate process ends with its level's box, unless the user chose the points."""
        trained, given = self.model.trained, {*self.conditions} - {*variables} | {*self.values}
        (response,) = chosen_responses(trained, self.response.name)
        outside = np.zeros(len(table), dtype=bool)
        for term in (term for predictor in response.predictors for term in predictor.terms):
            if isinstance(term, ApproximateProcess) and given.isdisjoint(
                column_names(term.arguments.variables)
            ):
                outside |= term.is_outside(row_reader(trained, Request(newdata=table))(response)).any(axis=1)
        return table if outside.all() else table[~outside].reset_index(drop=True)

    def _subset_columns(self) -> list[str]:
        """Without them each row belongs to every response, and so can be paired with itself."""
        subsets = (one.likelihood.left.subset for one in self.model.trained.responses)
        return list(column_names(filter(None, subsets)))

    def _levels(self, name: str) -> list[Any]:
        return self.table[name].dropna().drop_duplicates().sort_values().tolist()

    def _along(self, name: str, is_axis: bool) -> list[Any]:
        column = self.table[name]
        if name in self.values:
            given = self.values[name]
            return list(dict.fromkeys(listed(given(column.dropna()) if callable(given) else given)))
        if self.is_discrete(name):
            return in_order(self._levels(name), column)
        if is_axis and column.dtype.kind in "Mm":
            return [
                column.min() + share * (column.max() - column.min())
                for share in np.linspace(0, 1, self.resolution)
            ]
        if is_axis:
            return np.linspace(column.min(), column.max(), self.resolution).tolist()
        if column.nunique() <= 2:
            return self._levels(name)
        return list(dict.fromkeys(column.mean() + steps * column.std() for steps in (-1, 0, 1)))

    def _typical(self, name: str) -> Any:
        column = self.table[name].dropna()
        if not len(column):
            return np.nan
        if self.makers.get(name) == "mo" and column.dtype.kind in "iuf":
            return round(column.median())
        if self.is_discrete(name):
            return self._levels(name)[0]
        if name not in self.predictors:
            if own := [one for one in self.additions if one.is_column and name in one.columns]:
                return own[0].typical
            if name in self.response.additions.get("cens", ()):
                return self._levels(name)[0]
        return column.mean()

    def points(self, variables: tuple[str, ...], on_its_scale: bool) -> Callable[[str], "pd.DataFrame"]:
        def observed(condition: str) -> "pd.DataFrame":
            if not on_its_scale:
                raise DataError("`points=True` needs an effect on the scale of the response.")
            rows, setting = self.table, self.conditions.set_index("cond__").to_dict("index")[condition]
            values = self.model.response(resp=self.response.name)
            (response,) = chosen_responses(self.model.trained, self.response.name)
            if (trials := response.likelihood.addition("trials", response.rows)) is not None:
                shown_trials: Any = self.held(variables).get("trials")
                if shown_trials is None:
                    fixed = rows.assign(
                        **{str(name): setting[name] for name in setting.keys() - set(variables)}
                    )
                    new = row_reader(self.model.trained, Request(newdata=fixed))(response)
                    shown_trials = response.likelihood.addition("trials", new)
                values = values / np.where(trials, trials, np.nan) * shown_trials
            rows = rows.assign(resp__=values)
            for name in map(str, setting.keys() - set(variables)):
                if self.is_discrete(name) or name in self.model.grouping_columns:
                    rows = rows[
                        np.array(short_labels(rows[name].tolist())) == short_labels([setting[name]])[0]
                    ]
            for number, name in enumerate(variables, 1):
                shown = short_labels(rows[name].tolist()) if self.is_discrete(name) else rows[name]
                rows = rows.assign(**{f"effect{number}__": shown})
            return rows

        return observed


def in_order(levels: list[Any], column: "pd.Series[Any]") -> list[Any]:
    """Numbers in text go by their values."""
    values = None if column.dtype == "category" else label_values(list(map(label_of, levels)))
    return levels if values is None else [levels[place] for place in np.argsort(values, kind="stable")]


def short_labels(values: Sequence[Any]) -> list[str]:
    """With as few digits as tell the values apart."""
    for digits in (3, 6, 17):
        labels = [
            f"{value:.{digits}g}"
            if isinstance(value, float) and value % 1
            else (label_of if isinstance(value, float | datetime) else str)(value)
            for value in values
        ]
        if len(set(labels)) >= len(set(values)):
            break
    return labels


def _condition_table(given: Any) -> "pd.DataFrame":
    import pandas as pd

    if isinstance(given, Mapping) and not any(map(np.ndim, given.values())):
        given = [given]
    try:
        table = (
            pd.DataFrame(index=[0])
            if given is None
            else pd.DataFrame(given.to_dict(as_series=False) if hasattr(given, "to_pandas") else given)
        )
    except (TypeError, ValueError) as error:
        raise DataError(f"`conditions` must be a table with a row for each panel: {error}.") from None
    if "cond__" not in table:
        parts = [[f"{name} = {label}" for label in short_labels(table[name].tolist())] for name in table]
        table = table.assign(cond__=[" & ".join(row) for row in zip(*parts, strict=True)] if parts else "1")
    if not len(table) or table["cond__"].duplicated().any():
        raise DataError("`conditions` must have one row or more, all different.")
    return table.astype({"cond__": str})

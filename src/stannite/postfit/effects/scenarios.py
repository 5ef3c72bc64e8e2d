"""Predictions for the same rows under several changes, and the estimates that are functions of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np

from stannite.formula.codegen.requests import Slope, open_new_data
from stannite.formula.components import PredictionKind
from stannite.formula.families.curves import Curve
from stannite.formula.syntax.rows import source_where
from stannite.formula.terms.gp.exact import ExactProcess
from stannite.formula.terms.measurement import TrueValues
from stannite.postfit.averages import Groups
from stannite.postfit.blocks import Blocks, CombinedBlocks
from stannite.postfit.effects.estimates import Estimates, Interval, Meaning, RowDraws, by_label
from stannite.postfit.effects.survival import CURVES, curve_at
from stannite.postfit.effects.variables import Variables
from stannite.postfit.predictions import draws_categories
from stannite.postfit.requests import one_of, predicting, read_frame, warn_of_first_table
from stannite.results.spreads import as_transform
from stannite.support.arrays import Floats
from stannite.support.errors import CompileError, DataError
from stannite.tables.table import TableSource, new_row_count

if TYPE_CHECKING:
    import pandas as pd

    from stannite.postfit.fit import FormulaFit

_KINDS: Final[dict[str, PredictionKind]] = {"response": "epred", "link": "linpred", "prediction": "predict"}
_OF_MARGINALEFFECTS: Final = {
    "wts": "`weights=`",
    "conf_level": "`prob=`",
    "hypothesis": "the result's method `hypothesis` or `contrast`",
}
_VALUES_TO_KEEP: Final = 2**22
_VALUES_IN_A_PART: Final = 2**24
_LEAST_ROWS_IN_A_PART: Final = 2**14


@dataclass(frozen=True, eq=False)
class Scenario:
    """The rows with some changes. `compared` and `slope` are as in a `Request`."""

    table: object
    compared: Sequence[TableSource] = field(default=(), repr=False)
    slope: Slope | None = None

    def of_rows(self, rows: slice) -> "Scenario":
        assert isinstance(self.table, TableSource)
        chosen = np.zeros(new_row_count(self.table), dtype=bool)
        chosen[rows] = True
        return Scenario(
            source_where(self.table, chosen), [source_where(one, chosen) for one in self.compared], self.slope
        )


class Estimand(NamedTuple):
    """A function of the predictions under some scenarios, or of their averages."""

    labels: Mapping[str, Any]
    scenarios: Sequence[Scenario]
    function: Callable[..., Floats] = np.asarray


class Question:
    """What one call asks of a fit. `options` are the call's further arguments."""

    def __init__(self, fit: "FormulaFit", call: str, newdata: object, options: Mapping[str, Any]) -> None:
        self.fit, self.call, self.newdata, self.options = fit, call, newdata, dict(options)
        take = self.options.pop
        self.type = one_of("type", take("type", "response"), [*_KINDS, *CURVES])
        self.interval = Interval(take("prob", 0.95), take("robust", True), take("hpd", False))
        self._transform = as_transform(take("transform", None))
        self.resp, times = self.options.get("resp"), take("times", None)
        if foreign := next((name for name in _OF_MARGINALEFFECTS if name in options), None):
            raise DataError(
                f"`{call}` has no argument `{foreign}`.", hint=f"Use {_OF_MARGINALEFFECTS[foreign]}."
            )
        if isinstance(newdata, str) and newdata in ("mean", "median", "balanced", "grid"):
            raise DataError(
                f"`newdata` takes a table, not {newdata!r}.", hint="Make it with `fit.datagrid()`."
            )
        if (times is None) == (self.type in CURVES):
            raise DataError('`times` and a `type` of "survival", "hazard", "cumhaz" or "rmst" go together.')
        self._curve = None if times is None else curve_at(fit, self.type, times, self.options)
        self._by_category = self.type == "prediction" and draws_categories(fit, self.resp)

    @cached_property
    def variables(self) -> Variables:
        return Variables(self.fit._model, self.resp, self.fit._model.rows_of(self.resp))

    @cached_property
    def source(self) -> TableSource:
        """The rows to change. Their responses came about without the change, so no series may carry on from them."""
        model = self.fit._model
        if self.newdata is None and self.fit._tables > 1:
            warn_of_first_table(self.fit, self.call)
        source = open_new_data(model.trained, model.table if self.newdata is None else self.newdata)
        if not any(one.is_autocorrelation for one in model.trained.components):
            return source
        observed = {name for one in model.responses for name in one.columns} - set(self.variables.predictors)
        observed -= {name for one in model.responses for names in one.additions.values() for name in names}
        names = tuple(name for name in source.names if name not in observed)
        return replace(source, names=names, row_count=new_row_count(source))

    def column(self, name: str) -> "pd.Series[Any]":
        """A predictor of numbers, dates or durations."""
        import pandas as pd

        values, kind = read_frame(self.source, [name])[name], self.variables.table[name].dtype.kind
        try:
            if kind in "Mm":
                return (pd.to_datetime if kind == "M" else pd.to_timedelta)(values.astype(object))
            return values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"`{name}` in `newdata` is not of the kind that was fitted: {error}") from None

    def scenarios(self, changes: Sequence[Mapping[str, Any]]) -> list[Scenario]:
        """Each change gives some columns one value, or a series of them."""
        tables = [_changed(self.source, each) for each in changes]
        return [Scenario(table, (self.source, *tables)) for table in tables]

    @property
    def subject(self) -> str:
        if self.type in CURVES:
            return CURVES[self.type]
        return self.variables.subject(
            self.options.get("dpar") or self.options.get("nlpar"), self.type == "link"
        )

    @contextmanager
    def _predicting(self, scenario: Scenario, curve: Curve | None, first_row: int = 0) -> Iterator[Blocks]:
        with predicting(
            self.fit,
            self.call,
            _KINDS.get(self.type, "epred"),
            scenario.table,
            self.options,
            first_row=first_row,
            compared=scenario.compared,
            slope=scenario.slope,
            curve=curve,
            by_category=self._by_category,
        ) as blocks:
            try:
                yield blocks
            except CompileError as error:
                if not scenario.slope:
                    raise
                message = f"There is no slope by `{scenario.slope.direction.column}`. {error.message}"
                raise DataError(message, hint="Use `comparisons`.") from None

    def by_row(self, estimands: Sequence[Estimand], quantity: str, null: float | None) -> Estimates:
        with ExitStack() as stack:
            blocks = cache(lambda one: stack.enter_context(self._predicting(one, self._curve)))
            parts = [
                CombinedBlocks(self._function(one), list(map(blocks, one.scenarios))) for one in estimands
            ]
            labels, draws = (
                self._labels(estimands, parts[0].labels, self._rows(parts[0].row_count)),
                RowDraws(parts),
            )
            is_small = len(labels) * parts[0].draw_count <= _VALUES_TO_KEEP
            meaning = self._meaning(estimands, parts[0].labels, quantity, null)
            return Estimates(labels, draws.array() if is_small else draws, meaning)

    def averaged(
        self, estimands: Sequence[Estimand], quantity: str, null: float | None, by: Any, weights: Any
    ) -> Estimates:
        groups = Groups(self.fit, self.newdata, self.resp, None if isinstance(by, bool) else by, weights)
        columns: list[Sequence[str] | None] = []

        def share(scenario: Scenario, curve: Curve | None, rows: slice) -> Floats:
            with self._predicting(scenario, curve, rows.start or 0) as blocks:
                columns.append(blocks.labels)
                return by_label(groups.means(blocks, rows))

        def mean(scenario: Scenario, curve: Curve | None) -> Floats:
            if isinstance(scenario.table, TableSource) and len(parts := self._parts()) > 1:
                # A fault would name its row within a part, so the whole table then finds it again.
                with suppress(DataError):
                    return np.asarray(sum(share(scenario.of_rows(rows), curve, rows) for rows in parts))
            return share(scenario, curve, slice(None))

        @cache
        def average(scenario: Scenario) -> Floats:
            curve = self._curve
            if curve is None or curve.kind in ("survival", "rmst") or scenario.slope:
                return mean(scenario, curve)
            # The hazard of a group is that of its mean survival curve, in which the frail drop out first.
            with np.errstate(all="ignore"):
                if curve.kind == "cumhaz":
                    return 0 - np.log(mean(scenario, replace(curve, kind="survival")))
                return mean(scenario, replace(curve, kind="density")) / mean(
                    scenario, replace(curve, kind="at_risk")
                )

        draws = np.hstack([self._function(one)(*map(average, one.scenarios)) for one in estimands])
        labels = self._labels(estimands, columns[0], groups.keys)
        # As in marginaleffects: by term, then by group and category, and last by contrast.
        terms = [one.labels.get("term", at) for at, one in enumerate(estimands)]
        estimand, column, group = np.indices([len(terms), len(columns[0] or [None]), len(groups.keys)])
        firsts = np.array([terms.index(term) for term in terms])[estimand]
        order = np.lexsort([each.ravel() for each in (estimand, column, group, firsts)])
        meaning = self._meaning(estimands, columns[0], quantity, null)
        return Estimates(labels.iloc[order], draws[:, order], meaning)

    def _parts(self) -> list[slice]:
        """Runs of rows whose design matrices are small, if each row is predicted by itself."""
        model, count = self.fit._model, new_row_count(self.source)
        is_joint = self.type == "prediction" or any(
            one.couples_rows or one.needs_all_rows or isinstance(one, ExactProcess | TrueValues)
            for one in model.trained.components
        )
        if is_joint or any(one.likelihood.left.subset for one in model.trained.responses):
            return [slice(None)]
        width = sum(map(np.size, model.standata.values())) / model.trained.training.table.row_count
        length = max(_LEAST_ROWS_IN_A_PART, int(_VALUES_IN_A_PART / width))
        return [slice(start, start + length) for start in range(0, count, length)]

    def _function(self, estimand: Estimand) -> Callable[..., Floats]:
        transform, function = self._transform, estimand.function

        def apply(*values: Floats) -> Floats:
            with np.errstate(all="ignore"):
                result = np.asarray(
                    transform(function(*values)) if transform else function(*values), np.float64
                )
            if result.shape != values[0].shape:
                raise DataError(
                    "A function for `comparison` or `transform` must give a value for each that it gets."
                )
            return result

        return apply

    def _meaning(
        self, estimands: Sequence[Estimand], columns: Sequence[str] | None, quantity: str, null: float | None
    ) -> Meaning:
        if self._transform:
            with np.errstate(all="ignore"):
                null = None if null is None else float(np.ravel(self._transform(np.full((1, 1), null)))[0])
            quantity = f"{getattr(self._transform, '__name__', 'f').replace('<lambda>', 'f')}({quantity})"
        within = [name for name in ("term", "contrast") if name in estimands[0].labels and null is not None]
        return Meaning(quantity, self.interval, null, within + [self._axis] * bool(columns))

    @cached_property
    def _axis(self) -> str:
        """The column for times, categories or responses."""
        name = "time" if self._curve else "group"
        return name + "_" * (name in self.variables.predictors)

    def _rows(self, count: int) -> "pd.DataFrame":
        """The rows' labels, and the predictors that they have."""
        import pandas as pd

        model, newdata = self.fit._model, self.newdata
        if newdata is None:
            table = self.variables.table[self.variables.predictors]
        else:
            source = open_new_data(model.trained, newdata)
            shown = [
                name for name in source.names if name in self.variables.predictors or name not in model.table
            ]
            table = (
                newdata.rename(columns=str)
                if isinstance(newdata, pd.DataFrame)
                else read_frame(source, shown)
            )
            table = table[shown].iloc[model.rows_of(self.resp, newdata)] if shown else pd.DataFrame()
        index = model.index_of(count, self.resp, newdata).to_flat_index().to_frame(index=False, name="rowid")
        return _side_by_side(index, table)

    def _labels(
        self, estimands: Sequence[Estimand], columns: Sequence[str] | None, rows: "pd.DataFrame"
    ) -> "pd.DataFrame":
        import pandas as pd

        first = pd.DataFrame(
            {
                name: self.variables.column(name, [one.labels[name] for one in estimands])
                for name in estimands[0].labels
            },
            index=pd.RangeIndex(len(estimands)),
        )
        if "term" not in first:
            rows = rows.drop(columns=[name for name in first if name in rows and "rowid" in rows])
        frames = [first, rows]
        if columns:
            frames.insert(1, pd.DataFrame({self._axis: self._curve.times if self._curve else columns}))
        places = np.indices([len(frame) for frame in frames]).reshape(len(frames), -1)
        return _side_by_side(*(frame.iloc[each] for frame, each in zip(frames, places, strict=True)))


def _side_by_side(*frames: "pd.DataFrame") -> "pd.DataFrame":
    """A later column gives way to an earlier one of its name."""
    import pandas as pd

    columns: dict[Any, Any] = {}
    for frame in frames:
        for name in frame:
            own = name
            while own in columns:
                own = f"{own}_"
            columns[own] = frame[name].array
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frames[0])), copy=False)


def _changed(source: TableSource, changes: Mapping[str, Any]) -> TableSource:
    import pandas as pd

    count = new_row_count(source)

    def fetch(name: str) -> Any:
        if name not in changes:
            return source.fetch(name)
        if isinstance(value := changes[name], pd.Series):
            return pd.Series(value.array, source.index)
        single = pd.Series([value], dtype="category" if isinstance(value, str) else None)
        return pd.Series(single.array.take(np.zeros(count, np.intp)), source.index)

    return replace(
        source, names=tuple(dict.fromkeys([*source.names, *changes])), fetch=fetch, row_count=count
    )

"""What a component computes its values from: the rows of training or new ones, and draws with repeatable noise."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stannite.formula.syntax.evaluation import Evaluator, Learner
from stannite.formula.syntax.expressions import (
    CONSTANTS,
    Expr,
    Name,
    RCall,
    column_names,
    required_names,
    show,
)
from stannite.formula.syntax.r_functions import Value
from stannite.support.arrays import Floats
from stannite.support.errors import DataError
from stannite.tables.columns import Column, RawColumn, take
from stannite.tables.factors import MISSING, Factor, Levels, as_factor
from stannite.tables.spellings import as_fitted
from stannite.tables.table import Table, TableSource, new_row_count, read_new_column

StanData = dict[str, Any]
NewLevels = Literal["uncertainty", "gaussian", "old_levels"]
T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class _Memo:
    _values: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """For work that several values share."""
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]


@dataclass(frozen=True, slots=True, eq=False)
class DrawBlock(_Memo):
    """Some draws of the fit's Stan variables, each as `(draws, *dims)`. `ids` are their places among all.

    `seed` is the same in every call on the fit, while `rng` belongs to these rows and these draws.
    """

    variables: Mapping[str, NDArray[Any]]
    ids: NDArray[np.intp]
    seed: int
    rng: np.random.Generator

    @property
    def count(self) -> int:
        return len(self.ids)

    def normals(self, purpose: str, labels: Sequence[str], size: int = 1) -> NDArray[np.float64]:
        """`(draws, labels, size)`, for what has the same value wherever its label appears."""
        return normals_by_label(fingerprint(self.seed, purpose), labels, self.ids, size)


@dataclass(frozen=True, slots=True, eq=False)
class Rows(_Memo):
    """`evaluator` gives the values of expressions, and refuses missing ones.

    `all_levels` has each training factor's levels before the unused ones were dropped. `new_levels`
    says how to draw the effects of a level that the fit has not seen, and is `None` if that is an error.
    The rows of a `subset()` are part of a `whole`. `ranges` holds what `range_of` has found or was given.
    In a comparison, `compared` has these rows as they were, and then under each of its changes.
    """

    evaluator: Evaluator
    data2: Mapping[str, Any]
    all_levels: Mapping[str, Levels]
    source: TableSource | None = None
    new_levels: NewLevels | None = None
    keeps_unused_levels: bool = False
    whole: "Rows | None" = None
    ranges: dict[str, Any] = field(default_factory=dict)
    compared: Sequence["Rows"] = ()

    @property
    def count(self) -> int:
        return self.evaluator.table.row_count

    @property
    def is_new(self) -> bool:
        return self.source is not None

    def range_of(self, role: str, expr: Expr, learn: Callable[[], T]) -> T:
        """The levels or the ends of a variable, as plain values.

        A fit without some rows is given those of the whole fit, so that it can predict the rows left out.
        """
        if (key := f"{role}: {show(expr)}") not in self.ranges:
            self.ranges[key] = learn()
        return self.ranges[key]

    def refuse(self, faulty: NDArray[Any], expr: Expr, fault: str, hint: str | None = None) -> None:
        """An error that names the first of the `faulty` rows, if there is one."""
        if faulty.any():
            raise DataError(f"{fault} in {self.evaluator.table.describe_rows(faulty)}.", expr.span, hint)

    def has(self, expr: Expr) -> bool:
        """Whether all the columns that `expr` reads are there."""
        names = self.evaluator.table.columns if self.source is None else self.source.names
        return all(name in names for name in column_names([expr]))

    def labels(self, name: Name) -> Column:
        """A column of ids, which in new rows may be unseen or missing."""
        if self.source is None:
            return self.evaluator.table.columns[name.name]
        self.source.require(name.name, name.span)
        column = read_new_column(self.source, self.count, name.name, None)
        column = as_fitted(name.name, column, self.evaluator.training.table.columns.get(name.name), name.span)
        return column.relabelled(column.levels) if isinstance(column, Factor) and column.is_time else column

    def with_gaps(self, expr: Expr) -> NDArray[np.float64]:
        """Numbers that are NaN where a column is missing."""
        columns, training = self.evaluator.table.columns, self.evaluator.training
        if self.source is not None:
            columns = {}
            for name, (values, missing) in self.source.read(column_names([expr])).items():
                is_label = isinstance(values, Factor) and not missing.all()
                columns[name] = values if is_label else _with_nan(values, missing)
                if is_label:
                    columns[name] = as_fitted(name, values, training.table.columns.get(name), expr.span)
        with np.errstate(all="ignore"):
            evaluator = Evaluator(Table(columns, self.count), self.evaluator.constants, training)
            return evaluator.column(expr).copy()

    def where(self, chosen: NDArray[np.bool_]) -> "Rows":
        """Some of the training rows."""
        return replace(self, evaluator=_OnSubset(self.evaluator.table, chosen), whole=self)


def _table_where(table: Table, chosen: NDArray[np.bool_], names: Iterable[str]) -> Table:
    places = np.flatnonzero(chosen)
    columns = {name: take(table.columns[name], places) for name in names}
    kept = places if table.kept_rows is None else table.kept_rows[places]
    return replace(table, columns=columns, row_count=len(places), kept_rows=kept)


class _OnSubset(Learner):
    """As in brms, `scale` and the like learn from all the rows that have a value, within the subset or not."""

    def __init__(self, whole: Table, chosen: NDArray[np.bool_]) -> None:
        super().__init__(_table_where(whole, chosen, whole.columns), {})
        self._whole = whole

    def learned(self, call: RCall, learn: Callable[[], tuple[float, ...]]) -> tuple[float, ...]:
        if show(call) not in self.constants:
            names, complete = column_names([call]), np.ones(self._whole.row_count, dtype=bool)
            for column in (self._whole.columns[name] for name in required_names([call])):
                complete &= column.codes != MISSING if isinstance(column, Factor) else ~np.isnan(column)
            learner = Learner(_table_where(self._whole, complete, names), {})
            learner.value(call)
            self.constants |= learner.constants
        return self.constants[show(call)]


def _with_nan(values: Column, missing: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.where(missing, np.nan, 0.0 if isinstance(values, Factor) else values)


def source_where(source: TableSource, chosen: NDArray[np.bool_]) -> TableSource:
    places = np.flatnonzero(chosen)

    def fetch(name: str) -> RawColumn:
        values, missing = source.read({name: None})[name]
        return RawColumn(take(values, places), missing[places])

    return replace(source, fetch=fetch, row_count=len(places))


def new_rows(
    training: Rows, source: TableSource, new_levels: NewLevels | None, data2: Mapping[str, Any]
) -> Rows:
    evaluator = _OnDemand(source, training)
    return Rows(evaluator, {**training.data2, **data2}, training.all_levels, source, new_levels)


class _OnDemand(Evaluator):
    """Reads a column of new data when it is first used, and codes it as in training."""

    def __init__(self, source: TableSource, training: Rows) -> None:
        super().__init__(Table({}, new_row_count(source)), training.evaluator.constants, training.evaluator)
        self._source = source
        self._given: dict[str, Column] = {}

    def learned(self, call: RCall, learn: Callable[[], tuple[float, ...]]) -> tuple[float, ...]:
        if show(call) not in self.training.constants:
            self.training.value(call)
        return self.training.constants[show(call)]

    def given(self, name: Name, *, with_gaps: bool = False) -> Column:
        if name.name not in self._given:
            fitted = self.training.table.columns.get(name.name)
            column = (
                self._with_gaps(name, fitted)
                if with_gaps
                else read_new_column(self._source, self.table.row_count, name.name, name.span)
            )
            is_id = isinstance(fitted, Factor) and fitted.numbers is not None and not fitted.is_time
            if isinstance(column, Factor) or not is_id:
                column = as_fitted(name.name, column, fitted, name.span)
            self._given[name.name] = column
        return self._given[name.name]

    def _with_gaps(self, name: Name, fitted: Column | None) -> Column:
        """A column with no value at all may have any type."""
        values, missing = self._source.read({name.name: name.span})[name.name]
        if missing.all() and isinstance(fitted, Factor):
            return replace(fitted, codes=np.full(len(missing), MISSING, np.int32))
        if missing.all() or (missing.any() and not isinstance(values, Factor)):
            return _with_nan(values, missing)
        return read_new_column(self._source, self.table.row_count, name.name, None)

    def value(self, expr: Expr) -> Value:
        if isinstance(expr, Name) and expr.name not in CONSTANTS and expr.name not in self.table.columns:
            column, fitted = self.given(expr), self.training.table.columns.get(expr.name)
            if isinstance(fitted, Factor) and fitted.numbers is None:
                column = as_factor(column).recoded_as(fitted, expr.name, expr.span)
            self.table.columns[expr.name] = column
        return super().value(expr)


def fingerprint(*parts: str | ArrayLike) -> int:
    """A seed of 128 bits that depends on all the texts and numbers."""
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        if isinstance(part, str | int):
            digest.update(ascii(part).encode())
        else:
            values = np.asarray(part)
            digest.update(f"{values.shape}{zlib.crc32(values.tobytes())}".encode())
        digest.update(b",")
    return int.from_bytes(digest.digest(), "little")


def normals_by_label(seed: int, labels: Sequence[str], draw_ids: NDArray[np.intp], size: int) -> Floats:
    """`(draws, labels, size)`. Those of a label and a draw are the same, whichever others are asked for."""
    values, shape = np.empty((len(labels), len(draw_ids), size)), (draw_ids.max() + 1, size)
    rng = np.random.Generator(np.random.PCG64(seed))
    # Setting a state is several times quicker than seeding, and there may be a million labels.
    state = rng.bit_generator.state
    for place, label in enumerate(labels):
        state["state"]["state"] = fingerprint(seed, label)
        rng.bit_generator.state = state
        values[place] = rng.standard_normal(shape)[draw_ids]
    return values.swapaxes(0, 1)

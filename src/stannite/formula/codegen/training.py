"""The rows that a model is fitted to, and the copy of them that it keeps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax.evaluation import Evaluator, Learner
from stannite.formula.syntax.expressions import (
    Expr,
    checked_for_gaps,
    column_names,
    required_names,
    show,
    walk,
)
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.parsing import ParsedResponse
from stannite.support.codec import Schema, record
from stannite.support.errors import DataError, FormulaError
from stannite.tables.columns import Column, RawColumn, as_pandas, take
from stannite.tables.dates import zone_of
from stannite.tables.factors import (
    MISSING,
    Declaration,
    Factor,
    Levels,
    first_moment,
    label_of,
    moments_of,
    own_values,
)
from stannite.tables.indexes import loaded_index, saved_index
from stannite.tables.numerals import is_padded, numbers_in_text
from stannite.tables.spellings import with_one_spelling
from stannite.tables.table import Table, TableSource, read_training_rows

if TYPE_CHECKING:
    import pandas as pd

Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True, eq=False)
class TrainingTable:
    """The columns and rows in use. `all_levels` includes levels that no row has.

    `own_index` labels those rows as a pandas frame did.
    """

    table: Table
    all_levels: Mapping[str, Levels]
    declared: Collection[str]
    own_index: Any = None

    @property
    def index(self) -> "pd.Index[Any]":
        """A table without labels of its own has the places of its rows, so that dropped ones leave gaps."""
        import pandas as pd

        if self.own_index is not None:
            return self.own_index.copy()
        kept = self.table.kept_rows
        return pd.RangeIndex(self.table.row_count) if kept is None else pd.Index(kept)

    def frame(self, quantities: Collection[str]) -> "pd.DataFrame":
        """A file's ids are numbers here if they are among the `quantities`, or are spelled as numbers are."""
        import pandas as pd

        def native(name: str, column: Column) -> Any:
            if not isinstance(column, Factor):
                return column
            if (
                (numbers := column.numbers) is not None
                and not column.is_time
                and (name in quantities or tuple(map(label_of, numbers.tolist())) == column.levels)
            ):
                is_whole = (
                    not (numbers % 1).any()
                    and np.abs(numbers).max() < 2**53
                    and column.codes.min() != MISSING
                )
                return (numbers.astype(np.int64) if is_whole else np.append(numbers, np.nan))[column.codes]
            # As categories, numbers in text would no longer be read as numbers.
            if column.is_time or (
                column.declaration is None and not np.isnan(numbers_in_text(column.levels)).any()
            ):
                return as_pandas(column, as_categories=False)
            return as_pandas(column.recoded(self.all_levels[name], name), as_categories=True)

        columns = {name: native(name, column) for name, column in self.table.columns.items()}
        return pd.DataFrame(columns, copy=False).set_axis(self.index)

    def time_axes(self) -> dict[str, Any]:
        """Each column of dates or durations in the type of pandas for them, whatever the table held."""
        import pandas as pd

        axes = {}
        for name, column in self.table.columns.items():
            if isinstance(column, Factor) and column.is_time:
                moments: Any = moments_of(column)
                zone = zone_of(first_moment(column))
                times = pd.to_datetime(moments, utc=True).tz_convert(zone) if zone else pd.Index(moments)
                axes[name] = pd.Series(times).reindex(column.codes).array
        return axes

    def own_levels(self, names: Sequence[str], levels: Sequence[str]) -> "pd.Index[Any]":
        """The values that these columns hold for some of their levels."""
        import pandas as pd

        values = pd.concat([_values_by_label(self.table.columns[name]) for name in names])
        return pd.Index(values[~values.index.duplicated()].loc[list(levels)])


FACTOR_SCHEMA: Final = record(
    Factor,
    "codes levels ordered numbers declaration own is_time",
    declaration=record(Declaration, "labels is_order_chosen"),
    own=Schema(lambda own: None if own is None else saved_index(own), lambda own: own and loaded_index(own)),
)


def _values_by_label(column: Column) -> "pd.Series[Any]":
    """A file's ids are numbers if any reader of the file would keep them apart as numbers."""
    import pandas as pd

    if not isinstance(column, Factor):
        distinct = np.unique(column)
        return pd.Series(distinct, list(map(label_of, distinct.tolist())))
    values, numbers = own_values(column, column.levels), column.numbers
    if values is None and numbers is not None and not column.is_time:
        if all(label.isdecimal() and not is_padded(label) for label in column.levels):
            values = list(map(int, column.levels))
        elif len(np.unique(numbers)) == len(numbers) and not any(map(is_padded, column.levels)):
            values = numbers if (numbers % 1).any() else numbers.astype(np.int64)
    return pd.Series(column.levels if values is None else values, list(column.levels))


def read_training_table(
    source: TableSource,
    responses: Sequence[ParsedResponse],
    declared: Mapping[str, Levels],
    inherited: Mapping[str, Declaration],
) -> TrainingTable:
    """A row is dropped if it lacks a value that one of its responses needs.

    A fit to some rows of another has `inherited` the declarations of its factors.
    """
    reads = [response.reads for response in responses]
    optional = column_names(expr for one in reads for expr in one.optional)
    subsets = column_names(response.left.subset for response in responses if response.left.subset)
    exprs = [[*one.values, *one.labels] for one in reads]
    needs = [_needed(each, optional) for each in exprs]
    mentions = {
        name: span for names in (*map(column_names, exprs), optional, subsets) for name, span in names.items()
    }
    raw = source.read(mentions)
    for name, (values, missing) in raw.items():
        if isinstance(values, Factor) and name in inherited:
            raw[name] = RawColumn(replace(values, declaration=inherited[name]), missing)
        elif isinstance(values, Factor) and not (
            values.is_time or (name in declared and declared[name].labels)
        ):
            raw[name] = RawColumn(with_one_spelling(name, values), missing)
    wanted: dict[str, Mask | bool] = {name: name in subsets for name in raw}
    for response, names in zip(responses, needs, strict=True):
        chosen = _raw_subset(response.left.subset, raw)
        wanted |= {name: wanted[name] | chosen for name in names}
    excused = {name: _excused(column, wanted[name]) for name, column in raw.items()}
    table = read_training_rows(replace(source, fetch=excused.__getitem__), mentions, declared)
    all_levels = {}
    for name, column in table.columns.items():
        if isinstance(column, Factor):
            given = raw[name].values
            labels = declared[name].labels if name in declared else ()
            all_levels[name] = Levels(
                labels or (given.levels if isinstance(given, Factor) else column.levels), column.ordered
            )
        elif table.kept_rows is None:
            # So that later changes to the user's table do not reach the model.
            table.columns[name] = column.copy()
    index = source.index
    if index is not None:
        index = index.copy(deep=True) if table.kept_rows is None else index[table.kept_rows]
    return TrainingTable(table, all_levels, tuple(declared), index)


def _needed(exprs: Sequence[Expr], optional: Collection[str]) -> list[str]:
    names = [name for name in required_names(exprs) if name not in optional]
    for checked in filter(None, (checked_for_gaps(node) for expr in exprs for node in walk(expr))):
        if (name := checked.name) in names:
            raise FormulaError(
                f"The rows that lack `{name}` would be dropped, since the formula also needs its value.",
                checked.span,
                f"Give them one there, as in `ifelse(is.na({name}), 0, {name})`.",
            )
    return names


def _raw_subset(subset: Expr | None, raw: Mapping[str, RawColumn]) -> Mask | bool:
    if subset is None:
        return True
    names = column_names([subset])
    complete = np.ones(len(next(iter(raw.values())).missing), dtype=bool)
    for name in names:
        complete &= ~raw[name].missing
    places = np.flatnonzero(complete)
    table = Table({name: take(raw[name].values, places) for name in names}, len(places), places)
    complete[places] = chosen_rows(subset, Learner(table, {}))
    return complete


def chosen_rows(subset: Expr, evaluator: Evaluator) -> Mask:
    return np.asarray(evaluator.numeric_variable(subset) != 0)


def _excused(column: RawColumn, wanted: Mask | bool) -> RawColumn:
    """Where no response needs it, a missing value stays, as NaN or as no level."""
    values, missing = column
    if not (missing & np.logical_not(wanted)).any():
        return column
    if isinstance(values, Factor):
        values = replace(values, codes=np.where(missing, MISSING, values.codes).astype(np.int32))
    else:
        values = np.where(missing, np.nan, values)
    return RawColumn(values, missing & wanted)


def training_rows(
    training: TrainingTable,
    subset: Expr | None,
    data2: Mapping[str, Any],
    drop_unused_levels: bool,
    ranges: dict[str, Any],
) -> Rows:
    table = replace(training.table, is_of_first_release="first release" in ranges)
    if not drop_unused_levels:
        full = {
            name: column.recoded(training.all_levels[name], name)
            for name, column in table.columns.items()
            if isinstance(column, Factor) and column.numbers is None
        }
        table = replace(table, columns=table.columns | full)
    rows = Rows(
        Learner(table, {}),
        data2,
        training.all_levels,
        keeps_unused_levels=not drop_unused_levels,
        ranges=ranges,
    )
    if subset is None:
        return rows
    chosen = chosen_rows(subset, rows.evaluator)
    if not chosen.any():
        raise DataError(f"`subset({show(subset)})` leaves no rows.", subset.span)
    return rows.where(chosen)

"""One column of the user's table, from whichever library, as a NumPy array or a factor."""

import numbers
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.support.errors import DataError
from stannite.tables.factors import (
    MISSING,
    Declaration,
    Factor,
    as_dates,
    is_alphabetical,
    label_of,
    listed_values,
    own_values,
)

Column = Factor | NDArray[Any]


class RawColumn(NamedTuple):
    """Values are arbitrary where `missing` is set."""

    values: Column
    missing: NDArray[np.bool_]


def take(column: Column, places: NDArray[np.intp]) -> Column:
    return replace(column, codes=column.codes[places]) if isinstance(column, Factor) else column[places]


def read_column(name: str, given: Any) -> RawColumn:
    if isinstance(given, RawColumn):
        return given
    if isinstance(given, np.ma.MaskedArray):
        given = given.tolist()
    if not is_sequence(given):
        raise DataError(f"The column `{name}` must be a sequence with one value for each row.")
    if isinstance(given, np.ndarray) and given.dtype.kind in "biuf":
        return _from_numbers(given)

    import narwhals as nw

    series = nw.from_native(given, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        import pandas as pd

        # pandas would turn integers into floats to make room for a None, and merge long ids.
        has_none = isinstance(given, list | tuple) and any(value is None for value in given)
        series = nw.from_native(pd.Series(given, dtype=object if has_none else None), series_only=True)
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return _from_numeric_series(series)
    if series.dtype.is_nested():
        raise DataError(f"The column `{name}` has the type {series.dtype}, which a model cannot use.")
    if series.dtype.is_temporal() and not series.implementation.is_pandas():
        import pandas as pd

        if series.dtype == nw.Date:
            series = series.cast(nw.Datetime)
        return _from_pandas(name, pd.Series(series.to_list()))
    if series.dtype == nw.Categorical and (series.implementation.is_pyarrow() or _is_arrow_backed(given)):
        return _from_pandas(name, series.to_arrow().to_pandas())
    return _from_pandas(name, series.to_native()) if series.implementation.is_pandas() else _from_text(series)


def is_sequence(given: object) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim == 1
    return hasattr(given, "__len__") and not isinstance(given, str | bytes | set | dict)


def _is_arrow_backed(given: Any) -> bool:
    return hasattr(getattr(given, "dtype", None), "pyarrow_dtype")


def _from_numbers(values: NDArray[Any]) -> RawColumn:
    return RawColumn(
        values, np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), dtype=bool)
    )


def _from_numeric_series(series: Any) -> RawColumn:
    import narwhals as nw

    if series.dtype == nw.Decimal:
        series = series.cast(nw.Float64)
    if not series.null_count():
        return _from_numbers(series.to_numpy())
    # Filling keeps integers as integers: long ids would merge as floats.
    filled = _from_numbers(series.fill_null(False if series.dtype == nw.Boolean else 0).to_numpy())
    return RawColumn(filled.values, filled.missing | series.is_null().to_numpy())


def _from_pandas(name: str, series: Any) -> RawColumn:
    if series.dtype.name == "category":
        codes = series.cat.codes.to_numpy().astype(np.int32)
        factor = replace(_labelled(codes, series.cat.categories), ordered=bool(series.cat.ordered))
        # pandas sorts the categories that nobody lists.
        declaration = Declaration(factor.levels, not is_alphabetical(factor.levels))
        return RawColumn(replace(factor, declaration=declaration), codes == MISSING)
    try:
        codes, uniques = series.factorize()
    except TypeError:
        raise DataError(f"The column `{name}` must hold one number or label for each row.") from None
    values = listed_values(uniques)
    if any(isinstance(value, complex) for value in values):
        raise DataError(f"The column `{name}` holds complex numbers, which a model cannot use.")
    if all(isinstance(value, numbers.Number | np.bool_) for value in values):
        as_numbers = np.array(values or [0.0])
        as_numbers = as_numbers.astype(np.float64) if as_numbers.dtype == object else as_numbers
        return RawColumn(as_numbers[codes], codes == MISSING)
    factor = _labelled(codes, uniques)
    factor = (
        factor if factor.own is None else as_dates(factor, own_is_in_order=len(factor.levels) == len(values))
    )
    return RawColumn(factor if factor.is_time else factor.sorted(), codes == MISSING)


def _labelled(codes: NDArray[Any], distinct: Any) -> Factor:
    """A column of mixed types may spell one label in two ways, as `7` and `"7"`."""
    own = None if distinct.inferred_type in ("string", "empty") else distinct
    return Factor(codes.astype(np.int32), (), own=own).relabelled(
        list(map(label_of, listed_values(distinct)))
    )


def _from_text(series: Any) -> RawColumn:
    """Of Polars's types only Enum has an order: that of a Categorical is an accident of history."""
    import narwhals as nw

    declared = series.dtype.categories if series.dtype == nw.Enum else None
    missing = series.is_null().to_numpy()
    text = series.drop_nulls().cast(nw.String)
    labels = list(declared or text.unique().to_list())
    codes = np.full(len(series), MISSING, dtype=np.int32)
    if labels:
        codes[~missing] = text.replace_strict(
            labels, list(range(len(labels))), return_dtype=nw.Int32
        ).to_numpy()
    factor = Factor(codes, tuple(labels))
    factor = factor if declared else factor.sorted()
    if series.dtype in (nw.Enum, nw.Categorical):
        factor = replace(factor, declaration=Declaration(factor.levels, bool(declared)))
    return RawColumn(factor, missing)


def as_pandas(factor: Factor, as_categories: bool) -> Any:
    """An array with the table's own values."""
    import pandas as pd

    own = own_values(factor, factor.levels)
    values = pd.Index(factor.levels, dtype=object) if own is None else own
    if as_categories:
        return pd.Categorical.from_codes(factor.codes, values.rename(None), ordered=factor.ordered)
    return pd.Series(values).reindex(factor.codes).array

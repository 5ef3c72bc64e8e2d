"""Columns that a call after the fit names, from the fitted rows or from new data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stannite.postfit.options import listed
from stannite.support.errors import DataError
from stannite.tables.columns import as_pandas
from stannite.tables.factors import MISSING, Factor
from stannite.tables.table import open_table, own_index

if TYPE_CHECKING:
    import pandas as pd

    from stannite.postfit.fit import FormulaFit


def _read_frame(data: object, names: Sequence[str] | None = None) -> "pd.DataFrame":
    """Any kind of table that `brm` takes, with text as categories."""
    import pandas as pd

    source, columns = open_table(data, text_columns=[]), {}
    for name, (values, missing) in source.read(
        dict.fromkeys(source.names if names is None else names)
    ).items():
        if isinstance(values, Factor):
            factor = replace(values, codes=np.where(missing, MISSING, values.codes))
            columns[name] = pd.Series(as_pandas(factor, as_categories=not factor.is_time))
        else:
            columns[name] = pd.Series(values).mask(missing)
    return pd.DataFrame(columns)


def columns_of(fit: "FormulaFit", newdata: object, resp: Any, argument: str, given: Any) -> "pd.DataFrame":
    """For the rows of a response. `given` is a name, a list of names, or a value for each row.

    A series that has the labels of a pandas table's rows is paired with them by label.
    """
    import pandas as pd

    table, rows = fit._model.table, fit._model.rows_of(resp, newdata)
    if np.ndim(given) > 1 or not (isinstance(given, str) or np.ndim(given)):
        raise DataError(f"`{argument}` must name a column, or have a value for each row.")
    if isinstance(given, pd.Series):
        own = fit._model.trained.training.own_index if newdata is None else own_index(newdata)
        if own is not None and given.index.is_unique and own[rows].isin(given.index).all():
            given = given.reindex(own[rows])
    is_list = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    names = list(table) if newdata is None else open_table(newdata, text_columns=[]).names
    if isinstance(given, str) or (is_list and (len(given) != len(rows) or set(given) <= set(names))):
        wanted = list(dict.fromkeys(listed(given)))
        for name in wanted:
            if name not in names:
                where = "a column of `newdata`" if newdata is not None else "a column that the model uses"
                raise DataError(
                    f"`{argument}` names `{name}`, which is not {where}.",
                    hint=f"Or give a value for each of the {len(rows):,} rows.",
                )
        if not wanted:
            return pd.DataFrame()
        frame = (table[wanted] if newdata is None else _read_frame(newdata, wanted)).iloc[rows]
    elif len(given) == len(rows):
        frame = pd.Series(given).rename(getattr(given, "name", None) or argument).to_frame()
    else:
        raise DataError(f"`{argument}` has {len(given):,} values, but there are {len(rows):,} rows.")
    if frame.isna().any(axis=None):
        raise DataError(f"`{argument}` has missing values.")
    return frame.reset_index(drop=True)


def column_of(fit: "FormulaFit", newdata: object, resp: Any, argument: str, given: Any) -> "pd.Series[Any]":
    if (frame := columns_of(fit, newdata, resp, argument, given)).shape[1] != 1:
        raise DataError(f"`{argument}` must be one column.")
    return frame.iloc[:, 0]

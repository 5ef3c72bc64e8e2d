"""The draws of a pooled fit, by the table that they came from. Each table has constants of its own, as for `scale`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula import FormulaModel
from stannite.formula.terms.measurement import TrueValues
from stannite.support.notices import warn

if TYPE_CHECKING:
    from stannite.regression.fit import FormulaFit


class TableDraws(NamedTuple):
    """`draws` are places among the fit's, and `places` among those of the call. `rows` is the `newdata` to use."""

    model: FormulaModel
    rows: object
    draws: NDArray[np.intp]
    places: NDArray[np.intp]


def draws_by_table(
    fit: "FormulaFit", call: str, newdata: object, draws: NDArray[np.intp] | None
) -> Iterator[TableDraws]:
    # A file that holds only the first table's model uses that for all the draws.
    first, models = fit._model, [fit._model, *fit._later_models]
    ids = np.arange(fit._draw_count) if draws is None else draws.astype(np.intp)
    tables = ids // (fit._draw_count // len(models))
    has_own_rows = len(models) > 1 and _has_values_by_row(first) and len(set(map(_row_counts, models))) == 1
    if newdata is None and not has_own_rows:
        warn(f"`{call}` uses the rows of the first of the {fit._tables} tables. `newdata` chooses others.")
    for number, model in enumerate(models):
        if len(places := np.flatnonzero(tables == number)):
            rows = first.table if newdata is None and number and not has_own_rows else newdata
            yield TableDraws(model, rows, ids[places], places)


def _has_values_by_row(model: FormulaModel) -> bool:
    """Whether a draw has values or residuals that belong to the rows of its own table."""
    return any("mi" in one.additions for one in model.responses) or any(
        isinstance(one, TrueValues) or one.is_autocorrelation for one in model.spec.components
    )


def _row_counts(model: FormulaModel) -> tuple[int, ...]:
    return tuple(one.nobs for one in model.responses)

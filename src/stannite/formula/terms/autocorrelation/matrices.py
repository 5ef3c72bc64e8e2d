"""The square matrices that `car`, `sar` and `fcor` take from `data2`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from stannite.errors import DataError
from stannite.formula.syntax.expressions import show
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.arguments import Arguments
from stannite.tables.factors import label_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def matrix_error(arguments: Arguments, requirement: str, hint: str | None = None) -> DataError:
    matrix = arguments.given["M"]
    return DataError(
        f"The matrix `{show(matrix)}` of `{arguments.call.function}` {requirement}.", matrix.span, hint
    )


def square_matrix(arguments: Arguments, rows: Rows, symmetric: bool) -> tuple["csr_array", tuple[str, ...]]:
    """With the names of its rows, if it is a pandas frame."""
    from scipy.sparse import csr_array, issparse

    given: Any = arguments.from_data2("M", rows)
    try:
        matrix = csr_array(
            given if issparse(given) else np.asarray(given, dtype=np.float64), dtype=np.float64, copy=True
        )
    except (TypeError, ValueError):
        raise matrix_error(arguments, "must be a matrix of numbers") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix.data).all():
        raise matrix_error(arguments, "must be square, with no missing values")
    if symmetric and abs(matrix - matrix.T).max() > 1e-10 * abs(matrix).max():
        raise matrix_error(arguments, "must be symmetric")
    matrix.eliminate_zeros()
    return matrix, tuple(map(label_of, given.index)) if hasattr(given, "iloc") else ()


def matrix_over_rows(arguments: Arguments, rows: Rows, symmetric: bool) -> "csr_array":
    matrix, _ = square_matrix(arguments, rows, symmetric)
    if matrix.shape[0] != rows.count:
        hint = "Rows with missing values are dropped. For new data, pass a new matrix in `data2`."
        raise matrix_error(arguments, f"has {matrix.shape[0]} rows, but the data have {rows.count}", hint)
    return matrix

"""Which rows a cross-validation leaves out together."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.postfit.options import one_of, whole_number

Codes = NDArray[np.intp]  # a number from 0 for each row

_DEFAULT_COUNT: Final = 10


def assign_folds(
    row_count: int, count: object, folds: str | Codes | None, groups: Codes | None, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Each row's fold, from 1."""
    if isinstance(folds, np.ndarray):
        return _as_given(folds, count)
    method = one_of("folds", folds, (None, "random", "stratified", "grouped", "loo"))
    if groups is None and method in ("stratified", "grouped"):
        raise DataError(f'`folds="{method}"` needs `group`.')
    if groups is not None and method in ("random", "loo"):
        raise DataError(f'`group` has no use with `folds="{method}"`.')
    rows = np.arange(row_count)
    units = rows if groups is None else groups
    if method == "loo" or (method is None and groups is not None):
        return _as_given(units, count)
    count = whole_number("K", _DEFAULT_COUNT if count is None else count, least=2)
    available, what = (units.max() + 1, "groups") if method == "grouped" else (row_count, "rows")
    if count > available:
        raise DataError(f"There are too few {what}, {available:,}, for `K={count}` folds.")
    if method != "stratified":
        return rng.permutation(available)[units] % count + 1
    assigned = np.empty_like(rows)
    assigned[np.lexsort((rng.random(row_count), units))] = rows % count + 1
    return assigned


def _as_given(codes: Codes, count: object) -> NDArray[np.intp]:
    if not codes.any():
        raise DataError("There is only one fold, which would leave no rows to fit.")
    if count not in (None, codes.max() + 1):
        hint = 'Leave `K` out, or share groups among `K` folds with `folds="grouped"`.'
        raise DataError(f"These choices make {codes.max() + 1:,} folds, not `K={count}`.", hint=hint)
    return codes + 1

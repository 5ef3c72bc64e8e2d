"""The levels of grouping columns, covariances between them, and new levels given the fitted ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax.expressions import Name
from stannite.formula.syntax.rows import Rows
from stannite.support.arrays import Floats
from stannite.support.errors import DataError
from stannite.support.wording import quoted
from stannite.tables.factors import MISSING, Factor, Levels, as_factor, label_of, unique_with_codes

UNNAMED_GROUP: Final = "<missing>"
# A share of the largest variance, which allows for a matrix that was rounded for print.
_TOLERANCE: Final = 1e-6


def covariance_factor(name: str, data2: Mapping[str, Any], levels: Sequence[str]) -> NDArray[np.float64]:
    """The Cholesky factor of a matrix in `data2`, for some of the levels that label its rows."""
    place_of, matrix = labelled_covariance(name, data2, levels)
    places = [place_of[level] for level in levels]
    try:
        return np.linalg.cholesky(matrix[np.ix_(places, places)]).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        raise DataError(f"`{name}` must be positive definite.") from None


def labelled_covariance(
    name: str, data2: Mapping[str, Any], levels: Sequence[str]
) -> tuple[dict[str, int], NDArray[np.float64]]:
    """The place of each label, among which `levels` must be, and the whole matrix."""
    given = data2.get(name)
    if not all(hasattr(given, part) for part in ("index", "columns")) or given is None:
        hint = f'Pass `data2={{"{name}": pd.DataFrame(matrix, index=levels, columns=levels)}}`.'
        raise DataError(
            f"`data2` has no matrix `{name}` with the levels as the labels of its rows.", hint=hint
        )
    labels, matrix = list(map(label_of, given.index)), np.asarray(given, dtype=np.float64)
    place_of = {label: place for place, label in enumerate(labels)}
    if absent := [level for level in levels if level not in place_of]:
        raise DataError(f"`{name}` has no row for {quoted(absent)}.", hint=f"Its rows are {quoted(labels)}.")
    columns = list(map(label_of, given.columns))
    if sorted(columns) == sorted(labels) and len(place_of) == len(labels):
        matrix = matrix[:, np.argsort([place_of[column] for column in columns])]
    if matrix.shape != (len(place_of),) * 2 or not np.allclose(matrix, matrix.T):
        raise DataError(f"`{name}` must be a symmetric matrix, with distinct labels for its rows.")
    return place_of, matrix


def union_of_levels(factors: Sequence[Factor]) -> tuple[str, ...]:
    if len(factors) == 1:
        return factors[0].levels
    return tuple(dict.fromkeys(level for factor in factors for level in factor.levels))


def doubt_about_spelling(new_levels: Sequence[str], levels: Sequence[str]) -> str | None:
    """A file's id `007` is text, and a frame that was read from the same file holds the number 7."""

    def bare(level: str) -> str:
        return level.strip().casefold().lstrip("0")

    fitted = {bare(level): level for level in levels} if new_levels else {}
    for level in new_levels:
        if bare(level) in fitted:
            return f'If "{level}" means the fitted "{fitted[bare(level)]}", write it so, as text.'
    return None


def in_table_order(levels: tuple[str, ...], columns: Sequence[Name], rows: Rows) -> tuple[str, ...]:
    """For levels that come from several subsets of the rows."""
    used = set(levels)
    return tuple(level for level in group_factor(columns, rows.whole or rows).levels if level in used)


def codes_among(levels: tuple[str, ...], factor: Factor) -> NDArray[np.int32]:
    return factor.codes if factor.levels is levels else factor.recoded(Levels(levels), name="").codes


def group_factor(columns: Sequence[Name], rows: Rows) -> Factor:
    """Each row's group. Those of `a:b` are the combinations that occur, labelled `a_b`."""
    factors = [_label_missing(as_factor(rows.labels(name))).without_unused_levels() for name in columns]
    if len(factors) == 1:
        return factors[0]
    combined = reduce(_cross, factors)
    labels = list(combined.levels)
    if rows.is_new and any(label.count("_") >= len(columns) for label in labels):
        fitted = [
            _label_missing(as_factor(rows.evaluator.training.table.columns[name.name])) for name in columns
        ]
        labels = list(map("_".join, _combinations(factors) | _combinations(fitted)))
    if len(set(labels)) < len(labels):
        label = Counter(labels).most_common(1)[0][0]
        raise DataError(
            f'Two different groups of `{":".join(name.name for name in columns)}` would both be called "{label}".',
            hint="Their labels are joined by `_`; use another character inside the labels.",
        )
    return combined.sorted()


def _combinations(factors: Sequence[Factor]) -> set[tuple[str, ...]]:
    rows = np.unique(reduce(_cross, factors).codes, return_index=True)[1]
    return {tuple(factor.levels[factor.codes[row]] for factor in factors) for row in rows.tolist()}


def _label_missing(factor: Factor) -> Factor:
    """Only new data can lack a group; such rows share one new level."""
    if factor.codes.min() != MISSING:
        return factor
    codes = np.where(factor.codes == MISSING, len(factor.levels), factor.codes).astype(np.int32)
    return Factor(codes, (*factor.levels, UNNAMED_GROUP))


def _cross(outer: Factor, inner: Factor) -> Factor:
    pairs, codes = unique_with_codes(outer.codes.astype(np.int64) * len(inner.levels) + inner.codes)
    firsts, seconds = (places.tolist() for places in np.divmod(pairs, len(inner.levels)))
    labels = (
        f"{outer.levels[first]}_{inner.levels[second]}" for first, second in zip(firsts, seconds, strict=True)
    )
    return Factor(codes, tuple(labels))


class Relatives(NamedTuple):
    """The new levels that the matrix has, as `known` marks them.

    Their effects are `regression` times those of the fitted levels, plus `factor` times an independent effect for
    each of `sources`. `typical_sd` is that of a level about which the matrix says nothing.
    """

    known: NDArray[np.bool_]
    regression: Floats
    factor: Floats
    sources: list[str]
    typical_sd: float


def relatives(
    name: str, data2: Mapping[str, Any], levels: Sequence[str], fitted_factor: Floats, new: Sequence[str]
) -> Relatives:
    """The factor is that of all the matrix's other levels, so that separate calls draw from one joint law."""
    from scipy.linalg import lapack, solve_triangular

    place_of, matrix = labelled_covariance(name, data2, levels)
    fitted = [place_of[level] for level in levels]
    among_fitted = matrix[np.ix_(fitted, fitted)]
    variances = np.diagonal(among_fitted)
    tolerance, typical_sd = _TOLERANCE * variances.max(), float(np.sqrt(variances.mean()))
    if np.abs(among_fitted - fitted_factor @ fitted_factor.T).max() > tolerance:
        raise DataError(f"`{name}` in `newdata2` must have the fit's covariances between the fitted levels.")
    known = np.array([label in place_of for label in new])
    if not known.any():
        return Relatives(known, np.empty((0, len(levels))), np.empty((0, 0)), [], typical_sd)
    labels = sorted(place_of.keys() - set(levels))
    others, among_others = (
        [place_of[label] for label in labels],
        {label: at for at, label in enumerate(labels)},
    )
    wanted = [among_others[label] for label in new if label in place_of]
    cross = solve_triangular(fitted_factor, matrix[np.ix_(fitted, others)], lower=True)
    remainder = matrix[np.ix_(others, others)] - cross.T @ cross
    # Pivoting allows for a level that the others determine, as an identical twin is.
    lower, pivots, rank, _ = lapack.dpstrf(remainder, _TOLERANCE * tolerance, lower=1)
    factor = np.tril(lower[:, :rank])[np.argsort(pivots)[wanted]]
    if np.abs(factor @ factor.T - remainder[np.ix_(wanted, wanted)]).max() > tolerance:
        raise DataError(f"`{name}` must be positive semidefinite, with its new levels too.")
    regression = solve_triangular(fitted_factor, cross[:, wanted], lower=True, trans="T").T
    used = np.flatnonzero(factor.any(axis=0))
    return Relatives(known, regression, factor[:, used], [labels[at] for at in pivots[used] - 1], typical_sd)

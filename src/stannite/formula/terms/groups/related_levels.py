"""New levels under `gr(cov=)`: their law, given the fitted levels."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats
from stannite.errors import DataError
from stannite.formula.terms.groups.levels import labelled_covariance

# A share of the largest variance, which allows for a matrix that was rounded for print.
_TOLERANCE: Final = 1e-6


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

"""The numerics of Gaussian processes: covariance functions, their spectral densities, and distances between points."""

import math
from collections.abc import Callable
from functools import partial
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.support.arrays import Floats

JITTER: Final = 1e-12
# Keeps the solve for new points stable, as a share of the process's variance.
_NUGGET: Final = 1e-10

CORRELATIONS: Final[dict[str, Callable[[Floats], Floats]]] = {
    "exp_quad": lambda r: np.exp(-0.5 * r**2),
    "matern52": lambda r: (1 + math.sqrt(5) * r + 5 / 3 * r**2) * np.exp(-math.sqrt(5) * r),
    "matern32": lambda r: (1 + math.sqrt(3) * r) * np.exp(-math.sqrt(3) * r),
    "exponential": lambda r: np.exp(-r),
}
# The derivative of a correlation over r, and the same of that. The exponential one has none at zero.
DERIVATIVES: Final[dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]]] = {
    "exp_quad": (lambda r: -np.exp(-0.5 * r**2), lambda r: np.exp(-0.5 * r**2)),
    "matern52": (
        lambda r: -5 / 3 * (1 + math.sqrt(5) * r) * np.exp(-math.sqrt(5) * r),
        lambda r: 25 / 3 * np.exp(-math.sqrt(5) * r),
    ),
    "matern32": (
        lambda r: -3 * np.exp(-math.sqrt(3) * r),
        lambda r: 3 * math.sqrt(3) * np.exp(-math.sqrt(3) * r) / np.maximum(r, 1e-300),
    ),
}
_TWICE_SMOOTHNESS: Final = {"matern52": 5, "matern32": 3, "exponential": 1}
_TAIL: Final = 0.01
_SHORTEST_SHARE: Final = 0.01
_BLOCK_ROWS: Final = 512
_POINTS_FOR_A_COLUMN: Final = 12  # with more columns, LAPACK is quicker on the whole matrix


def spectrum_function(kernel: str) -> str:
    """Rasmussen and Williams (2006), section 4.2.1. The root is taken inside, where it cannot underflow."""
    if kernel in _TWICE_SMOOTHNESS:
        twice = _TWICE_SMOOTHNESS[kernel]
        constant = (
            f"{twice}^{twice / 2} * (4 * pi())^(D / 2) * tgamma({twice / 2} + D / 2) / tgamma({twice / 2})"
        )
        decay = f"-({twice} + D) / 4 * log({twice} + squared_frequencies * square(lscale))"
    else:
        constant, decay = "(2 * pi())^(D / 2)", "-0.25 * (squared_frequencies * square(lscale))"
    return f"""// The square root of the spectral density, for a process with unit variance.
vector root_spectrum_{kernel}(matrix squared_frequencies, vector lscale) {{
  real D = rows(lscale);
  real constant = {constant};
  return sqrt(constant * prod(lscale)) * exp({decay});
}}"""


def draw_at(
    wanted: Floats,
    known: Floats,
    values: Floats,
    kernel: str,
    sd: float,
    lscale: Floats,
    noise: Floats,
    axis: int | None = None,
) -> Floats:
    """A joint draw of the process at new points, or of its derivative along an `axis` there.

    It is given the `values` at the known points, and `noise` for each new one.
    """
    from scipy.linalg import cholesky, solve_triangular

    correlation = partial(_correlation, kernel, lscale, axis)
    among_known = correlation(known, known, 0) + (_NUGGET + JITTER / sd**2) * np.eye(len(known))
    factor, order = cholesky(among_known, lower=True), int(axis is not None)
    cross = solve_triangular(factor, correlation(known, wanted, order), lower=True)
    drawn = cross.T @ solve_triangular(factor, values, lower=True)
    root, pivots = _root_of_remainder(
        lambda first, second: correlation(first, second, 2 * order), wanted, cross
    )
    return np.asarray(drawn + sd * root @ noise[pivots])


def _root_of_remainder(
    correlation: Callable[[Floats, Floats], Floats], points: Floats, cross: Floats
) -> tuple[Floats, NDArray[np.intp]]:
    """A Cholesky factor of the correlations less `cross' cross`, and the point of each of its columns.

    Close points make that matrix singular, so the factorization pivots and stops early. Among many points of a
    smooth process it stops so soon that only a few of the matrix's columns are worth computing.
    """
    from scipy.linalg import lapack

    variance, pivots = correlation(points[:1], points[:1])[0, 0], list[int]()
    most = len(points) // _POINTS_FOR_A_COLUMN if len(points) > _BLOCK_ROWS else 0
    columns, left = (
        np.empty((1, len(points))),
        variance - np.einsum("kn,kn->n", cross, cross),
    )
    for rank in range(most):
        if left[pivot := int(left.argmax())] <= _NUGGET * variance:
            return columns[:rank].T, np.array(pivots, np.intp)
        if rank == len(columns):
            columns = np.concatenate([columns, np.empty_like(columns)])
        explained = cross[:, pivot] @ cross + columns[:rank, pivot] @ columns[:rank]
        columns[rank] = (correlation(points[[pivot]], points)[0] - explained) / np.sqrt(left[pivot])
        left -= columns[rank] ** 2
        pivots.append(pivot)
    factor, order, rank, _ = lapack.dpstrf(
        correlation(points, points) - cross.T @ cross, _NUGGET * variance, lower=1
    )
    return np.tril(factor[:, :rank])[np.argsort(order)], order[:rank] - 1


def _correlation(
    kernel: str, lscale: Floats, axis: int | None, first: Floats, second: Floats, order: int
) -> Floats:
    """With `order` 1 it is differentiated along the `axis` at the second points, and with 2 at both."""
    from scipy.spatial.distance import cdist

    product = np.ones((len(first), len(second)))
    for at, scale in enumerate(lscale):
        own = slice(None) if len(lscale) == 1 else slice(at, at + 1)
        r = cdist(first[:, own], second[:, own]) / scale
        if not order or (len(lscale) > 1 and at != axis):
            product *= CORRELATIONS[kernel](r)
            continue
        gaps, (slope, curvature) = (second[:, axis] - first[:, axis, None]) / scale, DERIVATIVES[kernel]
        product *= slope(r) * gaps / scale if order == 1 else -(slope(r) + curvature(r) * gaps**2) / scale**2
    return product


def distinct_points(points: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """In the order of their first appearance, and the place of each row among them."""
    order = np.lexsort(points.T)
    starts = np.ones(len(points), dtype=bool)
    starts[1:] = np.diff(points[order], axis=0).any(axis=1)
    firsts = order[starts]
    places = np.empty(len(points), dtype=np.intp)
    places[order] = np.argsort(np.argsort(firsts))[np.cumsum(starts) - 1]
    return points[np.sort(firsts)], places


def diameter(points: Floats) -> float:
    """The greatest distance. Points are tried from the rim inwards, until none that is left can matter."""
    from scipy.spatial.distance import cdist

    radii = np.linalg.norm(points - (points.min(axis=0) + points.max(axis=0)) / 2, axis=1)
    order = np.argsort(-radii)
    points, radii = points[order], radii[order]
    longest = float(np.linalg.norm(points - points[0], axis=1).max())
    for first in range(0, len(points), _BLOCK_ROWS):
        for second in range(first, len(points), _BLOCK_ROWS):
            if radii[first] + radii[second] <= longest:
                break
            distances = cdist(points[first : first + _BLOCK_ROWS], points[second : second + _BLOCK_ROWS])
            longest = max(longest, float(distances.max()))
    return longest


def length_scale_prior(points: Floats) -> tuple[float, float] | None:
    """The inverse gamma with 1% of its mass below the least distance and 1% above the greatest.

    The least counts as at least 1% of the greatest. There is no such prior if the two are equal.
    """
    from scipy.optimize import brentq
    from scipy.spatial import KDTree
    from scipy.special import gammainccinv, gammaincinv

    longest = diameter(points)
    shortest = floor = _SHORTEST_SHARE * longest
    # A few rows of many usually settle it.
    for some in (points[: 8 * _BLOCK_ROWS], points):
        distinct = np.unique(some, axis=0)
        shortest = max(floor, float(KDTree(distinct).query(distinct, k=2)[0][:, 1].min()))
        if shortest == floor:
            break
    if not 0 < 1.01 * shortest < longest:
        return None
    shape = brentq(lambda a: gammainccinv(a, _TAIL) / gammaincinv(a, _TAIL) - longest / shortest, 1, 1e6)
    scale = float(shortest * gammainccinv(shape, _TAIL))
    return round(shape, 6), round(scale, 6) if scale > 1e-3 else scale

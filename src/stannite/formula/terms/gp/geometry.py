"""What a Gaussian process learns from the distances between its points."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats

_TAIL: Final = 0.01
_SHORTEST_SHARE: Final = 0.01
_BLOCK_ROWS: Final = 512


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

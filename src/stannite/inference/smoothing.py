"""Pareto smoothing of importance ratios (Vehtari et al., 2024), for many rows at once.

ArviZ gives the same numbers, and is the tests' reference. It works one row at a time, in Python.
"""

from typing import Final, NamedTuple

import numpy as np

from stannite.support.arrays import Floats

_SHORTEST_TAIL: Final = 5
# The estimated shape is drawn towards this one, as if by so many more draws.
_PRIOR_SHAPE: Final = 0.5
_PRIOR_DRAWS: Final = 10
_LEAST_LOG: Final = 0.01
_GREATEST_LOG: Final = 700


class Tails(NamedTuple):
    """A shape is NaN where the ratios are equal, and infinite where they are too spread to fit. Those stay as given."""

    log_ratios: Floats
    shapes: Floats


def tail_length(draw_count: int, r_eff: float) -> int:
    return max(_SHORTEST_TAIL, int(min(draw_count / 5, 3 * np.sqrt(draw_count / r_eff))))


def smoothed_tails(largest: Floats) -> Tails:
    """Each row of `largest` has the log ratio just below its tail, and then the tail's, rising to 0."""
    tails, length = largest[:, 1:], largest.shape[1] - 1
    with np.errstate(all="ignore"):
        cutoffs = np.exp(largest[:, :1])
        shapes, scales = _generalized_pareto(np.exp(tails) - cutoffs)
        shapes = (length * shapes + _PRIOR_DRAWS * _PRIOR_SHAPE) / (length + _PRIOR_DRAWS)
        exponentials = -np.log1p(-(np.arange(length) + 0.5) / length)
        quantiles = np.where(shapes == 0, exponentials, np.expm1(shapes * exponentials) / shapes)
        smoothed = np.minimum(np.log(cutoffs + scales * quantiles), 0)
    is_flat = tails[:, :1] == 0
    is_fitted = np.isfinite(shapes) & (scales > 0) & ~is_flat
    shapes = np.where(is_fitted, shapes, np.where(is_flat, np.nan, np.inf))
    return Tails(np.where(is_fitted, smoothed, tails), shapes[:, 0])


def _generalized_pareto(excesses: Floats) -> tuple[Floats, Floats]:
    """Columns of shapes and scales for sorted rows, by Zhang and Stephens (2009).

    Their θ, which is -shape / scale, is averaged over a grid with the weights of its profile likelihood.
    """
    length = excesses.shape[1]
    size, quartile = 30 + int(np.sqrt(length)), excesses[:, [int(length / 4 + 0.5) - 1]]
    thetas = 1 / excesses[:, -1:] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)

    shapes = _best_shapes(thetas, excesses)
    profile = length * (np.log(-thetas / shapes) - shapes)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    theta = (weights * thetas).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    shapes = np.log1p(-theta * excesses).mean(axis=1, keepdims=True)
    return shapes, -shapes / theta


def _best_shapes(thetas: Floats, excesses: Floats) -> Floats:
    """For each θ, the mean of log(1 - θ x). One logarithm of a product serves, unless that overflows or is near 1."""
    factors = np.ascontiguousarray(excesses.T)[:, np.newaxis] * np.ascontiguousarray(-thetas.T)
    factors += 1
    sums = np.log(factors.prod(axis=0)).T
    rows, places = np.nonzero(~((np.abs(sums) > _LEAST_LOG) & (np.abs(sums) < _GREATEST_LOG)))
    sums[rows, places] = np.log1p(-thetas[rows, places, np.newaxis] * excesses[rows]).sum(axis=1)
    return np.asarray(sums / excesses.shape[1])

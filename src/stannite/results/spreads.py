"""Centers, spreads and quantiles of draws."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.results.draws import Scalars
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

MAD_TO_SD: Final = 1.4826
_DRAWS_IN_CACHE: Final = 256
_TRANSFORMS: Final = {"exp": np.exp, "ln": np.log}


def as_transform(given: Any) -> Callable[[Floats], Floats] | None:
    if given is None or callable(given):
        return given
    if not (isinstance(given, str) and given in _TRANSFORMS):
        raise DataError(f"`transform` must be a function such as `np.exp`, or 'exp' or 'ln', not {given!r}.")
    return _TRANSFORMS[given]


def draws_last(draws: NDArray[Any]) -> Floats:
    """A copy in which each quantity's draws lie side by side. In one step, every read would miss the cache."""
    moved = np.moveaxis(draws, 0, -1)
    result = np.empty(moved.shape)
    for start in range(0, len(draws), _DRAWS_IN_CACHE):
        result[..., start : start + _DRAWS_IN_CACHE] = moved[..., start : start + _DRAWS_IN_CACHE]
    return result


def quantile(ordered: Floats, probability: float) -> Floats:
    """R's default rule, along the last axis. It is NaN if any draw is, since those sort last."""
    position = probability * (ordered.shape[-1] - 1)
    low, high = ordered[..., int(position)], ordered[..., int(np.ceil(position))]
    between = np.where(low == high, low, low + (high - low) * (position % 1))
    return np.where(np.isnan(ordered[..., -1]), np.nan, between)


def median_and_mad(ordered: Floats) -> tuple[Floats, Floats]:
    """The median absolute deviation is scaled to equal the sd of a normal."""
    center, count = quantile(ordered, 0.5), ordered.shape[-1]
    deviations = ordered - center[..., np.newaxis]

    def smallest(rank: int) -> Floats:
        """From 0. The nearest draws are neighbours, so no second sort is needed."""
        return np.asarray(np.maximum(-deviations[..., : count - rank], deviations[..., rank:]).min(axis=-1))

    return center, MAD_TO_SD * (smallest((count - 1) // 2) + smallest(count // 2)) / 2


def order_statistics(selection: Sequence[Scalars], prob: float, robust: bool) -> dict[str, Floats]:
    """The columns of a summary: with `robust` the median and the mad, and then the quantiles."""
    probs = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
    names = ["median", "mad"] * robust + [f"q{100 * each:.10g}" for each in probs]
    parts = [np.empty((len(names), 0))]
    for block in (block for scalars in selection for block in scalars.blocks()):
        ordered = np.sort(block.values().reshape(len(block.positions), -1).astype(np.float64))
        with np.errstate(all="ignore"):
            centers = median_and_mad(ordered) if robust else ()
            parts.append(np.array([*centers, *(quantile(ordered, each) for each in probs)]))
    return dict(zip(names, np.concatenate(parts, axis=1), strict=True))


def bandwidth(draws: NDArray[Any]) -> float:
    """Of a normal kernel, by Silverman's rule of thumb, which is R's default."""
    sd, quartiles = draws.std(ddof=1), np.quantile(draws, [0.25, 0.75])
    return float(0.9 * (min(sd, np.ptp(quartiles) / 1.34) or sd) * len(draws) ** -0.2)

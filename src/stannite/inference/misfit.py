"""How far an approximation is from the posterior, by the importance weights of its own draws.

Pareto k says only whether the weights can be trusted. It can be small while they move a parameter a long way.
"""

from typing import Final, NamedTuple

import numpy as np

from stannite.arrays import Floats

_MOST_SHIFT: Final = 0.3  # standard deviations
_MOST_LOG_RATIO: Final = np.log(1.4)
_STANDARD_ERRORS: Final = 3.0
_HIGHEST_USABLE_K: Final = 0.7


class Misfit(NamedTuple):
    """The weighted mean less the plain one in plain sds, and the weighted sd over the plain."""

    coordinate: int
    shift: float
    ratio: float


def worst_misfit(points: Floats, weights: Floats, pareto_k: float | None) -> Misfit | None:
    """None if the weights cannot tell, or no coordinate is off by enough to matter and by more than their noise."""
    sds = points.std(axis=0)
    if pareto_k is None or pareto_k > _HIGHEST_USABLE_K or not sds.all():
        return None
    scores = (points - points.mean(axis=0)) / sds
    shifts = weights @ scores
    scores -= shifts
    squares = np.square(scores, out=scores)
    # The more coordinates, the farther chance takes the worst of them.
    errors = max(_STANDARD_ERRORS, np.sqrt(2 * np.log(20 * len(sds)))) * np.sqrt(weights**2 @ squares)
    ratios = np.sqrt(weights @ squares)
    excess = np.maximum(
        np.abs(shifts) / np.maximum(_MOST_SHIFT, errors),
        np.abs(np.log(ratios)) / np.maximum(_MOST_LOG_RATIO, errors),
    )
    worst = int(excess.argmax())
    return Misfit(worst, float(shifts[worst]), float(ratios[worst])) if excess[worst] > 1 else None

"""Measures what single precision does to the energy differences and gradients that the sampler lives on."""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats
from stannite.compiler import interface

# On the log scale. A smooth error biases the draws, and shows in the gradient's work. One that shows in the energy
# alone is noise on the scale of a float's last digit, and only adds to the integrator's own error of about 0.5.
_ENERGY_TOLERANCE: Final = 0.25  # such noise shortens the step by 8%
_WORK_TOLERANCE: Final = 0.05
# Far from the posterior, differences are huge, and only a part of their size matters.
_PART_TOLERATED_AT_FIRST: Final = 1e-4
_LARGEST_EXACT_INTEGER: Final = 2**24
# Twice as far from the middle, a normal log density is lower by 1.5 for each dimension, on average.
_STRETCH: Final = 2.0
_NEARBY_DROP: Final = 10.0
_NEARBY_DROP_FOR_A_DIMENSION: Final = 2.0


class Evaluations(NamedTuple):
    """With a row for each point."""

    log_density: Floats
    gradient: Floats

    @property
    def finite(self) -> NDArray[np.bool_]:
        return np.isfinite(self.log_density) & np.isfinite(self.gradient).all(axis=1)


def inexact_integers(arrays: Mapping[str, NDArray[Any]]) -> str | None:
    prefix = interface.DATA.format("")
    # What may be a size or an index is let through: those are never rounded.
    most = max([_LARGEST_EXACT_INTEGER, *(values.size for values in arrays.values())])
    for name, values in arrays.items():
        is_integers = name.startswith(prefix) and values.dtype.kind == "i" and values.size
        if is_integers and max(int(values.max()), -int(values.min())) > most:
            return f"`{name.removeprefix(prefix)}` has integers beyond {_LARGEST_EXACT_INTEGER:,}, which it cannot hold"
    return None


def surroundings(draws: Floats) -> Floats:
    """Points beyond the draws, on both sides of them."""
    middle = draws.mean(axis=0)
    return np.vstack([middle + sign * _STRETCH * (draws - middle) for sign in (1, -1)])


def wall(found: Evaluations, exact: Evaluations, least: float) -> str | None:
    """Whether part of the posterior is shut off. The draws cannot show that, since they all lie outside it.

    The evaluations are of their `surroundings`, and `least` is the lowest log density of a draw.
    """
    drop = _NEARBY_DROP + _NEARBY_DROP_FOR_A_DIMENSION * exact.gradient.shape[1]
    lost = exact.finite & ~found.finite & (exact.log_density > least - drop)
    return "it overflows beside the draws, where double precision does not" if lost.any() else None


def disturbance(points: Floats, found: Evaluations, exact: Evaluations, *, settled: bool) -> str | None:
    """What is wrong with `found`, if anything. `settled` points are draws from the posterior."""
    usable = exact.finite & found.finite
    lost = exact.finite & ~usable
    # A start where a narrow number overflows is just passed over, as long as there are others.
    if lost.any() and (settled or not usable.any()):
        return "it overflows where double precision does not"
    if usable.sum() < 2:
        return None
    # Each point is paired with the one before it: a trajectory's ends are about as far apart as two draws.
    moves = points[usable] - np.roll(points[usable], 1, axis=0)

    def changes(each: Evaluations) -> tuple[Floats, Floats]:
        values = each.log_density[usable]
        return values - np.roll(values, 1), (each.gradient[usable] * moves).sum(axis=1)

    what = (
        ("energy differences are off by", _ENERGY_TOLERANCE),
        ("gradients change a trajectory's energy by", _WORK_TOLERANCE),
    )
    for (text, tolerance), ours, right in zip(what, changes(found), changes(exact), strict=True):
        error, size = (float(np.sqrt(np.mean(each**2))) for each in (ours - right, right))
        if not error <= tolerance + (0 if settled else _PART_TOLERATED_AT_FIRST * size):
            return f"{text} {error:.2g}"
    return None

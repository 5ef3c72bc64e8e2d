"""Measures what single precision does to the energy differences and gradients that the sampler lives on."""

from collections.abc import Callable, Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.backends.devices import Precision
from stannite.backends.machine import Arrays
from stannite.compiler import interface
from stannite.runtime.evaluation import Evaluations, MachinePool
from stannite.support.arrays import Floats
from stannite.support.errors import SamplingError

# On the log scale. A smooth error biases the draws, and shows in the gradient's work. One that shows in the energy
# alone is noise on the scale of a float's last digit, and only adds to the integrator's own error of about 0.5.
_ENERGY_TOLERANCE: Final = 0.25  # such noise shortens the step by 8%
_WORK_TOLERANCE: Final = 0.05
# Far from the posterior, differences are huge, and only a part of their size matters.
_PART_TOLERATED_AT_FIRST: Final = 1e-4
# A chain on its way needs only to tell up from down. Noise that held it back would be as large as its moves.
_PART_TOLERATED_ON_THE_WAY: Final = 1e-2
# A chain counts as on its way if its log density varies so many times as much as a normal's at equilibrium.
_SPREAD_ON_THE_WAY: Final = 100.0
_LARGEST_EXACT_INTEGER: Final = 2**24
# Twice as far from the middle, a normal log density is lower by 1.5 for each dimension, on average.
_STRETCH: Final = 2.0
_FIRST_RADII: Final = (0.1, 0.1, 0.5, 0.5, 2.0, 2.0)
_DRAWS_CHECKED: Final = 12
_NEARBY_DROP: Final = 10.0
_NEARBY_DROP_FOR_A_DIMENSION: Final = 2.0


def doubt_at_first(
    narrow: MachinePool,
    exact: Callable[[Floats], Evaluations],
    arrays: Arrays,
    dim: int,
    precision: Precision,
) -> str | None:
    """What is wrong with the narrow numbers, if anything, as far as the data and a few random points tell."""
    if precision is Precision.SINGLE and (doubt := inexact_integers(arrays)):
        return doubt
    uniform = np.random.default_rng(0).uniform(-1, 1, (len(_FIRST_RADII), dim))
    points = uniform * np.array(_FIRST_RADII)[:, np.newaxis]
    return disturbance(points, narrow.evaluate(points), exact(points), _PART_TOLERATED_AT_FIRST)


def doubt_at_draws(
    narrow: MachinePool, exact: Callable[[Floats], Evaluations], draws: Floats, *, settled: bool
) -> str | None:
    points = draws[np.unique(np.linspace(0, len(draws) - 1, _DRAWS_CHECKED, dtype=int))]
    right = exact(points)
    doubt = disturbance(points, narrow.evaluate(points), right, 0.0 if settled else _part_in_warmup(right))
    if doubt or not settled:
        return doubt
    beyond = surroundings(points)
    try:
        return wall(narrow.evaluate(beyond), exact(beyond), right.log_density.min())
    except SamplingError:  # the program's `fatal_error`, at a point that the sampler never went to
        return None


def _part_in_warmup(exact: Evaluations) -> float:
    """Later checks judge the posterior itself, which the draws of a distant chain say nothing about."""
    values, dim = exact.log_density[exact.finite], exact.gradient.shape[1]
    is_on_the_way = len(values) and np.ptp(values) > _SPREAD_ON_THE_WAY * np.sqrt(dim / 2)
    return _PART_TOLERATED_ON_THE_WAY if is_on_the_way else _PART_TOLERATED_AT_FIRST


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


def disturbance(points: Floats, found: Evaluations, exact: Evaluations, part: float) -> str | None:
    """What is wrong with `found`, if anything. It may be off by a `part` of its size, which is 0 in the posterior."""
    usable = exact.finite & found.finite
    lost = exact.finite & ~usable
    # A start where a narrow number overflows is just passed over, as long as there are others.
    if lost.any() and (not part or not usable.any()):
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
        if not error <= tolerance + (part * size if part else 0):
            return f"{text} {error:.2g}"
    return None

"""Finds each coordinate's scale from a few dozen gradients, and goes on optimizing in those units.

A quasi-Newton method sees no rise along a coordinate whose scale is many powers of ten above another's, and stops.
"""

from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from stannite.inference.optimize.maximize import Optimum, Point, Termination
from stannite.inference.optimize.searches import Evaluate, Evaluation, Search
from stannite.support.arrays import Floats

_ROUNDS: Final = 24
_PROBES: Final = 4
_STEP: Final = 1e-3  # scales
_MOST_CHANGE: Final = 1e3
_SETTLED_CHANGE: Final = 3.0
_EVEN_ENOUGH: Final = 1e3
_RESTARTS: Final = 4
_LEAST_GAIN: Final = 1e-4


def scales_at(point: Point) -> Search[Floats]:
    """In these units each row of the Hessian has about unit length (Ruiz's equilibration, with random probes)."""
    rng, scales = np.random.default_rng(0), np.ones_like(point.position)
    for _ in range(_ROUNDS):
        lp, gradients = yield point.position + _STEP * scales * rng.standard_normal((_PROBES, len(scales)))
        if not np.isfinite(lp).all():
            scales = scales / _MOST_CHANGE
            continue
        lengths = np.sqrt(np.mean(((gradients - point.gradient) * scales / _STEP) ** 2, axis=0))
        change = np.clip(lengths**-0.5, 1 / _MOST_CHANGE, _MOST_CHANGE)
        scales = scales * change
        if np.abs(np.log(change)).max() < np.log(_SETTLED_CHANGE):
            break
    return scales


def _are_even(scales: Floats) -> bool:
    return bool(max(scales.max(), 1) < _EVEN_ENOUGH * scales.min())


class Units(NamedTuple):
    """For an algorithm that works on points divided by `scales`."""

    scales: Floats

    def of(self, evaluate: Evaluate) -> Evaluate:
        def in_units(points: Floats) -> tuple[Floats, Floats]:
            lp, gradients = evaluate(points * self.scales)
            return lp, gradients * self.scales

        return in_units


def units_at(position: Floats) -> Search[Units]:
    """They are all 1 unless the scales there are uneven."""
    lp, gradients = yield position[np.newaxis]
    scales = yield from scales_at(Point(position, float(lp[0]), gradients[0]))
    return Units(np.ones_like(scales) if _are_even(scales) else scales)


def maximize_rescaled(
    optimum: Optimum, maximize_from: Callable[[Floats], Search[Optimum]]
) -> Search[Optimum]:
    """`optimum`, unless its scales are uneven and a search in their units goes higher."""
    for _ in range(_RESTARTS if optimum.termination is not Termination.OUT_OF_ITERATIONS else 0):
        scales = yield from scales_at(optimum.point)
        if _are_even(scales):
            break
        further = yield from _in_units(maximize_from(np.zeros_like(scales)), optimum.point.position, scales)
        if Termination.CONVERGED not in (further.termination, optimum.termination):
            break
        if not further.point.lp > optimum.point.lp + _LEAST_GAIN:
            break
        optimum = further._replace(iterations=optimum.iterations + further.iterations)
    return optimum


def _in_units(search: Search[Optimum], origin: Floats, scales: Floats) -> Search[Optimum]:
    try:
        steps = next(search)
        while True:
            lp, gradients = yield origin + scales * steps
            steps = search.send(Evaluation(lp, gradients * scales))
    except StopIteration as end:
        optimum: Optimum = end.value
    position, lp_there, gradient = optimum.point
    return optimum._replace(point=Point(origin + scales * position, lp_there, gradient / scales))

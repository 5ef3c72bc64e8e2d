"""Finds a mode with a quasi-Newton or Newton method.

SciPy's optimizers cannot back away from a point that the model rejects, nor share launches between paths.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import Enum
from typing import Final, NamedTuple

import numpy as np

from stannite.inference.optimize.curvature import Curvature
from stannite.inference.optimize.searches import Search
from stannite.support.arguments import positive_number
from stannite.support.arrays import Floats

_EPSILON: Final = float(np.finfo(np.float64).eps)
# The weak Wolfe conditions, which unlike the strong ones can be met at a kink (Lewis and Overton 2013).
_LEAST_RISE: Final = 1e-4
_MOST_SLOPE: Final = 0.9
_MOST_TRIALS: Final = 60
_GROWTH: Final = 4.0
_HIDDEN_RISE: Final = 1e-5
_NOISE: Final = 1e3  # roundings of the log density, within which only the slope can judge a step
_RISE_NEAR_A_POLE: Final = 0.01  # where steps shrink to nothing, yet each promises as much as the last
_LONGEST_FIRST_STEP: Final = 1.0


@dataclass(frozen=True, kw_only=True)
class Tolerances:
    """With Stan's names and defaults. The relative ones are in units of the machine epsilon."""

    init_alpha: float = 1e-3  # the first step tried, as a multiple of the gradient
    tol_obj: float = 1e-12
    tol_rel_obj: float = 1e4
    tol_grad: float = 1e-8
    tol_rel_grad: float = 1e7
    tol_param: float = 1e-8

    def __post_init__(self) -> None:
        for field in fields(self):
            positive_number(field.name, getattr(self, field.name), or_zero=field.name != "init_alpha")


class Point(NamedTuple):
    position: Floats
    lp: float
    gradient: Floats


class Termination(Enum):
    CONVERGED = "converged"
    OUT_OF_ITERATIONS = "out of iterations"
    STUCK = "stuck"  # the line along the gradient has no higher point, or no end of them


class Optimum(NamedTuple):
    point: Point
    termination: Termination
    iterations: int


def maximize(
    start: Floats,
    curvature: Curvature,
    tolerances: Tolerances,
    iterations: int,
    visit: Callable[[Point, Point], Search[None]] | None = None,
) -> Search[Optimum]:
    """`visit` gets both ends of each step."""
    here = yield from _point_at(start)
    direction, confirming = None, False
    for iteration in range(iterations):
        if np.linalg.norm(here.gradient) <= tolerances.tol_grad:
            return Optimum(here, Termination.CONVERGED, iteration)
        there, levelled = (here, False) if direction is None else (yield from _line_search(here, direction))
        if there is here:
            length = min(tolerances.init_alpha, _LONGEST_FIRST_STEP / np.abs(here.gradient).max())
            there, levelled = yield from _line_search(here, length * here.gradient)
            found = levelled or there is not here
            if confirming and found and _is_slight(here, there, tolerances, tolerances.tol_rel_grad):
                return Optimum(here, Termination.CONVERGED, iteration)
            curvature.forget()
        if there is here:
            # A solver's error can hide the last of the rise.
            arrived = levelled and direction is not None and abs(direction @ here.gradient) < _HIDDEN_RISE
            return Optimum(here, Termination.CONVERGED if arrived else Termination.STUCK, iteration)
        if levelled:
            step, fall = there.position - here.position, here.gradient - there.gradient
            yield from curvature.learn(there.position, step, fall)
        if visit:
            yield from visit(here, there)
        direction = curvature.direction(there.gradient)
        # A step that was cut short by a rejection is small, yet says nothing of being near a mode.
        confirming = levelled and _seems_converged(here, there, direction, tolerances)
        # Curvature learnt far away makes steps small too, so a search along the gradient has the last word.
        here, direction = there, None if confirming else direction
    return Optimum(here, Termination.OUT_OF_ITERATIONS, iterations)


def _point_at(position: Floats) -> Search[Point]:
    lp, gradients = yield position[np.newaxis]
    return Point(position, float(lp[0]), gradients[0])


def _rounding(point: Point) -> float:
    return _EPSILON * max(abs(point.lp), 1)


def _is_slight(before: Point, after: Point, tolerances: Tolerances, roundings: float = 0) -> bool:
    least = max(tolerances.tol_obj, max(tolerances.tol_rel_obj, roundings) * _rounding(after))
    step = after.position - before.position
    is_short = np.linalg.norm(step) < tolerances.tol_param and step @ before.gradient < _RISE_NEAR_A_POLE
    return bool(after.lp - before.lp <= least or is_short)


def _seems_converged(before: Point, after: Point, direction: Floats | None, tolerances: Tolerances) -> bool:
    promised = math.inf if direction is None else abs(direction @ after.gradient)
    return _is_slight(before, after, tolerances) or bool(
        promised < tolerances.tol_rel_grad * _rounding(after)
    )


def _line_search(start: Point, direction: Floats) -> Search[tuple[Point, bool]]:
    """A higher point, or `start` if the line has none or no end of them, and whether the slope levels off there."""
    slope = float(direction @ start.gradient)
    best, short, long, length = start, 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIALS if 0 < slope < math.inf else 0):
        trial = yield from _point_at(start.position + length * direction)
        if trial.lp < start.lp + _LEAST_RISE * length * slope - _NOISE * _rounding(start):
            long = length
        elif direction @ trial.gradient <= _MOST_SLOPE * slope:
            return trial, True
        else:
            best, short = trial, length
        if long == math.inf:
            length *= _GROWTH
        elif short:
            length = (short + long) / 2
        else:
            # The top of the parabola through both ends, which is at 0 after a rejection.
            top = 0.5 * slope * length / (slope * length + start.lp - trial.lp)
            length *= min(max(0.1, top), 0.5)
    if long == math.inf or not short:
        return start, False
    # With no rise anywhere in the bracket, the slope is lost in the noise of the density.
    return (best, False) if best.lp > start.lp else (start, True)

"""Finds a mode with a quasi-Newton or Newton method.

SciPy's optimizers cannot back away from a point that the model rejects, nor share launches between paths.
A quasi-Newton method sees no rise along a coordinate whose scale is many powers of ten above another's, and stops.
So each coordinate's scale is then found from a few dozen gradients, and the search goes on in those units.
In an estimate of curvature, a `step` is a change of position, and its `fall` is by how much the gradient fell over it.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import Enum
from typing import Final, NamedTuple, Protocol

import numpy as np

from stannite.backends import memory
from stannite.inference.optimize.searches import Evaluate, Evaluation, Search
from stannite.support.arguments import positive_number
from stannite.support.arrays import Floats
from stannite.support.errors import SamplingError

_LARGEST_DENSE: Final = 20_000  # factoring takes minutes
_MATRICES_AT_ONCE: Final = 5
_DIFFERENCE_STEP: Final = 1e-5
_SMALLEST_EIGENVALUE: Final = 1e-10  # of a matrix with a unit diagonal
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
_ROUNDS: Final = 24
_PROBES: Final = 4
_STEP: Final = 1e-3  # scales
_MOST_CHANGE: Final = 1e3
_SETTLED_CHANGE: Final = 3.0
_EVEN_ENOUGH: Final = 1e3
_RESTARTS: Final = 4
_LEAST_GAIN: Final = 1e-4


class Curvature(Protocol):
    def learn(self, position: Floats, step: Floats, fall: Floats) -> Search[None]:
        """After a step that ended at `position`, and whose product with its fall is positive."""

    def forget(self) -> None: ...

    def direction(self, gradient: Floats) -> Floats | None:
        """None while nothing has been learnt."""


class LimitedMemory:
    """L-BFGS, by the two-loop recursion (Nocedal 1980)."""

    def __init__(self, history_size: int) -> None:
        self.pairs: deque[tuple[Floats, Floats]] = deque(maxlen=history_size)

    def learn(self, position: Floats, step: Floats, fall: Floats) -> Search[None]:
        self.pairs.append((step, fall))
        yield from ()

    def forget(self) -> None:
        self.pairs.clear()

    def direction(self, gradient: Floats) -> Floats | None:
        if not self.pairs:
            return None
        direction, weights = gradient.copy(), []
        for step, fall in reversed(self.pairs):
            weights.append(step @ direction / (step @ fall))
            direction -= weights[-1] * fall
        step, fall = self.pairs[-1]
        direction *= step @ fall / (fall @ fall)
        for (step, fall), weight in zip(self.pairs, reversed(weights), strict=True):
            direction += (weight - fall @ direction / (step @ fall)) * step
        return direction


class _Dense:
    def __init__(self) -> None:
        self.inverse: Floats | None = None

    def forget(self) -> None:
        self.inverse = None

    def direction(self, gradient: Floats) -> Floats | None:
        return None if self.inverse is None else self.inverse @ gradient


class Bfgs(_Dense):
    def learn(self, position: Floats, step: Floats, fall: Floats) -> Search[None]:
        product = step @ fall
        if self.inverse is None:
            self.inverse = np.eye(len(step)) * (product / (fall @ fall))
        predicted = self.inverse @ fall
        half = np.outer(step / product, (1 + fall @ predicted / product) / 2 * step - predicted)
        self.inverse += half + half.T
        yield from ()


class Newton(_Dense):
    """With the signs of the eigenvalues made positive, so that each step rises even at a saddle."""

    def learn(self, position: Floats, step: Floats, fall: Floats) -> Search[None]:
        precision = yield from minus_hessian(position)
        self.inverse = None
        if np.isfinite(precision).all():
            diagonal = np.abs(np.diag(precision))
            scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
            values, vectors = np.linalg.eigh(precision * np.outer(scales, scales))
            vectors *= scales[:, np.newaxis]
            self.inverse = vectors / np.maximum(np.abs(values), _SMALLEST_EIGENVALUE) @ vectors.T


def minus_hessian(position: Floats, steps: Floats | None = None) -> Search[Floats]:
    """By central differences of gradients. It is NaN where the model rejects one of them."""
    if steps is None:
        steps = _DIFFERENCE_STEP * np.maximum(np.abs(position), 1)
    steps = (position + steps) - position
    above = (yield position + np.diag(steps)).gradients
    below = (yield position - np.diag(steps)).gradients
    slopes = (below - above) / (2 * steps[:, np.newaxis])
    return (slopes + slopes.T) / 2


def require_room_for_a_matrix(dim: int, method: str, instead: str) -> None:
    if dim > _LARGEST_DENSE or _MATRICES_AT_ONCE * 8 * dim**2 > memory.left_bytes():
        raise SamplingError(
            f"{method} needs matrices of {dim:,} rows and columns, which is too large.",
            hint=f"Use {instead}.",
        )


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

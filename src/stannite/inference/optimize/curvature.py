"""Estimates of the inverse of minus the Hessian of the log density, which turn a gradient into a step.

A `step` is a change of position, and its `fall` is by how much the gradient fell over it.
"""

from collections import deque
from typing import Final, Protocol

import numpy as np

from stannite.backends import memory
from stannite.inference.optimize.searches import Search
from stannite.support.arrays import Floats
from stannite.support.errors import SamplingError

_LARGEST_DENSE: Final = 20_000  # factoring takes minutes
_MATRICES_AT_ONCE: Final = 5
_DIFFERENCE_STEP: Final = 1e-5
_SMALLEST_EIGENVALUE: Final = 1e-10  # of a matrix with a unit diagonal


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

"""How much too narrow a mean-field normal is.

Along a ridge it has the conditional spread, and not the marginal. Its draws then never reach the places where their
weights would be large, so among many parameters Pareto k can miss this.
"""

import math
from typing import Final

import numpy as np

from stannite.arrays import Floats
from stannite.inference.normals import Normal, paired_noise
from stannite.inference.searches import Search

_DRAWS: Final = 8  # over which the curvature is averaged
_DIRECTIONS: Final = 30
_STEP: Final = 1e-3  # standard deviations
_EXHAUSTED: Final = 1e-6


def narrowness(normal: Normal, rng: np.random.Generator) -> Search[float]:
    """The greatest ratio that Lanczos's method finds of the sd which the curvature implies to that of `normal`."""
    dim = len(normal.mean)
    points, _ = normal.draws(paired_noise(rng, _DRAWS, dim))
    scales = normal.stretch(np.ones((1, dim)))[0]

    def curvature_along(direction: Floats) -> Search[Floats]:
        step = _STEP * scales * direction
        lp, gradients = yield np.concatenate([points - step, points + step])
        falls = (gradients[:_DRAWS] - gradients[_DRAWS:])[np.isfinite(lp[:_DRAWS] + lp[_DRAWS:])]
        return scales * falls.mean(axis=0) / (2 * _STEP) if len(falls) else direction

    basis, images, direction = np.empty((0, dim)), np.empty((0, dim)), rng.standard_normal(dim)
    while len(basis) < min(dim, _DIRECTIONS) and (length := np.linalg.norm(direction)) > _EXHAUSTED:
        basis = np.vstack([basis, direction / length])
        direction = yield from curvature_along(basis[-1])
        images = np.vstack([images, direction])
        for _ in range(2):  # once leaves rounding errors that grow
            direction = direction - (basis @ direction) @ basis
    projected = basis @ images.T
    least = np.linalg.eigvalsh((projected + projected.T) / 2)[0]
    return 1 / math.sqrt(least) if least > 0 else math.inf

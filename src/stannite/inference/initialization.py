"""Finds a point for each chain at which the log density and its gradient are finite."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.inference.density import Density
from stannite.inference.settings import Settings

_TRIES: Final = 100  # as in Stan


def initial_points(density: Density, settings: Settings) -> NDArray[np.float64]:
    """A chain's point depends on the seed and on its id, not on the other chains."""
    generators = [np.random.default_rng([chain_id, 0, settings.seed]) for chain_id in settings.ids]
    points = np.empty((settings.chains, density.dim))
    pending = np.arange(settings.chains)
    for attempt in range(_TRIES):
        for chain in pending.tolist():
            random = settings.init_radius * generators[chain].uniform(-1, 1, density.dim)
            point = density.initial_point(chain, random)
            if attempt and np.array_equal(point, points[chain], equal_nan=True):
                raise density.explain_failure(point)  # chance has no part in it
            points[chain] = point
        lp, gradients = density.evaluate(points[pending])
        pending = pending[~(np.isfinite(lp) & np.isfinite(gradients).all(axis=1))]
        if not pending.size:
            return points
    raise density.explain_failure(points[pending[0]])

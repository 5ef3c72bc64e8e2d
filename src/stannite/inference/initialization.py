"""Finds a point for each chain at which the log density and its gradient are finite."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.inference.density import Density, Evaluate
from stannite.inference.settings import Settings

_TRIES: Final = 100  # as in Stan
# Below this a chain may never climb out, since rounding swamps the energy. It takes the best of a few tries.
_HOPELESS_LP: Final = -1e12
_TRIES_IF_HOPELESS: Final = 20


def chain_generator(settings: Settings, chain_id: int) -> np.random.Generator:
    return np.random.default_rng([chain_id, 0, settings.seed])


def initial_points(
    density: Density,
    settings: Settings,
    inits: Sequence[Mapping[str, NDArray[Any]]] = (),
    evaluate: Evaluate | None = None,
) -> NDArray[np.float64]:
    """A chain's point depends on the seed and on its id, not on the other chains, unless it follows one."""
    generators = [chain_generator(settings, chain_id) for chain_id in settings.ids]
    tried, best = np.empty((2, settings.chains, density.dim))
    best_lp = np.full(settings.chains, -np.inf)
    pending = leaders = np.arange(0, settings.chains, settings.chains // settings.starts)
    for attempt in range(_TRIES):
        for chain in pending.tolist():
            random = settings.init_radius * generators[chain].uniform(-1, 1, density.dim)
            point = density.initial_point(inits[chain] if inits else {}, random)
            left_to_chance = not attempt or not np.array_equal(point, tried[chain], equal_nan=True)
            if not left_to_chance and best_lp[chain] == -np.inf:
                raise density.explain_failure(point)
            tried[chain] = point
        lp, gradients = (evaluate or density.evaluate)(tried[pending])
        better = np.isfinite(lp) & np.isfinite(gradients).all(axis=1) & (lp > best_lp[pending])
        best[pending[better]], best_lp[pending[better]] = tried[pending[better]], lp[better]
        pending = leaders[best_lp[leaders] <= (_HOPELESS_LP if attempt < _TRIES_IF_HOPELESS else -np.inf)]
        if not pending.size:
            return np.repeat(best[leaders], settings.chains // settings.starts, axis=0)
    raise density.explain_failure(tried[pending[0]])

"""Normal approximations on the unconstrained scale, and importance weights that judge their draws."""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from stannite.arrays import Floats
from stannite.inference.searches import Search
from stannite.inference.smoothing import smoothed_tails, tail_length

_FEWEST_FOR_A_TAIL: Final = 25
_LEAST_OTHER_WEIGHT: Final = 0.1
_ALIKE: Final = 1e-3  # log weights this close to their mean have no tail to fit


class Normal(NamedTuple):
    """`stretch` maps rows of standard normals to deviations from `mean`, and `log_volume` is its log determinant."""

    mean: Floats
    stretch: Callable[[Floats], Floats]
    log_volume: float

    def draws(self, noise: Floats) -> tuple[Floats, Floats]:
        """Points, and their log densities under the approximation."""
        constant = self.log_volume + 0.5 * len(self.mean) * math.log(2 * math.pi)
        return self.mean + self.stretch(noise), -0.5 * (noise**2).sum(axis=1) - constant

    def elbo(self, noise: Floats) -> Search[float]:
        """Over the draws that the model accepts; -inf if those are fewer than half."""
        points, lp_approx = self.draws(noise)
        gaps = (yield points).lp - lp_approx
        valid = np.isfinite(gaps)
        return float(gaps[valid].mean() + np.log(valid.mean())) if valid.mean() >= 0.5 else -math.inf


def paired_noise(rng: np.random.Generator, count: int, dim: int) -> Floats:
    """Each row comes with its negative, which takes the term that is linear in the noise out of an ELBO."""
    half = rng.standard_normal((-(-count // 2), dim))
    return np.concatenate([half, -half])[:count]


def smoothed_weights(log_ratios: Floats) -> tuple[Floats, float | None]:
    """Weights that sum to 1, and their Pareto k if they have a tail to fit (Vehtari et al. 2024)."""
    log_weights, pareto_k = log_ratios - log_ratios.max(), None
    if len(log_ratios) >= _FEWEST_FOR_A_TAIL and -log_weights.mean() > _ALIKE:
        largest = np.argsort(log_weights)[-1 - tail_length(len(log_weights), r_eff=1.0) :]
        (smoothed,), (shape,) = smoothed_tails(log_weights[np.newaxis, largest])
        # Where one weight outweighs all the rest, the tail underflows and its fit means nothing.
        lopsided = shape < 1 and np.exp(log_weights).sum() < 1 + _LEAST_OTHER_WEIGHT
        pareto_k = None if np.isnan(shape) else math.inf if lopsided else float(shape)
        log_weights[largest[1:]] = smoothed
    weights = np.exp(log_weights)
    return weights / weights.sum(), pareto_k

"""Normal approximations on the unconstrained scale."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stannite.inference.optimize.searches import Search
from stannite.support.arrays import Floats


class Normal(NamedTuple):
    """`scale` maps rows of standard normals to deviations from `mean`, and `log_volume` is its log determinant."""

    mean: Floats
    scale: Callable[[Floats], Floats]
    log_volume: float

    def draws(self, noise: Floats) -> tuple[Floats, Floats]:
        """Points, and their log densities under the approximation."""
        constant = self.log_volume + 0.5 * len(self.mean) * math.log(2 * math.pi)
        return self.mean + self.scale(noise), -0.5 * (noise**2).sum(axis=1) - constant

    def times(self, scales: Floats) -> "Normal":
        """The law of its draws multiplied by `scales`."""
        log_volume = self.log_volume + float(np.log(scales).sum())
        return Normal(self.mean * scales, lambda noise: self.scale(noise) * scales, log_volume)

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

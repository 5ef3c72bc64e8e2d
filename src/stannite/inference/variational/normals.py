"""Normal approximations on the unconstrained scale, and Laplace's, which has the log density's curvature at a mode."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple

import numpy as np

from stannite.inference.optimize.maximize import Newton, Point, Tolerances, maximize, minus_hessian, scales_at
from stannite.inference.optimize.searches import Search
from stannite.support.arrays import Floats
from stannite.support.errors import SamplingError

_STEP_IN_SDS: Final = 1e-3
# The share of a parameter's curvature that the others leave unexplained. Less is the error of differences.
_LEAST_OWN_CURVATURE: Final = 1e-10
_NEAR_A_MODE: Final = 0.1  # standard deviations
_NEWTON_STEPS: Final = 200
# On a narrow ridge a short step says nothing, so only the rise that Newton's method promises ends its search.
_BY_PROMISE_ALONE: Final = Tolerances(tol_obj=0, tol_rel_obj=0, tol_param=0)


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


def normal_near(optimum: Floats) -> Search[tuple[Normal, float]]:
    """As `normal_at`, but Newton's method goes on from where an optimizer stopped short of the mode."""
    with suppress(SamplingError):
        normal, distance = yield from normal_at(optimum)
        if distance < _NEAR_A_MODE:
            return normal, distance
    higher = yield from maximize(optimum, Newton(), _BY_PROMISE_ALONE, _NEWTON_STEPS)
    return (yield from normal_at(higher.point.position))


def normal_at(mode: Floats) -> Search[tuple[Normal, float]]:
    """The normal, and the length in its standard deviations of a Newton step from `mode`."""
    lp, (gradient,) = yield mode[np.newaxis]
    if not np.isfinite(lp[0]):
        raise SamplingError(
            "The log density or its gradient is not finite at `mode`.",
            hint="Find the mode with the same model and data. It must not lie on a bound.",
        )
    # A first pass finds each parameter's scale, so that the steps of the second suit it.
    diagonal = np.diag((yield from minus_hessian(mode)))
    if not (diagonal > 0).all():  # its steps may have been too long for some
        scales = yield from scales_at(Point(mode, float(lp[0]), gradient))
        diagonal = np.diag((yield from minus_hessian(mode, _STEP_IN_SDS * scales)))
    if (diagonal > 0).all():
        precision = yield from minus_hessian(mode, _STEP_IN_SDS / np.sqrt(diagonal))
        if (factor := _cholesky(precision)) is not None:
            inverse = np.linalg.inv(factor)
            normal = Normal(mode, lambda noise: noise @ inverse, -float(np.log(np.diag(factor)).sum()))
            return normal, float(np.linalg.norm(inverse @ gradient))
    raise SamplingError(
        "The log density does not curve downwards in every direction at the mode, so no normal matches it.",
        hint="Give each parameter a proper prior, check that the data tell them apart, or use `sample`.",
    )


def _cholesky(precision: Floats) -> Floats | None:
    try:
        factor = np.linalg.cholesky(precision).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        return None
    return factor if (np.diag(factor) ** 2 > _LEAST_OWN_CURVATURE * np.diag(precision)).all() else None

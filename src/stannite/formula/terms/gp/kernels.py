"""Covariance functions: as numbers for prediction, and as spectral densities in Stan."""

import math
from collections.abc import Callable
from typing import Final

import numpy as np

from stannite.arrays import Floats

JITTER: Final = 1e-12
# Keeps the solve for new points stable, as a share of the process's variance.
_NUGGET: Final = 1e-10

CORRELATIONS: Final[dict[str, Callable[[Floats], Floats]]] = {
    "exp_quad": lambda r: np.exp(-0.5 * r**2),
    "matern52": lambda r: (1 + math.sqrt(5) * r + 5 / 3 * r**2) * np.exp(-math.sqrt(5) * r),
    "matern32": lambda r: (1 + math.sqrt(3) * r) * np.exp(-math.sqrt(3) * r),
    "exponential": lambda r: np.exp(-r),
}
_TWICE_SMOOTHNESS: Final = {"matern52": 5, "matern32": 3, "exponential": 1}


def spectrum_function(kernel: str) -> str:
    """Rasmussen and Williams (2006), section 4.2.1. The root is taken inside, where it cannot underflow."""
    if kernel in _TWICE_SMOOTHNESS:
        twice = _TWICE_SMOOTHNESS[kernel]
        constant = (
            f"{twice}^{twice / 2} * (4 * pi())^(D / 2) * tgamma({twice / 2} + D / 2) / tgamma({twice / 2})"
        )
        decay = f"-({twice} + D) / 4 * log({twice} + squared_frequencies * square(lscale))"
    else:
        constant, decay = "(2 * pi())^(D / 2)", "-0.25 * (squared_frequencies * square(lscale))"
    return f"""// The square root of the spectral density, for a process with unit variance.
vector root_spectrum_{kernel}(matrix squared_frequencies, vector lscale) {{
  real D = rows(lscale);
  real constant = {constant};
  return sqrt(constant * prod(lscale)) * exp({decay});
}}"""


def draw_at(
    wanted: Floats, known: Floats, values: Floats, kernel: str, sd: float, lscale: Floats, noise: Floats
) -> Floats:
    """A joint draw of the process at new points, given its `values` at the known ones, and `noise` for each new one."""
    from scipy.linalg import cholesky, lapack, solve_triangular

    def correlation(first: Floats, second: Floats) -> Floats:
        from scipy.spatial.distance import cdist

        axes = [slice(None)] if len(lscale) == 1 else [slice(axis, axis + 1) for axis in range(len(lscale))]
        distances = (cdist(first[:, axis], second[:, axis]) for axis in axes)
        return np.asarray(
            math.prod(CORRELATIONS[kernel](r / scale) for r, scale in zip(distances, lscale, strict=True))
        )

    factor = cholesky(correlation(known, known) + (_NUGGET + JITTER / sd**2) * np.eye(len(known)), lower=True)
    cross = solve_triangular(factor, correlation(known, wanted), lower=True)
    drawn = cross.T @ solve_triangular(factor, values, lower=True)
    # Close points make what remains singular, so the factorization pivots and stops early.
    remainder, pivots, rank, _ = lapack.dpstrf(
        correlation(wanted, wanted) - cross.T @ cross, _NUGGET, lower=1
    )
    drawn[pivots - 1] += sd * np.tril(remainder[:, :rank]) @ noise[pivots[:rank] - 1]
    return np.asarray(drawn)

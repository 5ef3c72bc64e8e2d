"""An inverse metric as the host holds it: a scale for each parameter, and a low-rank correction."""

from collections.abc import Sequence
from typing import Final, NamedTuple, Self

import numpy as np

from stannite.inference.settings import Metric, Settings
from stannite.support.arrays import Floats
from stannite.support.blas_threads import blas_limited_to
from stannite.support.errors import SamplingError
from stannite.support.wording import argument

# The sampler subtracts a direction's share from the identity's, so a smaller variance would be lost to rounding.
SMALLEST_VARIANCE: Final = 1e-12
LARGEST_REPORTED_MATRIX: Final = 256
_ASYMMETRY: Final = 1e-5  # of a correlation: files often keep only six digits


class InverseMetric(NamedTuple):
    """S (I + Uᵀ (diag(root_eigenvalues²) − I) U) S, where S is diag(scales) and U has the rows `eigenvectors`."""

    scales: Floats
    eigenvectors: Floats  # orthonormal
    root_eigenvalues: Floats

    @classmethod
    def of_scales(cls, scales: Floats) -> Self:
        return cls(scales, np.empty((0, len(scales))), np.empty(0))

    @classmethod
    def of_matrix(cls, matrix: Floats) -> Self:
        scales = np.sqrt(matrix.diagonal())
        variances, vectors = np.linalg.eigh(matrix / np.outer(scales, scales))
        return cls(scales, vectors.T, np.sqrt(np.maximum(variances, SMALLEST_VARIANCE)))

    @property
    def rank(self) -> int:
        return len(self.root_eigenvalues)

    def diagonal(self) -> Floats:
        return self.scales**2 * (1 + (self.root_eigenvalues**2 - 1) @ self.eigenvectors**2)

    def matrix(self) -> Floats:
        excess = (self.eigenvectors.T * (self.root_eigenvalues**2 - 1)) @ self.eigenvectors
        return np.outer(self.scales, self.scales) * (np.eye(len(self.scales)) + (excess + excess.T) / 2)


def as_arrays(metrics: Sequence[InverseMetric]) -> Floats:
    """A matrix for each chain, or its diagonal if that is all there is, or if it would dwarf what was learnt."""
    rank, dim = max(each.rank for each in metrics), len(metrics[0].scales)
    whole = rank == dim or (rank and dim <= LARGEST_REPORTED_MATRIX)
    return np.array([each.matrix() if whole else each.diagonal() for each in metrics])


def initial_metrics(settings: Settings, dim: int) -> list[InverseMetric]:
    """One for each chain. With as many chains as parameters, the metric's name says what a square table is."""
    try:
        given = np.asarray(np.ones(dim) if settings.inv_metric is None else settings.inv_metric, float)
        by_chain = settings.chains == dim and settings.metric is not Metric.COVARIANCE
        dense = given.ndim == 3 or (given.shape == (dim, dim) and not by_chain)
        tables = np.broadcast_to(given, (settings.chains, *[dim] * (1 + dense)))
        diagonals = tables.diagonal(axis1=1, axis2=2) if dense else tables
        usable = (
            np.isfinite(given).all()
            and (diagonals > 0).all()
            and given.shape[-1 - dense :] == tables.shape[1:]
        )
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise SamplingError(
            f"`inv_metric` must hold {dim} positive numbers, one for each unconstrained parameter, or a "
            f"{dim} by {dim} covariance matrix, or one of those for each chain."
        )
    if not dense:
        return [InverseMetric.of_scales(np.sqrt(each)) for each in tables]
    if settings.metric not in (Metric.LOW_RANK, Metric.COVARIANCE):
        raise SamplingError(
            f'`inv_metric` is a matrix, but `metric="{settings.metric}"` is diagonal.',
            hint=f"Use {argument('metric', 'dense_e')}.",
        )
    with blas_limited_to(1):  # its rounding depends on its threads
        return [_checked(given)] * settings.chains if given.ndim == 2 else [_checked(each) for each in tables]


def _checked(matrix: Floats) -> InverseMetric:
    metric = InverseMetric.of_matrix(matrix)
    asymmetry = np.abs(matrix - matrix.T) / np.outer(metric.scales, metric.scales)
    if asymmetry.max() > _ASYMMETRY or metric.root_eigenvalues.min() <= np.sqrt(SMALLEST_VARIANCE):
        raise SamplingError("`inv_metric` must be symmetric and positive definite.")
    return metric

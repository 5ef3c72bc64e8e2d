"""The constraints on whole vectors and matrices, as maps from unconstrained values."""

from typing import Final

from stannite.language.tree import ConstraintKind
from stannite.library.transforms import factors, sums, vectors
from stannite.library.transforms.base import Transform

TRANSFORMS: Final[dict[ConstraintKind, Transform]] = {
    ConstraintKind.UNIT_VECTOR: vectors.UnitVector(),
    ConstraintKind.ORDERED: vectors.Ordered(positive=False),
    ConstraintKind.POSITIVE_ORDERED: vectors.Ordered(positive=True),
    ConstraintKind.SIMPLEX: sums.Simplex(),
    ConstraintKind.SUM_TO_ZERO_VECTOR: sums.SumToZeroVector(),
    ConstraintKind.SUM_TO_ZERO_MATRIX: sums.SumToZeroMatrix(),
    ConstraintKind.ROW_STOCHASTIC_MATRIX: sums.StochasticMatrix(by_rows=True),
    ConstraintKind.COLUMN_STOCHASTIC_MATRIX: sums.StochasticMatrix(by_rows=False),
    ConstraintKind.CHOLESKY_FACTOR_CORR: factors.CorrelationFactor(),
    ConstraintKind.CHOLESKY_FACTOR_COV: factors.CovarianceFactor(),
    ConstraintKind.CORR_MATRIX: factors.CorrelationMatrix(),
    ConstraintKind.COV_MATRIX: factors.CovarianceMatrix(),
}

"""A quick and rough fit of a linear predictor's population and group terms, by least squares."""

from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from stannite.arrays import Floats
from stannite.formula.terms.groups.effects import GroupEffects
from stannite.formula.terms.predictors import Predictor

FEWEST_DEGREES_OF_FREEDOM: Final = 10
_SWEEPS: Final = 3
_MOST_COLUMNS: Final = 200
_ROWS_FOR_SLOPES: Final = 20_000


def level_products(term: GroupEffects, weights: Floats) -> Floats:
    """`(levels, columns, columns)`: each level's weighted sums of products of the term's columns."""
    columns, count = term.columns, len(term.block.grouping.levels)
    products = np.empty((count, len(columns), len(columns)))
    for row, column in enumerate(columns):
        weighted = weights * column
        for place, other in enumerate(columns[: row + 1]):
            sums = np.bincount(term.levels, weighted * other, count)
            products[:, row, place] = products[:, place, row] = sums
    return products


class Fitted(NamedTuple):
    """`variance` is that of the residuals, or 0 if too few rows are left over to tell.

    `signals` has, for each column of a group term, the mean square of its effects over their standard errors.
    """

    variance: float
    signals: dict[GroupEffects, Floats]


class LeastSquares:
    """Special terms are left out, and so are the population's slopes if they are many."""

    def __init__(self, values: Floats, weights: Floats, predictor: Predictor) -> None:
        population = predictor.population
        assert population is not None
        self._values, self._weights = values, weights
        self._terms = [term for term in predictor.terms if isinstance(term, GroupEffects) and term.is_plain]
        has_slopes = 0 < len(population.design.column_names) <= _MOST_COLUMNS
        self._matrix = (
            population.matrix(population.context.rows) if has_slopes else np.empty((len(values), 0))
        )
        self._sample = np.flatnonzero(weights)
        if len(self._sample) > _ROWS_FOR_SLOPES:
            self._sample = np.random.default_rng(0).choice(self._sample, _ROWS_FOR_SLOPES, replace=False)
        sampled = self._matrix[self._sample]
        self._centered = sampled - sampled.mean(axis=0)
        self._inverse = _pseudo_inverse(self._centered.T @ self._centered)

    def by_slopes(self, values: Floats) -> Floats:
        """What the population's slopes alone make of some values."""
        return self._matrix @ (self._inverse @ (values[self._sample] @ self._centered))

    @cached_property
    def fitted(self) -> Fitted:
        """Each sweep fits the terms in turn to what the others have left."""
        weights, residuals = self._weights, self._values.copy()
        row_count = np.count_nonzero(weights)
        freedom, steps = row_count - 1 - self._matrix.shape[1], []
        for term in self._terms:
            inverse = _pseudo_inverse(products := level_products(term, weights))
            freedom -= round(float(np.vdot(inverse, products)))
            steps.append((term, term.columns, inverse, np.zeros(inverse.shape[:2])))
        if freedom < FEWEST_DEGREES_OF_FREEDOM:
            return Fitted(0.0, {})
        for _ in range(_SWEEPS):
            residuals -= self.by_slopes(residuals)
            residuals -= np.average(residuals, weights=weights)
            for term, columns, inverse, effects in steps:
                weighted = weights * residuals
                sums = [np.bincount(term.levels, weighted * column, len(inverse)) for column in columns]
                effects += (changes := np.einsum("jkl,lj->jk", inverse, sums))
                for column, change in zip(columns, changes.T, strict=True):
                    residuals -= change[term.levels] * column
        scatter = float(weights @ residuals**2) / freedom
        signals = {}
        for term, _, inverse, effects in steps:
            errors = scatter * np.diagonal(inverse, axis1=1, axis2=2)
            signals[term] = np.divide(effects**2, errors, out=np.ones_like(errors), where=errors > 0).mean(
                axis=0
            )
        return Fitted(scatter * row_count / weights.sum(), signals)


def _pseudo_inverse(products: Floats) -> Floats:
    """Of symmetric matrices, whose columns may be in any units."""
    sizes = np.sqrt(np.diagonal(products, axis1=-2, axis2=-1))
    scales = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    scaling = scales[..., :, None] * scales[..., None, :]
    if products.shape[-1] <= 1:
        return scaling
    return np.linalg.pinv(products * scaling, rcond=1e-10, hermitian=True) * scaling

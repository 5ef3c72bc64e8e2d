"""Roughly how much each row tells about a linear predictor, and so which blocks of group effects are centered.

Only the sampler's speed depends on this Fisher information. A factor of two or three costs little, and too small a
figure is the safer error, so each estimate leans that way. Where in doubt, a block stays non-centered.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula.families.likelihood import Likelihood
from stannite.formula.families.records import Evidence, Layout
from stannite.formula.terms.context import Context
from stannite.formula.terms.groups.blocks import GroupBlock
from stannite.formula.terms.groups.centering import Centering, own_names
from stannite.formula.terms.groups.effects import MOST_CENTERED, GroupEffects
from stannite.formula.terms.predictors import Predictor
from stannite.support.arrays import Floats

Codes = NDArray[np.integer[Any]]

_UNDERSTOOD_ADDITIONS: Final = {"weights", "subset", "index", "trials", "rate", "se", "cens", "thres"}
# Whatever value these are fixed to, the rows' own scatter still tells their precision.
_HARMLESS_IF_FIXED: Final = {"nu", "quantile"}
# A unit of the predictor, in units of the log odds.
_STEEPNESS: Final = {"logit": 1.0, "probit": 1.6, "probit_approx": 1.6, "cloglog": 1.0}
_ON_LINK_SCALE: Final[dict[str, Callable[[Floats], Floats]]] = {
    "identity": np.asarray,
    "log": np.log,
    "logit": lambda share: np.log(share / (1 - share)),
}
_LOG_SCALE_INFORMATION: Final = 2.0
_MOST_BANDS: Final = 20
_FEWEST_ROWS_IN_BAND: Final = 20
FEWEST_DEGREES_OF_FREEDOM: Final = 10
_SWEEPS: Final = 3
_MOST_COLUMNS: Final = 200
_ROWS_FOR_SLOPES: Final = 20_000
_FEWEST_LEVELS: Final = 3
# The precision that the data give the average level, over that of a plausible prior.
_LEAST_GAIN: Final = 0.25
# Keeps the information positive definite, even in single precision, where a level cannot tell its effects apart.
_RIDGE: Final = 1e-6
# Effects whose signals lie between the same two of these keep their order, and so the program its text.
_SIGNAL_GRADES: Final = (4, 16)
# Where columns are more alike than this, as an intercept and an age are, a weak effect does worse after a strong one.
_MOST_CORRELATION: Final = 0.93


class RowInformation:
    """That of one linear predictor. Censored rows count for nothing."""

    def __init__(self, predictor: Predictor, likelihood: Likelihood) -> None:
        self._predictor, self._likelihood = predictor, likelihood
        self._rows, self._link = likelihood.context.rows, predictor.plan.link.name
        self._evidence, self._response = likelihood.family.evidence, likelihood.outcome.read(self._rows)
        self._dpar = predictor.scope.dpar
        if likelihood.family.layout is Layout.UNORDERED and self._evidence and self._dpar:
            # Given the other categories' means, that of one is a log odds.
            self._dpar, self._response = "mu", self._response == likelihood.category_of(self._dpar)

    def given(self, levels: Codes) -> Floats | None:
        """For each row, near the effects of these levels. `None` if there is no telling."""
        if not self._is_understood:
            return None
        link = self._link
        match self._evidence, self._dpar, link:
            case Evidence.RESIDUALS, "mu", _:
                return self._of_residuals()
            case Evidence.RESIDUALS, "sigma", "log" if "se" not in self._likelihood.left.additions:
                return _LOG_SCALE_INFORMATION * self._weights
            case Evidence.COUNTS, "mu", "log":
                return self._weights * self._response
            case Evidence.DISPERSED_COUNTS, "mu", "log":
                return self._of_dispersed_counts(levels)
            case Evidence.EVENTS, "mu", "log":
                return self._weights
            case Evidence.SUCCESSES | Evidence.RANKS, "mu", _ if link in _STEEPNESS:
                return _STEEPNESS[link] ** 2 * self._of_choices(levels)
        return None

    @property
    def plausible_variance(self) -> float:
        """Of the effects on the predictor: 1 under a link, and otherwise that of the response."""
        if self._link != "identity":
            return 1.0
        spread = (self._working - np.average(self._working, weights=self._weights)) ** 2
        return float(np.average(spread + self._addition("se", 0) ** 2, weights=self._weights))

    def signals(self, term: GroupEffects) -> Floats | float:
        """How far each of its effects stands out from noise, for which this is about 1."""
        return self._least_squares.fitted.signals.get(term, 1.0) if self._dpar == "mu" else 1.0

    @cached_property
    def _is_understood(self) -> bool:
        likelihood = self._likelihood
        mean_link = likelihood.family.link_of("mu").name
        return (
            self._evidence is not None
            and (self._evidence is not Evidence.RESIDUALS or mean_link in _ON_LINK_SCALE)
            and likelihood.left.additions.keys() <= _UNDERSTOOD_ADDITIONS
            and likelihood.fixed.keys() <= _HARMLESS_IF_FIXED
            and "disc" not in likelihood.predictors
            and not any(term.is_autocorrelation for term in self._predictor.terms)
            and bool(self._weights.any())
        )

    def _addition(self, name: str, otherwise: float) -> Floats:
        values = self._likelihood.addition(name, self._rows)
        return np.broadcast_to(np.float64(otherwise), self._rows.count) if values is None else values

    @property
    def _offset(self) -> Floats:
        assert self._predictor.population is not None
        return self._predictor.population.offset(self._rows)

    @cached_property
    def _transformed(self) -> Floats:
        """The response on a scale where it is nearly linear in the terms of its mean."""
        family, response = self._likelihood.family, self._response.astype(np.float64)
        with np.errstate(all="ignore"):
            match self._evidence:
                case Evidence.RESIDUALS:
                    link = "log" if family.models_log_of_response else family.link_of("mu").name
                    return _ON_LINK_SCALE[link](response) - self._offset
                case Evidence.COUNTS | Evidence.DISPERSED_COUNTS | Evidence.EVENTS:
                    floor = 0.5 * self._likelihood.is_discrete
                    return np.log((response + floor) / self._addition("denom", 1)) - self._offset
            return response / self._addition("trials", 1)

    @cached_property
    def _weights(self) -> Floats:
        """Those of a hurdle's zeros are 0 too."""
        is_seen = np.isfinite(self._transformed) & (self._addition("cens", 0) == 0)
        return self._addition("weights", 1) * is_seen.astype(np.float64)

    @cached_property
    def _working(self) -> Floats:
        return np.where(self._weights > 0, self._transformed, 0)

    @cached_property
    def _least_squares(self) -> "LeastSquares":
        return LeastSquares(self._working, self._weights, self._predictor)

    def _share(self, amounts: NDArray[Any], sizes: NDArray[Any] | float, levels: Codes) -> Floats:
        """For each level, its amount over its size."""
        amount, size = (np.bincount(levels, self._weights * values) for values in (amounts, sizes))
        return np.divide(amount, size, out=np.zeros(len(size)), where=size > 0)

    def _of_residuals(self) -> Floats | None:
        left, known = self._likelihood.left, self._addition("se", 0) ** 2
        if "se" in left.additions and ("se", "sigma") not in left.flags:
            return self._weights / known
        variance = _rounded(self._least_squares.fitted.variance)
        return self._weights / np.maximum(known, variance) if variance else None

    def _of_dispersed_counts(self, levels: Codes) -> Floats | None:
        """All that varies within a level, beyond a Poisson's share, is taken for dispersion."""
        weights, offset = self._weights, self._offset
        exposure = self._addition("denom", 1) * np.exp(np.maximum(offset - offset.max(), -100))
        mean = exposure * self._share(self._response, exposure, levels)[levels]
        freedom = 1 - exposure / np.maximum(np.bincount(levels, weights * exposure)[levels], exposure)
        squares = weights @ (freedom * mean**2)
        if weights @ freedom < FEWEST_DEGREES_OF_FREEDOM or not squares:
            return None
        excess = weights @ ((self._response - mean) ** 2 - freedom * mean)
        return weights * mean / (1 + _rounded(max(excess, 0) / squares) * mean)

    def _of_choices(self, levels: Codes) -> Floats:
        """A row tells little if its level, or its predictors, leave no doubt about the outcome."""
        return self._weights * self._addition("trials", 1) * self._doubt(levels)[levels] * self._doubt_left

    @cached_property
    def _doubt_left(self) -> Floats | float:
        """The share of it among rows of which the slopes predict about the same."""
        predicted, count = self._least_squares.by_slopes(self._working), self._rows.count
        band_count = min(_MOST_BANDS, count // _FEWEST_ROWS_IN_BAND + 1)
        edges = np.quantile(predicted[:: count // 10_000 + 1], np.arange(1, band_count) / band_count)
        bands, (overall,) = np.searchsorted(edges, predicted), self._doubt(np.zeros(count, np.intp))
        return self._doubt(bands)[bands] / overall if overall > 0 else 0.0

    def _doubt(self, levels: Codes) -> Floats:
        """For each level, the information on a logistic variable from seeing which interval it is in."""
        if self._evidence is Evidence.SUCCESSES:
            chance = self._share(self._response, self._addition("trials", 1), levels)
            return chance * (1 - chance)
        shares = (self._share(self._response == rank, 1, levels) for rank in np.unique(self._response))
        return np.add.reduce([share * (1 - share**2) / 3 for share in shares])


def _rounded(value: float) -> float:
    """So that a model's data do not depend on the last bits of a machine's linear algebra."""
    return float(f"{value:.2g}")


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
    """A rough fit of a predictor. Special terms are left out, and so are the population's slopes if they are many."""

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


def center_where_informed(
    blocks: Sequence[GroupBlock],
    predictors: Sequence[Predictor],
    user_names: set[str],
    may_overrule_data: bool,
) -> None:
    by_scope = {predictor.scope: predictor for predictor in predictors}
    of_rows = cache(lambda context: RowInformation(by_scope[context.scope], context.likelihood))

    def choose(block: GroupBlock) -> dict[str, Any] | None:
        is_free = user_names.isdisjoint(own_names(block.number)) and not may_overrule_data
        with suppress(FloatingPointError, np.linalg.LinAlgError), np.errstate(over="raise", invalid="raise"):
            return _assess(block, of_rows) if is_free and _is_ordinary(block) else None
        return None  # the numbers are too vast to square

    for block in blocks:
        # Draws of `z` mean something only with these very numbers, so saved and pooled fits keep them.
        key = f"centering of block {block.number}, {len(block.grouping.levels)} by {block.size}"
        if chosen := block.parts[0].context.learn(key, partial(choose, block), is_basis=True):
            block.centering = Centering(block, **chosen)


def _is_ordinary(block: GroupBlock) -> bool:
    options = block.parts[0].term.grouping
    is_special = options.cov or options.by or options.prior_weights or options.is_student
    return not is_special and block.size <= MOST_CENTERED and len(block.grouping.levels) >= _FEWEST_LEVELS


def _assess(block: GroupBlock, of_rows: Callable[[Context], RowInformation]) -> dict[str, Any] | None:
    """The fields of a `Centering`. Effects about which nothing is known get no information."""
    count, size = len(block.grouping.levels), block.size
    information, signals, gain = np.zeros((count, size, size)), np.ones(size), 0.0
    for part in block.parts:
        if not part.is_plain or (each_row := of_rows(part.context).given(part.levels)) is None:
            continue
        places = slice(part.start, part.start + len(part.design.coefficient_names))
        information[:, places, places] = level_products(part, each_row)
        gain = max(gain, of_rows(part.context).plausible_variance * each_row.sum() / count)
        if block.correlated:
            signals[places] = of_rows(part.context).signals(part)
    if not (gain > _LEAST_GAIN and np.isfinite(information).all()):
        return None
    grades = np.digitize(signals, _SIGNAL_GRADES) * (not _is_collinear(information.sum(axis=0)))
    order = np.argsort(-grades, kind="stable")
    return {"information": information * (1 + _RIDGE * np.eye(size) * (size > 1)), "order": order.tolist()}


def _is_collinear(products: Floats) -> bool:
    sizes = np.sqrt(np.diagonal(products))
    return bool((np.abs(np.triu(products, k=1)) > _MOST_CORRELATION * np.outer(sizes, sizes)).any())

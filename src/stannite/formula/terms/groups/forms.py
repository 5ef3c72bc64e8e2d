"""Which blocks of group effects are centered. Where in doubt, they stay non-centered."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Final

import numpy as np

from stannite.formula.terms.context import Context
from stannite.formula.terms.groups.blocks import GroupBlock
from stannite.formula.terms.groups.centering import Centering, own_names
from stannite.formula.terms.groups.effects import MOST_CENTERED
from stannite.formula.terms.groups.information import RowInformation, level_products
from stannite.formula.terms.predictors import Predictor
from stannite.support.arrays import Floats

_FEWEST_LEVELS: Final = 3
# The precision that the data give the average level, over that of a plausible prior.
_LEAST_GAIN: Final = 0.25
# Keeps the information positive definite, even in single precision, where a level cannot tell its effects apart.
_RIDGE: Final = 1e-6
# Effects whose signals lie between the same two of these keep their order, and so the program its text.
_SIGNAL_GRADES: Final = (4, 16)
# Where columns are more alike than this, as an intercept and an age are, a weak effect does worse after a strong one.
_MOST_CORRELATION: Final = 0.93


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

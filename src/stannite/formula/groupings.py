"""Grouping factors: one index vector each, however many terms use it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Final

import numpy as np

from stannite.errors import DataError
from stannite.formula.factors import MISSING, Factor, as_factor, unique_with_codes
from stannite.formula.table import Table

NEW_LEVEL: Final = -1
UNNAMED_GROUP: Final = "<missing>"


@dataclass(frozen=True, slots=True, eq=False)
class Grouping:
    number: int
    columns: tuple[str, ...]
    levels: tuple[str, ...] = field(repr=False)

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def index_name(self) -> str:
        return f"group_{self.number}"

    @property
    def count_name(self) -> str:
        return f"N_group_{self.number}"


def group_factor(columns: Sequence[str], table: Table) -> Factor:
    """Each row's group. Those of `a:b` are the combinations that occur, labelled `a_b`."""
    factors = [_label_missing(as_factor(table.columns[name])).without_unused_levels() for name in columns]
    if len(factors) == 1:
        return factors[0]
    combined = reduce(_cross, factors)
    if len(set(combined.levels)) < len(combined.levels):
        label = Counter(combined.levels).most_common(1)[0][0]
        raise DataError(
            f'Two different groups of `{":".join(columns)}` would both be called "{label}".',
            hint="Their labels are joined by `_`; use another character inside the labels.",
        )
    return combined.sorted()


def _label_missing(factor: Factor) -> Factor:
    """Only new data can lack a group; such rows share one new level."""
    if factor.codes.min() != MISSING:
        return factor
    codes = np.where(factor.codes == MISSING, len(factor.levels), factor.codes).astype(np.int32)
    return Factor(codes, (*factor.levels, UNNAMED_GROUP))


def _cross(outer: Factor, inner: Factor) -> Factor:
    pairs, codes = unique_with_codes(outer.codes.astype(np.int64) * len(inner.levels) + inner.codes)
    firsts, seconds = (places.tolist() for places in np.divmod(pairs, len(inner.levels)))
    labels = (
        f"{outer.levels[first]}_{inner.levels[second]}" for first, second in zip(firsts, seconds, strict=True)
    )
    return Factor(codes, tuple(labels))

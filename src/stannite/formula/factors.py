"""Categorical columns: integer codes into a tuple of labels."""

import unicodedata
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError, Span
from stannite.formula.wording import quoted

MISSING: Final = -1

# Unicode collation puts these, in this order, before all digits and letters.
_PUNCTUATION: Final = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_COLLATION_WEIGHTS: Final = str.maketrans(_PUNCTUATION, "".join(map(chr, range(1, len(_PUNCTUATION) + 1))))


@dataclass(frozen=True, slots=True)
class Levels:
    labels: tuple[str, ...]
    ordered: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Factor:
    """`numbers` holds each level's value where a file's ids, read as text, are all numbers."""

    codes: NDArray[np.int32]
    levels: tuple[str, ...]
    ordered: bool = False
    numbers: NDArray[np.float64] | None = None

    def without_unused_levels(self) -> "Factor":
        used = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        return self if used.all() else self.with_levels_at(np.flatnonzero(used))

    def with_levels_at(self, places: NDArray[np.intp]) -> "Factor":
        """Keep the levels at `places`, in that order; other rows become missing."""
        new_codes = np.full(len(self.levels) + 1, MISSING, dtype=np.int32)
        new_codes[places] = np.arange(len(places))
        return replace(
            self,
            codes=new_codes[self.codes],
            levels=tuple(self.levels[place] for place in places.tolist()),
            numbers=None if self.numbers is None else self.numbers[places],
        )

    def sorted(self) -> "Factor":
        """Ids that are numbers go by value, and other text alphabetically whatever its case."""
        keys = list(map(collation_key, self.levels))
        places = np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)
        if self.numbers is not None:
            places = places[np.argsort(self.numbers[places], kind="stable")]
        return self.with_levels_at(places)

    def recoded(self, levels: Levels, name: str, span: Span | None = None) -> "Factor":
        """The same labels as codes into `levels`, which must hold every label in use."""
        used = self.without_unused_levels()
        place_of = {label: place for place, label in enumerate(levels.labels)}
        if unknown := [label for label in used.levels if label not in place_of]:
            message = f"`{name}` holds {quoted(unknown)}, but its levels are {quoted(levels.labels)}."
            raise DataError(message, span)
        new_codes = np.array([*(place_of[label] for label in used.levels), MISSING], dtype=np.int32)
        return Factor(new_codes[used.codes], levels.labels, levels.ordered)


def as_factor(column: Factor | NDArray[Any]) -> Factor:
    """Numbers become labels in increasing order, and NaN a missing value."""
    if isinstance(column, Factor):
        return column
    if column.dtype == np.bool_:
        return Factor(column.astype(np.int32), ("FALSE", "TRUE"))
    values, codes = unique_with_codes(column)
    if values.dtype.kind != "f":
        return Factor(codes, tuple(map(str, values.tolist())))
    factor = Factor(codes, tuple(map(label_of, values.tolist())))
    if len(set(factor.levels)) < len(values):
        # Numbers that agree to 15 digits print alike, so they are one level.
        distinct = Levels(tuple(dict.fromkeys(factor.levels)))
        factor = factor.recoded(distinct, name="")
    return factor.with_levels_at(np.arange(len(factor.levels) - 1)) if np.isnan(values).any() else factor


def unique_with_codes(column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    if column.dtype.kind == "i" and len(column) and int(column.max()) - int(column.min()) < 4 * len(column):
        # Dense ids need no sort.
        shifted = column.astype(np.int64, copy=False) - int(column.min())
        present = np.bincount(shifted) > 0
        return np.flatnonzero(present) + int(column.min()), (np.cumsum(present, dtype=np.int32) - 1)[shifted]
    values, codes = np.unique(column, return_inverse=True)
    return values, codes.astype(np.int32)


def label_of(value: object) -> str:
    """The label of a level, alike for `7`, `7.0` and `"7"`."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else f"{value:.15g}"
    return str(value)


def collation_key(label: str) -> str:
    """As R sorts in most locales: letters before case and accents, and lower case first."""
    letters = label.casefold()
    if not letters.isascii():
        letters = "".join(c for c in unicodedata.normalize("NFD", letters) if not unicodedata.combining(c))
    return f"{letters.translate(_COLLATION_WEIGHTS)}\0{label.swapcase()}"

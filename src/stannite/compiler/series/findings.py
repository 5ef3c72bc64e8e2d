"""What the data show of a loop, and the tables that follow from it. This runs on the host, once an inspector has.

The *findings* say which form of the code suits the data, and hold for any data that give the same ones.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.backends.machine import Arrays

_FEWEST_SERIES: Final = 4  # as long as the longest: with fewer, lanes and work-items would only be slower
_LONGEST_SERIES: Final = 256  # beyond this, a scan is quicker where there is one
_SORTED_TOGETHER: Final = 256  # series, by length, so that neighbouring lanes end together
_MOST_WASTE: Final = 8  # times the memory that is used
_SMALL: Final = 64  # elements that any series may have for itself
_LONGEST_NESTED: Final = 64  # iterations of an inner loop that one work-item runs while the others wait


class Table(StrEnum):
    # From the inspector. Those with a number have one for each key, private array or inner loop.
    COUNT = ".count"
    PARENTS = ":parents"
    KEY = ":key"
    KEY_SIZE = ".key size"
    LATEST = ":latest"
    USAGE = ".usage"
    PRIVATE_SIZE = ".private size"
    LENGTH = ":length"
    BASE = ":base"
    SIZE = ".size"
    # For the compiled code.
    SERIES = ".series"
    STARTS = ":starts of series"
    LENGTHS = ":lengths of series"
    ROWS = ":rows by series"
    WRITERS = ":last writers"
    TOTAL = ".total"
    FIRSTS = ":first rows"
    OWNERS = ":owners of rows"

    def of(self, loop: int, number: int = 0) -> str:
        return f"loop{loop}-{number}{self.value}"


class Question(NamedTuple):
    """How many there are of each thing that the inspector tabulates for a loop."""

    linked: bool
    keys: int
    private: int
    spread: list[bool]  # for each length, whether a parallel inner loop has it
    stores: bool  # whether such a loop fills an array that outlives the nest
    bases: int
    sizes: int


class Form(StrEnum):
    SINGLE = "single"  # each iteration is a series
    ADJACENT = "adjacent"
    SCATTERED = "scattered"


class Series(NamedTuple):
    form: Form
    key: int | None  # the one that numbers the series
    long: bool
    inherits: tuple[bool, ...]  # for each private array, whether its value from before the loop is read


class Axis(NamedTuple):
    """The iterations of inner loops of one ragged length, end to end."""

    same_as: int  # the first length that is equal to it
    base: int | None  # one that says where each iteration's part starts
    size: int | None  # one that is equal to the total


class Finding(NamedTuple):
    series: Series | None
    axes: tuple[Axis, ...]  # none, unless the nest is to be flattened


def answer(questions: Sequence[Question], inspected: Arrays) -> tuple[list[Finding], Arrays]:
    """With the tables that code compiled for those findings reads."""
    loops = [_Loop(number, question, inspected) for number, question in enumerate(questions)]
    findings = [loop.finding() for loop in loops]
    return findings, {name: table for loop in loops for name, table in loop.tables.items()}


class _Loop:
    def __init__(self, number: int, question: Question, inspected: Arrays) -> None:
        self.number, self.question, self.inspected = number, question, inspected
        self.count = self._scalar(Table.COUNT)
        self.tables: dict[str, NDArray[Any]] = {}

    def _scalar(self, table: Table, number: int = 0) -> int:
        return max(0, int(self.inspected[table.of(self.number, number)][0]))

    def _column(self, table: Table, number: int = 0) -> NDArray[Any]:
        return self.inspected[table.of(self.number, number)][: self.count]

    def _give(self, table: Table, values: NDArray[Any] | int, number: int = 0) -> None:
        array = np.array([values], np.int64) if isinstance(values, int) else values.astype(np.int32)
        self.tables[table.of(self.number, number)] = array

    def finding(self) -> Finding:
        series = self._series() if self.question.linked else None
        is_parallel = not self.question.linked or (series is not None and series.form is Form.SINGLE)
        return Finding(series, self._axes() if is_parallel else ())

    def _series(self) -> Series | None:
        roots = self._column(Table.PARENTS)
        while not np.array_equal(above := roots[roots], roots):
            roots = above
        _, labels, lengths = np.unique(roots, return_inverse=True, return_counts=True)
        longest, key = lengths.max(initial=1), None
        if longest > 1:
            if self.count < _FEWEST_SERIES * longest or self.count >= 2**31:
                return None
            key = next((k for k in range(self.question.keys) if self._numbers(k, roots, longest)), None)
            labels = _by_length(labels, lengths) if key is None else self._column(Table.KEY, key)
            lengths = np.bincount(labels, minlength=0 if key is None else self._scalar(Table.KEY_SIZE, key))
        inherits = []
        for k in range(self.question.private):
            size = self._scalar(Table.PRIVATE_SIZE, k)
            writes, first_reads = self.inspected[Table.USAGE.of(self.number, k)]
            if size > _SMALL and size * len(lengths) > _MOST_WASTE * writes:
                return None
            latest = self.inspected[Table.LATEST.of(self.number, k)][:size]
            self._give(Table.WRITERS, np.pad(labels, (0, 1), constant_values=-1)[latest], k)
            inherits.append(bool(first_reads))
        form = Form.SINGLE if longest == 1 else self._lay_out(labels, lengths)
        return Series(form, key, bool(longest > _LONGEST_SERIES), tuple(inherits))

    def _numbers(self, key: int, roots: NDArray[Any], longest: int) -> bool:
        """Whether no series has two values of a key, and joining those that share one makes none much longer."""
        values, size = self._column(Table.KEY, key), self._scalar(Table.KEY_SIZE, key)
        return bool(
            0 <= values.min() <= values.max() < size <= self.count
            and np.array_equal(values, values[roots])
            and np.bincount(values).max() <= 2 * longest
        )

    def _lay_out(self, labels: NDArray[Any], lengths: NDArray[Any]) -> Form:
        rows, starts = np.argsort(labels, kind="stable"), np.cumsum(lengths) - lengths
        self._give(Table.SERIES, len(lengths))
        self._give(Table.LENGTHS, lengths)
        if np.count_nonzero(np.diff(labels)) < np.count_nonzero(lengths):
            self._give(Table.STARTS, np.append(rows, 0)[starts])
            return Form.ADJACENT
        self._give(Table.STARTS, starts)
        self._give(Table.ROWS, rows)
        return Form.SCATTERED

    def _axes(self) -> tuple[Axis, ...]:
        question = self.question
        columns = [self._column(Table.LENGTH, k).clip(0) for k in range(len(question.spread))]
        # A nest that passes over the data many times would need more memory flat than the data do.
        most = min(2**31 - 1, 2 * max(map(len, self.inspected.values())))
        if not columns or any(lengths.sum(dtype=float) > most for lengths in columns):
            return ()
        axes = [self._axis(lengths, columns) for lengths in columns]
        if not any(
            spread and (lengths.max(initial=0) > _LONGEST_NESTED or (question.stores and None not in axis))
            for spread, lengths, axis in zip(question.spread, columns, axes, strict=True)
        ):
            return ()
        for k in {axis.same_as for axis in axes}:
            self._give(Table.TOTAL, int(columns[k].sum()), k)
            self._give(Table.FIRSTS, np.cumsum(columns[k]) - columns[k], k)
            self._give(Table.OWNERS, np.repeat(np.arange(self.count), columns[k]), k)
        return tuple(axes)

    def _axis(self, lengths: NDArray[Any], columns: list[NDArray[Any]]) -> Axis:
        firsts, used = np.cumsum(lengths) - lengths, lengths > 0
        bases = (k for k in range(self.question.bases) if (self._column(Table.BASE, k) == firsts)[used].all())
        sizes = (k for k in range(self.question.sizes) if self._scalar(Table.SIZE, k) == lengths.sum())
        same_as = next(k for k, other in enumerate(columns) if np.array_equal(other, lengths))
        return Axis(same_as, next(bases, None), next(sizes, None))


def _by_length(labels: NDArray[Any], lengths: NDArray[Any]) -> NDArray[Any]:
    order = np.lexsort((-lengths, np.arange(len(lengths)) // _SORTED_TOGETHER))
    return np.argsort(order)[labels]

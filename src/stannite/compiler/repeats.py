"""Finds the rows of the data that repeat, for `passes/collapse.py`. Rows are equal if their bits are."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.compiler import interface
from stannite.compiler.outline import source_lines
from stannite.compiler.passes.rows import Rows
from stannite.compiler.placement.counts import encode, evaluate
from stannite.ir.buffer import Load
from stannite.ir.expr import Expr, known, linear_form

Arrays = Mapping[str, NDArray[Any]]
Numbers = NDArray[np.int32]
Bits = NDArray[np.unsignedinteger]

# With fewer rows, or a larger share of distinct ones, the gain is not worth another version of the code.
FEWEST_ROWS: Final = 500
_MOST_DISTINCT: Final = 0.5
# A sample of 8 √n rows holds about 32 equal pairs even if each row occurs just twice.
_SAMPLE_FOR_EACH_ROOT: Final = 8
_ROOM_FOR_ERROR: Final = 1.6  # times too many distinct rows, by the sample, before it is believed
_MOST_TERMS: Final = 4  # of a size
_MIXER: Final = np.uint64(0x9E3779B97F4A7C15)


class Repeats(NamedTuple):
    """The distinct rows of some loops."""

    number: int  # of the way to collapse them, among the program's `find_rows`
    lines: list[str]
    is_pooled: bool
    first: Numbers  # rising, so that the first row to fail a check is still the first
    weights: Numbers
    classes: Numbers

    @property
    def arrays(self) -> Arrays:
        copies = _rows_for_a_class(self.is_pooled)
        arrays = {
            interface.DISTINCT_ROWS: np.array([copies * len(self.first)], np.int64),
            interface.FIRST_ROWS: self.first.repeat(copies),
            interface.ROW_COUNTS: self.weights.repeat(copies),
            interface.ROW_CLASSES: self.classes,
        }
        return {name.format(self.number): array for name, array in arrays.items()}


def _rows_for_a_class(is_pooled: bool) -> int:
    return 2 if is_pooled else 1


def describe(found: Sequence[Rows], computed: Collection[str]) -> list[list[dict[str, Any]]]:
    """For each set of loops, the ways to compare its rows, for data of any size and as the cache can hold them.

    `computed` names the buffers that are not there yet when the rows are compared.
    """
    described = defaultdict(list)
    for number, rows in enumerate(found):
        sizes = [rows.loops[0].count, *(size for each in rows.columns for size in each.axis.buffer.shape)]
        if all(_is_encoded_exactly(size, computed) for size in sizes):
            columns = [
                [buffer.name, [*map(encode, buffer.shape)], axis, digits]
                for (buffer, axis), digits in rows.columns
            ]
            described[rows.loops].append(
                {
                    "number": number,
                    "lines": source_lines(rows.loops),
                    "pooled": rows.pooled is not None,
                    "rows": encode(sizes[0]),
                    "columns": columns,
                }
            )
    return list(described.values())


def _is_encoded_exactly(size: Expr, computed: Collection[str]) -> bool:
    """`encode` gives a guess for what it cannot follow."""
    terms, _ = linear_form(size)
    return len(terms) <= _MOST_TERMS and all(
        isinstance(term, Load)
        and term.buffer.readonly
        and term.buffer.name not in computed
        and all(known(digit) is not None for digit in term.args)
        for term in terms
    )


def find_repeats(described: Sequence[Sequence[Mapping[str, Any]]], arrays: Arrays) -> list[Repeats]:
    """Each set of loops is collapsed in the first of its ways that pays."""
    firsts = (next(filter(None, (_repeats(way, arrays) for way in ways)), None) for ways in described)
    return [each for each in firsts if each]


def _repeats(way: Mapping[str, Any], arrays: Arrays) -> Repeats | None:
    rows = evaluate(way["rows"], arrays)
    if rows < FEWEST_ROWS:
        return None
    columns = [
        table[(slice(None), *place)]
        for table in (_table(arrays, *each) for each in way["columns"])
        for place in np.ndindex(table.shape[1:])
    ]
    most = _MOST_DISTINCT * rows / _rows_for_a_class(way["pooled"])
    distinct = _distinct_rows(columns, rows, most) if _may_repeat(columns, rows, most) else None
    return distinct and Repeats(way["number"], way["lines"], way["pooled"], *distinct)


def _table(arrays: Arrays, name: str, sizes: Sequence[Any], axis: int, digits: Sequence[int | None]) -> Bits:
    """A view of the part of an array that is read, with the rows first."""
    shape = [max(0, evaluate(size, arrays)) for size in sizes]
    bits = arrays[name][: math.prod(shape)].view(f"u{arrays[name].itemsize}").reshape(shape, order="F")
    read = tuple(slice(None) if digit is None else slice(digit, digit + 1) for digit in digits)
    return np.moveaxis(bits[read], axis, 0)


def _mix(hashes: NDArray[np.uint64], column: Bits) -> None:
    hashes ^= column
    hashes ^= hashes >> np.uint64(32)  # small numbers, as reals, differ only in their high bits
    hashes *= _MIXER


def _may_repeat(columns: Sequence[Bits], rows: int, most: float) -> bool:
    """By a sample, which one continuous column is enough to turn down."""
    sample = np.random.default_rng(0).choice(rows, _SAMPLE_FOR_EACH_ROOT * math.isqrt(rows), replace=False)
    hashes = np.zeros(len(sample), np.uint64)
    for column in columns:
        _mix(hashes, column[sample])
        if _fewest_distinct(hashes, rows) > _ROOM_FOR_ERROR * most:
            return False
    return True


def _fewest_distinct(sample: NDArray[np.uint64], rows: int) -> float:
    """An estimate that errs low, from the values that a sample without replacement holds once and twice."""
    _, counts = np.unique(sample, return_counts=True)
    once, twice = (int(np.count_nonzero(counts == times)) for times in (1, 2))
    odds = len(sample) / (rows - len(sample))
    return len(counts) + (once and once**2 / (2 * twice + odds * once))


def _distinct_rows(
    columns: Sequence[Bits], rows: int, most: float
) -> tuple[Numbers, Numbers, Numbers] | None:
    """Where each first occurs, how often it does, and which of them each row is."""
    hashes = np.zeros(rows, np.uint64)
    for column in columns:
        _mix(hashes, column)
    order = np.argsort(hashes)
    hashes = hashes[order]
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    if len(starts) > most:
        return None
    first, counts = np.minimum.reduceat(order, starts), np.diff(starts, append=rows)
    rising = np.argsort(first)
    classes = np.empty_like(order)
    classes[order] = np.argsort(rising).repeat(counts)
    first, counts = first[rising], counts[rising]
    if not all(np.array_equal(column[first][classes], column) for column in columns):
        return None  # different rows have one hash
    return first.astype(np.int32), counts.astype(np.int32), classes.astype(np.int32)

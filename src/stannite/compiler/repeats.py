"""Finds the rows of the data that repeat, for `passes/collapse.py`. Rows are equal if their bits are."""

import math
from collections.abc import Iterator, Mapping, Sequence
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
Bits = NDArray[np.unsignedinteger]

# With fewer rows, or a larger share of distinct ones, the gain is not worth another version of the code.
FEWEST_ROWS: Final = 500
_MOST_DISTINCT: Final = 0.5
# A sample of 8 √n rows holds about 32 equal pairs even if each row occurs just twice.
_SAMPLE_FOR_EACH_ROOT: Final = 8
_MOST_DISTINCT_BY_SAMPLE: Final = 0.8  # it leaves room for the sample's error
_MIXER: Final = np.uint64(0x9E3779B97F4A7C15)


class Repeats(NamedTuple):
    """The distinct rows of some loops."""

    number: int  # of those loops, among the program's `find_rows`
    lines: list[str]
    first: NDArray[np.int32]  # rising, so that the first row to fail a check is still the first
    weights: NDArray[np.int32]

    @property
    def arrays(self) -> Arrays:
        return {
            interface.DISTINCT_ROWS.format(self.number): np.array([len(self.first)], np.int64),
            interface.FIRST_ROWS.format(self.number): self.first,
            interface.ROW_WEIGHTS.format(self.number): self.weights,
        }


def describe(found: Sequence[Rows]) -> list[dict[str, Any]]:
    """What to compare, for data of any size and in a form that the cache can hold."""
    return [
        {
            "number": number,
            "lines": source_lines(rows.loops),
            "columns": [
                [buffer.name, [*map(encode, buffer.shape)], axis, digits]
                for (buffer, axis), digits in rows.columns
            ],
        }
        for number, rows in enumerate(found)
        if all(_is_encoded_exactly(size) for each in rows.columns for size in each.axis.buffer.shape)
    ]


def _is_encoded_exactly(size: Expr) -> bool:
    """`encode` gives a guess for what it cannot follow."""
    terms, _ = linear_form(size)
    return len(terms) <= 4 and all(
        isinstance(term, Load) and all(known(digit) is not None for digit in term.args) for term in terms
    )


def find_repeats(described: Sequence[Mapping[str, Any]], arrays: Arrays) -> list[Repeats]:
    found = []
    for each in described:
        tables = [_table(arrays, *columns) for columns in each["columns"]]
        if len(tables[0]) >= FEWEST_ROWS and _may_repeat(tables) and (distinct := _distinct_rows(tables)):
            found.append(Repeats(each["number"], each["lines"], *distinct))
    return found


def _table(arrays: Arrays, name: str, sizes: Sequence[Any], axis: int, digits: Sequence[int | None]) -> Bits:
    """A view of the part of an array that is read, with the rows first."""
    shape = [max(0, evaluate(size, arrays)) for size in sizes]
    bits = arrays[name][: math.prod(shape)].view(f"u{arrays[name].itemsize}").reshape(shape, order="F")
    read = tuple(slice(None) if digit is None else slice(digit, digit + 1) for digit in digits)
    return np.moveaxis(bits[read], axis, 0)


def _columns(tables: Sequence[Bits]) -> Iterator[Bits]:
    return (table[(slice(None), *place)] for table in tables for place in np.ndindex(table.shape[1:]))


def _mix(hashes: NDArray[np.uint64], column: Bits) -> None:
    hashes ^= column
    hashes ^= hashes >> np.uint64(32)  # small numbers, as reals, differ only in their high bits
    hashes *= _MIXER


def _may_repeat(tables: Sequence[Bits]) -> bool:
    """By a sample, which one continuous column is enough to turn down."""
    rows = len(tables[0])
    sample = np.random.default_rng(0).choice(rows, _SAMPLE_FOR_EACH_ROOT * math.isqrt(rows), replace=False)
    hashes = np.zeros(len(sample), np.uint64)
    for column in _columns(tables):
        _mix(hashes, column[sample])
        if _fewest_distinct(hashes, rows) > _MOST_DISTINCT_BY_SAMPLE * rows:
            return False
    return True


def _fewest_distinct(sample: NDArray[np.uint64], rows: int) -> float:
    """An estimate that errs low, from the values that a sample without replacement holds once and twice."""
    _, counts = np.unique(sample, return_counts=True)
    once, twice = (int(np.count_nonzero(counts == times)) for times in (1, 2))
    odds = len(sample) / (rows - len(sample))
    return len(counts) + (once and once**2 / (2 * twice + odds * once))


def _distinct_rows(tables: Sequence[Bits]) -> tuple[NDArray[np.int32], NDArray[np.int32]] | None:
    rows = len(tables[0])
    hashes = np.zeros(rows, np.uint64)
    for column in _columns(tables):
        _mix(hashes, column)
    order = np.argsort(hashes)
    hashes = hashes[order]
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    if len(starts) > _MOST_DISTINCT * rows:
        return None
    first, weights = np.minimum.reduceat(order, starts), np.diff(starts, append=rows)
    equal = np.empty_like(order)
    equal[order] = np.repeat(first, weights)
    if not all(np.array_equal(column[equal], column) for column in _columns(tables)):
        return None  # different rows have one hash
    rising = np.argsort(first)
    return first[rising].astype(np.int32), weights[rising].astype(np.int32)

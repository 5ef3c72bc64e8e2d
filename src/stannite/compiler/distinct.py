"""Finds the distinct rows of some tables, if they are few. Rows are equal if their bits are."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

Tables = Sequence[NDArray[Any]]  # each has the rows on its first axis
Bits = NDArray[np.unsignedinteger]

# A sample of 8 √n rows holds about 32 equal pairs even if each row occurs just twice.
_SAMPLE_FOR_EACH_ROOT: Final = 8
_ROOM_FOR_ERROR: Final = 1.6  # times too many distinct rows, by the sample, before it is believed
_MIXER: Final = np.uint64(0x9E3779B97F4A7C15)


class Distinct(NamedTuple):
    first: NDArray[
        np.int32
    ]  # where each first occurs; rising, so that the first row to fail a check still is
    counts: NDArray[np.int32]
    classes: NDArray[np.int32]  # which of them each row is


def distinct_rows(tables: Tables, rows: int, most: float) -> Distinct | None:
    """None if there are more than `most`. There must be more than 64 rows, to draw a sample from."""
    return _by_hash(tables, rows, most) if _may_repeat(tables, rows, most) else None


def _columns(tables: Tables) -> Iterator[Bits]:
    for table in tables:
        bits = table.view(f"u{table.itemsize}")
        yield from (bits[(slice(None), *place)] for place in np.ndindex(table.shape[1:]))


def _mix(hashes: NDArray[np.uint64], column: Bits) -> None:
    hashes ^= column
    hashes ^= hashes >> np.uint64(32)  # small numbers, as reals, differ only in their high bits
    hashes *= _MIXER


def _may_repeat(tables: Tables, rows: int, most: float) -> bool:
    """By a sample, which one continuous column is enough to turn down."""
    sample = np.random.default_rng(0).choice(rows, _SAMPLE_FOR_EACH_ROOT * math.isqrt(rows), replace=False)
    hashes = np.zeros(len(sample), np.uint64)
    for column in _columns(tables):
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


def _by_hash(tables: Tables, rows: int, most: float) -> Distinct | None:
    hashes = np.zeros(rows, np.uint64)
    for column in _columns(tables):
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
    if not all(np.array_equal(column[first][classes], column) for column in _columns(tables)):
        return None  # different rows have one hash
    return Distinct(*(each.astype(np.int32) for each in (first, counts, classes)))

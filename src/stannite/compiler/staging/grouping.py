"""Sorts a loop's rows by a key that the data fix, and cuts each group into chunks. It runs in `prepare`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final, NamedTuple

from stannite.compiler.passes.exports import Exports
from stannite.compiler.staging.chunks import ceil_div
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array
from stannite.ir.elementary import sqrt
from stannite.ir.expr import INT, TRUNCATE, ZERO, Expr, maximum, minimum, real

# A group's chunks are added up by one work-item, so a large group is cut no finer than this allows.
_MOST_CHUNKS_IN_A_GROUP: Final = 256
_SHORTEST_CHUNK: Final = 512
_LARGE_GROUP: Final = 4  # times the usual size


def in_order(place: Expr) -> Expr:
    return place


class Grouping(NamedTuple):
    chunks: Expr
    first_chunk: Callable[[Expr], Expr]  # of a group; that of the group after the last is `chunks`
    start: Callable[[Expr], Expr]  # a chunk's first place in the order; likewise
    row: Callable[[Expr], Expr] = in_order  # the row at a place


class Preparation(Exports):
    """What a device's plan adds to `prepare`."""

    def __init__(self) -> None:
        super().__init__("device")
        self.indexes: set[str] = set()  # those exports that only say where rows and chunks are

    def _index(self, length: Expr) -> Array:
        array = self.export(Buffer("index", INT, (length,), narrow=True))
        self.indexes.add(array.buffer.name)
        return array

    def one_group(self, rows: Expr, shortest: Expr | int = _SHORTEST_CHUNK) -> Grouping:
        length = self.once(_chunk_length(rows, shortest))
        chunks = self.once(ceil_div(rows, _chunk_length(rows, shortest)))
        return Grouping(
            chunks,
            lambda group: group * chunks,
            lambda chunk: minimum(chunk * length, rows),
        )

    def by_key(
        self, rows: Expr, groups: Expr, key: Callable[[Expr], Expr], within: Callable[[Expr], Expr] = in_order
    ) -> Grouping:
        """A counting sort of the rows `within(0)`, `within(1)` and so on, which keeps their order.

        `key(row)` is below `groups`, or else equal to it for a row that comes last and is in no chunk.
        """
        builder = self.builder
        builder.check(
            rows < 2**31, "a loop has {} iterations, more than a device can group", rows, guard=True
        )
        starts = builder.array([groups + 2], INT, "starts")
        first = self._index(groups + 1)
        with builder.loop(groups + 2) as group:
            starts[group] = 0
        with builder.loop(rows) as place:
            starts.add_at(key(within(place)) + 1, 1)
        used = builder.total(groups, lambda group: starts[group + 1] > 0, INT)
        usual = (rows - starts[groups + 1]) // maximum(used, 1)

        def length(size: Expr) -> Expr:
            """Teams suit the usual group, so a far larger one shares its work between the chunks and their sum."""
            balanced = TRUNCATE(0.5 * sqrt(real(size) * usual))
            return minimum(_chunk_length(rows), maximum(_LARGE_GROUP * (usual + 1), balanced))

        first[0] = 0
        with builder.loop(groups) as group:
            size = starts[group + 1]
            first[group + 1] = first[group] + ceil_div(size, length(size))
            starts.add_at(group + 1, starts[group])
        total = first[groups]
        edges = self._index(total + 1)
        with builder.loop(groups) as group, builder.loop(first[group + 1] - first[group]) as chunk:
            edges[first[group] + chunk] = starts[group] + chunk * length(starts[group + 1] - starts[group])
        edges[total] = starts[groups]
        order = self._index(rows)
        with builder.loop(rows) as place:
            group_of_row = key(within(place))
            order[starts[group_of_row]] = within(place)
            starts.add_at(group_of_row, 1)
        chunks = self.once(total)
        return Grouping(chunks, _reader(first, groups + 1), _reader(edges, chunks + 1), _reader(order, rows))


def _chunk_length(rows: Expr, shortest: Expr | int = _SHORTEST_CHUNK) -> Expr:
    return maximum(ceil_div(maximum(rows, ZERO), _MOST_CHUNKS_IN_A_GROUP), shortest)


def _reader(array: Array, length: Expr) -> Callable[[Expr], Expr]:
    shared = replace(array.buffer, shape=(length,), readonly=True)
    return lambda position: load(shared, [position])

"""Cuts a product into tasks: a tile of the result, and the range of terms that are not known to be zero."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.backends.opencl.dense.matrix import Matrix
from stannite.backends.opencl.dense.tiles import Tile

Table = NDArray[np.int64]  # its columns are the first row, the first column, and the start and end of a range

_BAND: Final = 8  # rows of tiles that run together, so that they share their operands in the cache


def tiles_of(a: Matrix, b: Matrix, columns: int, tile: Tile, lower_only: bool) -> Table:
    rows, terms = a.shape
    down, across = -(-rows // tile.rows), -(-columns // tile.columns)
    top, left = np.indices((down, across), np.int64).reshape(2, -1) * [[tile.rows], [tile.columns]]
    start, end = np.zeros_like(top), np.full_like(top, terms)
    for operand, first, lines in ((a, top, tile.rows), (b.transpose(), left, tile.columns)):
        shift = max(0, operand.columns - operand.rows)
        if operand.lower and operand.transposed:
            start = np.maximum(start, first - shift)
        elif operand.lower:
            end = np.minimum(end, first + lines + shift)
    table = np.stack([top, left, np.minimum(start, end), end], axis=1)
    table = table[np.lexsort((top, left, top // (_BAND * tile.rows)))]
    return table[table[:, 1] < table[:, 0] + tile.rows] if lower_only else table


def lengths(table: Table) -> Table:
    return table[:, 3] - table[:, 2]


def scheduled(table: Table) -> Table:
    """The longest first, so that short ones fill the gaps at the end. A fifth column has their old places."""
    order = np.argsort(-lengths(table), kind="stable")
    return np.column_stack([table[order], order])


def split(table: Table, piece: int) -> tuple[Table, Table]:
    """Tasks, and the tiles, each with its range of tasks. Cuts are at multiples of `piece`, whatever the tile."""
    firsts = table[:, 2] // piece
    counts = np.maximum(1, -(-table[:, 3] // piece) - firsts)
    ends = np.cumsum(counts)
    tasks = np.repeat(table, counts, axis=0)
    cuts = (np.arange(len(tasks)) + np.repeat(firsts + counts - ends, counts)) * piece
    tasks[:, 2], tasks[:, 3] = np.maximum(tasks[:, 2], cuts), np.minimum(tasks[:, 3], cuts + piece)
    return tasks, np.column_stack([table[:, :2], ends - counts, ends])

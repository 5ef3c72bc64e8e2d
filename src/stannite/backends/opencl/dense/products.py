"""Cuts a product into tasks, and launches them. A task is a tile of the result and a range of its terms.

Every tile adds an element's terms in order, so only the cuts between tasks decide the rounding. They rest on the
shapes, and never on the size of the batch or on a timing.
"""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.backends.opencl.dense.matrix import Matrix
from stannite.backends.opencl.dense.programs import Batch, Built, Programs, Routine
from stannite.backends.opencl.dense.tiles import Tile

SPAN: Final = 1024  # elements for each group of an elementwise kernel
_SHORT_POSITIONS: Final = 1 << 31  # 32-bit positions spare registers
_USUAL_BATCH: Final = 4
_GROUPS_FOR_A_UNIT: Final = 3  # that keep a compute unit busy
_SHORTEST_TASK: Final = 128
_TERMS_WORTH_A_LAUNCH: Final = 384
_FLOPS_FOR_A_UNIT: Final = 1 << 31  # in one launch: about 0.3 s on a slow card, where a display allows 2 s

Table = NDArray[np.int64]  # its columns are the first row, the first column, and the start and end of a range

_BAND: Final = 8  # rows of tiles that run together, so that they share their operands in the cache


class Product(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix
    alpha: float = 1.0
    accumulate: bool = False
    lower_only: bool = False

    @property
    def folds(self) -> bool:
        """Whether the members' columns can stand side by side in one product."""
        return not (self.a.batch_stride or self.b.lower or self.lower_only)

    @property
    def usual_batch(self) -> int:
        return _USUAL_BATCH if self.c.batch_stride else 1

    @property
    def usual_columns(self) -> int:
        return self.c.shape[1] * (self.usual_batch if self.folds else 1)

    @property
    def usual_elements(self) -> int:
        return self.c.rows * self.c.columns * self.usual_batch

    def upright(self) -> "Product":
        """The same product, transposed if that makes its narrow side the columns or lets it fold."""
        turned = self._replace(a=self.b.transpose(), b=self.a.transpose(), c=self.c.transpose())
        rows, columns = self.c.shape
        narrow = 2 * rows <= columns and rows < 64 and (turned.folds or not self.folds)
        return turned if narrow and not self.lower_only else self

    def usual_terms(self, tile: Tile) -> tuple[int, int]:
        """Of all the tasks of a usual batch, and of the longest."""
        each = _lengths(_tiles_of(self.a, self.b, self.usual_columns, tile, self.lower_only))
        return int(each.sum()) * (1 if self.folds else self.usual_batch), int(each.max())


def build(programs: Programs, product: Product, tile: Tile) -> Built | None:
    """A lone work-item gains nothing from knowing how the operands lie, so one variant serves it."""
    size = programs.real.itemsize
    elements = max(each.buffer.size for each in (product.a, product.b, product.c)) // size
    macros = {
        **tile.macros(size),
        "A_ALONG": int(tile.group > 1 and product.a.transposed),
        "B_ALONG": int(tile.group > 1 and not product.b.transposed),
        "position": "uint" if elements < _SHORT_POSITIONS else "ulong",
    }
    return programs.build("product", "product", tile.group, macros)


def longest_task(programs: Programs, product: Product, tile: Tile) -> int | None:
    """None unless splitting the sums would put enough idle compute units to work."""
    total, longest = product.usual_terms(tile)
    share = max(_SHORTEST_TASK, total // (_GROUPS_FOR_A_UNIT * programs.device.handle.max_compute_units))
    if longest < max(2 * share, share + _TERMS_WORTH_A_LAUNCH):
        return None
    pieces = -(-longest // share)
    return -(-longest // (pieces * tile.depth)) * tile.depth


def add(
    programs: Programs, routine: Routine, product: Product, batch: Batch, tile: Tile, longest: int | None
) -> None:
    a, b, c, alpha, accumulate, lower_only = product
    rows, width = c.shape
    columns, batch = (width * batch.size, Batch()) if product.folds else (width, batch)
    result = (c, rows, columns, width, float(alpha), accumulate, lower_only)
    table, size = _tiles_of(a, b, columns, tile, lower_only), tile.rows * tile.columns
    if longest:
        table, tiles = _split(table, longest)
        scratch = programs.allocate(len(table) * batch.size * size)
        output = (True, c._replace(buffer=scratch), *result[1:])
    else:
        output = (False, *result)
    flops = 2 * size * max(1, int(_lengths(table).max()))
    most = programs.device.handle.max_compute_units * min(max(1, _FLOPS_FOR_A_UNIT // flops), 1 << 14)
    built, schedule = build(programs, product, tile), programs.upload(_scheduled(table))
    assert built, "the tuner offers only tiles that can be launched"
    programs.add(routine, built, batch, len(table), schedule, a, b, *output, most=most)
    if longest:
        gather, jobs = elementwise(programs, "gather"), len(tiles) * -(-size // SPAN)
        programs.add(routine, gather, batch, jobs, programs.upload(tiles), tile.rows, size, scratch, *result)


def elementwise(programs: Programs, name: str) -> Built:
    return programs.build_for_any_group("elementwise", name, {"SPAN": SPAN})


def _tiles_of(a: Matrix, b: Matrix, columns: int, tile: Tile, lower_only: bool) -> Table:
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


def _lengths(table: Table) -> Table:
    return table[:, 3] - table[:, 2]


def _scheduled(table: Table) -> Table:
    """The longest first, so that short ones fill the gaps at the end. A fifth column has their old places."""
    order = np.argsort(-_lengths(table), kind="stable")
    return np.column_stack([table[order], order])


def _split(table: Table, piece: int) -> tuple[Table, Table]:
    """Tasks, and the tiles, each with its range of tasks. Cuts are at multiples of `piece`, whatever the tile."""
    firsts = table[:, 2] // piece
    counts = np.maximum(1, -(-table[:, 3] // piece) - firsts)
    ends = np.cumsum(counts)
    tasks = np.repeat(table, counts, axis=0)
    cuts = (np.arange(len(tasks)) + np.repeat(firsts + counts - ends, counts)) * piece
    tasks[:, 2], tasks[:, 3] = np.maximum(tasks[:, 2], cuts), np.minimum(tasks[:, 3], cuts + piece)
    return tasks, np.column_stack([table[:, :2], ends - counts, ends])

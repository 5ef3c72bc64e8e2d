"""Gives each iteration of a loop an array of its own size, within one long buffer. It runs in `prepare`.

The arrays of a *tile* of neighbouring iterations are padded to one shape and interleaved, so that neighbours read
neighbouring elements. Where that would waste too much, they lie end to end. Memory is thus linear in their sizes.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final, NamedTuple

from stannite.compiler.passes.exports import Exports
from stannite.compiler.passes.inspection import Inspector
from stannite.ir.buffer import Buffer, load, product
from stannite.ir.builder import Array
from stannite.ir.expr import INT, ONE, ZERO, Expr, Index, known, maximum, minimum, real, select
from stannite.ir.stmt import Accumulate, Block, For, Stmt
from stannite.library.values import each

_TILE: Final = 32
_MOST_PADDING: Final = 4  # times the elements that are used


class Layout(NamedTuple):
    size: Expr
    places: Buffer  # for each iteration, its start and then its strides

    def position(self, task: Expr, index: Index) -> Expr:
        steps = (digit * load(self.places, (task, axis + 1)) for axis, digit in enumerate(index))
        return sum(steps, load(self.places, (task, 0)))


def largest_shapes(loop: For, shapes: Mapping[Stmt, Index], inspector: Inspector, exports: Exports) -> Array:
    """For each iteration, the sizes that hold all of the shapes, as they are at each one's statement."""
    builder = exports.builder
    extents = _zeros(exports, loop.count, len(next(iter(shapes.values()))))
    probes: dict[Stmt, Block] = {}
    for stmt, shape in shapes.items():
        with builder.capture() as probe:
            for axis, size in enumerate(shape):
                extents[loop.index, axis] = maximum(extents[loop.index, axis], size)
        probes[stmt] = tuple(probe)
    builder.append(*inspector.run(probes))
    return extents


def times_run(tasks: Expr, stmts: Mapping[Stmt, Expr], inspector: Inspector, exports: Exports) -> Array:
    """For each iteration, how often they may run in all. Each comes with the number of the iteration that it is in."""
    counts = _zeros(exports, tasks, 1)
    probes = {stmt: (Accumulate(counts.buffer, (task, ZERO), ONE),) for stmt, task in stmts.items()}
    exports.builder.append(*inspector.run(probes))
    return counts


def _zeros(exports: Exports, tasks: Expr, rank: int) -> Array:
    extents = exports.builder.array((tasks, rank), INT, "extents")
    with each(exports.builder, extents.buffer.shape) as index:
        extents[index] = 0
    return extents


def lay_out(extents: Array, exports: Exports) -> Layout:
    """`extents` has a row of sizes for each iteration."""
    builder, (tasks, rank) = exports.builder, extents.buffer.shape
    axes = range(known(rank))
    places = exports.export(Buffer("places", INT, (tasks, rank + 1)))
    end = builder.cell(0, "end")
    with builder.loop((tasks + _TILE - 1) // _TILE) as tile:
        first, width = tile * _TILE, minimum(_TILE, tasks - tile * _TILE)
        largest, used = [builder.cell(0, "largest") for _ in axes], builder.cell(0.0, "used")
        with builder.loop(width) as lane:
            own = [extents[first + lane, axis] for axis in axes]
            for cell, size in zip(largest, own, strict=True):
                cell.set(maximum(cell.get(), size))
            used.add(product(map(real, own)))
        box, start = [cell.get() for cell in largest], end.get()
        # In reals, so that an absurd size is seen as one and does not wrap round.
        builder.check(used.get() + start < 2.0**56, "a loop's arrays are too large", guard=True)
        interleaved = product(map(real, box)) * width <= _MOST_PADDING * used.get()
        with builder.loop(width) as lane:
            shape = [select(interleaved, box[axis], extents[first + lane, axis]) for axis in axes]
            places[first + lane, 0] = select(interleaved, start + lane, end.get())
            for axis in axes:
                places[first + lane, axis + 1] = select(interleaved, width, ONE) * product(shape[:axis])
            end.add(product(shape))
    return Layout(exports.once(end.get()), replace(places.buffer, readonly=True))

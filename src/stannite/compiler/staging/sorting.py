"""Puts a loop's rows in the order of a grouping, by giving it copies of the data in that order."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from stannite.compiler.staging.frame import SharedData
from stannite.compiler.staging.grouping import Preparation
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import Expr, nodes
from stannite.ir.stmt import Check, Emit, For, Write, walk

RowAxes = dict[Buffer, int]


def row_axes(loop: For, shared: SharedData) -> RowAxes | None:
    """The axis of each data array that the loop runs along; None if its index has any other use."""
    roots: list[Expr] = []
    for stmt in walk(loop.body):
        # A device reports no values, so the row that a message would name does not count.
        roots += [stmt.condition] if isinstance(stmt, Check) else () if isinstance(stmt, Emit) else stmt.exprs
        if isinstance(stmt, Write) and loop.index in stmt.index:
            return None
    found = nodes(roots)
    axes: RowAxes = {}
    for node in found:
        if loop.index in node.args:
            if not (
                isinstance(node, Load) and shared.holds(node.buffer) and node.args.count(loop.index) == 1
            ):
                return None
            axes[node.buffer] = node.args.index(loop.index)
    loads = [node for node in found if isinstance(node, Load) and node.buffer in axes]
    always_by_row = all(node.args[axes[node.buffer]] is loop.index for node in loads)
    whole = all(buffer.shape[axis] is loop.count for buffer, axis in axes.items())
    return axes if always_by_row and whole and loop.index not in roots else None


def reordered(axes: RowAxes, row: Callable[[Expr], Expr], preparation: Preparation) -> dict[Buffer, Buffer]:
    copies = {}
    for buffer, axis in axes.items():
        copy = preparation.export(buffer)
        with ExitStack() as loops:  # the first axis, which is contiguous, goes innermost
            index = tuple(
                [loops.enter_context(preparation.builder.loop(size)) for size in buffer.shape[::-1]]
            )[::-1]
            copy[index] = load(buffer, (*index[:axis], row(index[axis]), *index[axis + 1 :]))
        copies[buffer] = replace(copy.buffer, readonly=True)
    return copies

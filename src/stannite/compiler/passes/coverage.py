"""Proves that a block reads only those elements of an array that it has written itself.

What is surely written is kept as *boxes*, with a range of indexes on each axis. Neighbouring boxes merge, and a box
that moves by one in each iteration of a loop sweeps out a longer one.
"""

from typing import NamedTuple, TypeAlias

from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import (
    INT,
    INT_LT,
    SELECT,
    TRUE,
    ZERO,
    Expr,
    Index,
    Var,
    is_op,
    known,
    linear_form,
    nodes,
)
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Accumulate, Block, Dense, For, FunctionCall, If, Stmt, Store, defined_in


class _Range(NamedTuple):
    start: Expr
    stop: Expr


_Box: TypeAlias = tuple[_Range, ...]


def writes_before_reading(block: Block, array: Buffer) -> bool:
    return _covers(_PlainCounts().block(block), array, [])


class _PlainCounts(Rewriter):
    """The length of a slice is kept from being negative, which makes no difference to a loop but hides its range."""

    def define(self, var: Var) -> Var:
        count = var.bound
        if count is not None and is_op(count, SELECT[INT]) and is_op(count.args[0], INT_LT):
            empty, zero, length = count.args
            if zero is ZERO and known(length - (empty.args[0] - empty.args[1])) in (0, 1):
                plain = self.values[var] = Var(var.name, INT, self.expr(length))
                return plain
        return super().define(var)


def _covers(block: Block, array: Buffer, written: list[_Box]) -> bool:
    for stmt in (each for each in block if array in each.effects.touches):
        if isinstance(stmt, Dense | FunctionCall):
            return False
        read = [node.args for node in nodes(stmt.exprs) if isinstance(node, Load) and node.buffer is array]
        read += [stmt.index] if isinstance(stmt, Accumulate) and stmt.buffer is array else []
        if not all(any(_holds(box, index, array.shape) for box in written) for index in read):
            return False
        inside = _merged(written, _swept(stmt, array, stmt.index)) if isinstance(stmt, For) else written
        if not all(_covers(inner, array, inside) for inner in stmt.blocks):
            return False
        written = _merged(written, _written_by(stmt, array))
    return True


def _holds(box: _Box, index: Index, shape: Index) -> bool:
    """An index is within its array, or a check has ended the program."""
    return all(
        TRUE in (start <= digit, start <= 0) and TRUE in (digit < stop, size <= stop)
        for (start, stop), digit, size in zip(box, index, shape, strict=True)
    )


def _written_in(block: Block, array: Buffer) -> list[_Box]:
    written: list[_Box] = []
    for stmt in block:
        written = _merged(written, _written_by(stmt, array))
    local = defined_in(block)
    return [box for box in written if all(local.isdisjoint(end.free) for ends in box for end in ends)]


def _written_by(stmt: Stmt, array: Buffer) -> list[_Box]:
    if array not in stmt.effects.stores:
        return []
    match stmt:
        case Store(_, index):
            return [tuple(_Range(digit, digit + 1) for digit in index)]
        case If(_, then, otherwise):
            return [box for box in _written_in(then, array) if box in _written_in(otherwise, array)]
        case For():
            return _swept(stmt, array, stmt.count)
    return []


def _swept(loop: For, array: Buffer, rounds: Expr) -> list[_Box]:
    """What its first iterations write."""
    boxes = []
    for box in _written_in(loop.body, array):
        moving = [axis for axis, ends in enumerate(box) if any(loop.index in end.free for end in ends)]
        if len(moving) != 1:
            continue
        (axis,) = moving
        start, stop = box[axis]
        step = linear_form(start)[0].get(loop.index, 0)
        first = start - loop.index * step
        if abs(step) == 1 and stop is start + 1 and loop.index not in first.free:
            swept = _Range(first, first + rounds) if step > 0 else _Range(first + 1 - rounds, first + 1)
            boxes.append((*box[:axis], swept, *box[axis + 1 :]))
    return boxes


def _merged(boxes: list[_Box], more: list[_Box]) -> list[_Box]:
    boxes, more = list(boxes), list(more)
    while more:
        if (new := more.pop()) in boxes:
            continue
        old, whole = next(
            ((old, whole) for old in boxes if (whole := _joined(old, new) or _joined(new, old))), (new, None)
        )
        boxes.append(new)
        if whole:
            more.append(whole)
            # A range that is empty may end before it starts, and the whole then holds less than the other part.
            boxes = [box for box in boxes if box not in (old, new) or not _contains(whole, box)]
    return boxes


def _contains(whole: _Box, part: _Box) -> bool:
    pairs = zip(whole, part, strict=True)
    return all(((outer.start <= inner.start) & (inner.stop <= outer.stop)) is TRUE for outer, inner in pairs)


def _joined(first: _Box, second: _Box) -> _Box | None:
    axes = [axis for axis in range(len(first)) if first[axis] != second[axis]]
    if len(axes) != 1 or first[axes[0]].stop is not second[axes[0]].start:
        return None
    (axis,) = axes
    return (*first[:axis], _Range(first[axis].start, second[axis].stop), *first[axis + 1 :])

"""Scalar replacement: a series keeps its state in variables of its own, and not in an array that all of them share."""

from collections.abc import Collection
from dataclasses import replace

from stannite.compiler.passes.dependence import accesses
from stannite.compiler.scans.steps import carried_by
from stannite.compiler.scans.windows import is_small
from stannite.ir.buffer import Buffer
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import TRUE, Index, Var
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Block, For
from stannite.library.values import each


def with_own_state(loop: For, tasks: Collection[Var]) -> tuple[Block, For, Block]:
    """The loop of a series, between the copying in and out of each slice that it keeps at the indexes of `tasks`."""
    before, after = Builder(), Builder()
    for array in carried_by(loop):
        columns = [set(digits) for digits in zip(*accesses(loop.body, array), strict=True)]
        fixed = {
            axis: digit for axis, (digit, *others) in enumerate(columns) if not others and digit in tasks
        }
        own = replace(array, shape=tuple(size for axis, size in enumerate(array.shape) if axis not in fixed))
        exists = all((digit < array.shape[axis]) is TRUE for axis, digit in fixed.items())
        if not (fixed and exists and is_small(own)):
            continue
        before.allocate(own)
        for builder in (before, after):
            with each(builder, own.shape) as rest:
                digits = iter(rest)
                index = tuple(fixed[x] if x in fixed else next(digits) for x in range(len(array.shape)))
                if builder is before:
                    Array(builder, own)[rest] = Array(builder, array)[index]
                else:
                    Array(builder, array)[index] = Array(builder, own)[rest]
        loop = loop.with_blocks([_InSlice(array, own, fixed).block(loop.body)])
    return before.finish(), loop, after.finish()


class _InSlice(Rewriter):
    def __init__(self, array: Buffer, own: Buffer, dropped: Collection[int]) -> None:
        super().__init__()
        self.array, self.own, self.dropped = array, own, dropped

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer is not self.array:
            return super().place(buffer, index)
        return self.own, self.exprs(digit for axis, digit in enumerate(index) if axis not in self.dropped)

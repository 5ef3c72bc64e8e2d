"""Turns a recurrence through an array, such as `x[t] = f(x[t - 1], x[t - 2])`, into one through small variables.

The loop then slides a window along the array, and each iteration touches the array at one place only.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Final, NamedTuple

from stannite.compiler.passes.dependence import accesses, changing_in
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import ZERO, Expr, Index, known, linear_form, maximum, wrap
from stannite.ir.rewrite import Rewriter, substitute
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Block, For, Write, walk

MOST_ELEMENTS: Final = 12  # of a state


def is_small(buffer: Buffer) -> bool:
    return all(known(size) is not None for size in buffer.shape) and 0 < known(buffer.size) <= MOST_ELEMENTS


def elements(buffer: Buffer) -> Iterator[Index]:
    """Of a small one."""
    return (tuple(map(wrap, index)) for index in product(*(range(known(size)) for size in buffer.shape)))


class _Window(NamedTuple):
    array: Buffer
    axis: int  # the one that it moves along
    direction: int
    newest: Expr  # the place on that axis that no earlier iteration touched
    fixed: dict[int, Expr]  # the digits that are the same in every access
    slots: list[Buffer]  # by lag. Each has the remaining axes.

    def lag(self, index: Index) -> int:
        return known(self.newest - index[self.axis]) * self.direction

    def place(self, lag: int, rest: Index) -> Index:
        digits, others = self.fixed | {self.axis: self.newest - lag * self.direction}, iter(rest)
        return tuple(
            digits[axis] if axis in digits else next(others) for axis in range(len(self.array.shape))
        )


def _window(loop: For, array: Buffer) -> _Window | None:
    changing, moving = changing_in(loop), []
    fixed: dict[int, Expr] = {}
    for axis, digits in enumerate(zip(*accesses(loop.body, array), strict=True)):
        terms = linear_form(digits[0])[0]
        is_steady = all(each is loop.index or changing.isdisjoint(each.free) for each in terms)
        offsets = [known(digit - digits[0]) for digit in digits]
        if is_steady and terms.get(loop.index) in (1, -1) and None not in offsets:
            moving.append(
                (axis, terms[loop.index], digits[0], [terms[loop.index] * each for each in offsets])
            )
        elif len(set(digits)) == 1 and changing.isdisjoint(digits[0].free):
            fixed[axis] = digits[0]
    if len(moving) != 1:
        return None
    ((axis, direction, first, ahead),) = moving
    shape = tuple(size for at, size in enumerate(array.shape) if at != axis and at not in fixed)
    slot, lags = Buffer(array.name, array.kind, shape), max(ahead) - min(ahead)
    if not (is_small(slot) and lags * known(slot.size) <= MOST_ELEMENTS):
        return None
    slots = [replace(slot) for _ in range(lags + 1)]
    return _Window(array, axis, direction, first + direction * max(ahead), fixed, slots)


class _InWindow(Rewriter):
    def __init__(self, window: _Window) -> None:
        super().__init__()
        self.window = window

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        window = self.window
        if buffer is not window.array:
            return super().place(buffer, index)
        rest = (digit for axis, digit in enumerate(index) if axis != window.axis and axis not in window.fixed)
        return window.slots[window.lag(index)], self.exprs(rest)


def with_window(loop: For, array: Buffer) -> tuple[Block, For, Block] | None:
    """The new loop, between what must precede and follow it. The old one has no bare load from `array`."""
    if (window := _window(loop, array)) is None:
        return None
    builder, slots = Builder(), window.slots
    writes = (each for each in walk(loop.body) if isinstance(each, Write) and each.buffer is array)
    # An element goes back to the array when no later iteration will write it.
    final = max(window.lag(each.index) for each in writes)

    def place(lag: int, rest: Index, step: Expr) -> Index:
        return tuple(speculate(substitute(digit, {loop.index: step})) for digit in window.place(lag, rest))

    def fetch(target: Array, extra: Index, lag: int, step: Expr) -> None:
        for rest in elements(slots[0]):
            target[(*extra, *rest)] = builder.let(speculate(load(array, place(lag, rest, step))))

    def put_back(lag: int, step: Expr) -> None:
        for rest in elements(slots[0]):
            index, exists = place(lag, rest, step), wrap(True)
            for digit, size in zip(index, array.shape, strict=True):
                exists &= (digit >= 0) & (digit < size)
            with builder.when(exists):
                Array(builder, array)[index] = Array(builder, slots[lag])[rest]

    def copy(target: Buffer, source: Buffer, extra: Index = ()) -> None:
        for rest in elements(target):
            Array(builder, target)[rest] = Array(builder, source)[(*extra, *rest)]

    for lag in range(1, len(slots)):
        fetch(builder.allocate(slots[lag]), (), lag, ZERO)
    if final:  # another iteration writes the place that this one fetches
        old = builder.array((loop.count, *slots[0].shape), array.kind, array.name)
        with builder.loop(loop.count) as step:
            fetch(old, (step,), 0, step)
    before = builder.finish()

    newest = builder.allocate(slots[0])
    if final:
        copy(slots[0], old.buffer, (loop.index,))
    else:
        fetch(newest, (), 0, loop.index)
    builder.append(*_InWindow(window).block(loop.body))
    put_back(final, loop.index)
    for lag in reversed(range(1, len(slots))):
        copy(slots[lag], slots[lag - 1])
    sliding = replace(loop, body=builder.finish())

    for lag in range(1, final + 1):
        put_back(lag, maximum(loop.count, 0))
    return before, sliding, builder.finish()

"""Runs loops over the distinct rows only, and weights what each adds to a sum by the number of its equals.

The host finds the distinct rows (`compiler/repeats.py`), and `prepare` copies them out of the data.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from stannite.compiler import interface
from stannite.compiler.passes.rows import Axis, Member, Rows, is_plain
from stannite.compiler.passes.sufficient_statistics import Summarized, fill_with_pairs, is_sum_over
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, REAL, Expr, Index, Var
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Accumulate, Alloc, Block, Dense, For, Stmt
from stannite.library.values import each


class _Distinct(NamedTuple):
    size: Expr
    first: Buffer
    counts: Buffer
    classes: Buffer
    summarized: Summarized | None

    def weighted(self, term: Expr, place: Expr) -> Expr:
        count = load(self.counts, [place])
        if not self.summarized:
            return term * count
        return term * (0.5 * count if term.kind is REAL else place % 2 * count)


def _distinct(rows: Rows, number: int) -> _Distinct:
    def given(name: str, *shape: Expr) -> Buffer:
        return Buffer(name.format(number), INT, shape, readonly=True, narrow=bool(shape))

    size = load(given(interface.DISTINCT_ROWS))
    first, counts = given(interface.FIRST_ROWS, size), given(interface.ROW_COUNTS, size)
    return _Distinct(size, first, counts, given(interface.ROW_CLASSES, rows.loops[0].count), rows.summarized)


def deduplicate(program: Program, chosen: Mapping[Rows, int]) -> Program:
    """Each comes with the number in the names of the arrays that the host supplies for it."""
    members: dict[Member, _Distinct] = {}
    for rows, number in chosen.items():
        members |= dict.fromkeys(rows.members, _distinct(rows, number))
    deduplicator = _Deduplicator(members, {buffer.name for buffer in program.state})
    body = deduplicator.block(program.body)
    return replace(
        program,
        prepare=program.prepare + deduplicator.builder.finish(),
        body=body,
        exports=program.exports | {copy.name for copy in deduplicator.copies.values()},
    )


_Along = tuple[_Distinct | None, ...]  # for each axis of a buffer


def _shape(buffer: Buffer, along: _Along) -> Index:
    return tuple(rows.size if rows else size for size, rows in zip(buffer.shape, along, strict=True))


class _Deduplicator(Rewriter):
    def __init__(self, members: dict[Member, _Distinct], state: Collection[str]) -> None:
        super().__init__()
        self.members = members
        self.state = state
        self.builder = Builder()
        self.copies: dict[tuple[Buffer, _Along], Buffer] = {}
        self.places: dict[
            Expr, Var
        ] = {}  # the index of a loop over all rows, and that over the distinct ones
        self.around: tuple[For, ...] = ()

    def stmt(self, stmt: Stmt) -> Block:
        match stmt:
            case For(index) if index in self.members:
                return (self._loop(stmt),)
            case Alloc(buffer):
                along = tuple(self.members.get(Axis(buffer, number)) for number in range(len(buffer.shape)))
                if any(along):
                    self.buffers[buffer] = replace(buffer, shape=_shape(buffer, along))
            case Accumulate(buffer, index, value):
                value = self.expr(value)
                for loop in self.around:
                    if is_sum_over(loop, stmt):
                        value = self.members[loop.index].weighted(value, self.places[loop.index])
                return (Accumulate(*self.place(buffer, index), value),)
            case Dense(_, result, (first, second)) if first.buffer.readonly:
                if rows := self.members.get(Axis(result, 0)):
                    copy = self._copy(first.buffer, (None, rows) if first.transposed else (rows, None))
                    return super().stmt(replace(stmt, operands=(first._replace(buffer=copy), second)))
        return super().stmt(stmt)

    def _loop(self, loop: For) -> For:
        rows = self.members[loop.index]
        place = self.places[loop.index] = Var(loop.index.name, INT, rows.size)
        self.values[loop.index] = load(rows.first, [place])  # only messages use it
        outer, self.around = self.around, (*self.around, loop)
        body = self.block(loop.body)
        self.around = outer
        return replace(loop, index=place, body=body)

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        along = tuple(
            self.members.get(digit) if isinstance(digit, Var) and digit.bound is size else None
            for digit, size in zip(index, buffer.shape, strict=True)
        )
        if not (any(along) and is_plain(buffer)) or buffer.name in self.state:
            return super().place(buffer, index)
        digits = (
            self.places[digit] if rows else self.expr(digit) for digit, rows in zip(index, along, strict=True)
        )
        return self.buffers.get(buffer) or self._copy(buffer, along), tuple(digits)

    def _copy(self, buffer: Buffer, along: _Along) -> Buffer:
        if (buffer, along) not in self.copies:
            name = f"distinct{len(self.copies)}:{buffer.name}"
            copy = replace(buffer, name=name, shape=_shape(buffer, along), readonly=False)
            self.builder.append(Alloc(copy))
            _fill(Array(self.builder, copy), buffer, along)
            self.copies[buffer, along] = replace(copy, readonly=True)
        return self.copies[buffer, along]


def _fill(copy: Array, buffer: Buffer, along: _Along) -> None:
    if (rows := along[0]) and rows.summarized and rows.summarized.column is buffer:
        fill_with_pairs(copy, rows.summarized, rows.classes, rows.first, rows.counts)
        return
    with each(copy.builder, copy.buffer.shape) as index:
        source = (load(rows.first, [at]) if rows else at for at, rows in zip(index, along, strict=True))
        copy[index] = load(buffer, source)

"""Makes a loop with sums into tasks: each sums one chunk of iterations, and the partial sums are added in order.

Chunks depend on the data's sizes alone, so a result does not depend on how many threads there are.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Final, NamedTuple

from stannite.compiler.passes.dependence import changing_in, is_owned
from stannite.ir.buffer import Buffer, Load, is_in_range, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, ONE, REAL, ZERO, Expr, Index, Var, convert, minimum, select, wrap
from stannite.ir.rewrite import flat_map
from stannite.ir.speculate import clamped, speculate
from stannite.ir.stmt import Accumulate, Block, For, Let, Stmt, walk
from stannite.library.values import each

Element = tuple[Buffer, Index]

_MOST_SUMS_FOR_A_TEAM: Final = (
    32  # more would take much local memory, and so leave a work-group few work-items
)


class Sums(NamedTuple):
    """The accumulations of a parallel loop that more than one iteration may make to one element."""

    fixed: list[Element]  # the element is the same in all iterations
    scattered: list[Accumulate]

    @property
    def are_many(self) -> bool:
        return len(self.fixed) > _MOST_SUMS_FOR_A_TEAM and all(each.kind is REAL for each, _ in self.fixed)


def sums_of(loop: For) -> Sums:
    changing = changing_in(loop)
    # What a parallel loop also reads or stores is its iterations' own, though only the data may have shown that.
    only_summed = loop.effects.accumulates - loop.effects.uses - loop.effects.stores
    contested = {buffer for buffer in only_summed if not is_owned(loop, buffer, changing)}
    fixed: dict[Element, None] = {}
    scattered = []
    for stmt in walk(loop.body):
        if isinstance(stmt, Accumulate) and stmt.buffer in contested:
            if all(changing.isdisjoint(digit.free) for digit in stmt.index):
                fixed[stmt.buffer, stmt.index] = None
            else:
                scattered.append(stmt)
    return Sums(list(fixed), scattered)


def ceil_div(numerator: Expr, denominator: Expr | int) -> Expr:
    return (numerator + denominator - 1) // denominator


def safe_index(buffer: Buffer, index: Index) -> Index:
    """For adding a sum that is zero if the loop never reached the element, which then need not exist."""
    element = load(buffer, index)
    assert isinstance(element, Load)
    return index if is_in_range(element) else clamped(tuple(map(speculate, index)), buffer.shape)


class Chunked(NamedTuple):
    partials: Block  # allocations
    tasks: For
    fold: Block


def chunk(
    loop: For, length: Expr, count: Expr, sums: Sums, *, teams: bool, rounds: Expr | None = None
) -> Chunked:
    """Makes `count` chunks of `length`. With `teams`, work-items share each chunk, and the adding up too.

    With `rounds`, a chunk is that many times as long, and each round leaves all its results in the partial sums.
    """
    builder = Builder()
    whole = list(dict.fromkeys(stmt.buffer for stmt in sums.scattered))
    fixed = [element for element in sums.fixed if element[0] not in whole]
    kinds = dict.fromkeys(buffer.kind for buffer, _ in fixed)
    columns = {kind: [element for element in fixed if element[0].kind is kind] for kind in kinds}
    tables = {kind: builder.array((count, len(columns[kind])), kind, "partial") for kind in kinds}
    copies = {buffer: builder.array((*buffer.shape, count), buffer.kind, "partial") for buffer in whole}
    partials = builder.finish()

    def slot(element: Element, task: Expr) -> tuple[Array, tuple[Expr, int]]:
        kind = element[0].kind
        return tables[kind], (task, columns[kind].index(element))

    with (
        builder.loop(count, parallel=True) as task,
        nullcontext(ZERO) if rounds is None else builder.loop(rounds) as round_,
    ):
        cells = {element: builder.cell(convert(0, element[0].kind), "sum") for element in fixed}
        private = {x: builder.array(x.shape, x.kind, "sum") for x in whole} if rounds is None else {}
        arrays, column = (private, ()) if rounds is None else (copies, (task,))
        with nullcontext() if rounds is None else builder.when(round_.eq(0)):
            for buffer, array in arrays.items():
                with each(builder, buffer.shape) as index:
                    array[(*index, *column)] = 0

        def redirect(stmt: Stmt) -> Block:
            if isinstance(stmt, Accumulate) and stmt.buffer in arrays:
                return (Accumulate(arrays[stmt.buffer].buffer, (*stmt.index, *column), stmt.value),)
            if isinstance(stmt, Accumulate) and (stmt.buffer, stmt.index) in cells:
                return (Accumulate(cells[stmt.buffer, stmt.index].buffer, (), stmt.value),)
            return (stmt,)

        first = (task if rounds is None else task * rounds + round_) * length
        item = Var("i", INT, minimum(length, loop.count - first))
        # The loop's own index keeps its bound, which is the proof that its loads are in range.
        body = (Let(loop.index, first + item), *flat_map(loop.body, redirect))
        builder.append(For(item, body, loop.spans, parallel=True, shared=teams and length is not ONE))
        for element, cell in cells.items():
            table, position = slot(element, task)
            part = cell.get()
            table[position] = part if rounds is None else select(round_.eq(0), part, table[position] + part)
        for buffer, array in private.items():
            with each(builder, buffer.shape) as index:
                copies[buffer][(*index, task)] = array[index]
    (tasks,) = builder.finish()
    assert isinstance(tasks, For)
    tasks = replace(tasks, spans=loop.spans)
    if teams and sums.are_many:
        return Chunked(partials, tasks, _fold_apart(tables[REAL].buffer, fixed))

    with builder.loop(wrap(1), parallel=True):
        totals = {element: builder.cell(convert(0, element[0].kind), "sum") for element in fixed}
        with builder.loop(count, shared=teams) as task:
            for element, total in totals.items():
                table, position = slot(element, task)
                total.add(table[position])
        for (buffer, index), total in totals.items():
            Array(builder, buffer).add_at(safe_index(buffer, index), total.get())
        for buffer, copy in copies.items():
            with builder.loop(count) as task, each(builder, buffer.shape) as index:
                Array(builder, buffer).add_at(index, copy[(*index, task)])
    return Chunked(partials, tasks, builder.finish() if fixed or whole else ())


def _fold_apart(partials: Buffer, elements: list[Element]) -> Block:
    """A team for each sum."""
    builder = Builder()
    totals = builder.array((len(elements),), name="totals")
    with builder.loop(len(elements), parallel=True) as number:
        total = builder.cell(0.0, "sum")
        with builder.loop(partials.shape[0], shared=True) as task:
            total.add(load(partials, (task, number)))
        totals[number] = total.get()
    for place, (buffer, index) in enumerate(elements):
        Array(builder, buffer).add_at(safe_index(buffer, index), totals[place])
    return builder.finish()

"""Turns a parallel loop's scattered sums into segmented sums, since a device has no atomic add that repeats.

The loop only stores, or *spills*, what each row contributes. A second pass visits the rows grouped by the
element that they add to, a chunk for each task, and a third adds each group's chunks in order.

An inner loop whose index picks an axis of the sum, as `k` does in `d_beta[k] += d * X[n, k]`, is a *column*
loop. The second pass takes it over, so that only `d` is spilled. Where a row's contribution is cheap, nothing is
spilled: the second pass works it out again from a copy of the data in its own order, beside the first.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Final, NamedTuple

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.staging.chunks import ceil_div, sums_of
from stannite.compiler.staging.frame import SharedData
from stannite.compiler.staging.grouping import Grouping, Preparation, in_order
from stannite.compiler.staging.irregular import can_number, number_terms
from stannite.compiler.staging.patterns import Entry, Pattern, counts_of, patterns_of
from stannite.compiler.staging.products import lies_by_rows
from stannite.compiler.staging.sorting import reordered, row_axes
from stannite.compiler.staging.spills import CHEAP, Spills
from stannite.ir.buffer import Buffer, load, product, unflatten
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import (
    INT,
    REAL,
    TRUE,
    Apply,
    Expr,
    Index,
    Var,
    known,
    maximum,
    minimum,
    nodes,
    select,
    wrap,
)
from stannite.ir.rewrite import Rewriter, clone, substitute
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Block, For
from stannite.library.values import each

_SUMS_FOR_EACH_TASK: Final = 8
_COST_OF_SPILLING: Final = 70
_MOST_UNROLLED_SUMS: Final = 256
# Of a second pass without teams.
_ENOUGH_TASKS: Final = 1 << 16
_SHORTEST_RUN: Final = 16


class Segmented(NamedTuple):
    stmts: Block
    items: dict[Expr, Expr]  # for each second pass, by its number of tasks: a task's usual share of rows


def can_segment(loop: For, shared: SharedData, inspector: Inspector) -> bool:
    return all(can_number(entry, shared, inspector) for entry in patterns_of(loop, shared)[1])


def segment(
    loop: For, shared: SharedData, inspector: Inspector, preparation: Preparation, *, large_tables: bool
) -> Segmented | None:
    """None if it has no scattered sums, or if where a row adds is not fixed by the data."""
    patterns, irregular = patterns_of(loop, shared)
    if not (patterns or irregular) or not can_segment(loop, shared, inspector):
        return None
    if not irregular and (unrolled := _with_constant_places(loop, patterns)):
        return Segmented(unrolled, {})
    builder, folds = Builder(), Builder()
    items = {}

    def add_up(pattern: Pattern, grouping: Grouping, batch: Sequence[Entry], terms: list[Expr]) -> None:
        # Neighbouring columns share a task, and so one read of each row's spilled values.
        together = _SUMS_FOR_EACH_TASK // len(terms) if pattern.columns and large_tables else 1
        if large_tables and _reads_along_rows(pattern, terms, shared):
            together = max(together // 2, 1)
            blocks, rows = ceil_div(pattern.columns[0].count, together), _row_count(pattern)
            grouping = preparation.one_group(rows, maximum(rows * blocks // _ENOUGH_TASKS, _SHORTEST_RUN))
            partials, _ = _sum_chunks(builder, pattern, grouping, terms, together, teams=False)
        else:
            partials, tasks = _sum_chunks(builder, pattern, grouping, terms, together, teams=True)
            items[tasks] = _row_count(pattern) // maximum(grouping.chunks, 1)
        for part in _apart(batch):
            fold = _fold(pattern, grouping, part, partials)
            if pattern.key and (teams := _for_teams(fold)):
                items[teams.count] = ceil_div(grouping.chunks, teams.count)
                fold = (teams,)
            folds.append(*fold)

    allocations, loop, numbered = number_terms(loop, irregular, inspector, preparation)
    for sums in numbered:
        for start in range(0, len(sums.entries), _SUMS_FOR_EACH_TASK):
            part = slice(start, start + _SUMS_FOR_EACH_TASK)
            add_up(sums.pattern, sums.grouping, sums.entries[part], sums.terms[part])
    patterns, _ = patterns_of(loop, shared)
    groupings: dict[object, Grouping] = {}
    by_row = {each: len(entries) for each, entries in patterns.items() if each.key and each.rows == (loop,)}
    if by_row and (axes := row_axes(loop, shared)):
        # The rows go in the order of the grouping that spills most, whose second pass then reads straight on.
        main = max(by_row, key=by_row.__getitem__)
        # Within a group they go by another key, so that neighbours read neighbouring effects.
        other = next((_group(each, preparation).row for each in by_row if each.key != main.key), in_order)
        grouping = _group(main, preparation, other)
        sorter = Rewriter(buffers=reordered(axes, grouping.row, preparation))
        loop = replace(loop, body=sorter.block(loop.body))
        groupings[(loop,), sorter.exprs(main.key), main.sizes] = grouping._replace(row=in_order)
        patterns, _ = patterns_of(loop, shared)
    spills = Spills(loop, changing_in(loop))
    for pattern, entries in patterns.items():
        sorting = (pattern.rows, pattern.key, pattern.sizes)
        grouping = groupings[sorting] = groupings.get(sorting) or _group(pattern, preparation)
        repeated = _repeated_terms(loop, pattern, entries, shared)
        if repeated is None:
            order = grouping
        else:
            spills.removed.update(entry.stmt for entry in entries)
            order = grouping._replace(row=in_order)
            if grouping.row is not in_order:
                axes = {
                    each: axis
                    for each, axis in (row_axes(loop, shared) or {}).items()
                    if any(each in x.free for x in repeated)
                }
                repeated = list(Rewriter(buffers=reordered(axes, grouping.row, preparation)).exprs(repeated))
        for start in range(0, len(entries), _SUMS_FOR_EACH_TASK):
            batch = entries[start : start + _SUMS_FOR_EACH_TASK]
            add_up(pattern, order, batch, repeated or spills.terms(pattern, batch, order.row is in_order))
    first_pass = (*allocations, *spills.allocations, *spills.rewrite(loop))
    return Segmented((*first_pass, *builder.finish(), *folds.finish()), items)


def _with_constant_places(loop: For, patterns: dict[Pattern, list[Entry]]) -> Block | None:
    """A short loop whose index alone says where it adds spills its terms, and one work-item adds them all."""
    entries = [entry for each in patterns.values() for entry in each]
    if not 0 < (known(loop.count) or 0) * len(entries) <= _MOST_UNROLLED_SUMS or not all(
        entry.path == (loop,) and all(digit.free <= {loop.index} for digit in entry.stmt.index)
        for entry in entries
    ):
        return None
    spills = Spills(loop, changing_in(loop))
    terms = spills.terms(Pattern((loop,), (), (), ()), entries, in_order=True)
    sums = [replace(entry.stmt, value=term) for entry, term in zip(entries, terms, strict=True)]
    additions = [new for row in range(known(loop.count)) for new in clone(sums, {loop.index: wrap(row)})]
    return (*spills.allocations, *spills.rewrite(loop), *additions)


def _repeated_terms(
    loop: For, pattern: Pattern, entries: Sequence[Entry], shared: SharedData
) -> list[Expr] | None:
    """What the entries add, if working that out again costs less than storing it and fetching it."""
    terms = [entry.stmt.value for entry in entries]
    lost = changing_in(loop) - {loop.index}
    if not (
        pattern.key and len(terms) <= _SUMS_FOR_EACH_TASK and all(entry.path == (loop,) for entry in entries)
    ):
        return None
    found = [node for node in nodes(terms, lambda node: loop.index in node.free) if loop.index in node.free]
    cost = sum(node.op.cost if isinstance(node, Apply) else CHEAP for node in found)
    repeatable = all(lost.isdisjoint(term.free) for term in terms) and row_axes(loop, shared)
    return terms if repeatable and cost <= _COST_OF_SPILLING else None


def _row_count(pattern: Pattern) -> Expr:
    return product(maximum(count, 0) for count in counts_of(pattern.rows))


def _at(loops: Sequence[For], position: Expr) -> dict[Expr, Expr]:
    return dict(zip([loop.index for loop in loops], unflatten(position, counts_of(loops)), strict=True))


def _flatten(index: Index, shape: Index) -> Expr:
    return Buffer("layout", REAL, shape).position(index)


def _is_inside(index: Index, shape: Index) -> Expr:
    return reduce(
        and_, [(digit >= 0) & (digit < size) for digit, size in zip(index, shape, strict=True)], TRUE
    )


def _group(pattern: Pattern, preparation: Preparation, within: Callable[[Expr], Expr] = in_order) -> Grouping:
    if not pattern.key:
        return preparation.one_group(_row_count(pattern))
    # A row that a branch skips may have any key: it adds zero, and joins no group if its key is out of range.
    digits = tuple(map(speculate, pattern.key))
    key = select(_is_inside(digits, pattern.sizes), _flatten(digits, pattern.sizes), product(pattern.sizes))
    return preparation.by_key(
        _row_count(pattern),
        product(pattern.sizes),
        lambda row: substitute(key, _at(pattern.rows, row)),
        within,
    )


def _reads_along_rows(pattern: Pattern, terms: list[Expr], shared: SharedData) -> bool:
    """A team would then read across the grain of a table."""
    is_plain = not pattern.key and len(pattern.rows) == len(pattern.columns) == 1
    return is_plain and lies_by_rows(terms, pattern.rows[0].index, pattern.columns[0].index, shared)


def _sum_chunks(
    builder: Builder, pattern: Pattern, grouping: Grouping, terms: list[Expr], together: int, *, teams: bool
) -> tuple[Buffer, Expr]:
    """A team's work-items take neighbouring rows. Without `teams`, tasks take neighbouring columns."""
    columns = product(maximum(count, 0) for count in counts_of(pattern.columns))
    blocks = ceil_div(columns, together)
    partials = builder.array((blocks * together, len(terms), grouping.chunks), REAL, "partial")
    tasks = blocks * grouping.chunks
    with builder.loop(tasks, parallel=True) as task:
        chunk, first_column = task // blocks, task % blocks * together
        if not teams:  # a wide table's last rows are still in the cache
            chunk, first_column = grouping.chunks - 1 - task // blocks, task % blocks
        elif pattern.columns and not pattern.key:  # and so are its last columns, if it lies by columns
            chunk, first_column = task % grouping.chunks, (blocks - 1 - task // grouping.chunks) * together
        sums = [
            (first_column + step * (1 if teams else blocks), number, builder.cell(0.0, "sum"))
            for step in range(together)
            for number in range(len(terms))
        ]
        with builder.loop(grouping.start(chunk + 1) - grouping.start(chunk), shared=teams) as item:
            row = _at(pattern.rows, grouping.row(grouping.start(chunk) + item))
            for column, number, total in sums:
                total.add(substitute(terms[number], row | _at(pattern.columns, minimum(column, columns - 1))))
        for column, number, total in sums:
            partials[column, number, chunk] = total.get()
    return partials.buffer, tasks


def _apart(entries: Sequence[Entry]) -> list[dict[int, Entry]]:
    """By number. Sums into one array at different indexes, as for `A + A'`, cannot share a parallel loop."""
    parts: dict[int, dict[int, Entry]] = defaultdict(dict)
    indexes: dict[Buffer, dict[Index, int]] = defaultdict(dict)
    for number, entry in enumerate(entries):
        seen = indexes[entry.stmt.buffer]
        parts[seen.setdefault(entry.stmt.index, len(seen))][number] = entry
    return list(parts.values())


def _fold(pattern: Pattern, grouping: Grouping, entries: dict[int, Entry], partials: Buffer) -> Block:
    builder = Builder()
    builder.span = next(iter(pattern.rows[0].spans), None)
    with each(builder, pattern.sizes + counts_of(pattern.columns)) as index:
        key, column = index[: len(pattern.key)], index[len(pattern.key) :]
        group = _flatten(key, pattern.sizes)
        first = grouping.first_chunk(group)
        totals = [builder.cell(0.0, "sum") for _ in entries]
        with builder.loop(grouping.first_chunk(group + 1) - first) as chunk:
            for number, total in zip(entries, totals, strict=True):
                total.add(
                    load(partials, (_flatten(column, counts_of(pattern.columns)), number, first + chunk))
                )
        digits = dict(zip([*pattern.key, *(loop.index for loop in pattern.columns)], index, strict=True))
        for entry, total in zip(entries.values(), totals, strict=True):
            buffer = entry.stmt.buffer
            target = tuple(digits.get(digit, speculate(digit)) for digit in entry.stmt.index)
            # An element that no row reached need not exist. A clamped index would let two groups meet at one.
            inside = _is_inside(target, buffer.shape)
            with nullcontext() if inside is TRUE else builder.when(inside):
                Array(builder, buffer).add_at(target, total.get())
    return builder.finish()


def _for_teams(fold: Block) -> For | None:
    """A constant number of groups become the tasks of one stage. Unrolled, each would have stages of its own."""
    loops = []
    while len(fold) == 1 and isinstance(fold[0], For):
        loops.append(fold[0])
        fold = fold[0].body
    task = Var("i", INT, count := product(counts_of(loops)))
    if (known(count) or 0) < 2:
        return None
    body = [replace(stmt, parallel=True, shared=True) if isinstance(stmt, For) else stmt for stmt in fold]
    teams = For(task, Rewriter(_at(loops, task)).block(body), loops[0].spans, parallel=True)
    return None if sums_of(teams).scattered else teams

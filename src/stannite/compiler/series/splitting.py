"""Turns a sequential loop into a parallel one over its series, each of which runs its own iterations in order."""

from collections.abc import Sequence
from dataclasses import replace

from stannite.compiler.scans.splitting import split_recurrences
from stannite.compiler.series.findings import Finding, Form, Series, Table
from stannite.compiler.series.links import size_of
from stannite.compiler.series.loops import change_outermost, outermost_loops
from stannite.compiler.series.questions import Inspected
from stannite.compiler.series.registers import with_own_state
from stannite.compiler.staging.scans import scan_of
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, Expr, Var
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Block, For
from stannite.library.values import each


def split_series(program: Program, loops: Sequence[Inspected], findings: Sequence[Finding]) -> Program:
    changed = {
        one.loop: _in_series(one, found.series)
        for one, found in zip(loops, findings, strict=True)
        if found.series and not (found.series.long and _is_scanned(one.loop))
    }
    return replace(program, body=change_outermost(program.body, changed.get)) if changed else program


def _is_scanned(loop: For) -> bool:
    return all(part.parallel or scan_of(part) for part in outermost_loops(split_recurrences((loop,))))


def _copy(builder: Builder, target: Buffer, source: Buffer) -> None:
    with each(builder, target.shape) as index:
        Array(builder, target)[index] = Array(builder, source)[index]


def _in_series(one: Inspected, series: Series) -> Block:
    assert one.links is not None
    builder, private = Builder(), one.links.private
    own = {array: replace(array) for array in private}
    # A series may hand its last values back while another starts.
    initial = {x: replace(x) for x, inherits in zip(private, series.inherits, strict=True) if inherits}
    for array, copy in initial.items():
        _copy(builder, builder.allocate(copy).buffer, array)
    before = builder.finish()

    for array, copy in own.items():
        builder.allocate(copy)
        if array in initial:
            _copy(builder, copy, initial[array])
    if series.form is Form.SINGLE:
        task = one.loop.index
        builder.append(*Rewriter(buffers=own).block(one.loop.body))
    else:
        count = load(one.table(Table.SERIES), (0,)) if series.key is None else one.keys[series.key].size
        task = Var("i", INT, count)
        ahead, steps, after = with_own_state(_steps(one, series, task, own), [task])
        builder.append(*ahead, steps, *after)
    for number, (array, copy) in enumerate(own.items()):
        writers = one.table(Table.WRITERS, (size_of(array),), number)
        with (
            each(builder, array.shape) as index,
            builder.when(load(writers, [copy.position(index)]).eq(task)),
        ):
            Array(builder, array)[index] = Array(builder, copy)[index]
    return (*before, For(task, builder.finish(), one.loop.spans, parallel=True))


def _steps(one: Inspected, series: Series, task: Var, own: dict[Buffer, Buffer]) -> For:
    assert task.bound is not None
    step = Var("i", INT, load(one.table(Table.LENGTHS, (task.bound,)), (task,)))
    row = load(one.table(Table.STARTS, (task.bound,)), (task,)) + step
    if series.form is Form.SCATTERED:
        row = load(one.table(Table.ROWS, (one.loop.count,)), (row,))
    values: dict[Expr, Expr] = {one.loop.index: row}
    if series.key is not None:
        values[one.keys[series.key].column] = task - one.keys[series.key].offset
    return For(step, Rewriter(values, own).block(one.loop.body), one.loop.spans)

"""The plan for a CPU: each loop over the rows is cut into chunks that threads can share."""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from typing import Final

from stannite.compiler.passes.dependence import mark_parallel
from stannite.compiler.passes.exports import Exports
from stannite.compiler.staging.branches import open_branches
from stannite.compiler.staging.chunks import ceil_div, chunk, sums_of
from stannite.compiler.staging.frame import SharedData, Tasks, assemble
from stannite.compiler.staging.obstacles import Obstacles
from stannite.compiler.staging.scans import scan_on_a_cpu
from stannite.compiler.staging.wide_tables import COPY_WIDE_TABLES, Form, WideTables
from stannite.ir.expr import INT, ONE, ZERO, Expr, known, maximum, minimum, select, wrap
from stannite.ir.program import Plan, Program
from stannite.ir.rewrite import substitute
from stannite.ir.speculate import speculate
from stannite.ir.stmt import For, Repeat, Stmt, walk

_SHORTEST_CHUNK: Final = 4096
_MOST_CHUNKS: Final = 64
# A chunk sums group effects in a copy of its own, which it must clear and hand over.
_ROWS_FOR_EACH_COPIED_ELEMENT: Final = 4
_WHOLE_VECTORS: Final = 16
_USUAL_THREADS: Final = 4
_ROWS_IN_A_SOLVE: Final = 256


def plan_for_one_thread(program: Program) -> Plan:
    return assemble(program, program.body)


def plan_for_threads(program: Program, without: Collection[str] = ()) -> Plan:
    shared = SharedData(program)
    program = replace(program, body=open_branches(program.body, shared))
    obstacles = Obstacles(program.body, shared)
    exports = Exports("threads")
    wide_tables = WideTables(shared, exports)
    pieces: list[Stmt | Tasks] = []
    for stmt in program.body:
        if (scan := obstacles.scan(stmt)) and scan.suits_a_cpu:
            pieces += scan_on_a_cpu(scan)
            continue
        divisible = (
            isinstance(stmt, For)
            and stmt.parallel
            and stmt not in obstacles.whole
            and shared.decide(stmt.count)
        )
        if not (isinstance(stmt, For) and divisible and (shared.are_read_by(stmt) or _has_solver(stmt))):
            pieces.append(stmt)
            continue
        width = _width(stmt, shared, exports)
        for form in [Form(stmt)] if COPY_WIDE_TABLES in without else wide_tables.forms(stmt):
            pieces += _in_chunks(form, width)
    return assemble(exports.added_to(program), pieces)


def _in_chunks(form: Form, width: Expr) -> list[Stmt | Tasks]:
    loop, sums = form.loop, sums_of(form.loop)
    copied = sum((buffer.size for buffer in {each.buffer for each in sums.scattered}), ZERO)
    each_copied = _ROWS_FOR_EACH_COPIED_ELEMENT * (_WHOLE_VECTORS if form.by_rows else 1)
    length = _chunk_length(loop.count, maximum(copied * each_copied, _SHORTEST_CHUNK) // width)
    count = select(form.chosen, ceil_div(maximum(loop.count, 0), length), 0)
    chunked = chunk(loop, length, count, sums, teams=False)
    (tasks,) = mark_parallel((chunked.tasks,))
    assert isinstance(tasks, For)
    folds = [inner for fold in mark_parallel(chunked.fold) for inner in fold.blocks[0]]
    return [*chunked.partials, Tasks(tasks, heavy=True), *folds]


def _chunk_length(rows: Expr, least: Expr) -> Expr:
    """Chunks are equal and come in fours, so that no thread has a round to itself."""
    rows = maximum(rows, 1)
    count = minimum(ceil_div(rows, maximum(least, 1)), _MOST_CHUNKS)
    count = select(count < _USUAL_THREADS, count, count // _USUAL_THREADS * _USUAL_THREADS)
    return ceil_div(rows, count * _WHOLE_VECTORS) * _WHOLE_VECTORS


def _has_solver(loop: For) -> bool:
    return any(isinstance(stmt, Repeat) for stmt in walk(loop.body))


def _width(loop: For, shared: SharedData, exports: Exports) -> Expr:
    """How many rows one iteration is worth: a column of a large matrix is many, and so is a series."""
    if _has_solver(loop):
        return wrap(_ROWS_IN_A_SOLVE)
    inner = [each.count for each in loop.body if isinstance(each, For) and known(each.count) is None]
    for count in inner:
        if shared.fixes(count):
            return maximum(count, 1)
    counts = (
        each.count for each in walk(loop.body) if isinstance(each, For) and loop.index in each.count.free
    )
    ragged = [count for count in dict.fromkeys(counts) if shared.decide(count, given=[loop.index])]
    if not ragged:
        return ONE
    longest = reduce(maximum, map(speculate, ragged), ONE)
    rows = exports.builder.total(loop.count, lambda task: substitute(longest, {loop.index: task}), INT)
    return maximum(exports.once(rows // maximum(loop.count, 1)), 1)

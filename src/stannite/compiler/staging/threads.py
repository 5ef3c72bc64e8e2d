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
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import INT, ONE, REAL, ZERO, Apply, Expr, known, maximum, minimum, nodes, select, wrap
from stannite.ir.program import Plan, Program
from stannite.ir.rewrite import Rewriter, substitute
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Alloc, Block, For, Repeat, Stmt, Store, Write, walk

_SHORTEST_CHUNK: Final = 4096
_MOST_CHUNKS: Final = 64
# A chunk sums group effects in a copy of its own, which it must clear and hand over.
_ROWS_FOR_EACH_COPIED_ELEMENT: Final = 4
_SCATTERED_SUMS_IN_A_ROW: Final = 4  # an iteration with more counts as several rows
_COSTLY_ITERATION: Final = 400  # additions
_WHOLE_VECTORS: Final = 16
_USUAL_THREADS: Final = 4
_ROWS_IN_A_SOLVE: Final = 256
_ELEMENTS_FOR_A_ROW: Final = 16  # of a wide table, which take as long
_ELEMENTS_IN_A_ROUND: Final = 1 << 14  # they stay in a core's own cache until the last chain has used them


def plan_for_one_thread(program: Program) -> Plan:
    return assemble(program, program.body)


def plan_for_threads(program: Program, without: Collection[str] = ()) -> Plan:
    shared = SharedData(program)
    program = replace(program, body=open_branches(program.body, shared))
    obstacles = Obstacles(program.body, shared)
    exports = Exports("threads")
    wide_tables = WideTables(shared, exports)
    row_counts = {
        _sizes_in(stmt.count) for stmt in program.body if isinstance(stmt, For) and shared.are_read_by(stmt)
    }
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
        if not (isinstance(stmt, For) and divisible and _is_long(stmt, shared, row_counts)):
            pieces += _with_own_cells(stmt) if isinstance(stmt, For) and not stmt.parallel else [stmt]
            continue
        width = maximum(_width(stmt, shared, exports), _cost(stmt.body, shared) // _COSTLY_ITERATION)
        for form in [Form(stmt)] if COPY_WIDE_TABLES in without else wide_tables.forms(stmt):
            pieces += _in_chunks(form, width)
    return assemble(exports.added_to(program), pieces)


def _with_own_cells(loop: For) -> Block:
    """What passes between stages lies in memory, where each step of a recurrence would wait for it."""
    carried = loop.effects.uses & loop.effects.writes
    written = dict.fromkeys(stmt.buffer for stmt in walk(loop.body) if isinstance(stmt, Write))
    own = {cell: Buffer(cell.name, cell.kind) for cell in written if cell in carried and not cell.shape}
    return (
        *(stmt for cell, copy in own.items() for stmt in (Alloc(copy), Store(copy, (), load(cell)))),
        *(Rewriter(buffers=own).stmt(loop) if own else [loop]),
        *(Store(cell, (), load(copy)) for cell, copy in own.items()),
    )


def _sizes_in(count: Expr) -> frozenset[Expr]:
    return frozenset(node for node in nodes([count]) if isinstance(node, Load))


def _is_long(loop: For, shared: SharedData, row_counts: Collection[frozenset[Expr]]) -> bool:
    """Whether it is worth a stage. A plain loop over group effects is not, since each stage takes time to compile."""
    if shared.are_read_by(loop) or _has_solver(loop):
        return True
    if known(loop.count) is not None:
        return False
    found = nodes(expr for stmt in walk(loop.body) for expr in stmt.exprs)
    cost = sum(node.op.cost for node in found if isinstance(node, Apply))
    return _sizes_in(loop.count) in row_counts or cost >= _COSTLY_ITERATION


def _in_chunks(form: Form, width: Expr) -> list[Stmt | Tasks]:
    loop, sums = form.loop, sums_of(form.loop)
    copied = sum((buffer.size for buffer in {each.buffer for each in sums.scattered}), ZERO)
    rows = copied * _ROWS_FOR_EACH_COPIED_ELEMENT // max(len(sums.scattered) // _SCATTERED_SUMS_IN_A_ROW, 1)
    least = maximum(rows, _SHORTEST_CHUNK)
    if form.elements is None:
        rounds, length = None, _chunk_length(loop.count, least // width, _WHOLE_VECTORS)
        whole = length
    else:
        length = maximum(wrap(_ELEMENTS_IN_A_ROUND) // form.elements, 1)
        whole = _chunk_length(loop.count, least * _ELEMENTS_FOR_A_ROW // form.elements, length)
        rounds = whole // length
    count = select(form.chosen, ceil_div(maximum(loop.count, 0), whole), 0)
    chunked = chunk(loop, length, count, sums, teams=False, rounds=rounds)
    (tasks,) = mark_parallel((chunked.tasks,))
    assert isinstance(tasks, For)
    folds = [inner for fold in mark_parallel(chunked.fold) for inner in fold.blocks[0]]
    stage = Tasks(tasks, heavy=True) if rounds is None else Tasks(tasks, rounds, heavy=True, in_rounds=True)
    return [*chunked.partials, stage, *folds]


def _chunk_length(rows: Expr, least: Expr, unit: Expr | int) -> Expr:
    """Chunks are equal and come in fours, so that no thread has a round to itself."""
    rows = maximum(rows, 1)
    count = minimum(ceil_div(rows, maximum(least, 1)), _MOST_CHUNKS)
    count = select(count < _USUAL_THREADS, count, count // _USUAL_THREADS * _USUAL_THREADS)
    return ceil_div(rows, count * unit) * unit


def _cost(block: Block, shared: SharedData) -> Expr:
    """Of the arithmetic on reals, in additions. A loop whose length the data do not fix counts once."""

    def trips(stmt: Stmt) -> Expr:
        return maximum(stmt.count, 0) if isinstance(stmt, For) and shared.fixes(stmt.count) else ONE

    found = nodes(expr for stmt in block for expr in stmt.exprs)
    own = sum(node.op.cost for node in found if isinstance(node, Apply) and node.kind is REAL)
    return sum((trips(stmt) * _cost(inner, shared) for stmt in block for inner in stmt.blocks), wrap(own))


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
    longest = reduce(maximum, map(speculate, ragged), wrap(1))
    rows = exports.builder.total(loop.count, lambda task: substitute(longest, {loop.index: task}), INT)
    return maximum(exports.once(rows // maximum(loop.count, 1)), 1)

"""The plan for a GPU: each parallel loop is a stage, and what a device cannot run well stays on the host."""

from collections.abc import Collection
from dataclasses import replace
from typing import Final

from stannite.compiler import pipeline
from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.staging.chunks import Sums, ceil_div, chunk, sums_of
from stannite.compiler.staging.expansion import body_for_device, with_ragged_tables
from stannite.compiler.staging.frame import SharedData, Tasks, assemble
from stannite.compiler.staging.grouping import Preparation
from stannite.compiler.staging.invariants import move_invariants
from stannite.compiler.staging.nests import flatten
from stannite.compiler.staging.obstacles import Obstacles, needs_host
from stannite.compiler.staging.scans import scan_of, scan_on_a_device
from stannite.compiler.staging.segments import segment
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import Apply, Expr, known, maximum, minimum
from stannite.ir.program import Plan, Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Alloc, Block, Dense, For, Stmt, is_team
from stannite.language.types import MATRIX
from stannite.library.values import copy, each, in_memory

# A chunk is long enough that adding up its sums is a small part of its work, unless too few would result.
_USUAL_CHUNK: Final = 4096
_SHORTEST_CHUNK: Final = 256
_WHOLE_GROUP: Final = 128
_ENOUGH_CHUNKS: Final = 128  # those of four chains fill a large device just once
_MOST_CHUNKS: Final = 1024


def plan_for_device(program: Program, on_host: Collection[int] = (), *, narrow: bool = False) -> Plan:
    """`on_host` numbers the statements of `body_for_device` that placement keeps there.

    If `narrow`, dense routines take narrower numbers than the position and the gradient hold.
    """
    shared = SharedData(program)
    preparation = Preparation()
    items: dict[Expr, Expr] = {}
    opened = [
        replace(stmt, on_host=True) if number in on_host and isinstance(stmt, For | Dense) else stmt
        for number, stmt in enumerate(body_for_device(program, shared))
    ]
    if narrow:
        opened = [new for stmt in opened for new in _with_own_matrices(stmt)]
    program = replace(program, body=tuple(opened))
    program = pipeline.run_passes(program, pipeline.TIDY) if narrow else program
    # Fusing the loops that the first round adds can bring two patterns of writes to one array together.
    for tidying in ((*pipeline.TIDY, *pipeline.FUSE), pipeline.TIDY):
        body: list[Stmt] = []
        spreading, inspector = _spreading(program.body, shared), Inspector(program.body, shared.state)
        for stmt in program.body:
            segmented = None
            if stmt in spreading and isinstance(stmt, For):
                segmented = segment(stmt, shared, inspector, preparation)
            body.extend(segmented.stmts if segmented else [stmt])
            items.update(segmented.items if segmented else {})
        if tuple(body) != program.body:
            program = pipeline.run_passes(replace(program, body=tuple(body)), tidying)
    pieces: list[Stmt | Tasks] = []
    obstacles, expand = Obstacles(program.body, shared), _Expand()
    scans = [each if needs_host((each,)) and obstacles.scan(each) else None for each in program.body]
    expanded = expand.block(program.body)
    spreading = _spreading(expanded, shared)
    for at, (stmt, recurrence) in enumerate(zip(expanded, scans, strict=True)):
        if isinstance(recurrence, For):
            pieces += _scan_stages(recurrence, shared, preparation, expand)
        elif stmt in spreading and isinstance(stmt, Dense):
            pieces.append(Tasks(stmt))
        elif stmt not in spreading or not isinstance(stmt, For) or sums_of(stmt).scattered:
            pieces.append(stmt)
        elif is_team(stmt):
            pieces.append(Tasks(stmt, items[stmt.count], heavy=True))
        else:
            indexes = preparation.indexes
            heavy = shared.are_read_by(stmt, but=indexes) and not shared.only_weight(stmt, but=indexes)
            so_far = expanded[:at]
            for part, sums in flatten(stmt, shared):
                so_far += (part,)
                tables, loop = with_ragged_tables(part, Inspector(so_far, shared.state), preparation)
                pieces += tables
                pieces += (
                    _lifted_stages(loop, sums, shared, preparation)
                    if heavy
                    else _stages(loop, sums, preparation, heavy=False)
                )
    arrays = (each.buffer for each in pieces if isinstance(each, Alloc) and known(each.buffer.size) is None)
    unsized = [each for each in arrays if shared.decide(*each.shape)]
    return assemble(preparation.added_to(program), pieces, needs_host, unsized)


def _with_own_matrices(stmt: Stmt) -> Block:
    """A dense operation on copies of any matrices that are parts of a larger buffer."""
    if not isinstance(stmt, Dense):
        return (stmt,)
    builder = Builder()
    operands = [
        one._replace(buffer=copy(builder, in_memory(builder, MATRIX, one.buffer)).buffer)
        if one.buffer.parent
        else one
        for one in stmt.operands
    ]
    if not stmt.result.parent:
        return (*builder.finish(), replace(stmt, operands=tuple(operands)))
    # Only the gradient is written in parts, and only by adding whole products.
    own = builder.array(stmt.result.shape)
    builder.append(replace(stmt, result=own.buffer, operands=tuple(operands), accumulate=False))
    with each(builder, own.buffer.shape) as index:
        Array(builder, stmt.result).add_at(index, own[index])
    return builder.finish()


def _spreading(body: Block, shared: SharedData) -> set[Stmt]:
    obstacles = Obstacles(body, shared)
    return {stmt for stmt in body if isinstance(stmt, For | Dense) and not obstacles.to_spreading(stmt)}


def _lifted_stages(loop: For, sums: Sums, shared: SharedData, preparation: Preparation) -> list[Stmt | Tasks]:
    scalars, tables, loop = move_invariants(loop, shared, preparation)
    return [*scalars, *map(Tasks, tables), *_stages(loop, sums, preparation, heavy=True)]


def _scan_stages(
    loop: For, shared: SharedData, preparation: Preparation, expand: Rewriter
) -> list[Stmt | Tasks]:
    """Formulas are expanded last, since a step is recognized by them."""
    scalars, tables, loop = move_invariants(loop, shared, preparation)
    scan = scan_of(loop)
    assert scan
    return [
        replace(each, loop=expand.stmt(each.loop)[0]) if isinstance(each, Tasks) else expand.stmt(each)[0]  # type: ignore[arg-type]
        for each in (*scalars, *map(Tasks, tables), *scan_on_a_device(scan, preparation.once))
    ]


def _stages(loop: For, sums: Sums, preparation: Preparation, *, heavy: bool) -> list[Stmt | Tasks]:
    if not sums.fixed:
        return [Tasks(loop, heavy=heavy)]
    length = maximum(ceil_div(loop.count, _MOST_CHUNKS), minimum(loop.count // _ENOUGH_CHUNKS, _USUAL_CHUNK))
    length = ceil_div(maximum(length, _SHORTEST_CHUNK), _WHOLE_GROUP) * _WHOLE_GROUP
    count = preparation.once(ceil_div(maximum(loop.count, 0), length))
    length = preparation.once(length)
    partials, tasks, (fold,) = chunk(loop, length, count, sums, teams=True)
    assert isinstance(fold, For)
    return [*partials, Tasks(tasks, minimum(length, loop.count), heavy), Tasks(fold, count)]


class _Expand(Rewriter):
    """Inlines formulas, so that their invariant parts show."""

    def node(self, expr: Expr) -> Expr:
        new = super().node(expr)
        return self.expr(new.op.expand(*new.args)) if isinstance(new, Apply) and new.op.expand else new

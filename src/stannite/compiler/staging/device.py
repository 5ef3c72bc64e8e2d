"""The plan for a GPU: each parallel loop is a stage, and what a device cannot run well stays on the host."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Final

from stannite.compiler import pipeline
from stannite.compiler.jobs import Spread, Spreading
from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.staging.chunks import Sums, ceil_div, chunk, sums_of
from stannite.compiler.staging.expansion import body_for_device, with_ragged_tables
from stannite.compiler.staging.frame import SharedData, Tasks, assemble
from stannite.compiler.staging.grouping import Preparation
from stannite.compiler.staging.inner_loops import spread_inner_loops
from stannite.compiler.staging.invariants import move_invariants
from stannite.compiler.staging.nests import flatten
from stannite.compiler.staging.obstacles import Obstacles, needs_host
from stannite.compiler.staging.scans import Scan, scan_of, scan_on_a_device
from stannite.compiler.staging.segments import segment
from stannite.compiler.staging.small_matrices import in_one_group, is_small
from stannite.compiler.staging.tiles import Tiles, Tiling
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import ONE, Apply, Expr, known, maximum, minimum
from stannite.ir.program import Plan, Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Alloc, Block, Dense, For, Stmt, is_team, walk
from stannite.language.types import MATRIX
from stannite.library.values import copy, each, in_memory

# A chunk is long enough that adding up its sums is a small part of its work, unless too few would result.
_USUAL_CHUNK: Final = 4096
_SHORTEST_CHUNK: Final = 256
_WHOLE_GROUP: Final = 128
_CHUNK_OF_LONG_TASKS: Final = 32  # so that few tasks still reach many compute units
_FEWEST_INVARIANTS: Final = 3  # for a scan, that are worth a launch ahead of it
_ENOUGH_CHUNKS: Final = 128  # those of four chains fill a large device just once
_MOST_CHUNKS: Final = 1024


def plan_for_device(
    program: Program,
    on_host: Collection[int] = (),
    *,
    narrow: bool = False,
    spread: Spreading = (),
    large_tables: bool = True,
) -> Plan:
    """`on_host` numbers the statements of `body_for_device` that placement keeps there. `spread` counts alike.

    If `narrow`, dense routines take narrower numbers than the position and the gradient hold.
    Only for `large_tables` does a task take several columns, since that saves reads but multiplies the code.
    """
    shared = SharedData(program)
    preparation = Preparation()
    items: dict[Expr, Expr] = {}
    opened = [
        replace(stmt, on_host=True) if number in on_host and isinstance(stmt, For | Dense) else stmt
        for number, stmt in enumerate(body_for_device(program, shared))
    ]
    # Passes rebuild loops, but keep their lengths.
    spread_by_count = {opened[number].exprs[0]: how for number, how in spread if not _is_team(opened[number])}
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
                segmented = segment(stmt, shared, inspector, preparation, large_tables=large_tables)
            body.extend(segmented.stmts if segmented else [stmt])
            items.update(segmented.items if segmented else {})
        if tuple(body) != program.body:
            program = pipeline.run_passes(replace(program, body=tuple(body)), tidying)
    pieces: list[Stmt | Tasks] = []
    obstacles, expand = Obstacles(program.body, shared), _Expand()
    spreading, so_far = _spreading(program.body, shared), list[Stmt]()
    scans = {stmt: scan for stmt in program.body if needs_host((stmt,)) and (scan := obstacles.scan(stmt))}
    tiles, tilings = Tiles(shared, preparation.once), _tilings(scans.values(), preparation)
    for stmt in program.body:
        if isinstance(stmt, For) and stmt in scans:
            pieces += _scan_stages(stmt, tilings[stmt.count], tiles, preparation, expand)
        elif stmt in spreading and isinstance(stmt, Dense):
            pieces.append(in_one_group(stmt) if is_small(stmt) else Tasks(stmt))
        elif stmt not in spreading or not isinstance(stmt, For) or sums_of(stmt).scattered:
            pieces.append(expand.piece(stmt))
        elif is_team(stmt):
            pieces.append(expand.piece(Tasks(stmt, _share(stmt, items, shared), heavy=True)))
        else:
            indexes = preparation.indexes
            heavy = shared.are_read_by(stmt, but=indexes) and not shared.only_weight(stmt, but=indexes)
            how = spread_by_count.get(stmt.count, Spread.NONE)
            parts = spread_inner_loops(stmt, how, shared, preparation.once, large_tables=large_tables)
            for piece in map(expand.piece, parts):
                if not isinstance(piece, For):
                    pieces.append(piece)
                    so_far.append(piece.loop if isinstance(piece, Tasks) else piece)
                    continue
                for part, sums in flatten(piece, shared):
                    so_far.append(part)
                    tables, loop = with_ragged_tables(
                        part, Inspector(tuple(so_far), shared.state), preparation
                    )
                    pieces += tables
                    tiling = None if how or sums.are_many else tilings.get(loop.count)
                    pieces += _stages(
                        loop,
                        sums,
                        tiling,
                        tiles,
                        preparation,
                        heavy=heavy,
                        is_spread=bool(how),
                        is_short=bool(how) and loop.count is stmt.count,
                    )
            continue
        so_far += expand.stmt(stmt)
    pieces = tiles.interleaved(tiles.joined(pieces)) if scans else pieces
    arrays = (each.buffer for each in pieces if isinstance(each, Alloc) and known(each.buffer.size) is None)
    unsized = [each for each in arrays if shared.decide(*each.shape)]
    return assemble(preparation.added_to(program), pieces, needs_host, unsized)


def _is_team(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and is_team(stmt)


def _share(team: For, items: Mapping[Expr, Expr], shared: SharedData) -> Expr:
    """How many iterations a task usually has for its work-items."""
    (count,) = (stmt.count for stmt in team.body if isinstance(stmt, For) and stmt.shared)
    return count if shared.fixes(count) else items[team.count]


def _with_own_matrices(stmt: Stmt) -> Block:
    """A dense operation on copies of any matrices that are parts of a larger buffer."""
    if not isinstance(stmt, Dense) or is_small(stmt):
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


def _tilings(scans: Iterable[Scan], preparation: Preparation) -> dict[Expr, Tiling]:
    """By the number of rows."""
    lanes: dict[Expr, int] = {}
    for scan in scans:
        lanes[scan.loop.count] = min(scan.lanes, lanes.get(scan.loop.count, scan.lanes))
    return {rows: Tiling.of(rows, fewest, preparation.once) for rows, fewest in lanes.items()}


def _scan_stages(
    loop: For, tiling: Tiling, tiles: Tiles, preparation: Preparation, expand: "_Expand"
) -> list[Stmt | Tasks]:
    """Formulas are expanded last, since a step is recognized by them."""
    scalars, tables, moved = move_invariants(loop, tiles.shared, preparation)
    if len(scalars) < _FEWEST_INVARIANTS and not tables:
        scalars, moved = (), loop
    scan = scan_of(moved)
    assert scan
    pieces = [*map(expand.piece, (*scalars, *map(Tasks, tables), *scan_on_a_device(scan, tiling)))]
    for piece in pieces:
        if isinstance(piece, Tasks) and piece.cooperative and piece.loop.exprs[0] is tiling.tiles:
            tiles.add(piece, tiling, moved, scan.row)
    return pieces


def _stages(
    loop: For,
    sums: Sums,
    tiling: Tiling | None,
    tiles: Tiles,
    preparation: Preparation,
    *,
    heavy: bool,
    is_spread: bool,
    is_short: bool,
) -> list[Stmt | Tasks]:
    scalars, tables, loop = move_invariants(loop, tiles.shared, preparation) if heavy else ((), [], loop)
    before: list[Stmt | Tasks] = [*scalars, *map(Tasks, tables)]
    if not (sums.fixed or tiling):
        return [*before, Tasks(loop, heavy=heavy)]
    if tiling:
        count, length = tiling.tiles, tiling.length
    elif sums.are_many and is_short:
        count, length = maximum(loop.count, 0), ONE  # so that no registers are needed for the sums
    else:
        length = _chunk_length(loop.count, is_long=is_spread or (heavy and _runs_a_series(loop)))
        count, length = preparation.once(ceil_div(maximum(loop.count, 0), length)), preparation.once(length)
    partials, tasks, folds = chunk(loop, length, count, sums, teams=True)
    stage = Tasks(tasks, minimum(length, loop.count), heavy)
    if tiling:
        tiles.add(stage, tiling, loop, loop.index)
    return [
        *before,
        *partials,
        stage,
        *(Tasks(each, count) if isinstance(each, For) else each for each in folds),
    ]


def _chunk_length(rows: Expr, *, is_long: bool) -> Expr:
    length = maximum(ceil_div(rows, _MOST_CHUNKS), minimum(rows // _ENOUGH_CHUNKS, _USUAL_CHUNK))
    shortest, unit = (_CHUNK_OF_LONG_TASKS,) * 2 if is_long else (_SHORTEST_CHUNK, _WHOLE_GROUP)
    return ceil_div(maximum(length, shortest), unit) * unit


def _runs_a_series(loop: For) -> bool:
    """Its iterations are then long, and no work-item should take two while others are idle."""
    return any(
        known(inner.count) is None and (not inner.parallel or loop.index in inner.count.free)
        for inner in walk(loop.body)
        if isinstance(inner, For)
    )


class _Expand(Rewriter):
    """Inlines formulas, so that their invariant parts show."""

    def piece(self, piece: Stmt | Tasks) -> Stmt | Tasks:
        (new,) = self.stmt(piece.loop if isinstance(piece, Tasks) else piece)
        return replace(piece, loop=new) if isinstance(piece, Tasks) and isinstance(new, For) else new

    def node(self, expr: Expr) -> Expr:
        new = super().node(expr)
        return self.expr(new.op.expand(*new.args)) if isinstance(new, Apply) and new.op.expand else new

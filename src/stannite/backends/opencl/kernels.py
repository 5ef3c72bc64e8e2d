"""Writes the kernels of a plan.

Passes over the data have kernels of their own, so that no other code takes their registers; the stages between
them share one. Each launch names the first and the last stage to run, and the work-groups that take each: one
group for each chain runs several short stages with only barriers between them, and many groups run long ones. So
a kernel suits data of any size.

A kernel's barriers are outside any branch, and it is right for any work-group size that is a power of two.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from stannite.backends import schedule as s
from stannite.backends.devices import Precision
from stannite.backends.engine import GRADIENT, HALTED, LOG_DENSITY, POSITION
from stannite.backends.opencl import algebra
from stannite.backends.opencl.levels import batches, halves
from stannite.backends.opencl.reals import Real, preamble, rows_for, wide_for
from stannite.backends.opencl.spelling import Routines, Writer, stored_type
from stannite.backends.sites import SiteTable
from stannite.ir.buffer import Buffer
from stannite.ir.expr import REAL, TRUNCATE, ZERO, Var, convert, known
from stannite.ir.program import Plan, Stage
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Block,
    For,
    Let,
    Stmt,
    Store,
    Write,
    effects_of,
    is_team,
    may_not_end,
)

FAN: Final = 8  # a team's sums are cut down to this many parts, and then to one
_MOST_IN_A_NAME: Final = 12
_MOST_BUFFERS: Final = 112  # only 128 arguments are certain to fit, and data in pieces take several

# Arguments make a launch slower, so all but the buffers come in one table. It holds the first and last stage, the
# number of chains and the stride of the flags; the first work-group, and three unused numbers; then four for each
# stage, of which three are its first work-group, its number of groups and the logarithm of its teams' width; then
# the stride of each buffer.
_TEMPLATE: Final = """
kernel void {name}(global const long* restrict launch, local wide* scratch,
    global const long* halted, global long* rejected{parameters}) {{
const uint chains = launch[2];
const long chain = (uint)get_group_id(0) % chains, flag_stride = launch[3];
const int place = (uint)get_group_id(0) / chains + (int)launch[4];
const int item = get_local_id(0), size = get_local_size(0);
{offsets}
const int end = halted[chain * flag_stride] ? 0 : launch[1] + 1;{agree}
for (int stage = launch[0]; stage < end; stage++) {{
const int4 shape = convert_int4(vload4(stage + 2, launch));
const int group = place - shape.x, groups = shape.y, width = 1 << shape.z;
const int lane = item & (width - 1), teams = size >> shape.z;
long tasks = 0;
int sums = 0;
if (group >= 0 && group < groups) switch (stage) {{
{extents}
}}
for (long base = max(group, 0) * teams; base < tasks; base += groups * teams) {{
const long task = base + (item >> shape.z);
int failed = {failed};
if (task < tasks && !failed) switch (stage) {{
{work}
}}
barrier(CLK_LOCAL_MEM_FENCE);
if (width > {fan}) for (int job = lane; job < sums * {fan}; job += width) {{
local wide* part = scratch + job / {fan} * (size + {fan}) + (item - lane) + job % {fan};
wide total = part[0];
for (int k = {fan}; k < width; k += {fan}) total = plus(total, part[k]);
part[0] = total;
}}
barrier(CLK_LOCAL_MEM_FENCE);
for (int job = lane; job < sums; job += width) add_up(scratch + job * (size + {fan}) + (item - lane), width);
barrier(CLK_LOCAL_MEM_FENCE);
if (task < tasks && !failed && lane == 0) switch (stage) {{
{finish}
}}
if (failed) atomic_max((global int*)(rejected + chain * flag_stride), failed);
barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}}
}}
}}
"""

_SUMS: Final = {
    Real.DOUBLE: "typedef double wide;\n#define plus(a, b) ((a) + (b))\n#define settled(x) (x)",
    Real.PAIR: "typedef pair wide;\n#define plus pair_joined\n#define settled pair_total",
}
# Written out: PoCL 3.1 miscompiles this as a loop, between two barriers.
_ADD_UP: Final = f"""
void add_up(local wide* parts, int width) {{
wide total = parts[0];
{"".join(f"if (width > {k}) total = plus(total, parts[{k}]); " for k in range(1, FAN))}
parts[0] = total;
}}
"""


class Written(NamedTuple):
    common: str  # the source that precedes the kernels
    steps: list[dict[str, Any]]  # in order: kernels with their source, dense routines, and stages on the host
    forms: dict[str, Real]  # of each state buffer of reals


def write_kernels(plan: Plan, sites: SiteTable, precision: Precision) -> Written:
    routines, wide = Routines(sites), wide_for(precision)
    state, forms = {buffer.name for buffer in plan.state}, _state_forms(plan, precision)
    guarded = any(stage.loop.effects.guards or may_not_end(stage.loop) for stage in plan.stages)

    def kernels(levels: list[list[int]], heavy: bool) -> Iterator[dict[str, Any]]:
        kernel = _Kernel(routines, plan, levels, rows_for(precision) if heavy else wide, wide, forms)
        if len(kernel.writer.external) > _MOST_BUFFERS and len(kernel.loops) > 1:
            for half in halves(levels):
                yield from kernels(half, heavy)
        else:
            yield {**kernel.description(heavy=heavy), "source": kernel.text(state, guarded)}

    steps = []
    for levels in batches(plan.stages):
        first = plan.stages[levels[0][0]]
        if first.on_host:
            steps.append({"host": levels[0][0], **_transfers(first, state)})
        elif first.dense:
            steps.append(algebra.describe(first.dense, levels[0][0], rows_for(precision)))
        else:
            steps += kernels(levels, first.heavy)
    return Written("\n".join([preamble(wide), _SUMS[wide], _ADD_UP, *routines.definitions]), steps, forms)


def _state_forms(plan: Plan, precision: Precision) -> dict[str, Real]:
    """The plan's own buffers are narrow if dense routines use them, or if only rows write them."""
    wide = {POSITION, GRADIENT, LOG_DENSITY}
    narrow: set[str] = set()
    for stage in plan.stages:
        by_rows = effects_of(
            each for each in stage.loop.body if not is_team(stage.loop) or isinstance(each, For)
        )
        written = stage.loop.effects.writes - (by_rows.writes if stage.heavy else frozenset())
        wide.update(buffer.root.name for buffer in written)
        narrow.update(
            each.root.name for each in stage.loop.effects.touches if stage.dense and isinstance(each, Buffer)
        )
    used = {buffer.root.name for stage in plan.stages for buffer in stage.loop.effects.writes}
    return {
        each.name: rows_for(precision) if each.name in narrow | (used - wide) else wide_for(precision)
        for each in plan.state
        if each.kind is REAL
    }


def _work(block: Block) -> int:
    """The steps that one iteration takes in turn. A loop of unknown length counts as short."""

    def rounds(stmt: Stmt) -> int:
        return max(1, known(stmt.count) or 1) if isinstance(stmt, For) and not stmt.shared else 1

    return max([1, *(rounds(stmt) * _work(inner) for stmt in block for inner in stmt.blocks)])


def _transfers(stage: Stage, state: set[str]) -> dict[str, list[str]]:
    effects = stage.loop.effects
    return {
        direction: sorted({each.root.name for each in names if isinstance(each, Buffer)} & state)
        for direction, names in (("reads", effects.touches), ("writes", effects.writes))
    }


class _Kernel:
    def __init__(
        self,
        routines: Routines,
        plan: Plan,
        levels: list[list[int]],
        real: Real,
        wide: Real,
        forms: dict[str, Real],
    ) -> None:
        """It computes in the form `real`, and takes the data in that form, but adds up its teams' sums in `wide`."""
        self.levels, self.real, self.wide, self.forms = levels, real, wide, forms
        self.cells: list[Buffer] = []  # the sums of teams
        numbers = [number for level in levels for number in level]
        self.loops = [plan.stages[number].loop for number in numbers]
        self.name = f"stages_{'_'.join(str(number + 1) for number in numbers[:_MOST_IN_A_NAME])}"
        self.writer = Writer(routines, real, self._held_as)
        self.parts: dict[str, list[str]] = {"extents": [], "work": [], "finish": []}
        self.sums: dict[int, int] = {}  # for each stage of teams
        for case, (number, loop) in enumerate(zip(numbers, self.loops, strict=True)):
            if is_team(loop):
                self.sums[number] = self._teams(case, loop)
            else:
                self._tasks(case, loop)

    def _held_as(self, buffer: Buffer) -> Real:
        if buffer in self.writer.names:
            return self.wide if buffer in self.cells else self.writer.real
        return self.forms.get(buffer.name, self.real)

    def description(self, *, heavy: bool) -> dict[str, Any]:
        return {
            "name": self.name,
            "levels": self.levels,
            "work": [_work(loop.body) for loop in self.loops],
            "teams": list(self.sums),
            "sums": max(self.sums.values(), default=0),
            "buffers": list(self.writer.external),
            "real": self.real,
            "types": [stored_type(each, self._held_as(each)) for each in self.writer.external.values()],
            "heavy": heavy,
        }

    def text(self, state: set[str], guarded: bool) -> str:
        parameters = []
        written = {buffer.root.name for loop in self.loops for buffer in loop.effects.writes}
        offsets = []
        for at, (name, buffer) in enumerate(self.writer.external.items()):
            # `restrict` would let a load cross a barrier, so it is only for what no work-item writes.
            pointer = "global {}* b{}" if name in written else "global const {}* restrict b{}"
            parameters.append(
                pointer.format(stored_type(buffer, self._held_as(buffer)), at) + f" REST_OF_b{at}"
            )
            if name in state:
                offsets.append(f"b{at} += chain * launch[{4 * (len(self.loops) + 2) + at}];")
        return _TEMPLATE.format(
            name=self.name,
            parameters="".join(f",\n    {each}" for each in parameters),
            offsets="\n".join(offsets),
            # Every work-item must read the flag before one sets it, or they would differ on the barriers to come.
            agree="\nbarrier(CLK_GLOBAL_MEM_FENCE);" if HALTED in written else "",
            # Once a check has failed, in any work-item, what it protects must not run.
            failed="atomic_or((global int*)(rejected + chain * flag_stride), 0)" if guarded else "0",
            fan=FAN,
            **{part: "\n".join(lines) for part, lines in self.parts.items()},
        )

    def _case(self, part: str, number: int, opening: str = "{") -> Writer:
        writer = self.writer
        writer.lines, writer.exit = self.parts[part], writer.fresh("done")
        writer.real = self.wide if part == "finish" else self.real
        writer.lines.append(f"case {number}: {opening}")
        return writer

    def _end_case(self) -> None:
        self.writer.lines.append(f"}} {self.writer.exit}: break;")

    def _tasks(self, number: int, loop: For) -> None:
        """One work-item for each task."""
        self.parts["extents"].append(f"case {number}: tasks = groups * teams; break;")
        alone = known(loop.count) == 1
        writer = self._case("work", number, "if (item == 0) {" if alone else "{")
        writer.division = lambda each: (
            ("(long)group * size + item", "(long)groups * size") if each.counter is loop.index else None
        )
        writer.block(s.schedule((Let(loop.index, ZERO), *loop.body) if alone else [loop])[0])
        self._end_case()

    def _teams(self, number: int, loop: For) -> int:
        """Gives the number of sums."""
        at, shared = next(
            (at, each) for at, each in enumerate(loop.body) if isinstance(each, For) and each.shared
        )
        before, after = loop.body[:at], loop.body[at + 1 :]
        cells = [
            each.buffer
            for each in before
            if isinstance(each, Alloc) and each.buffer in shared.effects.accumulates
        ]
        self.cells += cells
        places = [f"scratch + {row} * (size + {FAN}) + item" for row in range(len(cells))]

        writer = self._case("extents", number)
        code, (tasks,) = s.schedule((), (), [loop.count])
        writer.block(code)
        writer.lines.append(f"tasks = {writer.name(tasks)}; sums = {len(cells)};")
        self._end_case()

        self._case("work", number)
        writer.names[loop.index] = "task"
        writer.division = lambda each: ("lane", "width") if each.shared else None
        clearing = [Store(cell, (), convert(0, cell.kind)) for cell in cells]
        writer.block(s.schedule((*before, *clearing, shared), [loop.index])[0])
        for place, cell in zip(places, cells, strict=True):
            share = writer.element(cell, "0")
            if cell.kind is not REAL:
                share = self.wide.operation("to_real", [share])
            writer.lines.append(f"*({place}) = {share};")
        self._end_case()

        self._case("finish", number)
        totals = [Var("total", REAL) for _ in cells]
        for total, place in zip(totals, places, strict=True):
            writer.define(total, f"settled(*({place}))")
        writer.block(s.schedule((*before, *_adding(before, cells, totals), *after), [loop.index, *totals])[0])
        self._end_case()
        return len(cells)


def _adding(before: Block, cells: Sequence[Buffer], totals: Sequence[Var]) -> Iterator[Write]:
    last_writes = {buffer: stmt for stmt in before for buffer in stmt.effects.writes}
    for cell, total in zip(cells, totals, strict=True):
        last = last_writes.get(cell)
        is_zero = isinstance(last, Store) and known(last.value) == 0
        yield (Store if is_zero else Accumulate)(cell, (), total if cell.kind is REAL else TRUNCATE(total))

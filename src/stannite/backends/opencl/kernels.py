"""Writes the kernels of a plan.

Passes over the data have kernels of their own, so that no other code takes their registers; the stages between
them share one. Each launch names the work-groups that take each stage: one group for each chain runs several short
stages with only barriers between them, and many groups run long ones. So a kernel suits data of any size.

A kernel's barriers are outside any branch, and it is right for any work-group size that is a power of two.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from stannite.backends import schedule as s
from stannite.backends.devices import Precision
from stannite.backends.engine import GRADIENT, LOG_DENSITY, POSITION
from stannite.backends.opencl import algebra
from stannite.backends.opencl.arenas import LINE
from stannite.backends.opencl.levels import batches, halves
from stannite.backends.opencl.reals import Real, preamble, rows_for, wide_for
from stannite.backends.opencl.spelling import Routines, Writer, stored_type
from stannite.backends.sites import SiteTable
from stannite.ir.buffer import Buffer
from stannite.ir.expr import REAL, TRUNCATE, Var, convert, known
from stannite.ir.program import Plan, Stage
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Block,
    For,
    Stmt,
    Store,
    Write,
    effects_of,
    is_team,
    may_not_end,
)

PADDING: Final = 8  # between the parts of two sums in local memory, so that they fall in different banks
_MOST_IN_A_NAME: Final = 12
_MOST_ARGUMENT_BYTES: Final = 640  # only 1,024 are certain to fit, and pointers and sizes take some

# `arguments` writes what precedes this. A chain's first two lines of state are its flags. Short stages mostly wait
# for memory, a load at a time, so a lone work-group first draws the smallest buffers into its cache, all at once.
# The test of `warm` never holds, and only keeps those loads. All must read `running` before any halts the chain.
_OPENING: Final = """
const int place = (uint)get_group_id(0) / launch.chains + launch.first_group;
const int item = get_local_id(0), size = get_local_size(0), last = launch.warmed - 1;
global int* rejected = (global int*)(state0 + {line});
const bool running = !*(global const int*)state0;
if (launch.warmed) {{
const int warm = state0[min(item * 32, last)] | state0[min((item + size) * 32, last)];
if (warm > last) *rejected = warm;
}}
barrier(CLK_GLOBAL_MEM_FENCE);
"""
_STAGE: Final = """{{
const int group = place - launch.shape[{case}][0], groups = launch.shape[{case}][1];
const bool taken = running && group >= 0 && group < groups;
{}
}}"""
_TASKS: Final = """if (taken{alone}) {{
int failed = {failed};
if (!failed) {work}
if (failed) atomic_max(rejected, failed);
}}"""
# Every work-group goes round at least once: for each barrier that may be skipped, PoCL copies all that follows.
# A `#pragma unroll` on these two loops makes rusticl abort, as it cannot parse the SPIR-V that results.
_TEAMS: Final = """const int log_width = taken ? launch.shape[{case}][2] : 0, width = 1 << log_width;
const int lane = item & (width - 1), teams = size >> log_width;
long tasks = 0, base = max(group, 0) * teams;
if (taken) {extent}
do {{
const long task = base + (item >> log_width);
int failed = {failed};
if (task < tasks && !failed) {work}
int log_parts = log_width;
do {{
barrier(CLK_LOCAL_MEM_FENCE);
if (log_parts > 0) add_up(scratch + (item - lane), size + {padding}, {sums}, lane, width, log_parts);
log_parts -= 3;
}} while (log_parts > -3);
if (task < tasks && !failed && lane == 0) {finish}
if (failed) atomic_max(rejected, failed);
base += groups * teams;
}} while (base < tasks);"""

_SUMS: Final = {
    Real.DOUBLE: "typedef double wide;\n#define plus(a, b) ((a) + (b))\n#define settled(x) (x)",
    Real.PAIR: "typedef pair wide;\n#define plus pair_joined\n#define settled pair_total",
}
# Cuts the parts of each sum to an eighth. Inlined or unrolled, it doubles a kernel's registers and build time.
# The inner sum is written out, since PoCL 3.1 miscompiles it as a loop.
_ADD_UP: Final = """
__attribute__((noinline)) void add_up(local wide* parts, int row, int sums, int lane, int width, int log_parts) {
const int log_left = max(log_parts - 3, 0), step = 1 << log_left;
#pragma unroll 1
for (int job = lane; job < sums << log_left; job += width) {
local wide* p = parts + (job >> log_left) * row + (job & (step - 1));
wide total = plus(p[0], p[step]);
if (log_parts > 1) total = plus(total, plus(p[2 * step], p[3 * step]));
if (log_parts > 2) total = plus(total, plus(plus(p[4 * step], p[5 * step]), plus(p[6 * step], p[7 * step])));
p[0] = total;
}
}
"""


class Written(NamedTuple):
    common: str  # the source that precedes the kernels
    steps: list[dict[str, Any]]  # in order: kernels with their bodies, dense routines, and stages on the host
    forms: dict[str, Real]  # of each state buffer of reals


def write_kernels(plan: Plan, sites: SiteTable, precision: Precision) -> Written:
    routines, wide = Routines(sites), wide_for(precision)
    state, forms = {buffer.name for buffer in plan.state}, _state_forms(plan, precision)
    guarded = any(stage.loop.effects.guards or may_not_end(stage.loop) for stage in plan.stages)

    def kernels(levels: list[list[int]], heavy: bool) -> Iterator[dict[str, Any]]:
        real = rows_for(precision) if heavy else wide
        kernel = _Kernel(routines, plan, levels, real, wide, forms, guarded=guarded)
        if (
            4 * len(kernel.writer.external) + 12 * len(kernel.loops) > _MOST_ARGUMENT_BYTES
            and len(kernel.loops) > 1
        ):
            for half in halves(levels):
                yield from kernels(half, heavy)
        else:
            yield kernel.description(heavy=heavy)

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
        *,
        guarded: bool,
    ) -> None:
        """It computes in the form `real`, and takes the data in that form, but adds up its teams' sums in `wide`."""
        self.levels, self.real, self.wide, self.forms = levels, real, wide, forms
        self.cells: list[Buffer] = []  # the sums of teams
        self.loops = {number: plan.stages[number].loop for level in levels for number in level}
        state = {buffer.name for buffer in plan.state}
        self.writer = Writer(routines, real, self._held_as, is_shared=lambda buffer: buffer.name not in state)
        self.sums: dict[int, int] = {}  # for each stage of teams
        # Once a check has failed, in any work-item, what it protects must not run.
        self.failed = "atomic_or(rejected, 0)" if guarded else "0"
        self.body = _OPENING.format(line=LINE) + "\nbarrier(CLK_GLOBAL_MEM_FENCE);\n".join(
            "\n".join(map(self._stage, level)) for level in levels
        )

    def _held_as(self, buffer: Buffer) -> Real:
        if buffer in self.writer.names:
            return self.wide if buffer in self.cells else self.writer.real
        return self.forms.get(buffer.name, self.real)

    def description(self, *, heavy: bool) -> dict[str, Any]:
        return {
            "name": f"stages_{'_'.join(str(number + 1) for number in [*self.loops][:_MOST_IN_A_NAME])}",
            "levels": self.levels,
            "work": [_work(loop.body) for loop in self.loops.values()],
            "teams": list(self.sums),
            "sums": max(self.sums.values(), default=0),
            "buffers": list(self.writer.external),
            "written": sorted(
                {each.root.name for each in effects_of(self.loops.values()).writes} & {*self.writer.external}
            ),
            "sizes": self.writer.sizes,
            "real": self.real,
            "types": [stored_type(each, self._held_as(each)) for each in self.writer.external.values()],
            "heavy": heavy,
            "body": self.body,
        }

    def _stage(self, number: int) -> str:
        case, loop = [*self.loops].index(number), self.loops[number]
        if is_team(loop):
            text = _TEAMS.format(case=case, padding=PADDING, failed=self.failed, **self._teams(number, loop))
        else:
            text = self._tasks(loop)
        return _STAGE.format(text, case=case)

    def _part(self, real: Real) -> Writer:
        """Starts a block, which a failed check leaves."""
        self.writer.lines, self.writer.exit, self.writer.real = [], self.writer.fresh("done"), real
        return self.writer

    def _ended_part(self) -> str:
        return "\n".join(["{ {", *self.writer.lines, f"}} {self.writer.exit}:; }}"])

    def _tasks(self, loop: For) -> str:
        """One work-item for each task."""
        alone = known(loop.count) == 1
        writer = self._part(self.real)
        writer.division = lambda each: (
            ("(long)group * size + item", "(long)groups * size") if each.counter is loop.index else None
        )
        writer.block(s.schedule_tasks(loop))
        return _TASKS.format(alone=" && item == 0" * alone, failed=self.failed, work=self._ended_part())

    def _teams(self, number: int, loop: For) -> dict[str, object]:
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
        places = [f"scratch + {row} * (size + {PADDING}) + item" for row in range(len(cells))]

        self.sums[number] = len(cells)

        writer = self._part(self.real)
        code, (tasks,) = s.schedule((), (), [loop.count])
        writer.block(code)
        writer.lines.append(f"tasks = {writer.name(tasks)};")
        extent = self._ended_part()

        self._part(self.real)
        writer.names[loop.index] = "task"
        writer.division = lambda each: ("lane", "width") if each.shared else None
        clearing = [Store(cell, (), convert(0, cell.kind)) for cell in cells]
        writer.block(s.schedule((*before, *clearing, shared), [loop.index])[0])
        for place, cell in zip(places, cells, strict=True):
            share = writer.element(cell, "0")
            if cell.kind is not REAL:
                share = self.wide.operation("to_real", [share])
            writer.lines.append(f"*({place}) = {share};")
        work = self._ended_part()

        self._part(self.wide)
        totals = [Var("total", REAL) for _ in cells]
        for total, place in zip(totals, places, strict=True):
            writer.define(total, f"settled(*({place}))")
        writer.block(s.schedule((*before, *_adding(before, cells, totals), *after), [loop.index, *totals])[0])
        return {"extent": extent, "work": work, "finish": self._ended_part(), "sums": len(cells)}


def _adding(before: Block, cells: Sequence[Buffer], totals: Sequence[Var]) -> Iterator[Write]:
    last_writes = {buffer: stmt for stmt in before for buffer in stmt.effects.writes}
    for cell, total in zip(cells, totals, strict=True):
        last = last_writes.get(cell)
        is_zero = isinstance(last, Store) and known(last.value) == 0
        yield (Store if is_zero else Accumulate)(cell, (), total if cell.kind is REAL else TRUNCATE(total))

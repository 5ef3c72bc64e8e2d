"""Writes the kernels of a plan.

A pass over the data has a kernel to itself. The stages between two such passes share one, and each launch names
the first and the last to run: one work-group for each chain runs several short stages with only barriers
between them, and many work-groups run one long stage. So a kernel suits data of any size.

Each kernel has the same three barriers, outside any branch, and is right for any work-group size that is a
power of two.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Final

from stannite.backends import schedule as s
from stannite.backends.opencl.spelling import Routines, Writer, stored_type
from stannite.backends.sites import SiteTable
from stannite.ir.expr import REAL, TRUNCATE, ZERO, Buffer, Var, convert, known, load
from stannite.ir.program import Plan, Stage
from stannite.ir.stmt import Accumulate, Alloc, For, Let, Store, is_team

FAN: Final = 8  # a team's sums are cut down to this many parts, which its first work-item adds

_TEMPLATE: Final = """
kernel void {name}(const int first, const int last, const int chains, local double* scratch,
    global const long* halted, global long* rejected, const long flag_stride{parameters}) {{
const long chain = get_group_id(0) % chains, group = get_group_id(0) / chains, groups = get_num_groups(0) / chains;
const int item = get_local_id(0), size = get_local_size(0);
{offsets}
const int end = halted[chain * flag_stride] ? first : last + 1;
for (int stage = first; stage < end; stage++) {{
long tasks = groups;
int width = size, sums = 0;
switch (stage) {{
{extents}
}}
const int lane = item & (width - 1), teams = size / width;
for (long base = group * teams; base < tasks; base += groups * teams) {{
const long task = base + item / width;
int failed = {failed};
if (task < tasks && !failed) switch (stage) {{
{work}
}}
barrier(CLK_LOCAL_MEM_FENCE);
if (width > {fan}) for (int job = lane; job < sums * {fan}; job += width) {{
local double* part = scratch + job / {fan} * (size + {fan}) + (item - lane) + job % {fan};
double total = part[0];
for (int k = {fan}; k < width; k += {fan}) total += part[k];
part[0] = total;
}}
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

_PREAMBLE: Final = f"""#pragma OPENCL EXTENSION cl_khr_fp64 : enable
double team_sum(local const double* parts, int width) {{
double total = parts[0];
for (int k = 1; k < {FAN}; k++) if (k < width) total += parts[k];
return total;
}}
"""


def write_kernels(plan: Plan, sites: SiteTable) -> tuple[str, list[dict[str, Any]]]:
    """The source, and a description of each kernel for the code that launches it."""
    routines = Routines(sites)
    state = {buffer.name for buffer in plan.state}
    guarded = any(stage.loop.effects.guards for stage in plan.stages)
    texts, descriptions = [], []
    for _, run in groupby(
        enumerate(plan.stages), key=lambda pair: pair[0] if pair[1].heavy or pair[1].on_host else None
    ):
        stages = dict(run)
        if not any(stage.on_host for stage in stages.values()):
            kernel = _Kernel(routines, stages)
            texts.append(kernel.text(state, guarded))
            descriptions.append(kernel.description())
    return "\n".join([_PREAMBLE, *routines.definitions, *texts]), descriptions


class _Kernel:
    def __init__(self, routines: Routines, stages: dict[int, Stage]) -> None:
        self.stages = stages
        self.name = f"stages_{min(stages)}_to_{max(stages)}"
        self.writer = Writer(routines)
        self.parts: dict[str, list[str]] = {"extents": [], "work": [], "finish": []}
        self.sums: dict[int, int] = {}  # for each stage of teams
        for number, stage in stages.items():
            (self._teams if is_team(stage.loop) else self._tasks)(number, stage.loop)

    def description(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "stages": list(self.stages),
            "teams": list(self.sums),
            "sums": max(self.sums.values(), default=0),
            "buffers": list(self.writer.external),
            "heavy": any(stage.heavy for stage in self.stages.values()),
        }

    def text(self, state: set[str], guarded: bool) -> str:
        parameters = [f"const int width{number}" for number in self.sums]
        offsets = []
        for at, (name, buffer) in enumerate(self.writer.external.items()):
            if name in state:
                parameters += [f"global {stored_type(buffer)}* b{at}", f"const long stride{at}"]
                offsets.append(f"b{at} += chain * stride{at};")
            else:
                parameters.append(f"global const {stored_type(buffer)}* restrict b{at}")
        return _TEMPLATE.format(
            name=self.name,
            parameters="".join(f",\n    {each}" for each in parameters),
            offsets="\n".join(offsets),
            # Once a guard has failed, in any work-item, what it protects must not run.
            failed="atomic_or((global int*)(rejected + chain * flag_stride), 0)" if guarded else "0",
            fan=FAN,
            **{part: "\n".join(lines) for part, lines in self.parts.items()},
        )

    def _case(self, part: str, number: int, opening: str = "{") -> Writer:
        writer = self.writer
        writer.lines, writer.exit = self.parts[part], writer.fresh("done")
        writer.lines.append(f"case {number}: {opening}")
        return writer

    def _end_case(self) -> None:
        self.writer.lines.append(f"}} {self.writer.exit}: break;")

    def _tasks(self, number: int, loop: For) -> None:
        """One work-item for each task."""
        alone = known(loop.count) == 1
        writer = self._case("work", number, "if (item == 0) {" if alone else "{")
        writer.division = lambda each: (
            ("group * size + item", "groups * size") if each.counter is loop.index else None
        )
        writer.block(s.schedule((Let(loop.index, ZERO), *loop.body) if alone else [loop])[0])
        self._end_case()

    def _teams(self, number: int, loop: For) -> None:
        at, shared = next(
            (at, each) for at, each in enumerate(loop.body) if isinstance(each, For) and each.shared
        )
        before, after = loop.body[:at], loop.body[at + 1 :]
        cells = [
            each.buffer
            for each in before
            if isinstance(each, Alloc) and each.buffer in shared.effects.accumulates
        ]
        self.sums[number] = len(cells)
        places = [f"scratch + {row} * (size + {FAN}) + item" for row in range(len(cells))]

        writer = self._case("extents", number)
        code, (tasks,) = s.schedule((), (), [loop.count])
        writer.block(code)
        writer.lines.append(f"tasks = {writer.name(tasks)}; width = width{number}; sums = {len(cells)};")
        self._end_case()

        self._case("work", number)
        writer.names[loop.index] = "task"
        writer.division = lambda each: ("lane", "width") if each.shared else None
        clearing = [Store(cell, (), convert(0, cell.kind)) for cell in cells]
        code, shares = s.schedule((*before, *clearing, shared), [loop.index], [load(cell) for cell in cells])
        writer.block(code)
        writer.lines += [
            f"*({place}) = {writer.name(share)};" for place, share in zip(places, shares, strict=True)
        ]
        self._end_case()

        self._case("finish", number)
        totals = [Var("total", REAL) for _ in cells]
        for total, place in zip(totals, places, strict=True):
            writer.define(total, f"team_sum({place}, width)")
        writer.block(s.schedule((*before, *_adding(cells, totals), *after), [loop.index, *totals])[0])
        self._end_case()


def _adding(cells: Sequence[Buffer], totals: Sequence[Var]) -> list[Accumulate]:
    return [
        Accumulate(cell, (), total if cell.kind is REAL else TRUNCATE(total))
        for cell, total in zip(cells, totals, strict=True)
    ]

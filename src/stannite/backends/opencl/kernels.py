"""Emits a plan's kernels as OpenCL C, and lists what the host must know to launch them."""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from stannite.backends import schedule as s
from stannite.backends.devices import Precision
from stannite.backends.launches import KernelOutline
from stannite.backends.opencl import algebra
from stannite.backends.opencl.emission import Routines, Writer, is_long_inline, stored_type
from stannite.backends.opencl.reals import Real, preamble, rows_for, wide_for
from stannite.backends.sites import SiteTable
from stannite.ir import kernel as k
from stannite.ir.buffer import Buffer
from stannite.ir.expr import BOOL, INT, REAL, SHIFT_LEFT, SHIFT_RIGHT, Const, Var
from stannite.ir.program import Stage
from stannite.ir.stmt import Repeat, effects_of, walk

_MOST_IN_A_NAME: Final = 12
_MOST_SIZES: Final = 24
_MANY_READS: Final = 4
# A kernel with more divisions and special functions calls them, which about halves the time to build it.
_MOST_INLINE: Final = {True: 128, False: 64}  # by whether it passes over the data or has a solver
_SMALL: Final = 64  # times the number of a launch's work-items, it fits 32 bits

_SHIFTS: Final = {SHIFT_LEFT: "<<", SHIFT_RIGHT: ">>"}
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
# NVIDIA's compiler spends registers on unrolling loops with barriers. The same pragma makes rusticl abort.
_ROLLED: Final = """#ifdef __NV_CL_C_VERSION
#define ROLLED _Pragma("unroll 1")
#define UNROLLED_2 _Pragma("unroll 2")
#define UNROLLED_4 _Pragma("unroll 4")
#else
#define ROLLED
#define UNROLLED_2
#define UNROLLED_4
#endif"""
_TEAM_SUM: Final = """{{
const int width = 1 << (int){log_width}, lane = item & (width - 1);
int log_parts = {log_width};
ROLLED do {{
barrier(CLK_LOCAL_MEM_FENCE);
if (log_parts > 0) add_up(parts + (item - lane), {row}, {sums}, lane, width, log_parts);
log_parts -= 3;
}} while (log_parts > -3);
}}"""


class Emitted(NamedTuple):
    common: str  # the source that precedes the kernels
    steps: list[dict[str, Any]]  # in order: kernels with their bodies, dense routines, and stages on the host
    forms: dict[str, Real]  # of each state buffer of reals


def emit_kernels(plan: k.KernelPlan, sites: SiteTable, precision: Precision) -> Emitted:
    routines, rows, wide = Routines(sites), rows_for(precision), wide_for(precision)
    state = {each.name for each in plan.state}
    forms = {
        each.name: rows if each.name in plan.narrow else wide for each in plan.state if each.kind is REAL
    }
    steps = []
    for step in plan.steps:
        if isinstance(step, k.Kernel):
            writer = _KernelWriter(routines, step, rows if step.heavy else wide, wide, forms)
            steps.append(KernelOutline.of(step, plan)._asdict() | writer.description())
        elif dense := plan.stages[step].dense:
            steps.append(algebra.describe(dense, step, rows))
        else:
            steps.append({"host": step, **_transfers(plan.stages[step], state)})
    return Emitted(
        "\n".join([preamble(wide), _SUMS[wide], _ROLLED, _ADD_UP, *routines.definitions]), steps, forms
    )


def _transfers(stage: Stage, state: set[str]) -> dict[str, list[str]]:
    effects = stage.loop.effects
    return {
        direction: sorted({each.root.name for each in names if isinstance(each, Buffer)} & state)
        for direction, names in (("reads", effects.touches), ("writes", effects.writes))
    }


class _KernelWriter(Writer):
    """`arguments.py` defines the coordinates, `launch`, and the macros that depend on where the buffers lie."""

    def __init__(
        self, routines: Routines, kernel: k.Kernel, real: Real, wide: Real, forms: Mapping[str, Real]
    ) -> None:
        """It computes in the form `real` and takes the data in it, but for the regions that are `wide`."""
        super().__init__(routines, real)
        self.kernel, self.data_form, self.wide, self.forms = kernel, real, wide, forms
        self.names |= {each: each.name for each in k.COORDINATES}
        self.names |= {
            k.CHAINS: "(int)launch.chains",
            kernel.shapes: "launch.shape",
            kernel.parts: "parts",
            kernel.scratch: "parts",
        }
        self.small: set[s.Atom] = {*k.COORDINATES}  # integers that only say which work-item does what
        self.external: dict[str, Buffer] = {}  # by name, in the order of the kernel's arguments
        self.sizes: list[tuple[str, int]] = []  # integers of the data that come with the launch

    def description(self) -> dict[str, Any]:
        code, _ = s.schedule(self.kernel.body, k.COORDINATES)
        computed = [each.op for each in s.instructions(code) if isinstance(each, s.Compute)]
        tasks = [each for each in walk(self.kernel.body) if isinstance(each, k.Try)]
        runs_long = self.kernel.heavy or any(isinstance(each, Repeat) for each in walk(tasks))
        self.outlines = sum(map(is_long_inline, computed)) > _MOST_INLINE[runs_long]
        self.block(code)
        written = {each.root.name for each in effects_of(self.kernel.body).writes}
        return {
            "name": f"stages_{'_'.join(str(number + 1) for number in self.kernel.stages[:_MOST_IN_A_NAME])}",
            "buffers": list(self.external),
            "written": sorted(written & {*self.external}),
            "sizes": self.sizes,
            "real": self.data_form,
            "types": [stored_type(each, self.held_as(each)) for each in self.external.values()],
            "body": "\n".join(self.lines),
        }

    def held_as(self, buffer: Buffer) -> Real:
        if buffer in (self.kernel.parts, self.kernel.scratch) or buffer in self.kernel.sums:
            return self.wide
        return self.real if buffer in self.names else self.forms.get(buffer.name, self.data_form)

    def element(self, buffer: Buffer, position: str) -> str:
        if buffer in self.names:
            return super().element(buffer, position)
        self.external.setdefault(buffer.name, buffer)
        return f"b{list(self.external).index(buffer.name)}({position})"

    def read(self, buffer: Buffer, position: s.Atom) -> str:
        """Addresses depend on sizes, so to fetch one would keep every other load waiting."""
        if buffer is self.kernel.parts:
            return f"settled({super().read(buffer, position)})"
        if isinstance(position, Const) and buffer.kind is INT and buffer.name in self.kernel.shared:
            size = buffer.name, int(position.value)
            self.sizes += [size] * (size not in self.sizes and len(self.sizes) < _MOST_SIZES)
            if size in self.sizes:
                return f"launch.size[{self.sizes.index(size)}]"
        return super().read(buffer, position)

    def type_of(self, var: Var) -> str:
        """These are live throughout, so in 64 bits they would cost the rows registers."""
        return "int" if var in self.small else super().type_of(var)

    def instruction(self, instruction: s.Instruction) -> None:
        match instruction:
            case s.Read(result, buffer) if buffer is self.kernel.shapes:
                self.small.add(result)
            case s.Compute(result, op, operands) if not self.small.isdisjoint(operands):
                integers = [each for each in operands if each.kind is not BOOL and each not in self.small]
                if result.kind is INT and all(
                    isinstance(x, Const) and abs(x.value) <= _SMALL for x in integers
                ):
                    self.small.add(result)
                    if symbol := _SHIFTS.get(op):
                        return self.define(result, f"(int){f' {symbol} '.join(map(self.name, operands))}")
            case s.Repeat() | s.Loop() if not self.exit:
                self.lines.append("ROLLED")
            case s.Loop(stride=()) if len(self.kernel.blocked) == len(self.kernel.stages):
                # Only many reads at once use the memory's whole bandwidth, but each takes registers.
                reads = sum(isinstance(x, s.Read) and x.buffer.readonly for x in instruction.body)
                self.lines.append(f"UNROLLED_{2 if reads >= _MANY_READS else 4}")
        if not isinstance(instruction, s.InKernel):
            return super().instruction(instruction)
        names, body = [*map(self.name, instruction.operands)], instruction.body
        match instruction.stmt:
            case k.Barrier(memory):
                self.lines.append(f"barrier(CLK_{memory.name}_MEM_FENCE);")
            case k.Prefetch():
                self.lines.append("PREFETCH")
            case k.AtomicMax(previous, cell):
                self.define(previous, f"atomic_max((global int*)&{self.element(cell, '0')}, (int){names[0]})")
            case k.TeamSum(_, sums):
                self.lines.append(_TEAM_SUM.format(log_width=names[0], row=names[1], sums=sums))
            case k.InChain():
                self.nested(f"{{ IN_CHAIN({names[0]})", body)
            case k.Try(_, failure):
                self.failure, self.exit = self.element(failure, "0"), self.fresh("done")
                self.nested("{", body, f"}} {self.exit}:;")
                self.failure = self.exit = ""
            case k.Wide():
                outer, self.real = self.real, self.wide
                self.nested("{", body)
                self.real = outer
        return None

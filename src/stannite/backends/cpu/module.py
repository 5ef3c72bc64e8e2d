"""Assembles the LLVM module of a plan: its entry points, and the functions that they need."""

from collections.abc import Sequence
from dataclasses import replace

from stannite.backends import schedule as s
from stannite.backends.cpu.abi import STACK_BYTES, Context, Trouble
from stannite.backends.cpu.blas import with_calls
from stannite.backends.cpu.emission import SCALAR, type_of
from stannite.backends.cpu.lane_math import FAST_PATHS
from stannite.backends.cpu.processors import Processor
from stannite.backends.cpu.scalar import ScalarWriter, Spread, Value
from stannite.backends.cpu.simd import SimdWriter
from stannite.backends.cpu.text import Text
from stannite.backends.cpu.threads import RUN_TASKS
from stannite.backends.sites import SiteTable
from stannite.ir.expr import BOOL, INT, Op, Var
from stannite.ir.program import Function, Plan, Stage
from stannite.ir.special import routine_of
from stannite.ir.stmt import For, Let, Repeat, walk

_PARAMETERS = "ptr %buffers, ptr %context"
_RARELY_AND_USUALLY = '!0 = !{!"branch_weights", i32 1, i32 2000}\n!1 = !{!"branch_weights", i32 2000, i32 1}'


class Module:
    def __init__(self, sites: SiteTable, processor: Processor, *, polls: bool = True) -> None:
        self.polls = polls  # whether its functions may be left in the middle
        self.sites = sites
        self.processor = processor
        self.lanes = processor.lanes
        self.slots: dict[str, int] = {}  # of each external buffer in the table of pointers
        self.declarations: dict[str, str] = {}
        self.definitions: dict[str, str] = {}
        self._routines: dict[tuple[Op, int], str] = {}

    def slot(self, name: str) -> int:
        return self.slots.setdefault(name, len(self.slots))

    def text(self) -> str:
        # Without the hint, LLVM splits 512-bit vectors on some processors.
        width = f'"min-legal-vector-width"="{64 * self.lanes}"'
        # With builtins, it trades our calls for others that not every system has, such as `exp10`.
        attributes = f'attributes #0 = {{ nounwind "no-builtins" {width} }}'
        return "\n".join(
            [*self.declarations.values(), *self.definitions.values(), attributes, _RARELY_AND_USUALLY]
        )

    def add_plan(self, plan: Plan, entries: dict[str, Sequence[int]], *, tasks: bool = False) -> None:
        """Exports `prepare`, and each of `entries` as a function that runs those stages.

        With `tasks`, it also exports each stage's task, or round of one, as a function of its number.
        """
        for function in plan.functions:
            self._function(function)
        preparing = ScalarWriter(self)
        preparing.exports = plan.exports
        self._start(preparing.text, entry=True)
        preparing.block(s.schedule(with_calls(plan.prepare, offloading=True))[0])
        self._finish(preparing.text, "prepare", f"i32 @prepare({_PARAMETERS})")
        for name, numbers in entries.items():
            writer = SimdWriter(self, inline=False)
            self._start(writer.text, entry=True)
            for number in numbers:
                self._stage(writer, plan.stages[number], f"@task{number}", exported=tasks)
            if not any(plan.stages[number].heavy for number in numbers):
                self._finish(writer.text, name, f"i32 @{name}({_PARAMETERS})")
                continue
            self._finish(writer.text, f"{name}.stages", f"internal i32 @{name}.stages({_PARAMETERS})")
            text = Text(self.declarations)
            text.leave(text.value(f"call i32 @run_entry(ptr @{name}.stages, {_PARAMETERS})"))
            self._finish(text, name, f"i32 @{name}({_PARAMETERS})")

    def _start(self, text: Text, *, entry: bool) -> None:
        text.do(f"%arena = load ptr, ptr {text.word(Context.ARENA)}")
        if entry:
            floor = text.value(f"getelementptr i8, ptr {text.at_entry('alloca i8')}, i64 {-STACK_BYTES}")
            text.do(f"store ptr {floor}, ptr {text.word(Context.STACK_FLOOR)}")

    def _finish(self, text: Text, name: str, header: str) -> None:
        text.do("ret i32 0")
        self.definitions[name] = text.function(f"{header} #0")

    def _stage(self, writer: ScalarWriter, stage: Stage, name: str, *, exported: bool) -> None:
        loop = replace(stage.loop, body=with_calls(stage.loop.body))
        if not (stage.heavy or exported):
            writer.block(s.schedule_tasks(loop))
            return
        task, number, body = SimdWriter(self, inline=stage.heavy), loop.index, loop.body
        if stage.in_rounds:
            (rounds,), number = body, Var("round", INT)
            assert isinstance(rounds, For)
            task.prefetches = False  # it reads few rows at a time, and mostly from the cache
            body = (
                Let(loop.index, number // rounds.count),
                Let(rounds.index, number % rounds.count),
                *rounds.body,
            )
        task.values[number] = Value("%task", INT)
        self._start(task.text, entry=False)
        if stage.heavy:
            task.poll()
        task.block(s.schedule(body, [number])[0] if stage.heavy else s.schedule_tasks(loop))
        self._finish(task.text, name, f"{'internal ' * (not exported)}i32 {name}({_PARAMETERS}, i64 %task)")
        if not stage.heavy:
            writer.pass_on(writer.text.value(f"call i32 {name}({_PARAMETERS}, i64 0)"))
            return
        code, (count,) = s.schedule((), (), [loop.count])
        writer.block(code)
        self.add_pool()
        whole = self._all_rounds(stage, name) if stage.in_rounds else name
        call = f"call i32 @run_tasks(ptr {whole}, {_PARAMETERS}, i64 {writer.get(count).text})"
        writer.pass_on(writer.text.value(call))

    def _all_rounds(self, stage: Stage, one_round: str) -> str:
        writer, name = ScalarWriter(self), f"{one_round}.rounds"
        code, (count,) = s.schedule((), (), [stage.items])
        writer.block(code)
        text, rounds = writer.text, writer.get(count).text
        with text.counting(rounds) as round_:
            number = writer.plus(INT, text.value(f"mul i64 %task, {rounds}"), round_)
            writer.pass_on(text.value(f"call i32 {one_round}({_PARAMETERS}, i64 {number})"))
        self._finish(text, name, f"internal i32 {name}({_PARAMETERS}, i64 %task)")
        return name

    def add_pool(self) -> None:
        text = Text(self.declarations)
        text.call("void", *self.processor.pause)
        text.do("ret void")
        self.definitions["run_tasks"] = RUN_TASKS + text.function("internal void @relax() alwaysinline")

    def _function(self, function: Function) -> None:
        writer = ScalarWriter(self)
        text = writer.text
        buffers = function.inputs + function.outputs
        writer.addresses = {buffer: f"%argument{number}" for number, buffer in enumerate(buffers)}
        too_deep = text.value(
            f"icmp ult ptr {text.at_entry('alloca i8')}, {text.pointer(Context.STACK_FLOOR)}"
        )
        text.leave_if(too_deep, Trouble.TOO_DEEP.value)
        writer.poll()
        parameters = "".join(f", ptr {name}" for name in writer.addresses.values())
        writer.block(s.schedule(with_calls(function.body))[0])
        self._finish(
            text, function.name, f'internal i32 @"f.{function.name}"(ptr %context, ptr %arena{parameters})'
        )

    def reporter(self, count: int) -> str:
        """A function that appends `count` numbers to the log and returns the status that it is given."""
        name = f"@report{count}"
        if name not in self.definitions:
            text = Text(self.declarations)
            start = text.pointer(Context.LOG)
            end = text.value(f"getelementptr double, ptr {start}, i64 {count}")
            text.leave_if(
                text.value(f"icmp ugt ptr {end}, {text.pointer(Context.LOG_END)}"), Trouble.LOG_FULL.value
            )
            for number in range(count):
                text.do(
                    f"store double %x{number}, ptr {text.value(f'getelementptr double, ptr {start}, i64 {number}')}"
                )
            text.do(f"store ptr {end}, ptr {text.word(Context.LOG)}")
            text.do("ret i32 %status")
            parameters = "".join(f", double %x{number}" for number in range(count))
            self.definitions[name] = text.function(
                f"internal i32 {name}(ptr %context, i32 %status{parameters}) cold #0"
            )
        return name

    def routine(self, op: Op, lanes: int) -> str:
        """The function for a special operation. For more than one lane it takes a mask last."""
        if (op, lanes) not in self._routines:
            name = self._routines[op, lanes] = f'@"{op.name}.{len(self._routines)}"'
            writer = SimdWriter(self, inline=True) if lanes > 1 else ScalarWriter(self)
            writer.polls = False  # it has no context, and its loops have limits
            parameters = [f"{type_of(kind, lanes)} %x{number}" for number, kind in enumerate(op.operands)]
            if lanes > 1:
                parameters.append(f"{type_of(BOOL, lanes)} %mask")
            has_loops = op.define and any(
                isinstance(stmt, For | Repeat) for stmt in walk(routine_of(op).body)
            )
            if isinstance(writer, SimdWriter) and op in FAST_PATHS:
                result = self._fast_path(writer, op)
            elif isinstance(writer, SimdWriter) and (has_loops or not op.define):
                result = self._lane_by_lane(writer, op, "%mask", "zeroinitializer")
            else:
                result = self._routine_body(writer, op, lanes)
            writer.text.do(f"ret {type_of(op.result, lanes)} {result}")
            header = f"internal {type_of(op.result, lanes)} {name}({', '.join(parameters)}) #0"
            self.definitions[name] = writer.text.function(header)
        return self._routines[op, lanes]

    def _routine_body(self, writer: ScalarWriter, op: Op, lanes: int) -> str:
        parameters, body, result = routine_of(op)
        spread = Spread.VARYING if lanes > 1 else Spread.UNIFORM
        writer.values = {var: Value(f"%x{number}", var.kind, spread) for number, var in enumerate(parameters)}
        code, (atom,) = s.schedule(body, parameters, [result])
        if not isinstance(writer, SimdWriter):
            writer.block(code)
            return writer.get(atom).text
        with writer.masked("%mask"):
            writer.block(code)
        return writer.widen(writer.get(atom))

    def _fast_path(self, writer: SimdWriter, op: Op) -> str:
        usual = self._routine_body(writer, FAST_PATHS[op], self.lanes)
        declined = writer.text.value(f"fcmp uno {type_of(op.result, self.lanes)} {usual}, zeroinitializer")
        return self._lane_by_lane(writer, op, writer.both("%mask", declined), usual)

    def _lane_by_lane(self, writer: SimdWriter, op: Op, mask: str, others: str) -> str:
        text, vector = writer.text, type_of(op.result, self.lanes)
        results = text.at_entry(f"alloca {vector}")
        text.do(f"store {vector} {others}, ptr {results}")
        with (
            text.when(writer.any_lane(mask)),
            text.counting(str(self.lanes)) as lane,
            text.when(text.value(f"extractelement {type_of(BOOL, self.lanes)} {mask}, i64 {lane}")),
        ):
            arguments = [
                (
                    SCALAR[kind],
                    text.value(f"extractelement {type_of(kind, self.lanes)} %x{number}, i64 {lane}"),
                )
                for number, kind in enumerate(op.operands)
            ]
            result = writer.special(op, arguments, 1)
            old = text.value(f"load {vector}, ptr {results}")
            new = text.value(f"insertelement {vector} {old}, {SCALAR[op.result]} {result}, i64 {lane}")
            text.do(f"store {vector} {new}, ptr {results}")
        return text.value(f"load {vector}, ptr {results}")

"""Emits instructions as OpenCL C 1.2. No text of the user's reaches it: every name is a number."""

from itertools import count
from typing import Final

from stannite.backends import schedule as s
from stannite.backends.opencl.ordering import runs
from stannite.backends.opencl.reals import Real
from stannite.backends.sites import SiteTable
from stannite.ir.buffer import Buffer
from stannite.ir.expr import DIV, INT, ONE, REAL, ZERO, Const, Kind, Op, Var, known
from stannite.ir.special import routine_of
from stannite.ir.stmt import Severity
from stannite.support.errors import InternalError

_INFIX: Final = {"add": "+", "mul": "*", "lt": "<", "le": "<=", "eq": "==", "and": "&", "or": "|", "xor": "^"}
_FORMS: Final = {
    "not": "!{}",
    "select": "{} ? {} : {}",
    "int_div": "{1} == -1 ? -{0} : {0} / ((({1} == 0) | ({1} == -1)) ? 1 : {1})",
    "int_rem": "{0} % ((({1} == 0) | ({1} == -1)) ? 1 : {1})",
    "wrapping_add": "(long)((ulong){} + (ulong){})",
    "wrapping_mul": "(long)((ulong){} * (ulong){})",
    "shift_left": "(long)((ulong){} << {})",
    "shift_right": "(long)((ulong){} >> {})",
}


def type_of(kind: Kind, real: Real) -> str:
    return real.value if kind is REAL else "long" if kind is INT else "int"


def stored_type(buffer: Buffer, real: Real) -> str:
    return "int" if buffer.narrow else type_of(buffer.kind, real)


class Routines:
    """The special functions of one OpenCL program, each after those that it calls."""

    def __init__(self, sites: SiteTable) -> None:
        self.sites = sites
        self.names: dict[tuple[Op, Real], str] = {}
        self.definitions: list[str] = []

    def name(self, op: Op, real: Real) -> str:
        if (op, real) not in self.names:
            name = self.names[op, real] = f"{op.name.strip('_')}_{len(self.names)}"
            parameters, body, result = routine_of(op)
            writer = Writer(self, real)
            declared = ", ".join(f"{type_of(var.kind, real)} {writer.name(var)}" for var in parameters)
            code, (atom,) = s.schedule(body, parameters, [result])
            writer.block(code)
            header = f"{'CALLED ' * (real is Real.PAIR)}{type_of(op.result, real)} {name}({declared}) {{"
            self.definitions.append("\n".join([header, *writer.lines, f"return {writer.name(atom)};", "}"]))
        return self.names[op, real]

    def outlined(self, op: Op, real: Real) -> str:
        """An operation of the driver's own, as a function that stays a call."""
        if (op, real) not in self.names:
            name = self.names[op, real] = f"{op.name}_{len(self.names)}"
            operands = [f"x{number}" for number in range(len(op.operands))]
            declared = ", ".join(f"{real} {each}" for each in operands)
            result = real.operation(op.native or op.name, operands)
            self.definitions.append(
                f"{real} __attribute__((noinline)) {name}({declared}) {{ return {result}; }}"
            )
        return self.names[op, real]


def is_long_inline(op: Op) -> bool:
    """Whether a driver expands it to dozens of instructions."""
    return op is DIV or (op.native is not None and op.cost > DIV.cost and {op.result, *op.operands} == {REAL})


class Writer:
    def __init__(self, routines: Routines, real: Real) -> None:
        self.routines = routines
        self.real = real  # the form that it computes in
        self.lines: list[str] = []
        self.names: dict[Var | Buffer, str] = {}
        self.failure = self.exit = ""  # where a failed check puts its site, and the label that it jumps to
        self.outlines = False  # whether long operations are calls
        self._numbers = count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def name(self, atom: s.Atom) -> str:
        if isinstance(atom, Const):
            if atom.kind is REAL:
                return self.real.literal(atom.value)
            return "LONG_MIN" if atom.value == -(2**63) else f"({atom.value:d}L)"
        if atom not in self.names:
            self.names[atom] = self.fresh("v")
        return self.names[atom]

    def held_as(self, buffer: Buffer) -> Real:
        return self.real

    def element(self, buffer: Buffer, position: str) -> str:
        return f"{self.names[buffer]}[{position}]"

    def read(self, buffer: Buffer, position: s.Atom) -> str:
        held = self.held_as(buffer) if buffer.kind is REAL else self.real
        return self.real.converted(self.element(buffer, self.name(position)), held)

    def type_of(self, var: Var) -> str:
        return type_of(var.kind, self.real)

    def define(self, var: Var, value: str) -> None:
        self.lines.append(f"const {self.type_of(var)} {self.name(var)} = {value};")

    def _operation(self, op: Op, operands: list[str]) -> str:
        if op.name in _FORMS:
            return _FORMS[op.name].format(*operands)
        if op.define and not op.native:
            return f"{self.routines.name(op, self.real)}({', '.join(operands)})"
        if self.outlines and self.real is not Real.PAIR and is_long_inline(op):
            return f"{self.routines.outlined(op, self.real)}({', '.join(operands)})"
        if REAL in (op.result, *op.operands):
            return self.real.operation(op.native or op.name, operands)
        return f" {_INFIX[op.name.removeprefix('int_').removeprefix('bit_')]} ".join(operands)

    def _put(self, buffer: Buffer, place: str, value: str, accumulate: bool) -> str:
        held = self.held_as(buffer) if buffer.kind is REAL else self.real
        if accumulate and held is Real.PAIR and buffer.kind is REAL:
            adding = (
                "pair_add"
                if self.real is held
                else "pair_compensated"
                if buffer in self.names
                else "pair_plus"
            )
            return f"{place} = {adding}({place}, {value});"
        return f"{place} {'+=' if accumulate else '='} {held.converted(value, self.real)};"

    def nested(self, opening: str, code: s.Code, closing: str = "}") -> None:
        self.lines.append(opening)
        self.block(code)
        self.lines.append(closing)

    def block(self, code: s.Code) -> None:
        for run in runs(code):
            for instruction in run:
                self.instruction(instruction)
            if any(isinstance(each, s.Branch) and not each.guards for each in run):
                self.lines.append(f"if ({self.failure}) goto {self.exit};")

    def instruction(self, instruction: s.Instruction) -> None:
        match instruction:
            case s.Compute(result, op, operands):
                self.define(result, self._operation(op, [self.name(each) for each in operands]))
            case s.Read(result, buffer, position):
                self.define(result, self.read(buffer, position))
            case s.Put(buffer, position, value, accumulate):
                place = self.element(buffer, self.name(position))
                self.lines.append(self._put(buffer, place, self.name(value), accumulate))
            case s.Reserve(buffer):
                name = self.names[buffer] = self.fresh("a")
                self.lines.append(
                    f"{stored_type(buffer, self.held_as(buffer))} {name}[{max(1, known(buffer.size))}];"
                )
            case s.Loop(counter, rounds, body, _, stride):
                index, first, step = map(self.name, (counter, *(stride or (ZERO, ONE))))
                if stride:  # other work-items hide its latency, so unrolling would only take registers
                    self.lines.append("#pragma unroll 1")
                self.nested(
                    f"for (long {index} = {first}; {index} < {self.name(rounds)}; {index} += {step}) {{",
                    body,
                )
            case s.Branch(condition, _, [*_, s.Report(site, values)], guards=False):
                number = self.routines.sites.number(site, values)
                failure, holds = self.failure, self.name(condition)
                self.lines.append(f"{failure} = ({failure} != 0) | {holds} ? {failure} : {number};")
            case s.Branch(condition, then, otherwise):
                self.nested(f"if ({self.name(condition)}) {{", then)
                if otherwise:
                    self.nested("else {", otherwise)
            case s.Repeat(body, again):
                self.nested("for (;;) {", body, f"if (!{self.name(again)}) break;\n}}")
            case s.Report(site, values):
                # A device reports which site failed; the values, and the text of a `reject`, stay behind.
                if site.severity is Severity.REJECT:
                    self.lines.append(
                        f"{self.failure} = {self.routines.sites.number(site, values)}; goto {self.exit};"
                    )
            case _:
                raise InternalError(f"a kernel cannot hold {type(instruction).__name__}")

"""Spells instructions as OpenCL C 1.2. No text of the user's reaches it: every name is a number."""

import math
from collections.abc import Callable
from itertools import count
from typing import Final

from stannite.backends import schedule as s
from stannite.backends.sites import SiteTable
from stannite.errors import InternalError
from stannite.ir.expr import BOOL, INT, REAL, Buffer, Const, Op, Var, known
from stannite.ir.special import routine_of
from stannite.ir.stmt import Severity

TYPES: Final = {REAL: "double", INT: "long", BOOL: "int"}

_INFIX: Final = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
_INFIX.update({"and": "&", "or": "|", "xor": "^"})
_FORMS: Final = {
    "neg": "-{}",
    "not": "!{}",
    "select": "{} ? {} : {}",
    "to_real": "(double){}",
    "truncate": "convert_long_sat({})",
    "to_bits": "as_long({})",
    "from_bits": "as_double({})",
    "int_div": "{1} == -1 ? -{0} : {0} / ({1} == 0 || {1} == -1 ? 1 : {1})",
    "int_rem": "{0} % ({1} == 0 || {1} == -1 ? 1 : {1})",
    "wrapping_add": "(long)((ulong){} + (ulong){})",
    "wrapping_mul": "(long)((ulong){} * (ulong){})",
    "shift_left": "(long)((ulong){} << {})",
    "shift_right": "(long)((ulong){} >> {})",
}


def literal(constant: Const) -> str:
    value = constant.value
    if constant.kind is not REAL:
        return f"(long){value % 2**64}UL" if value < 0 else f"{value:d}L"
    if not math.isfinite(value):
        return f"({'-' * (value < 0)}(double){'NAN' if math.isnan(value) else 'INFINITY'})"
    return f"({value.hex()})"


def stored_type(buffer: Buffer) -> str:
    return "int" if buffer.narrow else TYPES[buffer.kind]


class Routines:
    """The special functions of one OpenCL program, each after those that it calls."""

    def __init__(self, sites: SiteTable) -> None:
        self.sites = sites
        self.names: dict[Op, str] = {}
        self.definitions: list[str] = []

    def name(self, op: Op) -> str:
        if op not in self.names:
            name = self.names[op] = f"{op.name.strip('_')}_{len(self.names)}"
            parameters, body, result = routine_of(op)
            writer = Writer(self)
            declared = ", ".join(f"{TYPES[var.kind]} {writer.name(var)}" for var in parameters)
            code, (atom,) = s.schedule(body, parameters, [result])
            writer.block(code)
            lines = [
                f"{TYPES[op.result]} {name}({declared}) {{",
                *writer.lines,
                f"return {writer.name(atom)};",
                "}",
            ]
            self.definitions.append("\n".join(lines))
        return self.names[op]


class Writer:
    def __init__(self, routines: Routines) -> None:
        self.routines = routines
        self.lines: list[str] = []
        self.names: dict[Var | Buffer, str] = {}
        self.external: dict[str, Buffer] = {}  # by name, in the order of the kernel's arguments
        self.exit = ""  # the label that a failed check jumps to
        # The first index and the stride of a loop that work-items divide; None for one that each runs whole.
        self.division: Callable[[s.Loop], tuple[str, str] | None] = lambda _: None
        self._numbers = count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def name(self, atom: s.Atom) -> str:
        if isinstance(atom, Const):
            return literal(atom)
        if atom not in self.names:
            self.names[atom] = self.fresh("v")
        return self.names[atom]

    def array(self, buffer: Buffer) -> str:
        if buffer in self.names:
            return self.names[buffer]
        self.external.setdefault(buffer.name, buffer)
        return f"b{list(self.external).index(buffer.name)}"

    def define(self, var: Var, value: str) -> None:
        self.lines.append(f"const {TYPES[var.kind]} {self.name(var)} = {value};")

    def _operation(self, op: Op, operands: list[str]) -> str:
        if op.name in _FORMS:
            return _FORMS[op.name].format(*operands)
        if symbol := _INFIX.get(op.name.removeprefix("int_").removeprefix("bit_")):
            return f" {symbol} ".join(operands)
        return f"{op.native or self.routines.name(op)}({', '.join(operands)})"

    def nested(self, opening: str, code: s.Code, closing: str = "}") -> None:
        self.lines.append(opening)
        self.block(code)
        self.lines.append(closing)

    def block(self, code: s.Code) -> None:
        for instruction in code:
            match instruction:
                case s.Compute(result, op, operands):
                    self.define(result, self._operation(op, [self.name(each) for each in operands]))
                case s.Read(result, buffer, position):
                    self.define(result, f"{self.array(buffer)}[{self.name(position)}]")
                case s.Put(buffer, position, value, accumulate):
                    place = f"{self.array(buffer)}[{self.name(position)}]"
                    self.lines.append(f"{place} {'+=' if accumulate else '='} {self.name(value)};")
                case s.Reserve(buffer):
                    name = self.names[buffer] = self.fresh("a")
                    self.lines.append(f"{stored_type(buffer)} {name}[{max(1, known(buffer.size))}];")
                case s.Loop(counter, rounds, body):
                    index, (first, stride) = self.name(counter), self.division(instruction) or ("0", "1")
                    self.nested(
                        f"for (long {index} = {first}; {index} < {self.name(rounds)}; {index} += {stride}) {{",
                        body,
                    )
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
                            f"failed = {self.routines.sites.number(site, values)}; goto {self.exit};"
                        )
                case _:
                    raise InternalError(f"a kernel cannot hold {type(instruction).__name__}")

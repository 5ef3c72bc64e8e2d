"""How the IR's types, constants and operations are emitted as LLVM."""

import struct
from typing import Final

from stannite.ir.expr import BOOL, INT, REAL, Const, Kind

SCALAR: Final = {REAL: "double", INT: "i64", BOOL: "i1"}

# `contract` allows fused multiply-adds, and nothing else that fast-math would.
BINARY: Final = {
    "add": "fadd contract",
    "sub": "fsub contract",
    "mul": "fmul contract",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
    "int_add": "add",
    "int_mul": "mul",
    "int_div": "sdiv",
    "int_rem": "srem",
    "int_lt": "icmp slt",
    "int_le": "icmp sle",
    "int_eq": "icmp eq",
    "wrapping_add": "add",
    "wrapping_mul": "mul",
    "bit_and": "and",
    "bit_or": "or",
    "bit_xor": "xor",
    "shift_left": "shl",
    "shift_right": "lshr",
    "and": "and",
    "or": "or",
}
CASTS: Final = {"to_real": "sitofp", "to_bits": "bitcast", "from_bits": "bitcast"}
INTRINSICS: Final = frozenset({"fabs", "floor", "ceil", "trunc", "sqrt"})


def literal(constant: Const) -> str:
    if constant.kind is REAL:
        return f"0x{struct.pack('>d', constant.value).hex()}"
    return str(constant.value).lower()


def type_of(kind: Kind, lanes: int = 1) -> str:
    return vector_of(SCALAR[kind], lanes)


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix_of(element: str, lanes: int) -> str:
    """How an intrinsic's name mentions a type."""
    name = {"double": "f64", "ptr": "p0"}.get(element, element)
    return name if lanes == 1 else f"v{lanes}{name}"

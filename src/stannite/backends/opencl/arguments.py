"""What a kernel takes: a pointer for each arena that it uses, and all else in one structure, by value.

The source depends on which arena holds each array and in which type, but on no size or offset.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.backends.launches import Assignment, Shape
from stannite.backends.opencl.arenas import COMMON, LINE, Place
from stannite.backends.opencl.data import DeviceData, key_of

_C_TYPES: Final = {
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint32": "uint",
    "float32": "float",
    "float64": "double",
    "complex64": "pair",
}
_MOST_WARMED: Final = 1 << 14
_COORDINATES: Final = """const uint chain = (uint)get_group_id(0) % launch.chains;
const int group = (uint)get_group_id(0) / launch.chains + launch.first_group;
const int item = get_local_id(0), group_size = get_local_size(0);"""
# Short stages mostly wait for memory, a load at a time. The test of `warm` never holds, and only keeps its loads.
_PREFETCH: Final = """#define PREFETCH if (launch.warmed) { const int last = launch.warmed - 1; \\
const int warm = state0[min(item * 32, last)] | state0[min((item + group_size) * 32, last)]; \\
if (warm > last) state0[0] = warm; }"""


class Pointer(NamedTuple):
    """`restrict` lets a load cross a barrier, so state that no work-item writes comes by a pointer of its own."""

    kind: str  # "state", "fixed" or "data"
    arena: int

    def __str__(self) -> str:
        return f"{self.kind}{self.arena}"

    @property
    def constness(self) -> str:
        return "" if self.kind == "state" else "const "


class Arguments:
    def __init__(self, kernel: Mapping[str, Any], data: DeviceData, state: Mapping[str, Place]) -> None:
        self.kernel, self.data = kernel, data
        self.places: list[Place] = []
        self.macros: list[str] = []
        pointers = [Pointer("state", COMMON)]
        for name, wanted in zip(kernel["buffers"], kernel["types"], strict=True):
            if name in state:
                kind, place = "state" if name in kernel["written"] else "fixed", state[name]
                own = [Pointer(kind, place.arena)]
                access = self._element(own, wanted, place.piece_bytes)
            else:
                key = key_of(data.arrays, name, kernel)
                place, held = data.places[key], data.types[key]
                own = [Pointer("data", place.arena + piece) for piece in range(place.pieces)]
                access = self._element(own, _C_TYPES[held.name], place.piece_bytes // held.itemsize)
                if wanted == "pair" and held != key[1].dtype:
                    access = f"pair_from({access})"
            self.macros.append(f"#define b{len(self.places)}(i) {access}")
            self.places.append(place)
            pointers += own
        self.pointers = list(dict.fromkeys(pointers))
        fields: list[Any] = [
            ("size", np.int64, (max(1, len(kernel["sizes"])),)),
            *((name, np.uint32) for name in ("chains", "first_group", "warmed")),
            ("shape", np.int32, (len(Shape._fields) * len(kernel["work"]),)),
            ("line", np.uint32, (max(1, len(self.places)),)),
            ("stride", np.uint32, (len(self.pointers),)),
        ]
        if np.dtype(fields).itemsize % 8:  # Mesa 22 does not count a structure's own padding in its size
            fields.append(("padding", np.uint32))
        self.table = np.dtype(fields)

    def _element(self, pointers: Sequence[Pointer], held: str, piece_length: int) -> str:
        cast = f"(global {pointers[0].constness}{held}*)"
        if not piece_length:
            return f"({cast}({pointers[0]} + (ulong)launch.line[{len(self.places)}] * {LINE}))[i]"
        choice = "".join(
            f"(i) >= {piece_length * piece}L ? {pointers[piece]} : "
            for piece in range(len(pointers) - 1, 0, -1)
        )
        return f"({cast}({choice}{pointers[0]}))[(i) & {piece_length - 1}L]"

    def source(self) -> str:
        name = self.kernel["name"]
        fields = [
            f"{_C_TYPES[self.table[each].base.name]} {each}{''.join(f'[{n}]' for n in self.table[each].shape)};"
            for each in self.table.names or ()
        ]
        parameters, of_chain = [], []
        for at, each in enumerate(self.pointers):
            pointer = f"global {each.constness}char*"
            parameters.append(
                f"{pointer} {'restrict ' * bool(each.constness)}{'all_' * (each.kind != 'data')}{each}"
            )
            if each.kind != "data":
                of_chain.append(f"{pointer} {each} = all_{each} + (ulong)(c) * launch.stride[{at}] * {LINE};")
        return "\n".join(
            [
                *self.macros,
                f"#define IN_CHAIN(c) {' '.join(of_chain)}",
                _PREFETCH,
                f"typedef struct {{ {' '.join(fields)} }} {name}_launch;",
                f"kernel void {name}(const {name}_launch launch, local wide* parts, {', '.join(parameters)}) {{",
                _COORDINATES,
                self.kernel["body"] + "}",
                *(f"#undef {each}" for each in ("IN_CHAIN", *(f"b{at}" for at in range(len(self.places))))),
            ]
        )

    def values(self, launch: Assignment, chains: int, strides: Sequence[int]) -> NDArray[Any]:
        """`strides` are the bytes that a chain has in each arena of state."""
        table = np.zeros((), self.table)
        for at, (name, position) in enumerate(self.kernel["sizes"]):
            table["size"][at] = self.data.arrays[name][position : position + 1].sum()  # 0 if it is empty
        table["chains"], table["first_group"] = chains, launch.first_group
        table["warmed"] = min(strides[COMMON], _MOST_WARMED) if launch.groups == 1 else 0
        table["shape"] = np.ravel(launch.shapes)
        table["line"][: len(self.places)] = [place.offset // LINE for place in self.places]
        table["stride"] = [
            0 if each.kind == "data" else strides[each.arena] // LINE for each in self.pointers
        ]
        return table

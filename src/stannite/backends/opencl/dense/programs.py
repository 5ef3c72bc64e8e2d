"""Builds each variant of a kernel when it is first needed, and binds arguments to launches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, Final, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from stannite.backends.launches import LONG_SHARE
from stannite.backends.opencl import driver
from stannite.backends.opencl.dense.matrix import Matrix
from stannite.backends.opencl.enqueue import Launch

_PREAMBLES: Final = {
    "double": "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\ntypedef double real;\ntypedef double4 real4;\n",
    "single": "typedef float real;\ntypedef float4 real4;\n",
}
_LARGEST_GROUP: Final = 256


@dataclass
class Routine:
    """Launches for an in-order queue. They are valid while this lives: a kernel keeps no buffer alive."""

    launches: list[Launch] = field(default_factory=list)
    buffers: list[Any] = field(default_factory=list)

    def enqueue(self, queue: Any) -> None:
        for kernel, groups, size, long in self.launches:
            cl.enqueue_nd_range_kernel(queue, kernel, (groups * size,), (size,))
            if long:
                queue.flush()


class Batch(NamedTuple):
    """`halted` is a buffer of longs and its stride. Members whose flag is not 0 may be skipped."""

    size: int = 1
    halted: tuple[Any, int] | None = None


class Built(NamedTuple):
    program: Any
    name: str
    group: int


@cache
def _text(name: str) -> str:
    return (files(__package__) / f"{name}.cl").read_text("utf-8")


class Programs:
    def __init__(self, device: driver.Found, precision: str, largest_group: int | None = None) -> None:
        self.device, self.precision = device, precision
        self.context = driver.context_of(device.id)
        self.real = np.dtype(np.float64 if precision == "double" else np.float32)
        # A core runs a group's work-items in turn, so there one work-item does best with all of the work.
        wanted = largest_group or (1 if device.kind == "cpu" else _LARGEST_GROUP)
        self.largest_group = min(wanted, device.handle.max_work_group_size, device.largest_group)
        self._programs: dict[str, Any] = {}
        self._limits: dict[tuple[str, str], int] = {}

    def build(self, file: str, name: str, group: int, macros: Mapping[str, object]) -> Built | None:
        """None if the built kernel's own limit on a group is too low."""
        defines = "".join(f"#define {macro} {value}\n" for macro, value in {"GROUP": group, **macros}.items())
        source = _PREAMBLES[self.precision] + defines + _text("common") + _text(file)
        if source not in self._programs:
            self._programs[source] = driver.build(self.context, source)
        if (source, name) not in self._limits:
            self._limits[source, name] = cl.Kernel(self._programs[source], name).get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device.handle
            )
        return Built(self._programs[source], name, group) if group <= self._limits[source, name] else None

    def build_for_any_group(self, file: str, name: str, macros: Mapping[str, object]) -> Built:
        group = self.largest_group
        while not (built := self.build(file, name, group, macros)):
            group //= 2
        return built

    def upload(self, array: NDArray[Any]) -> Any:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=array)

    def allocate(self, elements: int) -> Any:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(1, elements) * self.real.itemsize)

    def add(
        self, routine: Routine, built: Built, batch: Batch, jobs: int, *arguments: Any, most: int = 1 << 22
    ) -> None:
        """Adds a group for each job and member, in launches of at `most` so many groups."""
        flags, stride = batch.halted or (None, 0)
        groups = jobs * batch.size
        for first in range(0, groups, most):
            kernel: Any = cl.Kernel(built.program, built.name)
            values = list(self._values([flags, stride, batch.size, first, *arguments]))
            for position, value in enumerate(values):
                kernel.set_arg(position, value)
            routine.buffers += [value for value in values if isinstance(value, cl.MemoryObjectHolder)]
            routine.launches.append(
                Launch(kernel, min(most, groups - first), built.group, groups >= LONG_SHARE * most)
            )

    def _values(self, arguments: Sequence[Any]) -> Iterable[Any]:
        for argument in arguments:
            match argument:
                case Matrix():
                    yield from (argument.buffer, np.array(argument.view, np.int64))
                case tuple() | int() | np.integer():
                    yield np.array(argument, np.int64)
                case float():
                    yield self.real.type(argument)
                case _:
                    yield argument

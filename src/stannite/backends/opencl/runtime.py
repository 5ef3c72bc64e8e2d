"""Runs compiled plans on an OpenCL device. Data go there once, and all chains share each launch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray

from stannite.backends.cache import Artifact
from stannite.backends.cpu import compile as native
from stannite.backends.cpu.runtime import Chain, CpuProgram
from stannite.backends.engine import HALTED, REJECTED
from stannite.backends.machine import Arrays, Output
from stannite.backends.opencl import driver
from stannite.backends.opencl.kernels import write_kernels
from stannite.backends.opencl.launches import Geometry, geometry
from stannite.backends.sites import Message, SiteTable
from stannite.errors import DeviceError, Source
from stannite.ir.expr import Buffer
from stannite.ir.program import Plan

_ALIGNMENT: Final = 16  # elements: each chain's part of a buffer starts on a cache line
_FLAGS: Final = (HALTED, REJECTED)


class OpenCLBackend:
    def __init__(self, device_id: str) -> None:
        self.device = driver.find(device_id)

    @property
    def identity(self) -> Any:
        """The cache holds source, the same for any device. Drivers keep their own caches of built kernels."""
        return "opencl", native.host()

    def compile(self, plan: Plan, sources: Sequence[Source], *, algorithm: bool = False) -> Artifact:
        sites = SiteTable(sources)
        source, kernels = write_kernels(plan, sites)
        state = {buffer.name for buffer in plan.state}

        def in_state(names: Any) -> list[str]:
            return sorted({name.root.name for name in names if isinstance(name, Buffer)} & state)

        on_host = [
            {
                "stage": number,
                "reads": in_state(stage.loop.effects.touches),
                "writes": in_state(stage.loop.effects.writes),
            }
            for number, stage in enumerate(plan.stages)
            if stage.on_host
        ]
        entries: dict[str, Sequence[int]] = {f"stage{each['stage']}": [each["stage"]] for each in on_host}  # type: ignore[list-item]
        manifest, binary = native.compile_plan(plan, sites, entries)
        return Artifact({**manifest, "source": source, "kernels": kernels, "on_host": on_host}, binary)

    def load(self, artifact: Artifact, sources: Sequence[Source], arrays: Arrays) -> DeviceProgram:
        return DeviceProgram(self.device, CpuProgram(artifact, sources, arrays))


class DeviceProgram:
    def __init__(self, device: driver.Found, host: CpuProgram) -> None:
        """`host` has run `prepare`, and runs the stages that stay on the CPU."""
        self.device, self.host = device, host
        self.manifest, self.arrays, self.printed = host.manifest, host.arrays, host.printed
        self.sizes, self.sites = host.sizes, host.sites
        self.context = driver.context_of(device.id)
        kernels = self.manifest["kernels"]
        with driver.driver_errors(device, "building the kernels"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self.program = (
                cl.Program(self.context, self.manifest["source"]).build(["-w"]) if kernels else None
            )
            self.geometries = [self._geometry(kernel) for kernel in kernels]
        used = {name for kernel in kernels for name in kernel["buffers"]} - self.manifest["state"].keys()
        with driver.driver_errors(device, "taking the data"):
            self.shared = {name: self._upload(name) for name in sorted(used)}

    def _geometry(self, kernel: dict[str, Any]) -> Geometry:
        handle, built = self.device.handle, cl.Kernel(self.program, kernel["name"])
        largest = built.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle)
        taken = built.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, handle)
        return geometry(
            kernel, self.sizes, min(largest, handle.max_work_item_sizes[0]), handle.local_mem_size - taken
        )

    def _upload(self, name: str) -> Any:
        # A buffer may not be empty, and a clamped load reads one element of an empty array.
        array = self.arrays[name] if len(self.arrays[name]) else np.zeros(1)
        self.require_room(name, array.nbytes)
        return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=array)

    def require_room(self, name: str, size: int) -> None:
        if size > (most := self.device.handle.max_mem_alloc_size):
            raise DeviceError(
                f"`{name.rpartition(':')[2]}` needs {size / 1e9:,.1f} GB, but {self.device.name} allows "
                f"{most / 1e9:,.1f} GB for one array.",
                hint='Use fewer chains or less data, or device="cpu".',
            )

    def costs(self) -> str:
        launches = sum(len(each.launches) for each in self.geometries)
        moved = [name for stage in self.manifest["on_host"] for name in stage["reads"] + stage["writes"]]
        size = 8 * sum(self.sizes.lengths[name] for name in moved)
        kernels = ", ".join(kernel["name"] for kernel in self.manifest["kernels"])
        return f"In the sampler, a gradient takes {launches} launches ({kernels}) and moves {size} bytes for each chain."

    def machine(self, chains: int, threads: int) -> DeviceMachine:
        return DeviceMachine([self], chains)

    def engine(
        self, algorithm: DeviceProgram, chains: int, threads: int
    ) -> tuple[DeviceMachine, list[Output]]:
        machine = DeviceMachine([self, algorithm], chains)
        return machine, machine.outputs


class DeviceMachine:
    """Runs programs in turn, on state that they share by name. The first is the model."""

    lockstep = True

    def __init__(self, programs: Sequence[DeviceProgram], chains: int) -> None:
        self.programs = programs  # a kernel does not keep its buffers alive
        self.model = model = programs[0]
        self.chains = chains
        self.lengths = dict.fromkeys(_FLAGS, 1)
        self.types: dict[str, Any] = dict.fromkeys(_FLAGS, np.int64)
        for program in programs:
            self.lengths |= program.sizes.lengths
            self.types |= {
                name: np.float64 if real else np.int64 for name, real in program.manifest["state"].items()
            }
        self.strides = {
            name: (length // _ALIGNMENT + 1) * _ALIGNMENT for name, length in self.lengths.items()
        }
        self.hosts = [Chain(model.host) for _ in range(chains)] if model.manifest["on_host"] else []
        self.outputs = [chain.output for chain in self.hosts] or [Output() for _ in range(chains)]
        self.writing: list[Any] = []  # dropping a transfer's event would wait for it
        with self._guard("setting up"):
            self.queue = cl.CommandQueue(model.context)
            self.state = {name: self._zeros(name) for name in self.lengths}
            self.steps = [step for program in programs for step in self._steps(program)]

    def _guard(self, doing: str = "running the kernels") -> Any:
        return driver.driver_errors(self.model.device, doing)

    def _zeros(self, name: str) -> Any:
        size = 8 * self.strides[name] * self.chains
        self.model.require_room(name, size)
        buffer = cl.Buffer(self.model.context, cl.mem_flags.READ_WRITE, size)
        cl.enqueue_fill_buffer(self.queue, buffer, np.int64(0), 0, size)
        return buffer

    def _steps(self, program: DeviceProgram) -> list[Callable[[], object]]:
        """Each launch has a kernel object of its own, so that arguments are set once."""
        steps: dict[int, Callable[[], object]] = {
            stage["stage"]: partial(self._run_on_host, stage) for stage in program.manifest["on_host"]
        }
        for kernel, shape in zip(program.manifest["kernels"], program.geometries, strict=True):
            arguments = [np.int32(self.chains), cl.LocalMemory(shape.scratch_bytes)]
            arguments += [*(self.state[flag] for flag in _FLAGS), np.int64(self.strides[HALTED])]
            arguments += map(np.int32, shape.widths)
            for name in kernel["buffers"]:
                arguments += (
                    [program.shared[name]]
                    if name in program.shared
                    else [self.state[name], np.int64(self.strides[name])]
                )
            for first, last, groups in shape.launches:
                built = cl.Kernel(program.program, kernel["name"])
                for position, argument in enumerate([np.int32(first), np.int32(last), *arguments]):
                    built.set_arg(position, argument)
                extent = (groups * self.chains * shape.size,)
                steps[first] = partial(cl.enqueue_nd_range_kernel, self.queue, built, extent, (shape.size,))
        return [steps[first] for first in sorted(steps)]

    def _run_on_host(self, stage: dict[str, Any]) -> None:
        tables = {name: self.read_all(name) for name in (*stage["reads"], *_FLAGS)}
        entry = self.model.host.entry(f"stage{stage['stage']}")
        for number, chain in enumerate(self.hosts):
            if any(tables[flag][number, 0] for flag in _FLAGS):
                continue
            if stage is self.model.manifest["on_host"][0]:
                chain.workspace.clear_tape()
            for name in stage["reads"]:
                chain.state[name][:] = tables[name][number]
            if site := chain.call(entry)[0]:
                self.write(REJECTED, number, site)
            for name in stage["writes"]:
                self.write(name, number, chain.state[name])

    def write(self, name: str, chain: int, values: ArrayLike) -> None:
        flat = np.array(values, self.types[name]).ravel()
        if len(flat):
            with self._guard():
                offset = 8 * self.strides[name] * chain
                self.writing.append(
                    cl.enqueue_copy(self.queue, self.state[name], flat, dst_offset=offset, is_blocking=False)
                )

    def _read(self, name: str, start: int, count: int) -> NDArray[Any]:
        flat = np.empty(count, self.types[name])
        if count:
            with self._guard():
                cl.enqueue_copy(self.queue, flat, self.state[name], src_offset=8 * start)
                self.writing.clear()
        return flat

    def read(self, name: str, chain: int, count: int | None = None) -> NDArray[Any]:
        return self._read(name, self.strides[name] * chain, self.lengths[name] if count is None else count)

    def read_all(self, name: str) -> NDArray[Any]:
        return self._read(name, 0, self.strides[name] * self.chains).reshape(self.chains, -1)[
            :, : self.lengths[name]
        ]

    def advance(self, chains: Sequence[int], ticks: int) -> None:
        with self._guard():
            for _ in range(ticks):
                for step in self.steps:
                    step()
            self.queue.flush()

    def run(self) -> list[Message | None]:
        self.advance((), 1)
        sites = self.read_all(REJECTED)[:, 0].tolist()
        for chain in np.flatnonzero(sites):
            self.write(REJECTED, chain, 0)
        return [self.model.sites.without_values(site) if site else None for site in sites]

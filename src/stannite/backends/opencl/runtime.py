"""Compiles plans for an OpenCL device, and loads them there with their data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, NamedTuple

import pyopencl as cl
from numpy.typing import ArrayLike

from stannite.backends.cache import Artifact
from stannite.backends.cpu import compile as native
from stannite.backends.cpu import processors
from stannite.backends.cpu.runtime import CpuProgram
from stannite.backends.devices import Precision
from stannite.backends.engine import HALTED, REJECTED
from stannite.backends.launches import Geometry, geometry
from stannite.backends.machine import Arrays, Output, Step
from stannite.backends.opencl import driver
from stannite.backends.opencl.arenas import COMMON, Place
from stannite.backends.opencl.arguments import Arguments
from stannite.backends.opencl.data import DeviceData
from stannite.backends.opencl.enqueue import ENQUEUE
from stannite.backends.opencl.kernels import emit_kernels
from stannite.backends.opencl.machine import DeviceMachine
from stannite.backends.opencl.parallel_builds import build_together
from stannite.backends.opencl.reals import Real
from stannite.backends.sites import SiteTable
from stannite.ir.kernel import KernelPlan
from stannite.ir.program import Plan
from stannite.support.errors import DeviceError, DeviceMemoryError, Source
from stannite.support.wording import argument

_LARGEST_GROUP_ON_A_CPU: Final = 16  # a core runs a group's work-items in turn, so idle ones take time

_USABLE_MEMORY: Final = 0.9  # the driver and a display take some
_BUILDS_KEPT: Final = 8


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


class OpenCLBackend:
    def __init__(self, device_id: str, precision: Precision) -> None:
        self.device = driver.find(device_id)
        self.precision = precision
        driver.start_early(device_id)

    @property
    def narrow(self) -> bool:
        return self.precision is Precision.SINGLE

    @property
    def identity(self) -> Any:
        """The cache holds source, the same for any device. Drivers keep their own caches of built kernels."""
        return "opencl", self.precision, processors.host()

    def compile(
        self, plan: Plan, sources: Sequence[Source], *, algorithm: bool = False, profiled: bool = False
    ) -> Artifact:
        assert isinstance(plan, KernelPlan)
        sites = SiteTable(sources)
        common, steps, forms = emit_kernels(plan, sites, self.precision)
        on_host = [step["host"] for step in steps if "host" in step]
        manifest, binary = native.compile_plan(plan, sites, native.entries_for(on_host), extra=ENQUEUE)
        return Artifact({**manifest, "common": common, "steps": steps, "forms": forms}, binary)

    def load(self, artifact: Artifact, sources: Sequence[Source], arrays: Arrays) -> DeviceProgram:
        return DeviceProgram(self.device, CpuProgram(artifact, sources, arrays))


def _source(common: str, *kernels: str) -> str:
    return "\n".join([common, *kernels, ""])


@lru_cache(_BUILDS_KEPT)
def _programs(device: driver.Found, common: str, *kernels: str) -> list[Any]:
    """For each kernel. A pilot binds one program several times, and a driver's own cache takes long to answer."""
    if not kernels:
        return []
    if device.builds_in_parallel:
        return build_together(device.id, [_source(common, each) for each in kernels])
    return [driver.build(driver.context_of(device.id), _source(common, *kernels))] * len(kernels)


class Built(NamedTuple):
    source: str
    programs: dict[str, Any]  # by the names of the kernels
    geometries: dict[str, Geometry]


class DeviceProgram:
    def __init__(self, device: driver.Found, host: CpuProgram) -> None:
        """`host` has run `prepare`, and runs the stages that stay on the CPU."""
        self.device, self.host = device, host
        self.manifest, self.arrays, self.printed = host.manifest, host.arrays, host.printed
        self.sizes, self.sites = host.sizes, host.sites
        if device.has_faulty_groups and any(step.get("cooperative") for step in self.manifest["steps"]):
            raise DeviceError(
                f"The model needs a parallel scan or factorization, which crashes the driver of {device.name} "
                f"({device.id}).",
                hint=f"Use {argument('device', 'cpu')}.",
            )
        self.context = driver.context_of(device.id)
        self.host_steps = [step for step in self.manifest["steps"] if "host" in step]
        self.data = DeviceData(device, self.arrays, self.manifest["steps"])
        for key in self.data.dense:
            self.require_buffer(key[0], self.data.sizes[key])
        self.require_room(1)
        with driver.driver_errors(device, "taking the data"):
            self.data.upload()
        self._builds: dict[str, Built] = {}
        # State seldom needs a second arena, so this is what machines will ask for.
        self.usual = self.built(dict.fromkeys([HALTED, REJECTED, *self.manifest["state"]], Place(COMMON)))

    def built(self, state: Mapping[str, Place]) -> Built:
        kernels = [step for step in self.manifest["steps"] if "name" in step]
        texts = {kernel["name"]: Arguments(kernel, self.data, state).source() for kernel in kernels}
        source = _source(common := self.manifest["common"], *texts.values())
        if source not in self._builds:
            with driver.driver_errors(self.device, "building the kernels"):
                programs = dict(zip(texts, _programs(self.device, common, *texts.values()), strict=True))
                geometries = {each["name"]: self._geometry(programs[each["name"]], each) for each in kernels}
            self._builds[source] = Built(source, programs, geometries)
        return self._builds[source]

    def _geometry(self, program: Any, kernel: dict[str, Any]) -> Geometry:
        handle, built = self.device.handle, cl.Kernel(program, kernel["name"])
        limits = [built.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle)]
        limits += [self.device.largest_group, *[_LARGEST_GROUP_ON_A_CPU] * (self.device.kind == "cpu")]
        taken = built.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, handle)
        chosen = geometry(kernel, self.sizes, min(limits), handle.local_mem_size - taken)
        if (needed := chosen.scratch_bytes + taken) > handle.local_mem_size:
            raise DeviceMemoryError(
                f"A kernel needs {needed:,} bytes of local memory, but {self.device.name} "
                f"({self.device.id}) has {handle.local_mem_size:,}.",
                hint=f"Use {argument('device', 'cpu')}.",
            )
        return chosen

    @property
    def _for_more_room(self) -> str:
        is_single = any(step.get("real") == Real.SINGLE for step in self.manifest["steps"])
        return (
            "Use fewer chains or less data, "
            + f"{argument('precision', 'single')}, " * (not is_single)
            + f"or {argument('device', 'cpu')}."
        )

    def require_buffer(self, name: str, size: int) -> None:
        if size > (most := self.device.largest_buffer):
            raise DeviceMemoryError(
                f"`{name.rpartition(':')[2]}` needs {_amount(size)}, but {self.device.name} allows "
                f"{_amount(most)} for one array.",
                hint=self._for_more_room,
            )

    def require_room(self, chains: int, more: int = 0) -> None:
        forms, total = self.manifest["forms"], sum(self.data.arena_sizes) + chains * more
        for name, length in self.sizes.lengths.items():
            size = chains * length * (Real(forms[name]).dtype.itemsize if name in forms else 8)
            self.require_buffer(name, size)
            total += size
        if total > (most := int(_USABLE_MEMORY * self.device.memory)):
            raise DeviceMemoryError(
                f"The data and {chains} chain{'s' * (chains > 1)} need {_amount(total)}, "
                f"but {self.device.name} ({self.device.id}) has room for {_amount(most)}.",
                hint=self._for_more_room,
            )

    def steps(self, chains: int, position: ArrayLike | None = None) -> list[Step]:
        return self.machine(chains, 1).describe(position)

    def machine(self, chains: int, threads: int) -> DeviceMachine:
        return DeviceMachine([self], chains)

    def engine(
        self, algorithm: DeviceProgram, chains: int, threads: int
    ) -> tuple[DeviceMachine, list[Output]]:
        machine = DeviceMachine([self, algorithm], chains)
        return machine, machine.outputs

"""Where and how a chain is computed, which decides its rounding. A chain that goes on later keeps to it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import dropwhile
from typing import Any, Final, NamedTuple

import numpy as np

from stannite.backends import devices
from stannite.backends.cache import compiler_identity
from stannite.backends.cpu import blas
from stannite.backends.cpu.blas_threads import blas_limited_to
from stannite.backends.cpu.offload import Request
from stannite.backends.cpu.processors import host
from stannite.backends.devices import AUTO, CPU, Precision
from stannite.bound.binding import Binding
from stannite.bound.model import BoundModel
from stannite.bound.placing import Choice, Placer
from stannite.compiler.placement.decision import Surveyed
from stannite.data import Values, read_data
from stannite.errors import DeviceError
from stannite.language import tree
from stannite.version import VERSION

_NEVER_THREADED: Final = 256  # elements of an operand


class Plan(NamedTuple):
    device: str
    device_name: str
    precision: str
    on_host: Sequence[int]
    quantities_device: str
    quantities_on_host: Sequence[int]
    offloads: Mapping[str, str]  # the device of each dense operation that ran once on one
    blas_threads: int  # for those that ran on the CPU, or 0 if there were none
    version: str
    compiler: str  # a digest of its source
    hardware: str  # a digest of the processor, the device, the libraries and their threads

    def shares_state_with(self, other: "Plan") -> bool:
        """Whether the sampler's bytes mean the same in both."""
        return (self.compiler, self.precision, self.device == CPU) == (
            other.compiler,
            other.precision,
            other.device == CPU,
        )

    def __str__(self) -> str:
        return f"stannite {self.version} on {self.device_name} ({self.device}) in {self.precision} precision"


class _PlannedPlacer(Placer):
    """A cost model may choose otherwise another day, so an earlier plan comes first."""

    def __init__(self, request: str, precision: str, chains: int, plan: Plan | None) -> None:
        super().__init__(request, precision, chains)
        self._plan = plan
        self.offloads: dict[str, str] = {}
        self.blas_threads = 0

    def for_gradient(self, survey: Callable[[], Surveyed]) -> Iterator[Choice]:
        choices = super().for_gradient(survey)
        if plan := self._plan:
            pinned = Choice(_device(plan.device), Precision(plan.precision), tuple(plan.on_host))
            yield pinned
            choices = dropwhile(lambda choice: choice[:2] != pinned[:2], choices)
            next(choices, None)
        yield from choices

    def for_quantities(self, survey: Callable[[], Surveyed], fitting: Callable[[], devices.Device]) -> Choice:
        if plan := self._plan:
            return Choice(_device(plan.quantities_device), on_host=tuple(plan.quantities_on_host))
        return super().for_quantities(survey, fitting)

    def for_once(self, request: Request) -> devices.Device | None:
        if plan := self._plan:
            found = plan.offloads.get(_name_of(request))
            chosen = _device(found) if found else None
        else:
            chosen = super().for_once(request)
        if chosen:
            self.offloads[_name_of(request)] = chosen.id
        return chosen

    def run_once(self, request: Request) -> bool:
        if not (is_done := super().run_once(request)):
            self.offloads.pop(_name_of(request), None)
            if not self.blas_threads and max(each.values.size for each in request.operands) > _NEVER_THREADED:
                self.blas_threads = max(each["num_threads"] for each in _blas_libraries().info())
        return is_done

    def with_planned_threads(self) -> AbstractContextManager[None]:
        """The rounding of a BLAS depends on its threads. It may be given fewer than it has, but not more."""
        if not (self._plan and self._plan.blas_threads):
            return nullcontext()
        blas.link()
        return blas_limited_to(self._plan.blas_threads)


def _name_of(request: Request) -> str:
    return f"{request.routine.name} {[each.shape for each in request.operands]}"


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _device(device_id: str) -> devices.Device:
    try:
        return devices.named(device_id)[0]
    except DeviceError as error:
        hint = "`stannite resume PATH --device ID` moves a checkpoint's chains to another."
        raise DeviceError(f"The chains have run on {device_id} so far. {error.message}", hint=hint) from None


def bind_as_planned(
    program: tree.Program,
    data: Values,
    request: str,
    precision: str,
    seed: int,
    chains: int,
    plan: Plan | None,
) -> BoundModel:
    """Another compiler numbers statements in its own way, so it keeps to the device alone."""
    if plan:
        is_ours = plan.compiler == compiler_identity()
        # The chains may have been moved since the request was made.
        request = AUTO if request == AUTO and is_ours else _device(plan.device).id
        if plan.precision == Precision.DOUBLE:
            precision = Precision.DOUBLE.value
        elif precision == Precision.DOUBLE:
            precision = AUTO
        plan = plan if is_ours else None
    placer = _PlannedPlacer(request, precision, chains, plan)
    with placer.with_planned_threads():
        return BoundModel(Binding(program, read_data(program, data), seed, placer.run_once), placer)


def plan_of(target: BoundModel) -> Plan:
    """Of one that `bind_as_planned` made. Loading its code checks the indexes that it uses."""
    placer = target.placer
    assert isinstance(placer, _PlannedPlacer)
    with placer.with_planned_threads():
        choice, _ = target.choice, target.scales.constraining
    return Plan(
        device=choice.device.id,
        device_name=choice.device.name,
        precision=choice.precision.value,
        on_host=choice.on_host,
        quantities_device=target.seating.for_quantities.device.id,
        quantities_on_host=target.seating.for_quantities.on_host,
        offloads=dict(placer.offloads),
        blas_threads=placer.blas_threads,
        version=VERSION,
        compiler=compiler_identity(),
        hardware=_hardware(target, placer.blas_threads),
    )


def _hardware(target: BoundModel, blas_threads: int) -> str:
    device, parts = target.choice.device, [host(), np.__version__, blas_threads]
    if device.id != CPU:
        from stannite.backends.opencl import driver

        parts += [device.name, driver.find(device.id).handle.driver_version]
    if blas_threads or target.gradient.manifest.get("blas"):
        import scipy

        parts.append(scipy.__version__)
    return hashlib.sha256(repr(parts).encode()).hexdigest()

"""Where and how a chain is computed, which decides its rounding. A chain that goes on later keeps to it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from stannite.backends import devices
from stannite.backends.cache import compiler_identity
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


class Plan(NamedTuple):
    device: str
    device_name: str
    precision: str
    on_host: Sequence[int]
    quantities_device: str
    quantities_on_host: Sequence[int]
    version: str
    compiler: str  # a digest of its source
    hardware: str  # a digest of the processor, the device and the libraries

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
        self.quantities = self.cpu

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
            self.quantities = Choice(_device(plan.quantities_device), on_host=tuple(plan.quantities_on_host))
        else:
            self.quantities = super().for_quantities(survey, fitting)
        return self.quantities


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
    return BoundModel(Binding(program, read_data(program, data), seed, placer.run_once), placer)


def plan_of(target: BoundModel) -> Plan:
    """Of one that `bind_as_planned` made. Loading its code checks the indexes that it uses."""
    choice, placer = target.choice, target.placer
    target.scales.constraining  # noqa: B018
    assert isinstance(placer, _PlannedPlacer)
    hardware = repr((host(), choice.device.id != CPU and choice.device.name, np.__version__))
    return Plan(
        device=choice.device.id,
        device_name=choice.device.name,
        precision=choice.precision.value,
        on_host=choice.on_host,
        quantities_device=placer.quantities.device.id,
        quantities_on_host=placer.quantities.on_host,
        version=VERSION,
        compiler=compiler_identity(),
        hardware=hashlib.sha256(hardware.encode()).hexdigest(),
    )

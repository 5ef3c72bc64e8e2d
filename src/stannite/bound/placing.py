"""Turns a request for a device and a precision into choices, by the cost model."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Final, NamedTuple

from stannite.backends import devices
from stannite.backends.cpu.offload import Request
from stannite.backends.cpu.probe import cpu_speeds
from stannite.backends.devices import AUTO, CPU, Device, Precision
from stannite.backends.loading import backend_for
from stannite.backends.machine import Backend
from stannite.backends.speeds import USUAL_CPU, DeviceSpeeds
from stannite.compiler.placement.costs import Algebra, CpuCosts, DeviceCosts, Usage, Work
from stannite.compiler.placement.decision import Placement, Surveyed
from stannite.errors import DeviceError
from stannite.support.notices import warn

# Seconds on the CPU below which no device is even looked for.
_QUICKEST_LEAPFROG_STEP: Final = 15e-6  # a few launches take this long
_QUICKEST_DRAW: Final = 200e-6  # over a fit's draws, building kernels takes this long
_QUICKEST_SINGLE_OPERATION: Final = 0.5  # and so for an operation that runs once
DRAWS_IN_A_LAUNCH: Final = 64
_WORTH_SINGLE_PRECISION: Final = 1.5  # times as fast as double
_SLOW_DOUBLES: Final = 6.0  # times slower than singles
_STEPS_FOR_A_PAIR: Final = 15.0


class Choice(NamedTuple):
    device: Device
    precision: Precision = Precision.DOUBLE
    on_host: tuple[int, ...] = ()  # statements that the device could run, but is not to

    @property
    def backend(self) -> Backend:
        return backend_for(self.device.id, self.precision)


def speeds_of(device: Device) -> DeviceSpeeds:
    from stannite.backends.opencl.probe import device_speeds

    return device_speeds(device.id)


def device_costs(device: Device, precision: Precision, chains: int) -> DeviceCosts:
    speeds = speeds_of(device)
    if precision is Precision.DOUBLE:
        return DeviceCosts(speeds, speeds.double_flops, chains)
    return DeviceCosts(
        speeds, speeds.single_flops / (1 if precision is Precision.SINGLE else _STEPS_FOR_A_PAIR), chains
    )


class Placer:
    def __init__(self, request: str, precision: str, chains: int, *, sampling: bool = True) -> None:
        """Only sampling can bear the noise of single precision: a line search cannot."""
        self.sampling = sampling
        if precision not in (AUTO, Precision.DOUBLE, Precision.SINGLE):
            raise DeviceError(
                f"`precision={precision!r}` is not known.", hint='Use "auto", "double" or "single".'
            )
        self.request, self.named = request, request != AUTO
        self.precision = precision
        self.usage = Usage(chains, devices.usable_cores())
        self.offloaded: list[str] = []  # what ran on a device while the data were prepared
        self._devices = devices.named(request) if self.named else None
        if self._devices and not any(map(self._precisions, self._devices)):
            device = self._devices[0]
            if device.id == CPU:
                raise DeviceError(
                    "The CPU computes in double precision only.", hint='Leave `precision` at "auto".'
                )
            raise DeviceError(
                f"{device.name} ({device.id}) has no double precision.",
                hint='Use precision="auto", or device="cpu".',
            )

    @cached_property
    def cpu(self) -> Choice:
        return Choice(devices.named(CPU)[0])

    def _precisions(self, device: Device) -> list[Precision]:
        """Those that the request allows there."""
        narrow = (
            []
            if device.id == CPU or self.precision == Precision.DOUBLE
            else [Precision.SINGLE, Precision.PAIRED]
        )
        return [Precision.DOUBLE] * (device.has_double and self.precision != Precision.SINGLE) + narrow

    def gpus(self) -> list[Device]:
        """Those that "auto" may take. One that fails to be measured is passed over with a warning."""
        found = []
        for gpu in devices.gpus():
            try:
                speeds_of(gpu)
                found.append(gpu)
            except DeviceError as error:
                warn(f"{gpu.name} is left out. {error.message}")
        return found

    def _candidates(self, cpu_seconds: float, least: float) -> list[Device]:
        if self._devices is None:
            return self.gpus() if cpu_seconds > least else []
        return [each for each in self._devices if each.id != CPU and self._precisions(each)]

    def place(self, surveyed: Surveyed, device: Device, precision: Precision, chains: int) -> Placement:
        usage = self.usage._replace(chains=chains)
        costs = device_costs(device, precision, chains)
        return surveyed.place(CpuCosts(cpu_speeds(), usage), costs, named=self.named)

    def for_gradient(self, survey: Callable[[], Surveyed]) -> Iterator[Choice]:
        """The best first. Each later one is for when those before it prove inaccurate or too small."""
        if self.request == CPU:
            yield self.cpu
            return
        surveyed = survey()
        seconds = surveyed.cpu_seconds(CpuCosts(USUAL_CPU, self.usage))
        options = [
            (device, precision)
            for device in self._candidates(seconds, _QUICKEST_LEAPFROG_STEP)
            for precision in self._precisions(device)
            if self._is_an_option(surveyed, device, precision)
        ]
        is_mixed = len({(device, precision is Precision.DOUBLE) for device, precision in options}) > 1
        if self.named and not is_mixed:
            yield from (Choice(*option) for option in options)
            return
        placements = {option: self.place(surveyed, *option, self.usage.chains) for option in options}

        def price(option: tuple[Device, Precision]) -> float:
            handicap = 1 if option[1] is Precision.DOUBLE else _WORTH_SINGLE_PRECISION
            return handicap * placements[option].device_seconds

        for option in sorted((each for each in options if self.named or placements[each].pays), key=price):
            yield Choice(*option, placements[option].on_host)
        if not self.named:
            yield self.cpu

    def _is_an_option(self, surveyed: Surveyed, device: Device, precision: Precision) -> bool:
        if precision is Precision.SINGLE and not self.sampling:
            return False
        if precision is Precision.PAIRED and any(work.algebra for work in surveyed.work):
            return False
        if precision is Precision.DOUBLE or self.precision != AUTO or not device.has_double:
            return True
        if device.kind == CPU:
            return False
        speeds = speeds_of(device)
        return speeds.single_flops > _SLOW_DOUBLES * speeds.double_flops

    def for_quantities(self, survey: Callable[[], Surveyed], fitting: Callable[[], Device]) -> Choice:
        """For each draw's transformed parameters and generated quantities, which are always doubles.

        `fitting` gives the gradient's device, which settles what "gpu" means.
        """
        if self.request == CPU:
            return self.cpu
        surveyed = survey()
        if self._devices:
            # Anything less than a pass over the data takes no longer than its transfer.
            if not surveyed.passes_over_data:
                return self.cpu
            device = fitting() if len(self._devices) > 1 else self._devices[0]
            return Choice(device) if device.has_double else self.cpu
        together = self.usage._replace(chains=DRAWS_IN_A_LAUNCH)
        seconds = surveyed.cpu_seconds(CpuCosts(USUAL_CPU, together)) / together.chains
        found = [each for each in self._candidates(seconds, _QUICKEST_DRAW) if each.has_double]
        placements = {each: self.place(surveyed, each, Precision.DOUBLE, together.chains) for each in found}
        paying = (each for each in found if placements[each].pays)
        best = min(paying, key=lambda each: placements[each].device_seconds, default=None)
        return Choice(best, on_host=placements[best].on_host) if best else self.cpu

    def for_once(self, request: Request) -> Device | None:
        """A device for a dense operation that runs once, if that is quicker with its transfers."""
        operands = [(each.shape, each.lower) for each in request.operands]
        work = Work(algebra=Algebra.of(request.routine, operands, request.lower_only))
        alone = Usage(1, self.usage.cores)
        usual = CpuCosts(USUAL_CPU, alone).seconds(work)
        if usual <= _QUICKEST_SINGLE_OPERATION:
            return None

        size = request.result.nbytes + sum(each.values.nbytes for each in request.operands)

        def price(device: Device) -> float:
            costs = device_costs(device, Precision.DOUBLE, 1)
            moved = size + request.result.nbytes
            return _QUICKEST_SINGLE_OPERATION + costs.seconds(work) + costs.transfer(moved)

        found = self._candidates(usual, _QUICKEST_SINGLE_OPERATION)
        best = min(
            (each for each in found if each.has_double and 4 * size < each.memory_bytes),
            key=price,
            default=None,
        )
        if best is None or price(best) >= CpuCosts(cpu_speeds(), alone).seconds(work):
            return None
        return best

    def run_once(self, request: Request) -> bool:
        """Whether a device has done the work."""
        if (best := self.for_once(request)) is None:
            return False
        from stannite.backends.opencl import algebra, driver

        try:
            algebra.run_once(driver.find(best.id), request)
        except DeviceError as error:
            if self.named:
                raise
            warn(f"{best.name} is left out. {error.message}")
            return False
        rows, columns = request.result.shape
        self.offloaded.append(f"a {request.routine.value} of {rows} × {columns}, on {best.id}")
        return True

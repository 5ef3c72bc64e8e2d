"""Device selection: ranks the devices and precisions that a request allows, by the cost model."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import dropwhile, islice
from typing import Final, NamedTuple

import numpy as np

from stannite.backends import devices
from stannite.backends.cache import compiler_identity
from stannite.backends.cpu import blas
from stannite.backends.cpu.offload import Request
from stannite.backends.cpu.probe import cpu_speeds
from stannite.backends.cpu.processors import host
from stannite.backends.devices import AUTO, CPU, Device, Precision
from stannite.backends.registry import driver_version, run_dense, speeds_of, start_early
from stannite.backends.speeds import USUAL_CPU
from stannite.compiler.placement.costs import Algebra, CpuCosts, DeviceCosts, Usage, Work
from stannite.compiler.placement.decision import Placement, Surveyed
from stannite.support.blas_threads import blas_limited_to, libraries
from stannite.support.errors import DeviceError, warn
from stannite.support.wording import argument
from stannite.version import VERSION

# Seconds on the CPU below which no device is even looked for.
_QUICKEST_LEAPFROG_STEP: Final = 15e-6  # a few launches take this long
_QUICKEST_DRAW: Final = 200e-6  # over a fit's draws, building kernels takes this long
_QUICKEST_TRANSFORM: Final = 750e-6  # the same for transformed parameters, whose kernels are long
_QUICKEST_SINGLE_OPERATION: Final = 0.5  # and so for an operation that runs once
DRAWS_IN_A_LAUNCH: Final = 64
# To start a driver and build the kernels. It counts even if they are cached, so that a seed decides the draws.
_BUILD_SECONDS: Final = 3.0
_USUAL_ITERATIONS: Final = 2000  # a shorter run is mostly a trial for one of these, and gets the same device
_STEPS_IN_ONE_DIMENSION: Final = 6  # of an iteration; they grow as the fourth root of the dimension
_WORTH_SINGLE_PRECISION: Final = 1.5  # times as fast as double
_SLOW_DOUBLES: Final = 6.0  # times slower than singles
_STEPS_FOR_A_PAIR: Final = 15.0
_NEVER_THREADED: Final = 256  # elements of an operand


class Choice(NamedTuple):
    device: Device
    precision: Precision = Precision.DOUBLE
    on_host: tuple[int, ...] = ()  # statements that the device could run, but is not to


class DeviceAssignment(NamedTuple):
    """Where and how a chain is computed, which decides its rounding. A chain that goes on later keeps to it."""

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

    def shares_state_with(self, other: "DeviceAssignment") -> bool:
        """Whether the sampler's bytes mean the same in both."""
        return (self.compiler, self.precision, self.device == CPU) == (
            other.compiler,
            other.precision,
            other.device == CPU,
        )

    def __str__(self) -> str:
        return f"stannite {self.version} on {self.device_name} ({self.device}) in {self.precision} precision"


class DeviceRequest(NamedTuple):
    device: str = AUTO
    precision: str = AUTO
    chains: int = 4  # that the cost model should expect
    sampling: bool = True  # only sampling can bear the noise of single precision: a line search cannot
    earlier: DeviceAssignment | None = (
        None  # it comes first, since a cost model may choose otherwise another day
    )
    iterations: int = _USUAL_ITERATIONS


def device_costs(device: Device, precision: Precision, chains: int) -> DeviceCosts:
    speeds = speeds_of(device)
    if precision is Precision.DOUBLE:
        return DeviceCosts(speeds, speeds.double_flops, chains)
    return DeviceCosts(
        speeds, speeds.single_flops / (1 if precision is Precision.SINGLE else _STEPS_FOR_A_PAIR), chains
    )


def _keeping_to(earlier: DeviceAssignment, asked: DeviceRequest) -> DeviceRequest:
    """Another compiler numbers statements in its own way, so it keeps to the device alone."""
    is_ours, precision = earlier.compiler == compiler_identity(), asked.precision
    # The chains may have been moved since the request was made.
    device = AUTO if asked.device == AUTO and is_ours else _earlier_device(earlier.device).id
    if earlier.precision == Precision.DOUBLE:
        precision = Precision.DOUBLE.value
    elif precision == Precision.DOUBLE:
        precision = AUTO
    return asked._replace(device=device, precision=precision, earlier=earlier if is_ours else None)


def _earlier_device(device_id: str) -> Device:
    try:
        return devices.named(device_id)[0]
    except DeviceError as error:
        hint = "`stannite resume PATH --device ID` moves a checkpoint's chains to another."
        raise DeviceError(f"The chains have run on {device_id} so far. {error.message}", hint=hint) from None


class DeviceSelector:
    def __init__(self, asked: DeviceRequest) -> None:
        asked = _keeping_to(asked.earlier, asked) if asked.earlier else asked
        request, precision, chains, self.sampling, self._earlier, self._iterations = asked
        if precision not in (AUTO, Precision.DOUBLE, Precision.SINGLE):
            raise DeviceError(
                f"`precision={precision!r}` is not known.", hint='Use "auto", "double" or "single".'
            )
        self.request, self.named = request, request != AUTO
        self.precision = precision
        self.usage = Usage(chains, devices.usable_cores())
        self.offloaded: list[str] = []  # what ran on a device while the data were prepared
        self._offloads: dict[str, str] = {}
        self._blas_threads = 0
        self._devices = devices.named(request) if self.named else None
        if self._devices and not any(map(self._precisions, self._devices)):
            device = self._devices[0]
            if device.id == CPU:
                raise DeviceError(
                    "The CPU computes in double precision only.", hint='Leave `precision` at "auto".'
                )
            raise DeviceError(
                f"{device.name} ({device.id}) has no double precision.",
                hint=f"Use {argument('precision', 'auto')}, or {argument('device', 'cpu')}.",
            )
        if self._devices and len(self._devices) == 1 and self._devices[0].id != CPU:
            start_early(self._devices[0])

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

    def least_gain(self, dim: int) -> float:
        """The seconds that a device must save in each leapfrog step, for a run to make up for the builds."""
        steps = max(self._iterations, _USUAL_ITERATIONS) * _STEPS_IN_ONE_DIMENSION * max(dim, 1) ** 0.25
        return _BUILD_SECONDS / steps

    def for_gradient(self, survey: Callable[[], Surveyed]) -> Iterator[Choice]:
        """The best first. Each later one is for when those before it prove inaccurate or too small."""
        choices = self.ranked(survey)
        if earlier := self._earlier:
            pinned = Choice(
                _earlier_device(earlier.device), Precision(earlier.precision), tuple(earlier.on_host)
            )
            yield pinned
            choices = islice(dropwhile(lambda choice: choice[:2] != pinned[:2], choices), 1, None)
        yield from choices

    def ranked(self, survey: Callable[[], Surveyed]) -> Iterator[Choice]:
        if self.request == CPU:
            yield self.cpu
            return
        surveyed = survey()
        seconds, gain = surveyed.cpu_seconds(CpuCosts(USUAL_CPU, self.usage)), self.least_gain(surveyed.dim)
        options = [
            (device, precision)
            for device in self._candidates(seconds, _QUICKEST_LEAPFROG_STEP + gain)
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

        paying = (each for each in options if self.named or placements[each].saves(gain))
        for option in sorted(paying, key=price):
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

    def for_quantities(
        self, survey: Callable[[], Surveyed], fitting: Callable[[], Device], *, mostly_transforms: bool
    ) -> Choice:
        """For each draw's transformed parameters and generated quantities, which are always doubles.

        `fitting` gives the gradient's device, which settles what "gpu" means.
        """
        if earlier := self._earlier:
            return Choice(
                _earlier_device(earlier.quantities_device), on_host=tuple(earlier.quantities_on_host)
            )
        if self.request == CPU:
            return self.cpu
        surveyed, together = survey(), self.usage._replace(chains=DRAWS_IN_A_LAUNCH)
        seconds = surveyed.cpu_seconds(CpuCosts(USUAL_CPU, together)) / together.chains
        if mostly_transforms and seconds <= _QUICKEST_TRANSFORM:
            return self.cpu
        if self._devices:
            # Anything less than a pass over the data takes no longer than its transfer.
            if not surveyed.passes_over_data:
                return self.cpu
            device = fitting() if len(self._devices) > 1 else self._devices[0]
            return Choice(device) if device.has_double else self.cpu
        found = [each for each in self._candidates(seconds, _QUICKEST_DRAW) if each.has_double]
        placements = {each: self.place(surveyed, each, Precision.DOUBLE, together.chains) for each in found}
        paying = (each for each in found if placements[each].saves(0))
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
        name = f"{request.routine.name} {[each.shape for each in request.operands]}"
        if self._earlier:
            best = _earlier_device(self._earlier.offloads[name]) if name in self._earlier.offloads else None
        else:
            best = self.for_once(request)
        if best and self._offload(best, request):
            self._offloads[name] = best.id
            return True
        self._offloads.pop(name, None)
        if not self._blas_threads and max(each.values.size for each in request.operands) > _NEVER_THREADED:
            self._blas_threads = max((each.num_threads for each in libraries()), default=1)
        return False

    def _offload(self, device: Device, request: Request) -> bool:
        try:
            run_dense(device, request)
        except DeviceError as error:
            if self.named:
                raise
            warn(f"{device.name} is left out. {error.message}")
            return False
        rows, columns = request.result.shape
        self.offloaded.append(f"a {request.routine.value} of {rows} × {columns}, on {device.id}")
        return True

    def with_earlier_threads(self) -> AbstractContextManager[None]:
        """The rounding of a BLAS depends on its threads. It may be given fewer than it has, but not more."""
        if not (self._earlier and self._earlier.blas_threads):
            return nullcontext()
        blas.link()
        return blas_limited_to(self._earlier.blas_threads)

    def assignment(self, gradient: Choice, quantities: Choice, *, uses_blas: bool) -> DeviceAssignment:
        hardware = [host(), np.__version__, self._blas_threads]
        if gradient.device.id != CPU:
            hardware += [gradient.device.name, driver_version(gradient.device)]
        if self._blas_threads or uses_blas:
            import scipy

            hardware.append(scipy.__version__)
        return DeviceAssignment(
            device=gradient.device.id,
            device_name=gradient.device.name,
            precision=gradient.precision.value,
            on_host=gradient.on_host,
            quantities_device=quantities.device.id,
            quantities_on_host=quantities.on_host,
            offloads=dict(self._offloads),
            blas_threads=self._blas_threads,
            version=VERSION,
            compiler=compiler_identity(),
            hardware=hashlib.sha256(repr(hardware).encode()).hexdigest(),
        )

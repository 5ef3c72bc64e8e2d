"""Some chains on an OpenCL device: their state in its memory, and the launches that advance them all at once."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain as chain_of
from itertools import groupby
from typing import TYPE_CHECKING, Any, Final

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray

from stannite.backends.cpu.runtime import Chain
from stannite.backends.engine import HALTED, POSITION, REJECTED
from stannite.backends.launches import in_slices
from stannite.backends.machine import Output, Step
from stannite.backends.opencl import algebra, dense, driver
from stannite.backends.opencl.arenas import COMMON, lay_out
from stannite.backends.opencl.arguments import Arguments
from stannite.backends.opencl.driver import LARGEST_SPAN, clear
from stannite.backends.opencl.enqueue import Launch, launcher
from stannite.backends.opencl.reals import Real
from stannite.backends.sites import Message
from stannite.backends.speeds import quickest
from stannite.ir.stmt import Routine
from stannite.support.errors import DataError
from stannite.support.recycling import Recycler

if TYPE_CHECKING:
    from stannite.backends.opencl.runtime import DeviceProgram

_REPEATS_TIMED: Final = 20
_FEWEST_BYTES_READ_LATER: Final = 1 << 18
_FLAGS: Final = (HALTED, REJECTED)


class DeviceState:
    """An arena holds all that one chain has in it, and then the next chain's."""

    def __init__(
        self, model: DeviceProgram, chains: int, lengths: Mapping[str, int], forms: Mapping[str, Real]
    ) -> None:
        """`forms` has the buffers of reals. Short buffers keep their order, at the start of the common arena."""
        self.model, self.chains, self.lengths, self.forms = model, chains, lengths, forms
        self.types = {name: forms[name].dtype if name in forms else np.dtype(np.int64) for name in lengths}
        sizes = {name: length * self.types[name].itemsize for name, length in lengths.items()}
        self.places, self.strides = lay_out(sizes, model.device.largest_buffer // chains, divisible=False)
        for name, place in self.places.items():
            label = "the state" if place.arena == COMMON else name
            model.require_buffer(label, self.strides[place.arena] * chains)
        self.queue = cl.CommandQueue(model.context)
        # Apple's driver is known to crash on them.
        self._copies_rectangles = model.device.handle.platform.name != "Apple"
        self.arenas = [self._zeros(stride * chains) for stride in self.strides]
        self._recycler = Recycler(chains)
        self._copies: dict[int, Any] = {}  # by chain, for `read_later`
        self.writing: list[Any] = []  # dropping a transfer's event would wait for it

    def _zeros(self, size: int) -> Any:
        buffer = cl.Buffer(self.model.context, cl.mem_flags.READ_WRITE, size)
        clear(self.queue, buffer)
        return buffer

    def _running(self) -> Any:
        return driver.driver_errors(self.model.device, "running the kernels")

    def _transfer(
        self, name: str, chain: int, rows: NDArray[Any], *, to_device: bool, first: int = 0
    ) -> None:
        """Of a buffer's elements from the `first`, with a row for each chain from that one on."""
        if not rows.size:
            return
        place, width = self.places[name], rows[0].nbytes
        arena, stride = self.arenas[place.arena], self.strides[place.arena]
        start = place.offset + first * rows.itemsize
        offset = "dst_offset" if to_device else "src_offset"
        copies: list[tuple[NDArray[Any], dict[str, Any]]]
        if len(rows) > 1 and self._copies_rectangles and stride <= LARGEST_SPAN:
            origins = {"buffer_origin": (start, chain), "host_origin": (0, 0)}
            pitches = {"buffer_pitches": (stride,), "host_pitches": (width,)}
            copies = [(rows, {"region": (width, len(rows)), **origins, **pitches})]
        else:
            copies = [(row, {offset: at * stride + start}) for at, row in enumerate(rows, chain)]
        with self._running():
            if to_device:
                self.writing += [
                    cl.enqueue_copy(self.queue, arena, part, is_blocking=False, **where)
                    for part, where in copies
                ]
                return
            events = [
                cl.enqueue_copy(self.queue, part, arena, is_blocking=number == len(copies), **where)
                for number, (part, where) in enumerate(copies, 1)
            ]
            # A blocking read need only report failures in its wait list, so it may return with nothing read.
            status = min(each.command_execution_status for each in events)
            driver.require_success(self.model.device, "running the kernels", status)
            self.writing.clear()

    def _packed(self, name: str, values: ArrayLike) -> NDArray[Any]:
        """A copy, as the device holds it."""
        flat = np.array(values, np.float64 if name in self.forms else np.int64).ravel()
        return self.forms[name].packed(flat) if name in self.forms else flat

    def write(self, name: str, chain: int, values: ArrayLike) -> None:
        self.write_bytes(name, chain, self._packed(name, values))

    def write_bytes(self, name: str, chain: int, held: NDArray[Any]) -> None:
        self._transfer(name, chain, held[None], to_device=True)

    def write_all(self, name: str, rows: NDArray[Any]) -> None:
        """One transfer. Chains beyond the last row repeat it."""
        rows = rows[np.minimum(np.arange(self.chains), len(rows) - 1)]
        self._transfer(name, 0, self._packed(name, rows).reshape(rows.shape), to_device=True)

    def _held(self, name: str, chain: int, chains: int, count: int | None) -> NDArray[Any]:
        rows = np.empty((chains, self.lengths[name] if count is None else count), self.types[name])
        self._transfer(name, chain, rows, to_device=False)
        return rows

    def _unpacked(self, name: str, held: NDArray[Any]) -> NDArray[Any]:
        return self.forms[name].unpacked(held) if name in self.forms else held

    def read_bytes(self, name: str, chain: int) -> NDArray[Any]:
        return self._held(name, chain, 1, None).ravel().view(np.uint8)

    def read(self, name: str, chain: int, count: int | None = None) -> NDArray[Any]:
        return self._unpacked(name, self._held(name, chain, 1, count).ravel())

    def read_later(self, name: str, chain: int, count: int) -> Callable[[], NDArray[Any]]:
        """A large part is copied on the device, and a second queue then reads the copy beside the kernels."""
        place, held = self.places[name], self.types[name]
        if (size := count * held.itemsize) < _FEWEST_BYTES_READ_LATER:
            values = self.read(name, chain, count)
            return lambda: values
        with self._running():
            if chain not in self._copies or self._copies[chain].size < size:
                room = self.lengths[name] * held.itemsize
                self._copies[chain] = cl.Buffer(self.model.context, cl.mem_flags.READ_WRITE, room)
            copy, start = self._copies[chain], chain * self.strides[place.arena] + place.offset
            arena, queue = self.arenas[place.arena], self._second_queue
            copied = cl.enqueue_copy(self.queue, copy, arena, byte_count=size, src_offset=start)
            self.queue.flush()

        def fetch() -> NDArray[Any]:
            rows = self._recycler.empty(count, held)
            # Launches would wait while the driver touched fresh pages.
            rows.view(np.uint8)[:: mmap.PAGESIZE] = 0
            with self._running():
                status = cl.enqueue_copy(queue, rows, copy, wait_for=[copied]).command_execution_status
                driver.require_success(self.model.device, "running the kernels", status)
            return self._unpacked(name, rows)

        return fetch

    @cached_property
    def _second_queue(self) -> Any:
        return cl.CommandQueue(self.model.context)

    def read_all(self, name: str) -> NDArray[Any]:
        return self._unpacked(name, self._held(name, 0, self.chains, None))

    def read_into(self, name: str, first: int, rows: NDArray[Any]) -> None:
        """Fills a row for each of the first chains, with no copy in between if the device holds them alike."""
        is_alike = rows.dtype == self.types[name] and rows.flags.c_contiguous
        held = rows if is_alike else np.empty(rows.shape, self.types[name])
        self._transfer(name, 0, held, to_device=False, first=first)
        if not is_alike:
            rows[...] = self._unpacked(name, held)


class DeviceMachine(DeviceState):
    """Runs programs in turn, on state that they share by name. The first is the model."""

    lockstep = True

    def __init__(self, programs: Sequence[DeviceProgram], chains: int) -> None:
        self.programs = programs  # a kernel does not keep its buffers alive
        model = programs[0]
        lengths = dict.fromkeys(_FLAGS, 1)
        forms: dict[str, Real] = {}
        for program in programs:
            lengths |= program.sizes.lengths
            forms |= {name: Real(form) for name, form in program.manifest["forms"].items()}
        model.require_room(chains, 8 * sum(lengths[name] for name in lengths.keys() - model.sizes.lengths))
        self.hosts = [Chain(model.host) for _ in range(chains)] if model.host_steps else []
        self.outputs = [chain.output for chain in self.hosts] or [Output() for _ in range(chains)]
        self.kept: list[Any] = []  # what launches refer to
        with driver.driver_errors(model.device, "setting up"):
            super().__init__(model, chains, lengths, forms)
            self.builds = {program: program.built(self.places) for program in programs}
            self.steps = list(self._steps(programs))

    def _steps(self, programs: Sequence[DeviceProgram]) -> Iterator[Callable[[int], None]]:
        """Each takes a number of repeats. Without host stages there is just one."""
        steps = [(program, step) for program in programs for step in program.manifest["steps"]]
        for on_host, run in groupby(steps, key=lambda pair: "host" in pair[1]):
            if on_host:
                yield from (partial(self._run_on_host, step) for _, step in run)
            else:
                launches = [launch for program, step in run for launch in self._launches(program, step)]
                yield self._launcher(launches)

    def _launcher(self, launches: Sequence[Launch]) -> Callable[[int], None]:
        return launcher(self.model.device, self.model.host.address_of, self.queue, launches)

    def _launches(self, program: DeviceProgram, step: dict[str, Any]) -> Iterator[Launch]:
        """Each has a kernel object of its own, so that arguments are set once."""
        if "dense" in step:
            yield from self._dense_launches(program, step)
            return
        built, arguments = self.builds[program], Arguments(step, program.data, self.places)
        shape = built.geometries[step["name"]]
        buffers = [
            (program.data.arenas if each.kind == "data" else self.arenas)[each.arena]
            for each in arguments.pointers
        ]
        for launch, groups, long in in_slices(shape, self.chains, program.device.handle.max_compute_units):
            kernel: Any = cl.Kernel(built.programs[step["name"]], step["name"])
            table = arguments.values(launch, self.chains, self.strides).tobytes()
            for position, argument in enumerate([table, cl.LocalMemory(shape.scratch_bytes), *buffers]):
                kernel.set_arg(position, argument)
            yield Launch(kernel, groups * self.chains, shape.size, long)

    def _where(self, program: DeviceProgram, name: str, real: Real) -> tuple[Any, int, int]:
        """The buffer of an array of reals, its start there, and its stride from chain to chain."""
        size = real.dtype.itemsize
        if name in self.places:
            place = self.places[name]
            return self.arenas[place.arena], place.offset // size, self.strides[place.arena] // size
        place = program.data.places[name, real]
        return program.data.arenas[place.arena], place.offset // size, 0

    def _dense_launches(self, program: DeviceProgram, step: dict[str, Any]) -> Sequence[Launch]:
        routine, matrices = Routine[step["dense"]], []
        places = program.sizes.matrices[step["stage"]]
        for name, (start, rows, columns), form in zip(step["buffers"], places, step["forms"], strict=True):
            buffer, offset, stride = self._where(program, name, Real(step["real"]))
            matrices.append(dense.Matrix(buffer, offset + start, rows, columns, stride, **form))
        result, *operands = matrices
        if not algebra.sizes_agree(routine, result, operands):
            return ()
        kernels = dense.DenseKernels(program.device, "double" if step["real"] == Real.DOUBLE else "single")
        batch = {"batch": self.chains, "halted": (self.arenas[COMMON], self.strides[COMMON] // 8)}
        self.kept.append(
            work := algebra.launches_of(kernels, routine, result, operands, step["options"], **batch)
        )
        return work.launches

    def _run_on_host(self, step: dict[str, Any], _repeats: int) -> None:
        tables = {name: self.read_all(name) for name in (*step["reads"], *_FLAGS)}
        entry = self.model.host.entry(f"stage{step['host']}")
        for number, chain in enumerate(self.hosts):
            if any(tables[flag][number, 0] for flag in _FLAGS):
                continue
            if step is self.model.host_steps[0]:
                chain.workspace.clear_tape()
            if site := chain.call(entry, {name: tables[name][number] for name in step["reads"]})[0]:
                self.write(REJECTED, number, site)
            for name in step["writes"]:
                self.write(name, number, chain.state[name])

    def describe(self, position: ArrayLike | None) -> list[Step]:
        """The model's steps; timed, if there is a position."""
        if position is not None:
            for chain in range(self.chains):
                self.write(POSITION, chain, position)
            if reason := self.run()[0]:
                raise DataError(f"The model cannot be timed, since {reason.text}.", reason.site.span)
        found = []
        for step in self.model.manifest["steps"]:
            run: Callable[[int], None] = partial(self._run_on_host, step)
            if "host" in step:
                moved = [
                    (name, self.types[name].itemsize * self.lengths[name])
                    for name in step["reads"] + step["writes"]
                ]
                found.append(Step("on the host", [step["host"]], transfers=moved))
            else:
                with driver.driver_errors(self.model.device, "setting up"):
                    launches = list(self._launches(self.model, step))
                run = self._launcher(launches)
                stages = [step["stage"]] if "dense" in step else sorted(chain_of(*step["levels"]))
                found.append(Step(step.get("name") or Routine[step["dense"]].value, stages, len(launches)))
            if position is not None:
                found[-1] = found[-1]._replace(
                    seconds=self._time(run, 1 if "host" in step else _REPEATS_TIMED)
                )
        return found

    def _time(self, run: Callable[[int], None], repeats: int) -> float:
        def finished() -> None:
            run(repeats)
            self.queue.finish()

        with self._running():
            return quickest(finished) / repeats

    def advance(self, chains: Sequence[int], leapfrog_steps: int) -> None:
        rounds, repeats = (leapfrog_steps, 1) if self.hosts else (1, leapfrog_steps)
        for _ in range(rounds):
            for step in self.steps:
                step(repeats)

    def run(self) -> list[Message | None]:
        self.advance((), 1)
        sites = self.read_all(REJECTED)[:, 0].tolist()
        for chain, site in enumerate(sites):
            if site:
                self.write(REJECTED, chain, 0)
        return [self.model.sites.without_values(site) if site else None for site in sites]

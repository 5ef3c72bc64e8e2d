"""Runs compiled plans on the CPU."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stannite.backends.cache import Artifact
from stannite.backends.cpu import blas
from stannite.backends.cpu import compile as native
from stannite.backends.cpu.abi import Context
from stannite.backends.cpu.grouping import in_groups
from stannite.backends.cpu.processors import Processor, host
from stannite.backends.cpu.workspace import Workspace, address_of, aligned_zeros
from stannite.backends.engine import HALTED, POSITION, REJECTED
from stannite.backends.machine import Arrays, Output, Step
from stannite.backends.sites import Message, Sites, SiteTable
from stannite.backends.sizes import SIZES, read_sizes
from stannite.backends.transcript import transcribe
from stannite.ir.program import Plan
from stannite.support.blas_threads import blas_limited_to
from stannite.support.errors import DataError, Source

_TIMINGS: Final = 5
_MESSAGES_OF_AN_ENDED_CALL: Final = 100_000
_WORTH_BLAS_THREADS: Final = 500_000  # elements: on a busy machine, waiting for them takes many milliseconds

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_LeapfrogLoop = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 7)
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_int64] * 4)


class CpuBackend:
    narrow = False

    def __init__(self, processor: Processor | None = None) -> None:
        self.processor = processor or host()

    @property
    def identity(self) -> Any:
        return self.processor

    def compile(
        self, plan: Plan, sources: Sequence[Source], *, algorithm: bool = False, profiled: bool = False
    ) -> Artifact:
        entries = native.entries_for(range(len(plan.stages))) if profiled else None
        return native.compile_plan(
            in_groups(plan) if algorithm else plan,
            SiteTable(sources),
            entries,
            processor=self.processor,
            algorithm=algorithm,
        )

    def load(self, artifact: Artifact, sources: Sequence[Source], arrays: Arrays) -> CpuProgram:
        return CpuProgram(artifact, sources, arrays)


class CpuProgram:
    def __init__(self, artifact: Artifact, sources: Sequence[Source], arrays: Arrays) -> None:
        self.manifest = artifact.manifest
        if self.manifest["blas"]:
            blas.link()
        self.address_of = native.load(artifact.binary)
        self.sites = Sites(self.manifest["sites"], sources)
        self.arrays: Arrays = arrays
        exported, self.printed = self._prepare()
        self.arrays = {**arrays, **exported}
        self.sizes = read_sizes(exported[SIZES], list(self.manifest["state"]))

    def entry(self, name: str) -> Callable[[int, int], int]:
        return _Entry(self.address_of(name))

    def table(self, arrays: Arrays) -> NDArray[np.int64]:
        """The pointers that the compiled functions take. It does not keep the arrays alive."""
        addresses = [address_of(arrays[name]) if name in arrays else 0 for name in self.manifest["slots"]]
        return np.array([*addresses, 0], np.int64)

    def _prepare(self) -> tuple[Arrays, str]:
        exported, errors = {}, []
        table, workspace = self.table(self.arrays), Workspace()

        def allocate(slot: int, length: int, item_size: int, is_real: int) -> int | None:
            try:
                array = aligned_zeros(length, np.float64 if is_real else f"i{item_size}")
            except BaseException as error:  # even Ctrl-C: ctypes would drop it, and return any address
                errors.append(error)
                return None
            exported[self.manifest["slots"][slot]] = array
            return address_of(array)

        callback = _Allocate(allocate)
        # `ctypes.cast` would make a cycle, which would hold these arrays until the next collection.
        workspace.words[Context.ALLOCATE] = ctypes.c_ssize_t.from_address(ctypes.addressof(callback)).value

        def prepare() -> int:
            status = self.entry("prepare")(address_of(table), workspace.address)
            if errors:
                raise errors[0]
            return status

        try:
            failed = workspace.run(prepare)
        except BaseException:
            self.last_messages(workspace)
            raise
        transcribe(messages := list(self.sites.messages(workspace.take_log())))
        if failed:
            text, site = messages[-1]
            raise DataError(
                text[:1].upper() + text[1:] + "." * (not text.endswith(".")), site.span, site.hint
            )
        return exported, "".join(message.text for message in messages)

    def last_messages(self, workspace: Workspace) -> list[Message]:
        """Those of a call that an exception has ended."""
        transcribe(
            messages := list(islice(self.sites.messages(workspace.stream_log()), _MESSAGES_OF_AN_ENDED_CALL))
        )
        return messages

    def steps(self, chains: int, position: ArrayLike | None = None) -> list[Step]:
        """Timed for one chain, on one thread."""
        steps = [Step(f"stage {number + 1}", [number]) for number in range(len(self.sizes.tasks))]
        if position is None:
            return steps
        chain, times = Chain(self), np.empty((_TIMINGS, len(steps)))
        chain.state[POSITION][:] = position
        entries = [self.entry(f"stage{number}") for number in range(len(steps))]
        with chain.helped():
            for entry in entries:
                if reason := chain.call(entry)[1]:
                    raise DataError(f"The model cannot be timed, since {reason.text}.", reason.site.span)
            # It now has all the memory that it needs, and `call` would take longer than a small stage.
            for row in times:
                chain.workspace.clear_tape()
                for number, entry in enumerate(entries):
                    start = time.perf_counter()
                    entry(chain.table_address, chain.workspace.address)
                    row[number] = time.perf_counter() - start
                    chain.workspace.take_log()
        return [
            step._replace(seconds=seconds) for step, seconds in zip(steps, times.min(axis=0), strict=True)
        ]

    def require_room(self, chains: int, more: int = 0) -> None:
        """Each allocation checks for itself."""

    def new_state(self) -> dict[str, NDArray[Any]]:
        return {
            name: aligned_zeros(self.sizes.lengths[name], np.float64 if is_real else np.int64)
            for name, is_real in self.manifest["state"].items()
        }

    def chains(self, count: int, threads: int) -> list[Chain]:
        """Each has that many threads of its own."""
        shareable = max(self.sizes.tasks, default=1) if self.manifest["threaded"] else 1
        return [Chain(self, Workspace(helpers=max(0, min(threads, shareable) - 1))) for _ in range(count)]

    def machine(self, chains: int, threads: int) -> CpuMachine:
        return CpuMachine(self, chains, threads)

    def engine(self, algorithm: CpuProgram, chains: int, threads: int) -> tuple[CpuEngine, list[Output]]:
        engine = CpuEngine(self, algorithm, self.chains(chains, threads))
        return engine, engine.outputs


class Chain:
    """One chain's memory for one program."""

    def __init__(self, program: CpuProgram, workspace: Workspace | None = None) -> None:
        self.program, self.workspace = program, workspace or Workspace()
        self.state = program.new_state()
        self.table = program.table({**program.arrays, **self.state})
        self.table_address = address_of(self.table)
        self.output = Output()

    def helped(self, blas_threads: int = 1) -> AbstractContextManager[None]:
        """With its threads ready. Chains that share the BLAS's own threads would queue for them."""
        is_alone = not (self.workspace.helpers or self.program.manifest["blas"])
        return nullcontext() if is_alone else self._with_threads(blas_threads)

    @contextmanager
    def _with_threads(self, blas_threads: int) -> Iterator[None]:
        def setting() -> AbstractContextManager[None]:
            return blas_limited_to(blas_threads) if self.program.manifest["blas"] else nullcontext()

        with setting(), self.workspace.helped(self.program.address_of("work"), setting):
            yield

    def call(
        self, entry: Callable[[int, int], int], given: Arrays | None = None
    ) -> tuple[int, Message | None]:
        """The site and the reason of a rejection, or 0 and None.

        Each attempt starts from the state in `given`, since one that ran out of memory may have changed it.
        """

        def attempt() -> int:
            for name, values in (given or {}).items():
                self.state[name][:] = values
            return entry(self.table_address, self.workspace.address)

        status = self.run(attempt)
        messages = self.collect()
        return status, messages[-1] if status else None

    def run(self, function: Callable[[], int], *, keeps_log: bool = False) -> int:
        """What was printed is kept even if an exception ends the call."""
        try:
            return self.workspace.run(function, keeps_log=keeps_log)
        except BaseException:
            self.output.record(self.program.last_messages(self.workspace))
            raise

    def collect(self) -> list[Message]:
        if not (log := self.workspace.take_log()):
            return []
        transcribe(messages := list(self.program.sites.messages(log)))
        self.output.record(messages)
        return messages


class _Chains:
    def __init__(self, chains: list[Chain]) -> None:
        self.chains = chains
        self.states = [chain.state for chain in self.chains]
        self.outputs = [chain.output for chain in self.chains]

    def write(self, name: str, chain: int, values: ArrayLike) -> None:
        flat = np.asarray(values).ravel()
        self.states[chain][name][: len(flat)] = flat

    def write_all(self, name: str, rows: NDArray[Any]) -> None:
        for chain, row in enumerate(rows):
            self.write(name, chain, row)

    def read(self, name: str, chain: int, count: int | None = None) -> NDArray[Any]:
        return self.states[chain][name][:count].copy()

    def read_all(self, name: str) -> NDArray[Any]:
        return np.array([state[name] for state in self.states])


class CpuMachine(_Chains):
    def __init__(self, program: CpuProgram, chains: int, threads: int) -> None:
        super().__init__(program.chains(chains, threads))
        self.entry = program.entry("run")
        is_large = max(program.sizes.lengths.values(), default=0) >= _WORTH_BLAS_THREADS
        self.blas_threads = threads if chains == 1 and is_large else 1

    def run(self) -> list[Message | None]:
        reasons = []
        for chain in self.chains:
            chain.workspace.clear_tape()
            with chain.helped(self.blas_threads):
                reasons.append(chain.call(self.entry)[1])
        return reasons


class CpuEngine(_Chains):
    lockstep = False

    def __init__(self, model: CpuProgram, algorithm: CpuProgram, chains: list[Chain]) -> None:
        super().__init__(chains)
        self.algorithm = algorithm
        self.states = [algorithm.new_state() | chain.state for chain in self.chains]
        self.tables = [algorithm.table({**algorithm.arrays, **state}) for state in self.states]
        self.leapfrog_loop = _LeapfrogLoop(algorithm.address_of("leap"))
        self.gradient = model.address_of("run")

    def read_later(self, name: str, chain: int, count: int) -> Callable[[], NDArray[Any]]:
        values = self.read(name, chain, count)
        return lambda: values

    def read_bytes(self, name: str, chain: int) -> NDArray[Any]:
        return self.read(name, chain).view(np.uint8)

    def write_bytes(self, name: str, chain: int, held: NDArray[Any]) -> None:
        self.states[chain][name].view(np.uint8)[:] = held

    def advance(self, chains: Sequence[int], leapfrog_steps: int) -> None:
        for number in chains:
            with self.chains[number].helped():
                self.leap(number, leapfrog_steps)

    def leap(self, number: int, leapfrog_steps: int) -> None:
        """Of one chain, whose threads are ready."""
        chain, state = self.chains[number], self.states[number]
        left = np.array([leapfrog_steps], np.int64)
        pointers = (
            self.gradient,
            chain.table_address,
            address_of(self.tables[number]),
            chain.workspace.address,
        )
        flags = (address_of(state[HALTED]), address_of(state[REJECTED]), address_of(left))
        chain.workspace.clear_tape()
        chain.run(lambda: self.leapfrog_loop(*pointers, *flags), keeps_log=True)
        chain.collect()

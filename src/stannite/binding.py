"""A program with its data: compiles each job when it is first needed, through the disk cache."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from stannite.backends.cache import Artifact, cached
from stannite.backends.cpu.runtime import CpuBackend
from stannite.backends.devices import CPU, Device
from stannite.backends.machine import Arrays, Backend, Loaded
from stannite.compiler import interface
from stannite.compiler.driver import Compiler, Job
from stannite.compiler.outline import outline
from stannite.data import Data
from stannite.ir.program import Plan
from stannite.language import deep_recursion, tree, types


class Column(NamedTuple):
    """Where an output leaf lies among a draw's values, first axis fastest."""

    field: interface.Field
    shape: tuple[int, ...]
    start: int

    @property
    def where(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


def backend_for(device: Device) -> Backend:
    if device.id == CPU:
        return CpuBackend()
    from stannite.backends.opencl.runtime import OpenCLBackend

    return OpenCLBackend(device.id)


def load_algorithm(backend: Backend, name: str, build: Callable[[], Plan], arrays: Arrays) -> Loaded:
    artifact = cached([name, backend.identity], lambda: backend.compile(build(), (), algorithm=True))
    return backend.load(artifact, (), arrays)


class Binding:
    def __init__(self, program: tree.Program, data: Data, seed: int, without: Collection[str] = ()) -> None:
        """Runs set-up, so the data are known to be valid. `without` names passes to leave out."""
        self.program = program
        facts = interface.facts_of(interface.specialized_names(program), data.integers)
        self._compiler = Compiler(program, facts, without)
        self._key = [[source.text for source in program.sources], facts, sorted(without)]
        self.arrays: Arrays = {**data.arrays, interface.SEED: np.array([seed], np.int64)}
        setup = self.load(Job.SETUP)
        self.arrays, self.printed = setup.arrays, setup.printed
        layout = iter(self.arrays[interface.LAYOUT].tolist())
        # Where each parameter starts in the unconstrained vector, and where the last one ends.
        self.boundaries = [next(layout) for _ in range(len(program.parameters) + 1)]
        self.columns: list[Column] = []
        for field in interface.fields(interface.outputs(program)):
            shape = tuple(next(layout) for _ in range(types.rank(field.type)))
            self.columns.append(Column(field, shape, self.columns[-1].where.stop if self.columns else 0))

    def load(self, job: Job, backend: Backend | None = None) -> Loaded:
        backend = backend or CpuBackend()

        def build() -> Artifact:
            plan = self._compiler.plan(job)
            with deep_recursion():
                manifest, binary = backend.compile(plan, self.program.sources)
            return Artifact({**manifest, "outline": outline(plan)}, binary)

        return backend.load(
            cached([*self._key, job.value, backend.identity], build), self.program.sources, self.arrays
        )

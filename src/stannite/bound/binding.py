"""A program with its data: compiles each job when it is first needed, through the disk cache."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from stannite.backends.cache import Artifact, cached
from stannite.backends.cpu import offload
from stannite.backends.cpu.runtime import CpuBackend
from stannite.backends.machine import Arrays, Backend, Loaded
from stannite.compiler import interface
from stannite.compiler.driver import Compiler, Deduplicated, Job
from stannite.compiler.kernels.plan import plan_kernels
from stannite.compiler.outline import outline
from stannite.compiler.placement.costs import count_launches
from stannite.compiler.placement.decision import Surveyed
from stannite.compiler.placement.survey import launch_plan
from stannite.compiler.repeats import Repeats, find_repeats
from stannite.compiler.specialization import specialization_constants
from stannite.data import Data
from stannite.inference.nuts.plan import nuts_plan, size_options
from stannite.inference.nuts.state import OPTIONS, Option
from stannite.inference.warmup.tuning import TUNING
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


class Binding:
    def __init__(
        self,
        program: tree.Program,
        data: Data,
        seed: int,
        helper: offload.Helper,
        without: Collection[str] = (),
    ) -> None:
        """Runs set-up, so the data are known to be valid.

        `helper` is offered the dense operations that run once. `without` names passes to leave out.
        """
        self._helper = helper
        self.program = program
        constants = specialization_constants(program, data.integers)
        self._compiler = Compiler(program, constants, without)
        self._key = [[source.text for source in program.sources], constants, sorted(without)]
        self._repeats: dict[Job, list[Repeats]] = {}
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

    @property
    def dim(self) -> int:
        return int(self.boundaries[-1])

    def parameter_at(self, coordinate: int) -> tuple[tree.Declaration, int]:
        """Which parameter has that place in the unconstrained vector, and which of its elements, from 1."""
        number = int(np.searchsorted(self.boundaries, coordinate, side="right")) - 1
        return self.program.parameters[number], coordinate - self.boundaries[number] + 1

    def repeats(self, job: Job) -> list[Repeats]:
        """The loops of a job that run over the distinct rows only."""
        if job not in self._repeats:
            wanted = job.is_gradient and "deduplicate" not in self._compiler.without
            self._repeats[job] = self._find_repeats(job) if wanted else []
        return self._repeats[job]

    def _find_repeats(self, job: Job) -> list[Repeats]:
        sets = _cached_json(
            [*self._key, job.value, "candidates"], lambda: self._compiler.candidates(job).to_json()
        )
        return find_repeats(sets, self.arrays)

    def _version(self, job: Job) -> tuple[Deduplicated, Arrays]:
        """Which version of a job's code these data call for, and the arrays that it reads."""
        arrays = dict(self.arrays)
        for place, each in enumerate(self.repeats(job)):
            arrays |= each.arrays(place)
        return tuple(each.key for each in self.repeats(job)), arrays

    def survey(self, job: Job) -> Surveyed:
        deduplicated, arrays = self._version(job)
        key = [*self._key, job.value, deduplicated]

        def launches(on_host: tuple[int, ...], arrays: Arrays) -> int:
            plan = _cached_json(
                [*key, on_host], lambda: self._compiler.launch_plan(job, on_host, deduplicated)
            )
            return count_launches(plan, arrays) + (_sampler_launches(self.dim) if job.is_gradient else 0)

        survey = _cached_json([*key, "survey"], lambda: self._compiler.survey(job, deduplicated))
        return Surveyed(survey, arrays, self.dim, launches)

    def load(
        self, job: Job, backend: Backend | None = None, on_host: Sequence[int] = (), *, profiled: bool = False
    ) -> Loaded:
        """`on_host` numbers the statements that placement keeps there. `profiled` lets each stage be timed."""
        backend = backend or CpuBackend()
        deduplicated, arrays = self._version(job)

        def build() -> Artifact:
            plan = (
                self._compiler.plan(job, deduplicated)
                if isinstance(backend, CpuBackend)
                else self._compiler.device_plan(job, on_host, deduplicated, narrow=backend.narrow)
            )
            with deep_recursion():
                manifest, binary = backend.compile(plan, self.program.sources, profiled=profiled)
            return Artifact({**manifest, "outline": outline(plan)}, binary)

        artifact = cached(
            [*self._key, job.value, deduplicated, backend.identity, list(on_host), profiled], build
        )
        with offload.offered_to(self._helper):
            return backend.load(artifact, self.program.sources, arrays)


def _cached_json(key: Any, build: Callable[[], Any]) -> Any:
    return cached(key, lambda: Artifact({"value": build()}, b"")).manifest["value"]


def _sampler_launches(dim: int) -> int:
    """With a diagonal metric, and trees of Stan's default depth."""
    plan = _cached_json("the sampler's launches", lambda: launch_plan(plan_kernels(nuts_plan(TUNING))))
    options = size_options(dim) | {Option.MAX_DEPTH: 10}
    return count_launches(plan, {OPTIONS.name: np.array([options.get(name, 0) for name in Option])})


def load_algorithm(backend: Backend, name: str, build_plan: Callable[[], Plan], arrays: Arrays) -> Loaded:
    def build() -> Artifact:
        plan = build_plan() if isinstance(backend, CpuBackend) else plan_kernels(build_plan())
        return backend.compile(plan, (), algorithm=True)

    return backend.load(cached([name, backend.identity], build), (), arrays)

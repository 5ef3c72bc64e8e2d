"""A program with its data on a device. Each job is compiled when it is first needed, through the disk cache.

The model takes the first of the selector's choices that fits on its device and is accurate enough, and falls back to
the next whenever that proves wrong. It says when it does.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from stannite.backends.cache import Artifact, cached
from stannite.backends.cpu import lockstep, offload
from stannite.backends.cpu.runtime import CpuBackend, CpuProgram
from stannite.backends.devices import CPU, Precision
from stannite.backends.engine import HALTED, POSITION, Engine
from stannite.backends.machine import Arrays, Backend, Batch, Loaded, Outcome, Output
from stannite.backends.registry import backend_for, batches_of
from stannite.compiler import interface
from stannite.compiler.jobs import RESTRUCTURE_PREDICTORS, Deduplicated, Job
from stannite.compiler.outline import outline
from stannite.compiler.placement.costs import count_launches
from stannite.compiler.placement.decision import Surveyed
from stannite.compiler.predictors.columns import columns_of
from stannite.compiler.predictors.layouts import Restructured, may_pay, restructure
from stannite.compiler.repeats import Repeats, find_repeats
from stannite.compiler.series.findings import Finding, Question, answer
from stannite.compiler.specialization import specialization_constants
from stannite.data import Values, read_data
from stannite.inference.nuts.plan import nuts_plan, size_options
from stannite.inference.nuts.state import OPTIONS, Option
from stannite.inference.warmup.tuning import TUNING
from stannite.ir.program import Plan
from stannite.language import deep_recursion, tree, types
from stannite.runtime import accuracy, transforms
from stannite.runtime.evaluation import Evaluations, MachinePool
from stannite.runtime.selection import Choice, DeviceAssignment, DeviceRequest, DeviceSelector
from stannite.runtime.transforms import Column, Leaves
from stannite.support.arrays import Floats
from stannite.support.blas_threads import blas_limited_to
from stannite.support.errors import DeviceError, DeviceMemoryError, StartError, warn
from stannite.support.recycling import keep_freed_memory
from stannite.support.wording import argument

if TYPE_CHECKING:
    from stannite.compiler.driver import Compiler

_SAMPLER_BYTES_FOR_A_PARAMETER: Final = 800


class FallbackError(Exception):
    """The model has given up its device or its precision. The run must start again, and gets the next choice."""


class BoundModel:
    # `compile` sets these three.
    choice: Choice
    gradient: Loaded
    _pool: MachinePool

    def __init__(
        self,
        program: tree.Program,
        values: Values,
        request: DeviceRequest,
        seed: int = 0,
        *,
        jacobian: bool = True,
        without: Collection[str] = (),
    ) -> None:
        """Runs set-up, so the data are known to be valid. `without` names passes to leave out."""
        self.program, self.selector = program, DeviceSelector(request)
        self.job = Job.GRADIENT if jacobian else Job.GRADIENT_WITHOUT_JACOBIAN
        self.notes: list[str] = []  # what it has said about its choices
        self.outputs: list[Output] = []  # of the chains of its latest engine
        self.threads, self.chains_at_once = 1, 1  # an engine has that many threads for that many chains
        self._is_compiled = False
        self._given_up: dict[Choice, DeviceError] = {}
        self._quantities: tuple[Choice, Loaded] | None = None
        self._on_cpu: dict[Job, Loaded] = {}
        self._batches: dict[Job, Callable[[Batch], Outcome]] = {}
        keep_freed_memory()
        data = read_data(program, values)
        constants = specialization_constants(program, data.integers)
        self._constants, self._without = constants, without
        self._key = [
            [source.text for source in program.sources],
            constants,
            sorted(without),
            program.tangents,
        ]
        self._inspections: dict[Job, tuple[list[Finding], Arrays]] = {}
        self._repeats: dict[Job, list[Repeats]] = {}
        self._predictors: dict[Job, list[Restructured | None]] = {}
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

    @cached_property
    def _compiler(self) -> "Compiler":
        """A small model whose code is in the cache would spend a sixth of its time on this import."""
        from stannite.compiler.driver import Compiler

        return Compiler(self.program, self._constants, self._without)

    @property
    def dim(self) -> int:
        return int(self.boundaries[-1])

    def data_size(self) -> int:
        """What a gradient reads, which is only the distinct rows where rows repeat, and tables in place of terms."""
        parts = (each.rows_left / each.rows for each in self.repeats(self.job))
        parts_left = (each.share for each in self.predictors(self.job) if each)
        share = min(parts, default=1) * max(parts_left, default=1)
        return int(share * sum(array.size for array in self.arrays.values()))

    def parameter_at(self, coordinate: int) -> tuple[tree.Declaration, int]:
        """Which parameter has that place in the unconstrained vector, and which of its elements, from 1."""
        number = int(np.searchsorted(self.boundaries, coordinate, side="right")) - 1
        return self.program.parameters[number], coordinate - self.boundaries[number] + 1

    def _inspection(self, job: Job) -> tuple[list[Finding], Arrays]:
        """What the data show of a job's loops, and the tables that its code then reads."""
        if job not in self._inspections:
            self._inspections[job] = self._inspect(job) if job.is_gradient else ([], {})
        return self._inspections[job]

    def _inspect(self, job: Job) -> tuple[list[Finding], Arrays]:
        key = [*self._key, job.value]
        questions = _cached_json([*key, "questions"], lambda: self._compiler.questions(job))
        if not questions:
            return [], {}

        inspected = self._inspected(key, lambda: self._compiler.inspection_plan(job), self.arrays)
        findings, tables = answer([Question(*each) for each in questions], inspected)
        self._compiler.accept(job, findings)
        return findings, tables

    def _inspected(self, key: list[Any], plan: Callable[[], Plan], arrays: Arrays) -> Arrays:
        """The arrays, with those that an inspector's `prepare` exports."""
        backend = CpuBackend()

        def build() -> Artifact:
            with deep_recursion():
                return backend.compile(plan(), self.program.sources)

        inspector = cached([*key, "inspection", backend.identity], build)
        return backend.load(inspector, self.program.sources, arrays).arrays

    def _key_of(self, job: Job) -> list[Any]:
        return [*self._key, job.value, self._inspection(job)[0]]

    def repeats(self, job: Job) -> list[Repeats]:
        """The loops of a job that run over the distinct rows only."""
        if job not in self._repeats:
            wanted = job.is_gradient and "deduplicate" not in self._without
            self._repeats[job] = self._find_repeats(job) if wanted else []
        return self._repeats[job]

    def _find_repeats(self, job: Job) -> list[Repeats]:
        sets = _cached_json(
            [*self._key_of(job), "candidates"], lambda: self._compiler.candidates(job).to_json()
        )
        return find_repeats(sets, {**self.arrays, **self._inspection(job)[1]})

    def _deduplicated(self, job: Job) -> tuple[Deduplicated, Arrays]:
        arrays = {**self.arrays, **self._inspection(job)[1]}
        for place, each in enumerate(self.repeats(job)):
            arrays |= each.arrays(place)
        return tuple(each.key for each in self.repeats(job)), arrays

    def predictors(self, job: Job) -> list[Restructured | None]:
        """For each linear predictor of a job, the cheaper form that these data allow, if there is one."""
        if job not in self._predictors:
            wanted = job.is_gradient and RESTRUCTURE_PREDICTORS not in self._without
            self._predictors[job] = self._restructure(job) if wanted else []
        return self._predictors[job]

    def _restructure(self, job: Job) -> list[Restructured | None]:
        deduplicated, arrays = self._deduplicated(job)
        key = [*self._key_of(job), deduplicated, "predictors"]
        asked = _cached_json(key, lambda: self._compiler.predictors(job, deduplicated).asked)
        questions = [question if may_pay(question, arrays) else None for question in asked]
        if not any(questions):
            return []
        if any(name not in arrays for each in filter(None, questions) for name, *_ in columns_of(each)):
            arrays = self._inspected(key, lambda: self._compiler.predictors_plan(job, deduplicated), arrays)
        with blas_limited_to(1):  # so that no bit depends on the number of threads
            found = restructure(questions, arrays)
        self._compiler.accept_layouts(job, deduplicated, [each and each.layout for each in found])
        return found if any(found) else []

    def _version(self, job: Job) -> tuple[list[Any], Deduplicated, Arrays]:
        """Which version of a job's code these data call for, by its key, and the arrays that it reads."""
        deduplicated, arrays = self._deduplicated(job)
        for each in filter(None, self.predictors(job)):
            arrays = {**arrays, **each.arrays}
        layouts = [each and each.layout for each in self.predictors(job)]
        return [*self._key_of(job), deduplicated, layouts], deduplicated, arrays

    def survey(self, job: Job) -> Surveyed:
        key, deduplicated, arrays = self._version(job)

        def launches(on_host: tuple[int, ...], surveyed: Surveyed) -> int:
            spread, is_large = surveyed.spread, surveyed.reads_a_large_table
            plan = _cached_json(
                [*key, on_host, spread, is_large],
                lambda: self._compiler.launch_plan(job, on_host, deduplicated, spread, large_tables=is_large),
            )
            return count_launches(plan, surveyed.arrays) + (
                _sampler_launches(self.dim) if job.is_gradient else 0
            )

        survey = _cached_json([*key, "survey"], lambda: self._compiler.survey(job, deduplicated))
        return Surveyed(survey, arrays, self.dim, launches)

    def load(
        self, job: Job, backend: Backend | None = None, on_host: Sequence[int] = (), *, profiled: bool = False
    ) -> Loaded:
        """`on_host` numbers the statements that placement keeps there. `profiled` lets each stage be timed."""
        backend = backend or CpuBackend()
        key, deduplicated, arrays = self._version(job)
        surveyed = None if isinstance(backend, CpuBackend) else self.survey(job)
        spread, is_large = (surveyed.spread, surveyed.reads_a_large_table) if surveyed else ((), False)

        def build() -> Artifact:
            plan = (
                self._compiler.plan(job, deduplicated)
                if isinstance(backend, CpuBackend)
                else self._compiler.device_plan(
                    job, on_host, deduplicated, narrow=backend.narrow, spread=spread, large_tables=is_large
                )
            )
            with deep_recursion():
                manifest, binary = backend.compile(plan, self.program.sources, profiled=profiled)
            return Artifact({**manifest, "outline": outline(plan)}, binary)

        artifact = cached([*key, backend.identity, list(on_host), spread, is_large, profiled], build)
        with self.selector.with_earlier_threads(), offload.offered_to(self.selector.run_once):
            return backend.load(artifact, self.program.sources, arrays)

    def on_cpu(self, job: Job) -> Loaded:
        if job not in self._on_cpu:
            self._on_cpu[job] = self.load(job)
        return self._on_cpu[job]

    def run_batch(self, job: Job, batch: Batch) -> Outcome:
        """On the device that was selected for the job."""
        if job not in self._batches:
            self._batches[job] = batches_of(
                self.compile_quantities()[1] if job is Job.CONSTRAIN else self.on_cpu(job)
            )
        return self._batches[job](batch)

    def compile(self) -> Choice:
        """Selects a device and loads the gradient there, which checks the indexes that it uses."""
        if self._is_compiled:
            return self.choice
        for choice in self.selector.for_gradient(lambda: self.survey(self.job)):
            if choice in self._given_up:
                continue
            try:
                self.choice, self.gradient = choice, self._load_on(choice, self.job)
                self.gradient.require_room(
                    self.selector.usage.chains, _SAMPLER_BYTES_FOR_A_PARAMETER * self.dim
                )
                self._pool = MachinePool(self.gradient, on_cpu=choice.device.id == CPU)
                doubt = choice.precision is not Precision.DOUBLE and accuracy.doubt_at_first(
                    self._pool, self._exact, self.arrays, self.dim, choice.precision
                )
            except DeviceError as error:
                if self.selector.named and not isinstance(error, DeviceMemoryError):
                    raise
                self._give_up(choice, error)
                continue
            if not doubt:
                self._announce(choice)
                self._is_compiled = True
                return choice
            self._give_up(choice, _inaccuracy(choice, doubt))
        raise next(reversed(self._given_up.values()), None) or DeviceError(
            "Without double precision, large matrices can be used only in sampling.",
            hint=f"Use {argument('device', 'cpu')}.",
        )

    def compile_quantities(self) -> tuple[Choice, Loaded]:
        """The same for each draw's transformed parameters and generated quantities."""
        if self._quantities is None:
            transformed, generated = (
                sum(math.prod(each.shape) for each in self.columns if each.field.declaration in block)
                for block in (self.program.transformed_parameters, self.program.generated_quantities)
            )
            choice = self.selector.for_quantities(
                lambda: self.survey(Job.CONSTRAIN),
                lambda: self.compile().device,
                mostly_transforms=transformed > generated,
            )
            try:
                self._quantities = choice, self._load_on(choice, Job.CONSTRAIN)
            except DeviceError as error:
                if not self._may_leave(choice):
                    raise
                self._note(f"{error.message} The generated quantities are computed on the CPU instead.")
                self._quantities = self.selector.cpu, self.on_cpu(Job.CONSTRAIN)
        return self._quantities

    def assign(self) -> DeviceAssignment:
        """Compiles all that a run needs, so that no index is found out of range after the draws are made."""
        choice, (quantities, _) = self.compile(), self.compile_quantities()
        return self.selector.assignment(
            choice, quantities, uses_blas=bool(self.gradient.manifest.get("blas"))
        )

    def _may_leave(self, choice: Choice) -> bool:
        return choice.device.id != CPU and not self.selector.named

    def _load_on(self, choice: Choice, job: Job) -> Loaded:
        loaded = self.load(job, backend_for(choice.device.id, choice.precision), choice.on_host)
        if self._may_leave(choice):
            # Drivers allocate and finish building at the first launch. A halted chain runs none of the program.
            machine = loaded.machine(1, 1)
            machine.write(HALTED, 0, [1])
            machine.run()
        return loaded

    def _exact(self, points: Floats) -> Evaluations:
        return MachinePool(self.on_cpu(self.job), on_cpu=True).evaluate(points)

    def _give_up(self, choice: Choice, reason: DeviceError) -> None:
        self._given_up[choice], self._is_compiled = reason, False
        for name in ("gradient", "_pool"):  # the next choice may need their memory
            vars(self).pop(name, None)

    def _announce(self, choice: Choice) -> None:
        where = f"{choice.device.name} ({choice.device.id}) in {choice.precision} precision"
        if trouble := next(reversed(self._given_up.values()), None):
            self._note(f"{trouble.message} The model runs on {where} instead.")
        elif choice.precision is not Precision.DOUBLE and choice.precision != self.selector.precision:
            lack = "is slow in" if choice.device.has_double else "has no"
            self._note(
                f"The model runs on {where}, since that device {lack} double precision. "
                "Errors are checked against the CPU."
            )
        elif self.selector.precision == Precision.SINGLE and choice.device.id == CPU:
            self._note(f"No GPU would be faster, so the model runs on {where}.")

    def _note(self, text: str) -> None:
        self.notes.append(text)
        warn(text)

    def evaluate(self, points: Floats, /, printed: list[str] | None = None) -> Evaluations:
        self.compile()
        return self._pool.evaluate(points, printed)

    def initial_point(self, given: Leaves, random: Floats, /) -> Floats:
        return transforms.unconstrain_leaves(self, given, random) if given else random

    def check_accuracy(self, draws: Callable[[], Floats], /, *, settled: bool) -> None:
        if self.choice.precision is Precision.DOUBLE or not len(rows := draws()):
            return
        if doubt := accuracy.doubt_at_draws(self._pool, self._exact, rows, settled=settled):
            self._give_up(self.choice, _inaccuracy(self.choice, doubt))
            raise FallbackError

    def engine(self, name: str, build_plan: Callable[[], Plan], arrays: Arrays, chains: int, /) -> Engine:
        choice = self.compile()
        backend = backend_for(choice.device.id, choice.precision)

        def build() -> Artifact:
            plan = build_plan() if isinstance(backend, CpuBackend) else _in_kernels(build_plan())
            return backend.compile(plan, (), algorithm=True)

        try:
            algorithm = backend.load(cached([name, backend.identity], build), (), arrays)
            if isinstance(self.gradient, CpuProgram) and lockstep.pays(self.gradient, chains):
                assert isinstance(algorithm, CpuProgram)
                shared = lockstep.LockstepEngine(
                    self.gradient, algorithm, chains, self.threads * self.chains_at_once
                )
                self.outputs = shared.outputs
                return shared
            engine, self.outputs = self.gradient.engine(algorithm, chains, self.threads)
        except DeviceError as error:  # the sampler's own kernels are built only now
            if not self._may_leave(choice):
                raise
            self._give_up(choice, error)
            raise FallbackError from error
        return engine

    def explain_failure(self, point: Floats, /) -> StartError:
        machine = self.load(Job.DIAGNOSIS).machine(1, 1)
        machine.write(POSITION, 0, point)
        (reason,) = machine.run()
        start = "No valid starting point was found. At the last one tried,"
        cure = "Declare the bounds that each parameter needs, or pass starting values."
        if reason:
            return StartError(f"{start} {reason.text}.", reason.site.span, reason.site.hint or cure)
        (log_density,), (gradient,) = self.evaluate(point[np.newaxis])
        culprits = np.flatnonzero(~np.isfinite(gradient))
        if not (np.isfinite(log_density) and len(culprits)):
            return StartError(
                f"{start} the log density is {log_density}, though each term is finite.", hint=cure
            )
        parameter, element = self.parameter_at(int(culprits[0]))
        return StartError(
            f"{start} the gradient for `{parameter.name}` (unconstrained element {element}) "
            f"is {gradient[culprits[0]]}.",
            parameter.span,
            "Look for a function of it at a point with no derivative, such as `sqrt` at 0, or one that overflows.",
        )


def _inaccuracy(choice: Choice, doubt: str) -> DeviceError:
    device, precision, _ = choice
    message = f"On {device.name} ({device.id}), {precision} precision would disturb the sampler: {doubt}."
    hint = (
        f"Use {argument('precision', 'double')} on a device that has it, or {argument('device', 'cpu')}. "
        "Centring and scaling large predictors and responses may also be enough."
    )
    return DeviceError(message, hint=hint)


def _cached_json(key: Any, build: Callable[[], Any]) -> Any:
    return cached(key, lambda: Artifact({"value": build()}, b"")).manifest["value"]


def _in_kernels(plan: Plan) -> Plan:
    from stannite.compiler.kernels.plan import plan_kernels

    return plan_kernels(plan)


def _sampler_launches(dim: int) -> int:
    """With a diagonal metric, and trees of Stan's default depth."""
    from stannite.compiler.kernels.plan import plan_kernels
    from stannite.compiler.placement.survey import launch_plan

    plan = _cached_json("the sampler's launches", lambda: launch_plan(plan_kernels(nuts_plan(TUNING))))
    options = size_options(dim) | {Option.MAX_DEPTH: 10}
    return count_launches(plan, {OPTIONS.name: np.array([options.get(name, 0) for name in Option])})

"""The driver of a run of chains: it binds the model, splits the chains into groups, and supervises them."""

import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Final

import numpy as np

from stannite import language
from stannite.backends import memory
from stannite.backends.devices import AUTO, CPU, requested_ids
from stannite.backends.interrupts import thread_pool
from stannite.backends.transcript import errors_with_printed, excerpt
from stannite.data import Values
from stannite.inference import Settings
from stannite.inference.nuts.state import vector_columns
from stannite.inference.warmup.tuning import TUNING, Tuning
from stannite.language import tree
from stannite.results.contents import Attachment, Contents
from stannite.results.files import local_path
from stannite.runs.assembly import assemble, how_to_go_on, partial_note, usable_chains
from stannite.runs.checkpoint_files import Saved, existing_checkpoint, refuse, require_same
from stannite.runs.checkpoints import opened
from stannite.runs.groups import ChainGroup
from stannite.runs.leaves import plain_data
from stannite.runs.options import Drawn, Origin, Resources, RunSpec, SampleOptions, Tuned, spec_of
from stannite.runs.progress import Report, show_progress
from stannite.runs.records import Progress, Record, layout_of
from stannite.runs.starts import Guess, inits_by_chain
from stannite.runs.stopping import Stop, exit_if_terminated
from stannite.runs.stores import (
    FEWER_DRAWS,
    SURELY_FITS,
    FileStore,
    MemoryStore,
    Store,
    Write,
    WriteError,
    bytes_of,
    fits_in_memory,
)
from stannite.runs.workers import WorkerGroup
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest
from stannite.support.arguments import invalid
from stannite.support.errors import DataError, SamplingError, attach_printed, warn, with_printed
from stannite.support.wording import argument

_REPORT_SECONDS: Final = 0.1
_WORKERS_GRACE_SECONDS: Final = 1.0


class Driver:
    """It serves one run."""

    def __init__(
        self,
        resources: Resources,
        *,
        whole: bool = False,
        report: Report | None = None,
        tuning: Tuning = TUNING,
    ) -> None:
        """With `whole`, whatever would make a partial fit is raised. `report` replaces the display of progress.

        No checkpoint or executor is told of `tuning`.
        """
        checkpoint, time_limit, stream, executor = self._resources = resources
        self._stop, self._whole, self._report = Stop(time_limit), whole, report
        self._tuning = tuning
        assert tuning is TUNING or not (checkpoint or executor)
        self._folder = None if checkpoint is None else local_path(checkpoint)
        if not isinstance(stream, bool | str | PathLike):
            raise invalid("stream", "True, False or a folder", stream)
        if self._folder and not isinstance(stream, bool) and local_path(stream) != self._folder:
            raise SamplingError("With a checkpoint, draws can be streamed only to its folder.")
        if executor is not None and not isinstance(executor, Executor):
            raise SamplingError(
                f"`executor` must be one of `concurrent.futures`, not a {type(executor).__name__}.",
                hint="A Dask client gives one with `get_executor()`.",
            )
        self._is_moved = False  # the chains leave the devices of their checkpoint

    @contextmanager
    def _opened(self) -> Iterator[Saved | None]:
        """Gives what the checkpoint holds."""
        folder = opened(self._folder) if self._folder else nullcontext()
        with errors_with_printed(), self._stop.enforced(), folder as self._checkpoint:
            found = self._checkpoint.found if self._checkpoint else None
            self._began = time.perf_counter()
            self._earlier: Mapping[int, Record] = found.records if found else {}
            yield found

    def sample(
        self,
        program: tree.Program,
        data: Values,
        options: SampleOptions,
        origin: Origin | None = None,
        tuned: Tuned | None = None,
    ) -> Drawn:
        """A checkpoint that no chain has reached yet may be taken over."""
        exit_if_terminated()
        spec, inits, stored = spec_of(program, data, options), options.inits, None
        with self._opened() as found:
            settings = spec.settings
            if found and not options.has_seed:
                settings = replace(settings, seed=found.spec.settings.seed)
            old = found.spec if found and found.records else None
            if old and not isinstance(inits, Real) and old.settings.init_radius == Settings.init_radius:
                # Another release may have had the usual box for this model.
                settings = replace(settings, init_radius=Settings.init_radius)
            spec = replace(spec, settings=settings)
            per_start = settings.chains // settings.starts
            if self._folder and found and old and origin and (stored := found.attachment):
                refuse(self._folder, origin.changes_since(stored))
                # Another release may write another program or guess other starts, and another machine may round
                # the data otherwise.
                spec = replace(spec, source=old.source, stancode=old.stancode, data=old.data, keep=old.keep)
                spec = replace(spec, tuning_gradients=old.tuning_gradients)
                program = language.load(spec.source)
                if isinstance(inits, Guess) and len(old.inits) == settings.chains:
                    inits = old.inits[::per_start]
            elif tuned:
                data = tuned.data(self._first_request(spec), settings, self._require_time)
                spec = replace(spec, stancode=tuned.stancode, data=data, tuning_gradients=tuned.gradients())
            model = self._first_model(program, spec)
            settings = options.for_dim(settings, model.dim) if options.for_dim else settings
            starts = inits_by_chain(inits, model, settings)
            spec = replace(
                spec, settings=settings, inits=[start for start in starts for _ in range(per_start)]
            )
            if not model.dim:
                spec = replace(spec, fixed=True, settings=replace(settings, save_warmup=False))
            if self._folder or self._resources.executor:
                spec = replace(spec, data=plain_data(program, spec.data))
            if self._folder and old:
                require_same(self._folder, old, spec)
            return Drawn(self._run(spec, model, origin.attachment if origin else None), stored)

    def resume(self, *, iter_sampling: int | None = None, device: Any = None, progress: bool = True) -> Drawn:
        """Go on with the run that the checkpoint holds. A `device` moves the chains there, in any precision it has."""
        assert self._resources.checkpoint is not None
        folder = existing_checkpoint(self._resources.checkpoint)
        with self._opened() as found:
            assert found
            length = found.spec.settings.iter_sampling if iter_sampling is None else iter_sampling
            settings = replace(
                found.spec.settings, iter_sampling=length, progress=progress, parallel_chains=None
            )
            spec = replace(found.spec, settings=settings, threads=None)
            if found.records:
                require_same(folder, found.spec, spec)
            if device is not None:
                spec, self._is_moved = (
                    replace(spec, devices=requested_ids(device, None), precision=AUTO),
                    True,
                )
            model = self._first_model(language.load(spec.source), spec)
            return Drawn(self._run(spec, model, found.attachment), found.attachment)

    def _first_model(self, program: tree.Program, spec: RunSpec) -> BoundModel:
        model = BoundModel(program, spec.data, self._first_request(spec), spec.settings.seed)
        self._setup_seconds = time.perf_counter() - self._began
        return model

    def _first_request(self, spec: RunSpec) -> DeviceRequest:
        """That of the first group, or the CPU if workers run the chains, whose devices may not be here."""
        self._parts = _split_chains(spec, self._resources.executor)
        return DeviceRequest(CPU) if self._resources.executor else self._request(spec, *self._parts[0])

    def _require_time(self) -> None:
        if self._stop.is_due():
            raise self._stop.without_draws("Allow more time.")

    def _request(self, spec: RunSpec, device: str, members: Sequence[int]) -> DeviceRequest:
        earlier = (
            self._earlier[each].assignment for each in members if each in self._earlier and not self._is_moved
        )
        return spec.request(device, next(earlier, None))

    def _run(self, spec: RunSpec, model: BoundModel, attachment: Attachment | None) -> Contents:
        run, checkpoint = Saved(spec, layout_of(model, spec.keep), attachment), self._checkpoint
        try:
            with ExitStack() as stack:
                store = self._store(run, model.dim, stack)
                threads = stack.enter_context(thread_pool(len(self._parts), "stannite-group"))
                groups = self._groups(spec, model, checkpoint.write if checkpoint else store.write)
                with self._stop.catching_signals():
                    progress = self._supervise(groups, self._resources.executor or threads, spec.settings)
                note = self._shortfall(spec, progress)
                contents = assemble(spec, run.layout, progress, store, note, self._setup_seconds)
                contents["interrupted"] = self._stop.signal is not None
                return contents
        except WriteError as error:
            hint = "Make room, and repeat the call: the last checkpoint is whole." if checkpoint else None
            raise DataError(error.args[0].message, hint=hint) from None

    def _store(self, run: Saved, dim: int, stack: ExitStack) -> Store:
        settings, stream, checkpoint = run.spec.settings, self._resources.stream, self._checkpoint
        here = 0 if self._resources.executor else settings.chains
        needed = 8 * here * dim * vector_columns(settings.max_treedepth)
        # Before anything is allocated, since a system may promise memory that it does not have.
        if needed > SURELY_FITS and needed > memory.total_bytes():
            raise SamplingError(
                f"The chains would take {needed / 1e9:,.0f} GB for {dim:,} parameters, "
                "which is more memory than there is.",
                hint=FEWER_DRAWS,
            )
        shape = run.shape
        mapped = stream is not False or not fits_in_memory(shape)
        if checkpoint:
            return checkpoint.begin(run, mapped=mapped)
        if not mapped:
            return MemoryStore(shape)
        folder = Path(tempfile.gettempdir()) if isinstance(stream, bool) else local_path(stream)
        store = stack.enter_context(closing(FileStore.nameless(folder, shape)))
        if stream is False:
            warn(
                f"The draws take {bytes_of(shape) / 1e9:,.1f} GB, too much for the memory, so they go to a "
                f"temporary file in {str(folder)!r}. "
                f"{argument('stream', python='stream=FOLDER')} chooses another place."
            )
        return store

    def _groups(self, spec: RunSpec, first: BoundModel, write: Write) -> Sequence[ChainGroup | WorkerGroup]:
        if self._resources.executor:
            spec = replace(spec, threads=spec.threads or 1)  # a worker may share its machine
            return [WorkerGroup(spec, *part, self._earlier, write) for part in self._parts]
        others = [
            BoundModel(first.program, spec.data, self._request(spec, *part), spec.settings.seed)
            for part in self._parts[1:]
        ]
        return [
            ChainGroup(spec, model, members, self._earlier, write, self._tuning)
            for model, (_, members) in zip([first, *others], self._parts, strict=True)
        ]

    def _supervise(
        self, groups: Sequence[ChainGroup | WorkerGroup], executor: Executor, settings: Settings
    ) -> Progress:
        """Starts time slices until the chains end. Between them it shows progress and saves checkpoints."""
        stop, checkpoint, stopped = self._stop, self._checkpoint, math.inf
        records, failures = progress = Progress(dict(self._earlier), {})

        def start(group: ChainGroup | WorkerGroup) -> Future[Any]:
            return group.start(executor, checkpoint.interval if checkpoint else math.inf, stop)

        running = {start(group): group for group in groups}
        try:
            with nullcontext(self._report) if self._report else show_progress(settings) as report:
                while running:
                    for time_slice in wait(running, _REPORT_SECONDS, FIRST_COMPLETED).done:
                        group = running.pop(time_slice)
                        latest = group.collect(time_slice)
                        records |= latest.records
                        failures |= latest.failures
                        if checkpoint:
                            checkpoint.note(latest)
                        if not (
                            stop.is_due() or all(progress.is_over(each, settings) for each in group.members)
                        ):
                            running[start(group)] = group
                    if checkpoint and running:
                        checkpoint.save_if_due()
                    report([group.tally(chain) for group in groups for chain in range(len(group.members))])
                    if stop.is_due():
                        stopped = min(stopped, time.monotonic())
                        for group in running.values():
                            group.interrupt()
                        if self._resources.executor and time.monotonic() > stopped + _WORKERS_GRACE_SECONDS:
                            break
        finally:
            stop.abandoned = bool(running)
            for time_slice, group in running.items():
                time_slice.cancel()
                group.interrupt()
        if checkpoint:
            checkpoint.save()
        return progress

    def _shortfall(self, spec: RunSpec, progress: Progress) -> str | None:
        """What a partial fit must say. Where there can be no fit, the cause is raised."""
        settings, failures = spec.settings, progress.failures
        stop, folder = self._stop, self._folder
        stopped = not all(progress.is_over(each, settings) for each in range(settings.chains))
        is_usable = not self._whole and bool(usable_chains(spec, progress)[0])
        is_remote = self._resources.executor is not None  # a worker's printing comes only in its records
        if not is_usable:
            if folder and stop.signal:
                warn(f"The run was stopped by {stop.cause}, and is saved. {how_to_go_on(folder)}")
            stop.pass_on()
        if not (stopped or failures):
            return None
        if is_usable:
            note = partial_note(spec, progress, stop.cause if stopped else None, folder)
            return with_printed(note, _printed_by(progress, sorted(failures)))
        if failures:
            error = failures[min(failures)]
            attach_printed(error, _printed_by(progress, [min(failures)] * is_remote))
            raise error
        raise stop.without_draws(
            how_to_go_on(folder)
            if folder
            else f"Allow more time. With {argument('checkpoint')}, a later call goes on where this one stopped.",
        )


def _printed_by(progress: Progress, chains: Sequence[int]) -> str:
    logs = [progress.records[each].log for each in chains if each in progress.records]
    return excerpt("".join(log.printed + log.generated for log in logs))


def _split_chains(spec: RunSpec, executor: Executor | None) -> list[tuple[str, Sequence[int]]]:
    """Each device or task, with the places of its chains."""
    settings, count = spec.settings, len(spec.devices)
    if count > settings.chains:
        raise SamplingError(
            f"`device` lists {count} devices for {settings.chains} chains.", hint="Run more chains."
        )
    if count > 1 and settings.share_adaptation:
        raise SamplingError("With `share_adaptation`, all chains must be on one device.")
    if executor and not settings.share_adaptation:
        count = max(count, -(-settings.chains // (settings.parallel_chains or 1)))
    parts = np.array_split(np.arange(settings.chains), count)
    return [(spec.devices[at * len(spec.devices) // count], part.tolist()) for at, part in enumerate(parts)]

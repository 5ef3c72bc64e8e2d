"""One run of chains, from a call to a fit: where its draws go, and who makes them."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stannite.backends import memory
from stannite.backends.devices import CPU
from stannite.backends.interrupts import thread_pool
from stannite.backends.transcript import excerpt
from stannite.bound.model import BoundModel
from stannite.errors import DataError, SamplingError, with_printed
from stannite.inference.nuts.state import vector_columns
from stannite.language import tree
from stannite.results import Fit
from stannite.results.contents import Attachment
from stannite.results.files import FilePath, local_path
from stannite.sampling.assembly import assemble, how_to_go_on, partial_note, usable_chains
from stannite.sampling.calls import Call
from stannite.sampling.checkpoints import Checkpoint
from stannite.sampling.crews import Crew, LocalCrew, RemoteCrew
from stannite.sampling.delivery import Write
from stannite.sampling.folders import Saved
from stannite.sampling.layouts import layout_of
from stannite.sampling.pacing import WriteError
from stannite.sampling.plans import Plan, bind_as_planned
from stannite.sampling.records import Progress, Record
from stannite.sampling.shares import Share
from stannite.sampling.stopping import Stop
from stannite.sampling.stores import (
    FEWER_DRAWS,
    SURELY_FITS,
    FileStore,
    MemoryStore,
    Store,
    bytes_of,
    fits_in_memory,
)
from stannite.sampling.supervision import supervise
from stannite.support.notices import warn


class Means(NamedTuple):
    """What a run has at its disposal. None of it changes a draw."""

    stop: Stop
    checkpoint: Checkpoint | None = None
    stream: bool | FilePath = False
    executor: Executor | None = None
    whole: bool = False  # the caller has no use for a partial fit


class Runner:
    def __init__(self, program: tree.Program, call: Call, means: Means, *, moved: bool = False) -> None:
        """Checks the data. Chains that are `moved` leave the devices of their checkpoint for those of the call."""
        began = time.perf_counter()
        self._means, self._moved = means, moved
        found = means.checkpoint.found if means.checkpoint else None
        self._earlier: Mapping[int, Record] = found.records if found else {}
        self._shares = _shares(call, means.executor)
        self._bind: Callable[..., BoundModel] = partial(
            bind_as_planned, program, call.data, seed=call.settings.seed, chains=call.settings.chains
        )
        # The machine that hands out work need not have the workers' devices.
        self.target = self._bind(CPU, "auto", plan=None) if means.executor else self._target(call, 0)
        self._setup_seconds = time.perf_counter() - began

    def _target(self, call: Call, share: int) -> BoundModel:
        device, members = self._shares[share]
        plan: Plan | None = next(
            (self._earlier[each].plan for each in members if each in self._earlier), None
        )
        return self._bind(device, call.precision, plan=None if self._moved else plan)

    def fit(self, call: Call, attachment: Attachment | None) -> Fit:
        """`call` may have been completed since, with what only the target could tell."""
        stop, checkpoint = self._means.stop, self._means.checkpoint
        run = Saved(call, layout_of(self.target, call.keep), attachment)
        try:
            with ExitStack() as stack:
                store = self._store(run, stack)
                threads = stack.enter_context(thread_pool(len(self._shares), "stannite-share"))
                crews = self._crews(call, checkpoint.write if checkpoint else store.write, threads)
                with stop.catching_signals():
                    progress = supervise(crews, call.settings, self._earlier, checkpoint, stop)
                note = self._shortfall(call, progress)
                contents = assemble(call, run.layout, progress, store, note, self._setup_seconds)
                contents["interrupted"] = stop.signal is not None
                return Fit(**contents)
        except WriteError as error:
            hint = "Make room, and repeat the call: the last checkpoint is whole." if checkpoint else None
            raise DataError(error.args[0].message, hint=hint) from None

    def _store(self, run: Saved, stack: ExitStack) -> Store:
        settings, stream, checkpoint = run.call.settings, self._means.stream, self._means.checkpoint
        here = 0 if self._means.executor else settings.chains
        needed = 8 * here * self.target.dim * vector_columns(settings.max_treedepth)
        # Before anything is allocated, since a system may promise memory that it does not have.
        if needed > SURELY_FITS and needed > memory.total_bytes():
            raise SamplingError(
                f"The chains would take {needed / 1e9:,.0f} GB for {self.target.dim:,} parameters, "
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
                f"temporary file in {str(folder)!r}. `stream=FOLDER` chooses another place."
            )
        return store

    def _crews(self, call: Call, write: Write, threads: Executor) -> list[Crew]:
        if executor := self._means.executor:
            call = replace(call, threads=call.threads or 1)  # a worker may share its machine
            return [
                RemoteCrew(call, device, members, self._earlier, write, executor)
                for device, members in self._shares
            ]
        targets = [self.target, *(self._target(call, share) for share in range(1, len(self._shares)))]
        return [
            LocalCrew(Share(call, target, members, self._earlier, write), threads)
            for target, (_, members) in zip(targets, self._shares, strict=True)
        ]

    def _shortfall(self, call: Call, progress: Progress) -> str | None:
        """What a partial fit must say. Where there can be no fit, the cause is raised."""
        settings, failures = call.settings, progress.failures
        stop, checkpoint = self._means.stop, self._means.checkpoint
        folder = checkpoint.folder if checkpoint else None
        stopped = not all(progress.is_over(each, settings) for each in range(settings.chains))
        is_usable = not self._means.whole and bool(usable_chains(call, progress)[0])
        is_remote = self._means.executor is not None  # a worker's printing comes only in its records
        if not is_usable:
            if folder and stop.signal:
                warn(f"The run was stopped by {stop.cause}, and is saved. {how_to_go_on(folder)}")
            stop.pass_on()
        if not (stopped or failures):
            return None
        if is_usable:
            note = partial_note(call, progress, stop.cause if stopped else None, folder)
            return with_printed(note, _printed_by(progress, sorted(failures)))
        if failures:
            error = failures[min(failures)]
            error.printed = error.printed or _printed_by(progress, [min(failures)] * is_remote)
            raise error
        raise stop.without_draws(
            how_to_go_on(folder)
            if folder
            else "Allow more time. With `checkpoint=`, a later call goes on where this one stopped.",
        )


def _printed_by(progress: Progress, chains: Sequence[int]) -> str:
    logs = [progress.records[each].log for each in chains if each in progress.records]
    return excerpt("".join(log.printed + log.generated for log in logs))


def _shares(call: Call, executor: Executor | None) -> list[tuple[str, Sequence[int]]]:
    """Each device or task, with the places of its chains."""
    settings, count = call.settings, len(call.devices)
    if count > settings.chains:
        raise SamplingError(
            f"`device` lists {count} devices for {settings.chains} chains.", hint="Run more chains."
        )
    if count > 1 and settings.share_adaptation:
        raise SamplingError("With `share_adaptation`, all chains must be on one device.")
    if executor and not settings.share_adaptation:
        count = max(count, -(-settings.chains // (settings.parallel_chains or 1)))
    parts = np.array_split(np.arange(settings.chains), count)
    return [(call.devices[at * len(call.devices) // count], part.tolist()) for at, part in enumerate(parts)]

"""A chain group: the chains that one device or one worker has. It turns their draws into variables as they come."""

import math
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from typing import Final

import numpy as np

from stannite.backends.devices import CPU
from stannite.inference.initialization import initial_points
from stannite.inference.nuts.sampler import Outbox, Sampler
from stannite.inference.nuts.snapshots import Snapshot, Tally
from stannite.inference.nuts.state import Statistic
from stannite.inference.warmup.tuning import TUNING, Tuning
from stannite.runs.options import RunSpec
from stannite.runs.records import Log, Progress, Record, layout_of
from stannite.runs.scheduler import Due, Scheduler
from stannite.runs.stopping import Stop
from stannite.runs.stores import Write
from stannite.runs.streams import Stream, random_stream
from stannite.runtime import transforms
from stannite.runtime.model import BoundModel, FallbackError
from stannite.support.arrays import Floats
from stannite.support.cores import usable_cores
from stannite.support.errors import DataError

_REJECTIONS_SHOWN: Final = 5
_PIECE_REALS: Final = 2**21
_LOST_CHAIN: Final = (
    "In warm-up, a chain stalled where the posterior has next to no mass, and went on from another chain's point. "
    "R-hat therefore compares fewer independent starts. To look for further modes, run more chains or another seed."
)


class ChainGroup:
    def __init__(
        self,
        spec: RunSpec,
        model: BoundModel,
        members: Sequence[int],
        earlier: Mapping[int, Record],
        write: Write,
        tuning: Tuning = TUNING,
    ) -> None:
        """`members` are the chains' places in the fit. Those with an `earlier` record go on from it."""
        self.spec, self.model, self.members, self._write = spec, model, members, write
        self._tuning = tuning
        self._at_once = min(spec.settings.parallel_chains or usable_cores(), len(members))
        self.seconds: Counter[str] = Counter(earlier[members[0]].seconds if members[0] in earlier else {})
        self._begin(earlier)

    def _spent(self, phase: str, start: float) -> float:
        now = time.perf_counter()
        self.seconds.update({phase: now - start})
        return now

    def _begin(self, earlier: Mapping[int, Record]) -> None:
        spec, model, members, clock = self.spec, self.model, self.members, time.perf_counter()
        self.assignment = model.assign()
        clock = self._spent("compilation", clock)
        model.threads = spec.threads or max(1, usable_cores() // self._at_once)
        model.chains_at_once = self._at_once
        printed: list[str] = []
        # A start may depend on a superchain's first chain, so each group finds them all.
        is_new = spec.fixed or any(member not in earlier for member in members)
        points = (
            initial_points(model, spec.settings, spec.inits, partial(model.evaluate, printed=printed))
            if is_new
            else np.empty(0)
        )
        opening = model.printed + "".join(printed)
        self._logs = [deepcopy(earlier[each].log) if each in earlier else Log(opening) for each in members]
        delivery = _Delivery(spec, model, members, self._logs, self._write)
        outbox = Outbox(len(members), model.dim, delivery, delivery.longest_piece)
        if spec.fixed:
            self._hold(outbox, points[list(members)], earlier)
        clock = self._spent("initialization", clock)
        try:
            sampler = None if spec.fixed else Sampler(model, spec.settings, members, outbox, self._tuning)
        except FallbackError:
            self._begin(earlier)
            return
        self._scheduler = Scheduler(sampler, outbox, self._at_once)
        for chain, member in enumerate(members):
            if member in earlier:
                self._go_on(chain, earlier[member])
            elif sampler:
                sampler.start(chain, points[member])
        self._spent("compilation", clock)

    def _hold(self, outbox: Outbox, points: Floats, earlier: Mapping[int, Record]) -> None:
        rows = np.column_stack([np.zeros((len(points), len(Statistic))), points])
        rows[:, Statistic.LP] = self.model.evaluate(points)[0]
        for chain, member in enumerate(self.members):
            done = outbox.delivered[chain] = earlier[member].snapshot.delivered if member in earlier else 0
            outbox.add(chain, np.broadcast_to(rows[chain], (self.spec.settings.kept - done, outbox.width)))

    def _go_on(self, chain: int, record: Record) -> None:
        sampler, snapshot, log = self._scheduler.sampler, record.snapshot, self._logs[chain]
        is_exact = record.assignment.shares_state_with(self.assignment)
        if sampler:
            (sampler.restore if is_exact else sampler.continue_from)(chain, snapshot)
        if (is_exact and record.assignment.hardware == self.assignment.hardware) or record.is_complete(
            self.spec.settings
        ):
            return
        kept = "No draw is lost, but the later ones need not be those of an unbroken run"
        if sampler and not is_exact and snapshot.tally.iteration < self.spec.settings.iter_warmup:
            kept = (
                "Warm-up started again from the point reached, so the draws are not those of an unbroken run"
            )
            log.generated, log.lost_in_warmup, log.first_loss = "", 0, ""
        now = (
            "another build or machine" if str(record.assignment) == str(self.assignment) else self.assignment
        )
        log.notes.append(f"Chains that began with {record.assignment} went on with {now}. {kept}.")

    def advance(self, due: Due, *, resumable: bool) -> Progress:
        """Until the chains end, or it is time. Only `resumable` records are any good to go on from."""
        while True:
            start, scheduler = time.perf_counter(), self._scheduler
            before = scheduler.delivery_seconds
            try:
                scheduler.advance(due)
            except FallbackError:
                self._spent("running", start)
                self._begin({})
                continue
            generating = scheduler.delivery_seconds - before
            self._spent("running", start + generating)
            self.seconds.update({"generated_quantities": generating})
            return Progress(
                {member: self._record(chain, resumable) for chain, member in enumerate(self.members)},
                {self.members[chain]: error for chain, error in scheduler.failures.items()},
            )

    def interrupt(self) -> None:
        if self._scheduler.sampler:
            self._scheduler.sampler.interrupt()

    def start(self, threads: Executor, seconds: float, stop: Stop) -> Future[Progress]:
        """A time slice on one of `threads`."""
        end = time.monotonic() + seconds
        return threads.submit(
            self.advance, lambda: stop.is_due() or time.monotonic() > end, resumable=seconds < math.inf
        )

    def collect(self, time_slice: Future[Progress]) -> Progress:
        return time_slice.result()

    def tally(self, chain: int) -> Tally:
        settings, sampler = self.spec.settings, self._scheduler.sampler
        if sampler:
            return sampler.tally(chain)
        done = settings.iter_warmup + self._scheduler.outbox.delivered[chain] * settings.thin
        return Tally(min(done, settings.iterations), gradients=1)

    def _record(self, chain: int, resumable: bool) -> Record:
        sampler, outbox, log = self._scheduler.sampler, self._scheduler.outbox, deepcopy(self._logs[chain])
        nothing = np.empty((0, 0))
        snapshot = Snapshot(self.tally(chain), outbox.delivered[chain], nothing, nothing, None, {})
        if sampler:
            output = self.model.outputs[chain]
            sites = map(self.model.gradient.sites.without_values, sampler.rejection_sites(chain))
            reasons = [
                str(DataError(f"Rejected: {text}", site.span)) for text, site in output.rejections or sites
            ]
            log.printed += "".join(output.printed)
            log.rejections += [each for each in reasons if each not in log.rejections]
            del log.rejections[_REJECTIONS_SHOWN:]
            if sampler.was_lost(chain) and _LOST_CHAIN not in log.notes:
                log.notes.append(_LOST_CHAIN)
            with self._scheduler.blaming([chain]):
                snapshot = snapshot._replace(state=sampler.state(chain))
                if resumable:
                    snapshot = snapshot._replace(
                        waiting=outbox.rows(chain),
                        check_draws=sampler.check_draws[chain],
                        buffers=sampler.buffers(chain),
                    )
        return Record(snapshot, self.assignment, log, dict(self.seconds))


class _Delivery:
    """What an outbox hands its draws to. Different threads may serve different chains."""

    def __init__(
        self, spec: RunSpec, model: BoundModel, members: Sequence[int], logs: Sequence[Log], write: Write
    ) -> None:
        self._settings, self._model = spec.settings, model
        self._members, self._logs, self._write = members, logs, write
        self._places = [each.where for each in transforms.kept_columns(model, spec.keep)]
        # On a device, each batch takes much memory and all of the processors.
        self._turn = nullcontext() if model.compile_quantities()[0].device.id == CPU else threading.Lock()
        self.longest_piece = max(1, _PIECE_REALS // max(layout_of(model, spec.keep).width, model.dim))

    def __call__(self, chain: int, first: int, rows: Floats) -> None:
        warmup = self._settings.kept_warmup
        early, late = np.split(rows, [max(warmup - first, 0)])
        if len(early):
            self._write(self._members[chain], first, self._variables(chain, first, early, warming=True))
        if len(late):
            first += len(early)
            self._write(
                self._members[chain], first, self._variables(chain, first - warmup, late, warming=False)
            )

    def _variables(self, chain: int, first: int, rows: Floats, *, warming: bool) -> Floats:
        settings, member, log = self._settings, self._members[chain], self._logs[chain]
        stream = Stream.WARMUP_QUANTITIES if warming else Stream.QUANTITIES
        keys = random_stream(settings.seed, stream, settings.ids[member], skip=first).integers(
            2**63, size=len(rows)
        )
        failures: list[DataError] = []
        with self._turn:
            (table,), (output,) = transforms.constrained_table(
                self._model,
                rows[np.newaxis, :, len(Statistic) :],
                keys[np.newaxis],
                self._places,
                failures,
                lambda draw: f"draw {first + draw + 1}" + f" of chain {member + 1}" * (settings.chains > 1),
            )
        log.lost_in_warmup += len(failures) * warming
        log.lost += len(failures) * (not warming)
        log.first_loss = log.first_loss or (failures[0].message if failures else "")
        log.generated += "" if warming else "".join(output.printed)
        return np.concatenate([rows[:, : len(Statistic)], table], axis=1)

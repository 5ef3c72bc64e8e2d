"""Runs the chains that one device or one worker has."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Final

import numpy as np

from stannite.arrays import Floats
from stannite.backends.devices import usable_cores
from stannite.bound.model import BoundModel
from stannite.errors import DataError, DeviceError
from stannite.inference.initialization import initial_points
from stannite.inference.nuts.outbox import Outbox
from stannite.inference.nuts.sampler import InaccurateError, Sampler
from stannite.inference.nuts.snapshots import Snapshot, Tally
from stannite.inference.nuts.state import Statistic
from stannite.sampling.calls import Call
from stannite.sampling.delivery import Delivery, Write
from stannite.sampling.density import TargetDensity
from stannite.sampling.pacing import Due, Pacer
from stannite.sampling.plans import plan_of
from stannite.sampling.records import Log, Progress, Record

_REJECTIONS_SHOWN: Final = 5


class Share:
    def __init__(
        self,
        call: Call,
        target: BoundModel,
        members: Sequence[int],
        earlier: Mapping[int, Record],
        write: Write,
    ) -> None:
        """`members` are the chains' places in the fit. Those with an `earlier` record go on from it."""
        self.call, self.target, self.members, self._write = call, target, members, write
        self._at_once = min(call.settings.parallel_chains or usable_cores(), len(members))
        self.seconds: Counter[str] = Counter(earlier[members[0]].seconds if members[0] in earlier else {})
        self._begin(earlier)

    def _spent(self, phase: str, start: float) -> float:
        now = time.perf_counter()
        self.seconds.update({phase: now - start})
        return now

    def _begin(self, earlier: Mapping[int, Record]) -> None:
        call, target, members, clock = self.call, self.target, self.members, time.perf_counter()
        self.plan = plan_of(target)
        clock = self._spent("compilation", clock)
        threads = call.threads or max(1, usable_cores() // self._at_once)
        self._density = density = TargetDensity(target, call.inits, threads)
        # A start may depend on a superchain's first chain, so each share finds them all.
        is_new = call.fixed or any(member not in earlier for member in members)
        points = initial_points(density, call.settings) if is_new else np.empty(0)
        opening = target.binding.printed + "".join(density.printed)
        self._logs = [deepcopy(earlier[each].log) if each in earlier else Log(opening) for each in members]
        delivery = Delivery(call, target, members, self._logs, self._write)
        outbox = Outbox(len(members), target.dim, delivery, delivery.longest_piece)
        if call.fixed:
            self._hold(outbox, points[list(members)], earlier)
        clock = self._spent("initialization", clock)
        try:
            run = None if call.fixed else Sampler(density, call.settings, members, outbox)
        except DeviceError as error:  # the sampler's own kernels are built only now
            if not target.seating.moves_on(error):
                raise
            self._begin(earlier)
            return
        self._pacer = Pacer(run, outbox, self._at_once)
        for chain, member in enumerate(members):
            if member in earlier:
                self._go_on(chain, earlier[member])
            elif run:
                run.start(chain, points[member])
        self._spent("compilation", clock)

    def _hold(self, outbox: Outbox, points: Floats, earlier: Mapping[int, Record]) -> None:
        rows = np.column_stack([np.zeros((len(points), len(Statistic))), points])
        rows[:, Statistic.LP] = self._density.evaluate(points)[0]
        for chain, member in enumerate(self.members):
            done = outbox.delivered[chain] = earlier[member].snapshot.delivered if member in earlier else 0
            outbox.add(chain, np.broadcast_to(rows[chain], (self.call.settings.kept - done, outbox.width)))

    def _go_on(self, chain: int, record: Record) -> None:
        run, snapshot, log = self._pacer.run, record.snapshot, self._logs[chain]
        is_exact = record.plan.shares_state_with(self.plan)
        if run:
            (run.restore if is_exact else run.continue_from)(chain, snapshot)
        if (is_exact and record.plan.hardware == self.plan.hardware) or record.is_complete(
            self.call.settings
        ):
            return
        kept = "No draw is lost, but the later ones need not be those of an unbroken run"
        if run and not is_exact and snapshot.tally.iteration < self.call.settings.iter_warmup:
            kept = (
                "Warm-up started again from the point reached, so the draws are not those of an unbroken run"
            )
            log.generated, log.lost_in_warmup, log.first_loss = "", 0, ""
        now = "another build or machine" if str(record.plan) == str(self.plan) else self.plan
        log.notes.append(f"Chains that began with {record.plan} went on with {now}. {kept}.")

    def advance(self, due: Due, *, resumable: bool) -> Progress:
        """Until the chains end, or it is time. Only `resumable` records are any good to go on from."""
        while True:
            start, pacer = time.perf_counter(), self._pacer
            before = sum(pacer.outbox.seconds)
            try:
                pacer.advance(due)
            except InaccurateError:
                self._spent("running", start)
                self._begin({})
                continue
            generating = (sum(pacer.outbox.seconds) - before) / self._at_once
            self._spent("running", start + generating)
            self.seconds.update({"generated_quantities": generating})
            return Progress(
                {member: self._record(chain, resumable) for chain, member in enumerate(self.members)},
                {self.members[chain]: error for chain, error in pacer.failures.items()},
            )

    def interrupt(self) -> None:
        if self._pacer.run:
            self._pacer.run.interrupt()

    def tally(self, chain: int) -> Tally:
        settings, run = self.call.settings, self._pacer.run
        if run:
            return run.tally(chain)
        done = settings.iter_warmup + self._pacer.outbox.delivered[chain] * settings.thin
        return Tally(min(done, settings.iterations), gradients=1)

    def _record(self, chain: int, resumable: bool) -> Record:
        run, outbox, log = self._pacer.run, self._pacer.outbox, deepcopy(self._logs[chain])
        nothing = np.empty((0, 0))
        snapshot = Snapshot(self.tally(chain), outbox.delivered[chain], nothing, nothing, None, {})
        if run:
            output = self._density.outputs[chain]
            sites = map(self.target.gradient.sites.without_values, run.rejection_sites(chain))
            reasons = [
                str(DataError(f"Rejected: {text}", site.span)) for text, site in output.rejections or sites
            ]
            log.printed += "".join(output.printed)
            log.rejections += [each for each in reasons if each not in log.rejections]
            del log.rejections[_REJECTIONS_SHOWN:]
            with self._pacer.blaming([chain]):
                snapshot = snapshot._replace(state=run.state(chain))
                if resumable:
                    snapshot = snapshot._replace(
                        waiting=outbox.rows(chain),
                        check_draws=run.check_draws[chain],
                        buffers=run.buffers(chain),
                    )
        return Record(snapshot, self.plan, log, dict(self.seconds))

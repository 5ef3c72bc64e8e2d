"""Runs a share of the chains in legs: on a thread of this process, or on any executor.

A leg on an executor is a pure function from records to records and draws. So a scheduler may run it anywhere,
and again if a worker dies, and no worker needs to reach the caller's files.
"""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, Final, NamedTuple, Protocol

from stannite import language
from stannite.arrays import Floats
from stannite.backends.interrupts import CutShortError, cut_short_when
from stannite.backends.transcript import errors_with_printed
from stannite.errors import DeviceError, StanniteError
from stannite.inference.nuts.snapshots import Tally
from stannite.sampling.calls import Call
from stannite.sampling.delivery import Write
from stannite.sampling.plans import bind_as_planned
from stannite.sampling.records import Progress, Record
from stannite.sampling.shares import Share
from stannite.sampling.stopping import Deadline, Stop

# An interrupt loses the leg that is under way, and each leg loads the model anew.
_SHORTEST_LEG_SECONDS: Final = 2.0
_LONGEST_LEG_SECONDS: Final = 60.0
_LEG_SHARE: Final = 0.1  # of the time so far
_LEAST_WORK_FOR_SETUP: Final = 10.0
_LEG_BYTES: Final = 2**26


class Crew(Protocol):
    members: Sequence[int]
    is_local: bool

    def start(self, seconds: float, stop: Stop) -> Future[Any]:
        """A leg. The caller would like its records after that many seconds."""

    def collect(self, leg: Future[Any]) -> Progress: ...

    def tallies(self) -> list[Tally]: ...

    def interrupt(self) -> None: ...


class LocalCrew:
    is_local = True

    def __init__(self, share: Share, threads: Executor) -> None:
        self.members, self._share, self._threads = share.members, share, threads

    def start(self, seconds: float, stop: Stop) -> Future[Progress]:
        end = time.monotonic() + seconds
        return self._threads.submit(
            self._share.advance, lambda: stop.is_due() or time.monotonic() > end, resumable=seconds < math.inf
        )

    def collect(self, leg: Future[Progress]) -> Progress:
        return leg.result()

    def tallies(self) -> list[Tally]:
        return [self._share.tally(chain) for chain in range(len(self.members))]

    def interrupt(self) -> None:
        self._share.interrupt()


class _Leg(NamedTuple):
    progress: Progress
    pieces: list[tuple[int, int, Floats]]


class RemoteCrew:
    is_local = False

    def __init__(
        self,
        call: Call,
        device: str,
        members: Sequence[int],
        earlier: Mapping[int, Record],
        write: Write,
        executor: Executor,
    ) -> None:
        self.members, self._write, self._executor = members, write, executor
        self._run = partial(_run_leg, call, device, members)
        self._records = {member: earlier[member] for member in members if member in earlier}
        self._began = time.monotonic()

    def start(self, seconds: float, stop: Stop) -> Future[_Leg]:
        length = min(
            max(_LEG_SHARE * (time.monotonic() - self._began), _SHORTEST_LEG_SECONDS), _LONGEST_LEG_SECONDS
        )
        # With no arguments, since Dask would search them for tasks.
        task = partial(self._run, self._records, length, Deadline(time.time() + stop.seconds_left, stop))
        try:
            return self._executor.submit(task)
        except Exception as error:
            refused: Future[_Leg] = Future()
            refused.set_exception(error)
            return refused

    def collect(self, leg: Future[_Leg]) -> Progress:
        try:
            progress, pieces = leg.result()
        except CutShortError:
            return Progress({}, {})
        except StanniteError as error:
            return Progress({}, dict.fromkeys(self.members, error))
        except Exception as error:  # each executor has errors of its own
            lost = DeviceError(f"The executor failed with {type(error).__name__}: {error}")
            lost.__cause__ = error
            return Progress({}, dict.fromkeys(self.members, lost))
        for piece in pieces:
            self._write(*piece)
        self._records = progress.records
        return progress

    def tallies(self) -> list[Tally]:
        return [
            self._records[each].snapshot.tally if each in self._records else Tally() for each in self.members
        ]

    def interrupt(self) -> None:
        """A worker cannot be reached."""


def _run_leg(
    call: Call,
    device: str,
    members: Sequence[int],
    earlier: Mapping[int, Record],
    seconds: float,
    deadline: Deadline,
) -> _Leg:
    with errors_with_printed(), cut_short_when(deadline.is_overdue):
        return _advance(call, device, members, earlier, seconds, deadline)


def _advance(
    call: Call,
    device: str,
    members: Sequence[int],
    earlier: Mapping[int, Record],
    seconds: float,
    deadline: Deadline,
) -> _Leg:
    began, settings = time.time(), call.settings
    plan = next((record.plan for record in earlier.values()), None)
    program = language.load(call.source)
    target = bind_as_planned(program, call.data, device, call.precision, settings.seed, settings.chains, plan)
    pieces: list[tuple[int, int, Floats]] = []
    share = Share(call, target, members, earlier, lambda *piece: pieces.append(piece))
    ready = time.time()
    # The first leg may have compiled, which says nothing of the later ones.
    end = ready + max(seconds, _LEAST_WORK_FOR_SETUP * (ready - began) * bool(earlier))
    progress = share.advance(
        lambda: (
            time.time() > end or deadline.is_due() or sum(rows.nbytes for *_, rows in pieces) > _LEG_BYTES
        ),
        resumable=True,
    )
    if not earlier or share.plan.precision != (plan and plan.precision):
        for record in progress.records.values():
            record.log.notes += target.seating.notes  # a worker's warnings reach nobody
    return _Leg(progress, pieces)

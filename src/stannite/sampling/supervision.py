"""Sees the crews through a run from the calling thread: progress, checkpoints, and the end."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Final

from stannite.inference import Settings
from stannite.results import preload_diagnostics
from stannite.sampling.checkpoints import Checkpoint
from stannite.sampling.crews import Crew
from stannite.sampling.progress import show_progress
from stannite.sampling.records import Progress, Record
from stannite.sampling.stopping import Stop

_REPORT_SECONDS: Final = 0.1
_WORKERS_GRACE_SECONDS: Final = 1.0


def supervise(
    crews: Sequence[Crew],
    settings: Settings,
    earlier: Mapping[int, Record],
    checkpoint: Checkpoint | None,
    stop: Stop,
) -> Progress:
    records, failures = progress = Progress(dict(earlier), {})

    def interval() -> float:
        return checkpoint.interval if checkpoint else math.inf

    legs = {crew.start(interval(), stop): crew for crew in crews}
    preload_diagnostics()  # only now, since an executor may have just forked
    stopped = math.inf
    try:
        with show_progress(settings) as report:
            while legs:
                for leg in wait(legs, _REPORT_SECONDS, FIRST_COMPLETED).done:
                    crew = legs.pop(leg)
                    latest = crew.collect(leg)
                    records |= latest.records
                    failures |= latest.failures
                    if checkpoint:
                        checkpoint.note(latest)
                    if not (stop.is_due() or all(progress.is_over(each, settings) for each in crew.members)):
                        legs[crew.start(interval(), stop)] = crew
                if checkpoint and legs:
                    checkpoint.save_if_due()
                report([tally for crew in crews for tally in crew.tallies()])
                if stop.is_due():
                    stopped = min(stopped, time.monotonic())
                    for crew in legs.values():
                        crew.interrupt()
                    is_late = time.monotonic() > stopped + _WORKERS_GRACE_SECONDS
                    if is_late and not any(crew.is_local for crew in legs.values()):
                        break
    finally:
        stop.abandoned = bool(legs)
        for leg, crew in legs.items():
            leg.cancel()
            crew.interrupt()
    if checkpoint:
        checkpoint.save()
    return progress

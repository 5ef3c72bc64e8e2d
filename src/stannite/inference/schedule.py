"""When warm-up does what, as plain tables that the compiled sampler reads."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.inference.settings import Metric, Settings
from stannite.inference.state import Event, Order

# Stan's windows, and the shares that it takes instead when warm-up is too short for them.
_OPENING_BUFFER: Final = 75
_FIRST_WINDOW: Final = 25
_CLOSING_BUFFER: Final = 50
_OPENING_SHARE: Final = 0.15
_CLOSING_SHARE: Final = 0.1
_SHORTEST_FOR_WINDOWS: Final = 20

# For a metric learnt from gradients: the shares of warm-up in which things happen.
_EARLY_SHARE: Final = 0.3
_UNSETTLED_SHARE: Final = 0.4  # a chain may still be falling towards the bulk
_FIXED_METRIC_SHARE: Final = 0.15
_THRIFTY_SHARE: Final = 0.7
_EARLY_WINDOW: Final = 10
_LATE_WINDOWS: Final = 4
_FIRST_ESTIMATE: Final = 3
# While the metric is poor, many short trajectories teach more than a few long ones.
_THRIFTY_DEPTHS: Final = (4, 4, 4, 5, 5, 6, 6)
_FEWEST_UNLIMITED: Final = 300  # iterations, which a hard posterior needs to find its bulk
_THRIFTY_TARGET: Final = 0.7
# Where the host fits the metric, from the later half of the draws so far.
_FIT_SHARES: Final = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
_FIRST_FIT: Final = 30
# The iterations that the step size needs after a fit, and after a new search.
_TO_RETUNE: Final = 20
_TO_TUNE_AFRESH: Final = 50


class Schedule(NamedTuple):
    """The tables have a row for each iteration of warm-up, and one for all that follow."""

    first_events: Event
    orders: NDArray[np.int64]
    targets: NDArray[np.float64]  # acceptance rates
    # For each count of iterations after which the host fits the metric, the first to use.
    windows: dict[int, int]


def warmup_schedule(settings: Settings) -> Schedule:
    warmup = settings.iter_warmup
    orders = np.zeros((warmup + 1, len(Order)), np.int64)
    orders[:, Order.MAX_DEPTH] = settings.max_treedepth
    schedule = Schedule(Event(0), orders, np.full(warmup + 1, float(settings.adapt_delta)), {})
    if not settings.adapt_engaged:
        return schedule
    events = orders[:warmup, Order.EVENTS]
    events |= Event.TUNE
    events[-1] |= Event.SETTLE
    if settings.metric.uses_gradients:
        _add_overlapping_windows(events)
        _spare_early_gradients(schedule, warmup)
        ends = [
            end for share in _FIT_SHARES if _FIRST_FIT <= (end := int(share * warmup)) <= warmup - _TO_RETUNE
        ]
        if settings.metric is Metric.FISHER and not settings.share_adaptation:
            ends = ends[-1:]  # only to learn how slow the slowest parameter is
        elif ends and ends[0] <= warmup - _TO_TUNE_AFRESH:
            events[ends[0] - 1] |= Event.SEARCH
        schedule.windows.update({end: end // 2 for end in ends})
    elif settings.metric is not Metric.UNIT and warmup >= _SHORTEST_FOR_WINDOWS:
        for start, end in _doubling_windows(warmup):
            events[end - 1] |= Event.SEARCH
            if settings.metric is Metric.COVARIANCE or settings.share_adaptation:
                schedule.windows[end] = start
            else:
                events[start:end] |= Event.OBSERVE
                events[end - 1] |= Event.SWITCH | Event.RESCALE
    for end, start in schedule.windows.items():
        events[start:end] |= Event.RECORD
        events[end - 1] |= Event.PAUSE
    if settings.share_adaptation:
        events[-1] |= Event.PAUSE
    guess_scale = settings.metric.uses_gradients and settings.inv_metric is None
    return schedule._replace(first_events=Event.SEARCH | Event.RESCALE if guess_scale else Event.SEARCH)


def thin_records(schedule: Schedule, room: int) -> None:
    """So that a window with room for few draws spans its iterations: neighbours say much the same."""
    events = schedule.orders[:, Order.EVENTS]
    for previous, end in pairwise([0, *schedule.windows]):
        stride = max((end - schedule.windows[end]) // room, 1)
        iterations = np.arange(previous, end)
        events[iterations[(end - 1 - iterations) % stride > 0]] &= ~Event.RECORD.value


def _doubling_windows(warmup: int) -> Iterator[tuple[int, int]]:
    """Stan's: the metric changes at the end of each window, and the last one takes what is left."""
    start, length, stop = _OPENING_BUFFER, _FIRST_WINDOW, warmup - _CLOSING_BUFFER
    if start + length > stop:
        start, stop = int(_OPENING_SHARE * warmup), warmup - int(_CLOSING_SHARE * warmup)
        length = stop - start
    while start < stop:
        end = start + length if start + 3 * length <= stop else stop
        yield start, end
        start, length = end, 2 * length


def _add_overlapping_windows(events: NDArray[np.int64]) -> None:
    """After nutpie: the metric changes with every draw, and short early windows soon forget the start."""
    warmup = len(events)
    early, stop = int(_EARLY_SHARE * warmup), warmup - math.ceil(_FIXED_METRIC_SHARE * warmup)
    events[: int(_UNSETTLED_SHARE * warmup)] |= Event.FORGIVE
    events[:stop] |= Event.OBSERVE | Event.RESCALE
    events[_EARLY_WINDOW - 1 : early : _EARLY_WINDOW] |= Event.SWITCH
    # The last estimate comes from the last two windows.
    events[np.linspace(early, stop, _LATE_WINDOWS + 1, dtype=int)[1:-1]] |= Event.SWITCH
    events[int(_UNSETTLED_SHARE * warmup) :] |= Event.SYMMETRIC | Event.HEED_INSTABILITY
    if stop > _FIRST_ESTIMATE:
        events[_FIRST_ESTIMATE - 1] |= Event.SEARCH


def _spare_early_gradients(schedule: Schedule, warmup: int) -> None:
    thrifty = min(int(_THRIFTY_SHARE * warmup), max(warmup - _FEWEST_UNLIMITED, warmup // 10))
    stretches = np.array_split(schedule.orders[:thrifty, Order.MAX_DEPTH], len(_THRIFTY_DEPTHS))
    for depths, most in zip(stretches, _THRIFTY_DEPTHS, strict=True):
        np.minimum(depths, most, out=depths)
    early = int(_EARLY_SHARE * warmup)
    schedule.targets[:early] = np.minimum(schedule.targets[:early], _THRIFTY_TARGET)

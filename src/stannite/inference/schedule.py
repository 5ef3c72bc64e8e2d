"""When warm-up does what, as plain tables that the compiled sampler reads."""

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

# The windows for a metric learnt from gradients.
_EARLY_SHARE: Final = 0.3
_EARLY_WINDOW: Final = 10
_LATE_WINDOW: Final = 80
_FIXED_METRIC_SHARE: Final = 0.15
_FIRST_ESTIMATE: Final = 3
_EARLY_DEPTH: Final = 10
_EARLY_TARGET: Final = 0.8


class Schedule(NamedTuple):
    """The tables have a row for each iteration of warm-up, and one for all that follow."""

    first_events: Event
    orders: NDArray[np.int64]
    targets: NDArray[np.float64]  # acceptance rates


def warmup_schedule(settings: Settings) -> Schedule:
    warmup = settings.iter_warmup
    orders = np.zeros((warmup + 1, len(Order)), np.int64)
    orders[:, Order.MAX_DEPTH] = settings.max_treedepth
    schedule = Schedule(Event(0), orders, np.full(warmup + 1, float(settings.adapt_delta)))
    if not settings.adapt_engaged:
        return schedule
    events = orders[:warmup, Order.EVENTS]
    events |= Event.TUNE
    events[-1] |= Event.SETTLE
    if settings.metric is Metric.FISHER:
        _add_overlapping_windows(schedule, warmup)
    elif settings.metric is Metric.VARIANCE and warmup >= _SHORTEST_FOR_WINDOWS:
        _add_doubling_windows(events)
    guess_scale = settings.metric is Metric.FISHER and settings.inv_metric is None
    return schedule._replace(first_events=Event.SEARCH | Event.RESCALE if guess_scale else Event.SEARCH)


def _add_doubling_windows(events: NDArray[np.int64]) -> None:
    """Stan's: the metric changes at the end of each window, and the last one takes what is left."""
    warmup = len(events)
    start, length, stop = _OPENING_BUFFER, _FIRST_WINDOW, warmup - _CLOSING_BUFFER
    if start + length > stop:
        start, stop = int(_OPENING_SHARE * warmup), warmup - int(_CLOSING_SHARE * warmup)
        length = stop - start
    events[start:stop] |= Event.OBSERVE
    while start < stop:
        start = start + length if start + 3 * length <= stop else stop
        events[start - 1] |= Event.SWITCH | Event.RESCALE | Event.SEARCH
        length *= 2


def _add_overlapping_windows(schedule: Schedule, warmup: int) -> None:
    """After nutpie: the metric changes with every draw, and short early windows soon forget the start."""
    events, depths = schedule.orders[:warmup, Order.EVENTS], schedule.orders[:warmup, Order.MAX_DEPTH]
    early, stop = int(_EARLY_SHARE * warmup), warmup - int(np.ceil(_FIXED_METRIC_SHARE * warmup))
    events[:stop] |= Event.OBSERVE | Event.RESCALE
    events[_EARLY_WINDOW - 1 : early : _EARLY_WINDOW] |= Event.SWITCH
    events[early + _LATE_WINDOW : max(stop - _LATE_WINDOW, 0) : _LATE_WINDOW] |= Event.SWITCH
    if stop > _FIRST_ESTIMATE:
        events[_FIRST_ESTIMATE - 1] |= Event.SEARCH
    events[warmup // 2 :] |= Event.SYMMETRIC | Event.HEED_DIVERGENCE
    depths[:early] = np.minimum(depths[:early], _EARLY_DEPTH)
    schedule.targets[:early] = np.minimum(schedule.targets[:early], _EARLY_TARGET)

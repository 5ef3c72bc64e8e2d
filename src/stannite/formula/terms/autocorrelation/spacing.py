"""How many steps lie between the times of a series."""

from collections.abc import Callable, Mapping
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.support.arrays import Floats

Mask = NDArray[np.bool_]

# Months differ in length, and so do days when the clocks change.
_TOLERANCE: Final = 0.12
_TOLERANCE_FOR_EACH_STEP: Final = 0.02
# Below this share of single steps, the times are rather uneven than a grid with gaps.
_LEAST_SHARE_OF_SINGLE_STEPS: Final = 0.25
_LEAST_WEEKS_OF_WORKING_DAYS: Final = 3
_FIRST_MONDAY: Final = 4  # in days since 1970


class Reading(NamedTuple):
    """A way to write times. `suits` marks the numbers that are such times, and `elapsed` spaces them evenly."""

    suits: Callable[[Floats], Mask]
    elapsed: Callable[[Floats], Floats]


def _year_and_part(base: int, parts: int, elapsed: Callable[[Floats, Floats], Floats]) -> Reading:
    def suits(times: Floats) -> Mask:
        year, part = np.divmod(times, base)
        return np.isin(year, np.arange(1800, 2200)) & np.isin(part, np.arange(1, parts + 1))

    return Reading(suits, lambda times: elapsed(*np.divmod(times, base)))


def _first_day(months_since_year_0: Floats) -> Floats:
    months = (months_since_year_0 - 12 * 1970).astype(np.int64).astype("datetime64[M]")
    return months.astype("datetime64[D]").astype(np.float64)


def _weeks(year: Floats, week: Floats) -> Floats:
    """The first ISO week is that of the fourth of January."""
    return (_first_day(12 * year) + 3 - _FIRST_MONDAY) // 7 + week


def _working_days(days: Floats) -> Floats:
    week, day = np.divmod(np.rint(days) - _FIRST_MONDAY, 7)
    return 5 * week + np.minimum(day, 5)


def _are_working_days(days: Floats) -> Mask:
    is_daily = (np.rint(np.diff(np.unique(days))) == 1).any() and np.diff(np.unique(days)).min() > 0.9
    is_long = np.ptp(days) >= 7 * _LEAST_WEEKS_OF_WORKING_DAYS
    return ((np.rint(days) - _FIRST_MONDAY) % 7 < 5) & is_daily & is_long


def _sexagesimal(times: Floats) -> Floats:
    return times // 10_000 * 3600 + times // 100 % 100 * 60 + times % 100


_MONTHS: Final = _year_and_part(100, 12, lambda year, month: 12 * year + month - 1)
_OF_DIGITS: Final = {
    "yyyyq": _year_and_part(10, 4, lambda year, quarter: 4 * year + quarter),
    "yyyymm": _MONTHS,
    "yyyyww": _year_and_part(100, 53, _weeks),
    "yyyymmdd": Reading(
        lambda times: _MONTHS.suits(times // 100) & np.isin(times % 100, np.arange(1, 32)),
        lambda times: _first_day(_MONTHS.elapsed(times // 100)) + times % 100,
    ),
}
_READINGS: Final[Mapping[str, Reading]] = _OF_DIGITS | {
    "working days": Reading(_are_working_days, _working_days),
    "clock": Reading(np.isfinite, _sexagesimal),
    "plain": Reading(np.isfinite, np.asarray),
}


def reading_of(times: Floats, is_date: bool, label: str) -> str:
    """`label` is one of the times, if they are text. Its digits alone make the number."""
    names = ["working days"] if is_date else ["clock"] if ":" in label else ["yyyyww"] * ("W" in label)
    return next(name for name in [*(names or _OF_DIGITS), "plain"] if _READINGS[name].suits(times).all())


def elapsed(times: Floats, reading: str) -> Floats:
    return _READINGS[reading].elapsed(times)


def step_of(intervals: Floats) -> float | None:
    """The time of one step, if each interval between successive rows is a whole number of them."""
    if not len(intervals) or intervals.min() <= 0:
        return None
    single = intervals[intervals <= (1 + _TOLERANCE) * intervals.min()]
    steps = intervals / single.mean()
    is_whole = np.abs(steps - np.rint(steps)) <= _TOLERANCE + _TOLERANCE_FOR_EACH_STEP * steps
    is_grid = is_whole.all() and len(single) >= _LEAST_SHARE_OF_SINGLE_STEPS * len(intervals)
    return float(single.mean()) if is_grid else None

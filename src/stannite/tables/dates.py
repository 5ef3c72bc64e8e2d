"""Dates, times and durations, from objects or from ISO text, as numbers of days."""

import datetime as dt
import re
from collections.abc import Iterable
from typing import Any, Final

import numpy as np

from stannite.support.arrays import Floats

Moment = dt.datetime | dt.timedelta

_ISO: Final = re.compile(
    r"\d{4}([-/])\d\d\1\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?"
)
_DAY: Final = dt.timedelta(days=1)
_EPOCH: Final = dt.datetime(1970, 1, 1)
_UTC_EPOCH: Final = _EPOCH.replace(tzinfo=dt.UTC)


def moment_of(value: Any) -> Moment | None:
    """A period stands for its start. `None` for what is no date or duration."""
    if isinstance(value, str):
        if not _ISO.fullmatch(value := value.strip()):
            return None
        try:
            day, time = value[:11].replace("/", "-"), value[11:].replace(" ", "").replace("UTC", "Z")
            return dt.datetime.fromisoformat(day + time)
        except ValueError:
            return None
    if isinstance(value, dt.datetime | dt.timedelta):
        return value
    if isinstance(value, dt.date):
        return dt.datetime.combine(value, dt.time())
    return value.start_time if hasattr(value, "start_time") else None


def zone_of(moment: Moment | None) -> dt.tzinfo | None:
    return moment.tzinfo if isinstance(moment, dt.datetime) else None


def in_days(moments: Iterable[Moment], zone: dt.tzinfo | None) -> Floats:
    """Since the start of 1970. A time without a zone is in `zone`; if that is `None`, clocks alone count."""

    def elapsed(moment: Moment) -> dt.timedelta:
        if isinstance(moment, dt.timedelta):
            return moment
        if zone is None:
            return (moment.replace(tzinfo=None) if moment.tzinfo else moment) - _EPOCH
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)) - _UTC_EPOCH

    return np.array([elapsed(moment) / _DAY for moment in moments], dtype=np.float64)


def moment_label(moment: Moment) -> str:
    """Midnight is called by its date, so that every type of date gives one label."""
    if isinstance(moment, dt.timedelta):
        return f"{moment / _DAY:.15g}"
    return moment.date().isoformat() if moment.time() == dt.time() else str(moment)

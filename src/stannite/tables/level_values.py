"""What the levels of a factor stand for: the table's own values, numbers, dates, or places in an order."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np

from stannite.support.arrays import Floats
from stannite.support.notices import warn
from stannite.support.wording import argument, quoted
from stannite.tables.dates import Moment, in_days, moment_of, zone_of
from stannite.tables.factors import Factor, label_of, listed_values
from stannite.tables.numerals import numbers_in_text

# Months, weeks, quarters and times of day. Within one of these forms, the digits give the order.
_STAMPS: Final = tuple(
    map(re.compile, (r"\d{4}-\d\d", r"\d{4}-?W\d\d", r"\d{4}[- ]?Q[1-4]", r"\d\d?:\d\d", r"\d\d?:\d\d:\d\d"))
)


def own_values(factor: Factor, labels: Sequence[str]) -> Any:
    """A pandas index of what the table held for these labels, or `None` if it held text."""
    if factor.own is None:
        return None
    if factor.is_time and labels is factor.levels and len(labels) == len(factor.own):
        return factor.own  # `as_dates` gave them one order
    place_of = {label_of(value): place for place, value in enumerate(listed_values(factor.own))}
    places = [place_of.get(label) for label in labels]
    return None if None in places else factor.own.take(places)


def moments_of(factor: Factor) -> list[Moment] | None:
    """For each level, if all are dates or all are durations."""
    own = own_values(factor, factor.levels)
    return _moments(factor.levels if own is None else listed_values(own))


def _moments(values: Sequence[Any]) -> list[Moment] | None:
    moments = []
    for value in values:
        if (moment := moment_of(value)) is None:
            return None
        moments.append(moment)
    return moments if len({hasattr(moment, "year") for moment in moments}) == 1 else None


def first_moment(factor: Factor) -> Moment | None:
    """It shows the kind and the time zone of a column of dates."""
    own = None if factor.own is None else moment_of(factor.own[0])
    return moment_of(factor.levels[0]) if own is None else own


def as_dates(factor: Factor, own_is_in_order: bool = False) -> Factor:
    """With the days of its levels, if they are dates. Two spellings of one moment are one level."""
    own = factor.own if own_is_in_order else own_values(factor, factor.levels)
    if (moments := _moments(factor.levels if own is None else listed_values(own))) is None:
        return factor
    days = in_days(moments, zone_of(moments[0]))
    _, firsts, places = np.unique(days, return_index=True, return_inverse=True)
    codes = np.append(places, -1).astype(np.int32)[factor.codes]
    levels = tuple(factor.levels[first] for first in firsts.tolist())
    own = None if own is None else own.take(firsts)
    return replace(factor, codes=codes, levels=levels, numbers=days[firsts], own=own, is_time=True)


def label_values(labels: Sequence[str]) -> Floats | None:
    """Numbers in the order that the labels mean, if they are all numbers or all dates."""
    if not np.isnan(numbers := numbers_in_text(labels)).any():
        return numbers
    if (moments := _moments(labels)) is not None:
        return in_days(moments, zone_of(moments[0]))
    if any(all(map(stamp.fullmatch, labels)) for stamp in _STAMPS):
        return np.array([float(re.sub(r"\D", "", label)) for label in labels])
    return None


def ordered_by_value(factor: Factor) -> Factor | None:
    """`None` if it has an order already, or if its labels are words."""
    if factor.has_order:
        return None
    values = label_values(factor.levels) if factor.numbers is None else factor.numbers
    if values is None:
        return None
    return replace(factor.with_levels_at(np.argsort(values, kind="stable")), ordered=True)


def is_ranked_otherwise(factor: Factor) -> bool:
    """Whether the values of its labels give another order than that of its levels."""
    return (by_value := ordered_by_value(factor)) is not None and by_value.levels != factor.levels


def as_ordered(factor: Factor, name: str, warns: bool = True) -> Factor:
    """For a user who asks for an order, and gives none."""
    if (by_value := ordered_by_value(factor)) is not None:
        return by_value
    if warns and not factor.has_order:
        warn(
            f"`{name}` is ordered alphabetically: {quoted(factor.levels)}. "
            f"To choose, give {argument('ordered', 'NAME=A,B', python='ordered={NAME: [...]}')}."
        )
    return replace(factor, ordered=True)

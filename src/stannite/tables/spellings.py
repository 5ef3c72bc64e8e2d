"""One level that is written in several ways, within a table or in new data."""

import re
from dataclasses import replace
from typing import Final

import numpy as np

from stannite.support.errors import DataError, Span, warn
from stannite.support.wording import quoted
from stannite.tables.columns import Column
from stannite.tables.dates import in_days, moment_label, moment_of, zone_of
from stannite.tables.factors import Factor, as_factor, first_moment, label_of, moments_of
from stannite.tables.numerals import is_padded, numbers_in_text

# Three zeros after a comma are more likely thousands.
_WHOLE: Final = re.compile(r"^(-?\d+)(?:\.0*|,00?)$", re.MULTILINE)
_FRACTION: Final = re.compile(r"^(-?\d+\.\d*[1-9])0+$", re.MULTILINE)


def with_one_spelling(name: str, factor: Factor) -> Factor:
    """`1.0` joins `1`. Whether `1.10` is `1.1` or the tenth part of 1, nothing tells."""
    text, present = "\n".join(factor.levels), set(factor.levels)
    if pair := next((found for found in _FRACTION.finditer(text) if found[1] in present), None):
        warn(f'`{name}` holds both "{pair[1]}" and "{pair[0]}", which are taken as different levels.')
    if not _WHOLE.search(text):
        return factor
    shortest: dict[str, str] = {}
    for label in sorted(factor.levels, key=len):
        shortest.setdefault(_key(label), label)
    return factor.relabelled([shortest[_key(label)] for label in factor.levels])


def _key(label: str) -> str:
    if whole := _WHOLE.fullmatch(label):
        return whole[1]
    return label if (moment := moment_of(label)) is None else moment_label(moment)


def _value_key(label: str) -> str:
    """For a match with what was a number. Zeros in front mark text."""
    if is_padded(key := _key(label)) or key.isdigit() or np.isnan(number := numbers_in_text([key])[0]):
        return key
    return label_of(number)


def as_fitted(name: str, new: Column, fitted: Column | None, span: Span | None) -> Column:
    """A column of new data, with the spelling of the training data for each level that they had."""
    if isinstance(fitted, Factor) and fitted.is_time:
        return _dates_as_fitted(name, as_factor(new).without_unused_levels(), fitted, span)
    if fitted is None or not (isinstance(new, Factor) or isinstance(fitted, Factor)):
        return new
    factor, known = as_factor(new), as_factor(fitted).levels
    if factor.is_time:
        if not isinstance(fitted, Factor):
            raise DataError(f"`{name}` holds dates or durations, but the model was fitted to numbers.", span)
        factor = replace(factor, numbers=None, is_time=False)
    if not (unseen := set(factor.levels).difference(known)):
        return factor
    key = _key if isinstance(new, Factor) and isinstance(fitted, Factor) else _value_key
    spelling = {key(label): label for label in reversed(known)}
    return factor.relabelled(
        [spelling.setdefault(key(label), label) if label in unseen else label for label in factor.levels]
    )


def _dates_as_fitted(name: str, new: Factor, fitted: Factor, span: Span | None) -> Factor:
    assert fitted.numbers is not None
    first = first_moment(fitted)
    is_date, period = hasattr(first, "year"), None if fitted.own is None else fitted.own[0]
    if not new.levels:
        return replace(new, numbers=np.zeros(0), is_time=True)
    moments = moments_of(new)
    if moments is None and set(new.levels) <= set(fitted.levels) and hasattr(period, "freq"):
        return new.recoded_as(fitted, name)
    if moments is None or hasattr(moments[0], "year") != is_date:
        kind = 'dates, or text such as "2024-01-31"' if is_date else "durations"
        odd = [label for label in new.levels if moment_of(label) is None] or new.levels
        raise DataError(f"`{name}` must hold {kind}, as in the fit, but it holds {quoted(odd, 5)}.", span)
    days = starts = in_days(moments, zone_of(first))
    if period is not None and hasattr(period, "start_time"):
        # A date belongs to the level of the period that it lies in.
        starts = in_days([type(period)(moment, period.freq).start_time for moment in moments], None)
    spelling = dict(zip(fitted.numbers.tolist(), fitted.levels, strict=True))
    labels = list(map(spelling.setdefault, starts.tolist(), new.levels))
    # The levels may repeat here, so that dates within one period keep their own days.
    return replace(new, levels=tuple(labels), numbers=days, is_time=True, own=None, ordered=False)

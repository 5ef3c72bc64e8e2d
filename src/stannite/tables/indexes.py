"""A pandas index as plain values and arrays, from which it is made again with its types."""

import datetime as dt
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Final
from uuid import UUID

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

# `str` writes each of these in full. A datetime is also a date, so it comes first.
_READERS: Final[dict[type, Callable[[str], object]]] = {
    dt.datetime: dt.datetime.fromisoformat,
    dt.date: dt.date.fromisoformat,
    dt.time: dt.time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
}


def saved_index(index: Any) -> dict[str, Any]:
    return {**_saved_values(index), "names": list(map(_saved_label, index.names))}


def loaded_index(saved: Mapping[str, Any]) -> "pd.Index[Any]":
    return _loaded_values(saved).set_names(list(map(_loaded_label, saved["names"])))


def _saved_values(index: Any) -> dict[str, Any]:
    import pandas as pd

    values: Any = index
    if isinstance(index, pd.RangeIndex):
        return {"range": (index.start, index.stop, index.step)}
    if isinstance(index, pd.MultiIndex):
        return {"levels": list(map(_saved_values, index.levels)), "codes": list(map(np.asarray, index.codes))}
    if isinstance(index, pd.CategoricalIndex):
        return {
            "categories": _saved_values(values.categories),
            "codes": values.codes,
            "ordered": values.ordered,
        }
    if isinstance(index, pd.IntervalIndex):
        return {
            "left": _saved_values(index.left),
            "right": _saved_values(index.right),
            "closed": index.closed,
        }
    if isinstance(index, pd.PeriodIndex):
        return {"periods": values.asi8, "freq": index.freqstr}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        zone = getattr(index, "tz", None)
        dtype = f"{index.dtype.kind}8[{values.unit}]"
        return {"ticks": values.asi8, "dtype": dtype, "zone": zone and _zone_name(zone)}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return {"numbers": index.to_numpy()}
    return {"labels": list(map(_saved_label, index.tolist())), "dtype": str(index.dtype)}


def _loaded_values(saved: Mapping[str, Any]) -> Any:
    import pandas as pd

    match saved:
        case {"range": ends}:
            return pd.RangeIndex(*ends)
        case {"levels": levels, "codes": codes}:
            return pd.MultiIndex(list(map(_loaded_values, levels)), codes)
        case {"categories": categories, "codes": codes, "ordered": ordered}:
            return pd.CategoricalIndex(pd.Categorical.from_codes(codes, _loaded_values(categories), ordered))
        case {"left": left, "right": right, "closed": closed}:
            return pd.IntervalIndex.from_arrays(_loaded_values(left), _loaded_values(right), closed)
        case {"periods": periods, "freq": freq}:
            return pd.PeriodIndex.from_ordinals(periods, freq=freq)
        case {"ticks": ticks, "dtype": dtype, "zone": zone}:
            times: Any = pd.Index(ticks.view(dtype))
            return times.tz_localize("UTC").tz_convert(zone) if zone else times
        case {"numbers": numbers}:
            return pd.Index(numbers)
    labels = pd.Index(list(map(_loaded_label, saved["labels"])), dtype=object, tupleize_cols=False)
    try:
        return labels.astype(saved["dtype"])
    except (TypeError, ValueError, ImportError, NotImplementedError):
        return labels  # the type is of a library that this machine lacks, or has no name that pandas reads


def _zone_name(zone: dt.tzinfo) -> str:
    """The instants are kept in any case."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    return str(dt.timezone(zone.utcoffset(None) or dt.timedelta()))


def _saved_label(label: Any) -> Any:
    """An object of an unknown class is kept as its text."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if label is None or isinstance(label, str | int):
        return label
    import pandas as pd

    if isinstance(label, tuple):
        return tuple(map(_saved_label, label))
    if isinstance(label, float):
        return label if np.isfinite(label) else {"float": str(label)}
    if label is pd.NA or label is pd.NaT:
        return None
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, dt.timedelta | pd.Period | pd.Interval):
        return {"index": _saved_values(pd.Index([label]))}
    return next(({kind.__name__: str(label)} for kind in _READERS if isinstance(label, kind)), str(label))


def _loaded_label(saved: Any) -> Any:
    match saved:
        case tuple():
            return tuple(map(_loaded_label, saved))
        case {"float": text}:
            return float(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"index": values}:
            return _loaded_values(values)[0]
        case dict():
            return next(
                read(saved[kind.__name__]) for kind, read in _READERS.items() if kind.__name__ in saved
            )
    return saved

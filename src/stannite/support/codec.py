"""How saved fits and checkpoints hold nested values: as JSON, with the numeric arrays set aside.

A schema has the names under which a class's fields are stored, which stay when the class or its fields are renamed.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.support.errors import DataError

FORMAT: Final = 2

Arrays = dict[str, NDArray[Any]]

_SMALLEST_SPARSE: Final = 2**12


def require_readable(name: str, found: int) -> None:
    if found > FORMAT:
        message = f"{name!r} has format {found}, and this version reads formats up to {FORMAT}."
        raise DataError(message, hint="Upgrade stannite.")


def packed(value: Any, arrays: Arrays) -> Any:
    """What JSON can hold. Each array is put in `arrays`, and containers are tagged with their kind."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return _packed_array(value, arrays)
    if isinstance(value, np.ndarray | np.generic):
        return packed(value.tolist(), arrays)
    if isinstance(value, Mapping):
        return {"dict": {key: packed(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [packed(item, arrays) for item in value]}
    if all(hasattr(value, name) for name in ("index", "columns", "to_numpy")):
        labels = {axis: list(map(str, getattr(value, axis))) for axis in ("index", "columns")}
        return {"frame": packed(value.to_numpy(), arrays), **labels}
    return packed(value.toarray() if hasattr(value, "toarray") else np.asarray(value, np.float64), arrays)


def _packed_array(value: NDArray[Any], arrays: Arrays) -> dict[str, Any]:
    """The columns of a factor with many levels are nearly all zeros, which are left out."""
    is_large = value.dtype == np.float64 and value.size >= _SMALLEST_SPARSE
    if is_large and np.count_nonzero(bits := value.view(np.uint64)) < value.size // 4:
        places = np.nonzero(bits)
        return {"sparse": packed((places, value[places]), arrays), "shape": value.shape}
    arrays[name := f"array_{len(arrays)}"] = value.ravel()
    return {"array": name, "dtype": value.dtype.str, "shape": value.shape}


def unpacked(saved: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    match saved:
        case {"array": name, "dtype": dtype, "shape": shape}:
            return np.asarray(arrays[name]).astype(dtype, copy=False).reshape(shape)
        case {"sparse": entries, "shape": shape}:
            array, (places, values) = np.zeros(shape), unpacked(entries, arrays)
            array[places] = values
            return array
        case {"dict": items}:
            return {key: unpacked(item, arrays) for key, item in items.items()}
        case {"list": items}:
            return [unpacked(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(unpacked(item, arrays) for item in items)
        case {"frame": values, "index": index, "columns": columns}:
            import pandas as pd

            return pd.DataFrame(unpacked(values, arrays), index, columns)
    return saved


def are_same(first: Any, second: Any) -> bool:
    """As they would be saved, but that a list equals a tuple and a whole number its real."""
    if all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in (first, second)):
        return np.array_equal(first, second, equal_nan=True)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(are_same(first[name], second[name]) for name in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(are_same, first, second))
    if all(isinstance(each, float) and math.isnan(each) for each in (first, second)):
        return True
    old: Arrays = {}
    new: Arrays = {}
    return bool(packed(first, old) == packed(second, new)) and (not old or are_same(old, new))


class Schema(NamedTuple):
    """Turns an object into values that the codec takes, and back."""

    saved: Callable[[Any], Any]
    loaded: Callable[[Any], Any]


PLAIN = Schema(lambda value: value, lambda saved: saved)

#: For each class, the attribute behind each stored name. `tests/released/schemas.txt` pins the names.
RECORDS: dict[type, dict[str, str]] = {}


def record(kind: type, names: str, **parts: Schema) -> Schema:
    """`names` are the stored ones, written `stored=attribute` where they differ. `parts` go by stored name.

    A stored field that is no longer named is passed over, and one that an earlier file lacks takes its default.
    """
    fields = RECORDS[kind] = {name.partition("=")[0]: name.rpartition("=")[2] for name in names.split()}

    def saved(value: Any) -> dict[str, Any] | None:
        if value is None:
            return None
        return {name: parts.get(name, PLAIN).saved(getattr(value, field)) for name, field in fields.items()}

    def loaded(stored: dict[str, Any] | None) -> Any:
        if stored is None:
            return None
        known = fields.keys() & stored.keys()
        return kind(**{fields[name]: parts.get(name, PLAIN).loaded(stored[name]) for name in known})

    return Schema(saved, loaded)


def many(schema: Schema, container: Callable[[Iterable[Any]], Any] = tuple) -> Schema:
    return Schema(
        lambda values: list(map(schema.saved, values)), lambda saved: container(map(schema.loaded, saved))
    )

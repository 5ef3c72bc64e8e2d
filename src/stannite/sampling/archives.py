"""A checkpoint's files: nested values as JSON and plain arrays in NumPy's zip format, replaced at a stroke."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.results.files import replacing, retrying
from stannite.sampling.stores import writing

FORMAT: Final = 1

_ARRAY: Final = "$array"
_SMALL: Final = "small"
_SMALL_BYTES: Final = 2**16  # such arrays share one entry, since each entry costs a tenth of a millisecond


def _split(value: Any) -> dict[str, NDArray[Any]]:
    """The entries: JSON, and the arrays that it refers to. Tuples become lists."""
    entries: dict[str, NDArray[Any]] = {}
    small = bytearray()

    def set_aside(array: NDArray[Any] | np.generic) -> Any:
        if isinstance(array, np.generic):
            return array.item()
        if array.nbytes > _SMALL_BYTES:
            entries[name := f"array_{len(entries)}"] = array
            return {_ARRAY: name}
        place = {_ARRAY: _SMALL, "offset": len(small), "dtype": array.dtype.str, "shape": array.shape}
        small.extend(array.tobytes())
        return place

    text = json.dumps(value, default=set_aside).encode()
    return entries | {"manifest": np.frombuffer(text, np.uint8), _SMALL: np.frombuffer(small, np.uint8)}


def _joined(entries: Mapping[str, NDArray[Any]]) -> Any:
    small = entries[_SMALL]

    def put_back(each: dict[str, Any]) -> Any:
        if each.get(_ARRAY) == _SMALL:
            values = np.frombuffer(small, each["dtype"], math.prod(each["shape"]), each["offset"])
            return values.reshape(each["shape"]).copy()
        return entries[each[_ARRAY]] if _ARRAY in each else each

    return json.loads(entries["manifest"].tobytes(), object_hook=put_back)


class DamagedError(DataError):
    """A file is not as it was written."""


def write_archive(path: Path, value: Any, *, synced: bool = True) -> None:
    """Only one that is `synced` is sure to outlive a power cut."""
    arrays = _split({"format": FORMAT, "value": value})
    with replacing(path, synced=synced) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    if synced and os.name == "posix":  # there a new name lasts only once its folder is on the disk
        with writing(path.parent):
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def read_archive(path: Path) -> Any:
    try:
        with retrying(lambda: path.open("rb")) as file, np.load(file, allow_pickle=False) as arrays:
            manifest = _joined(arrays)
        if (found := manifest["format"]) != FORMAT:
            message = f"{str(path)!r} has format {found}, and this version reads format {FORMAT}."
            raise DataError(message, hint="Upgrade stannite.")
        return manifest["value"]
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, EOFError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise damaged(path) from error


def damaged(path: Path) -> DamagedError:
    return DamagedError(
        f"{str(path)!r} is damaged.", hint="Restore a copy of the whole checkpoint, or delete it."
    )


def are_same(first: Any, second: Any) -> bool:
    """As they would be saved."""
    if any(are_arrays := [isinstance(each, np.ndarray) for each in (first, second)]):
        return all(are_arrays) and np.array_equal(first, second, equal_nan=True)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(are_same(first[name], second[name]) for name in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(are_same, first, second))
    return bool(first == second or (first != first and second != second))

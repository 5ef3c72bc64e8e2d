"""A checkpoint's files: nested values as JSON and plain arrays in NumPy's zip format, replaced at a stroke."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.results.files import temporary_beside

FORMAT: Final = 1

_ARRAY: Final = "$array"


def _split(value: Any) -> tuple[str, dict[str, NDArray[Any]]]:
    """JSON, and the arrays that it refers to. Tuples become lists."""
    arrays: dict[str, NDArray[Any]] = {}

    def set_aside(array: NDArray[Any] | np.generic) -> Any:
        if isinstance(array, np.generic):
            return array.item()
        arrays[name := f"array_{len(arrays)}"] = array
        return {_ARRAY: name}

    return json.dumps(value, default=set_aside), arrays


class DamagedError(DataError):
    """A file is not as it was written."""


def write_archive(path: Path, value: Any, *, synced: bool = True) -> None:
    """Only one that is `synced` is sure to outlive a power cut."""
    text, arrays = _split({"format": FORMAT, "value": value})
    arrays["manifest"] = np.frombuffer(text.encode(), np.uint8)
    with temporary_beside(path) as (temporary, destination):
        with temporary.open("r+b") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
            if synced:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(destination)
        if synced and os.name == "posix":  # there a new name lasts only once its folder is on the disk
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def read_archive(path: Path) -> Any:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            manifest = json.loads(
                arrays["manifest"].tobytes(),
                object_hook=lambda each: arrays[each[_ARRAY]] if _ARRAY in each else each,
            )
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
    (text, ours), (other, theirs) = _split(first), _split(second)
    return text == other and all(np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours)

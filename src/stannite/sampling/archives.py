"""A checkpoint's files: nested values as JSON and plain arrays in NumPy's zip format, replaced at a stroke."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, Final

import numpy as np

from stannite.errors import DataError
from stannite.results.files import replacing, retrying
from stannite.sampling.stores import writing
from stannite.support.codec import FORMAT, Arrays, packed, require_readable, unpacked
from stannite.support.migration import archive_from_format_1

_SMALL_BYTES: Final = 2**16  # such arrays share one entry, since each entry costs a tenth of a millisecond


def _entries(value: Any) -> Arrays:
    arrays: Arrays = {}
    saved, places, small = packed(value, arrays), {}, bytearray()
    for name in [name for name, array in arrays.items() if array.nbytes <= _SMALL_BYTES]:
        places[name] = arrays[name].dtype.str, arrays[name].size, len(small)
        small.extend(arrays.pop(name).tobytes())
    text = json.dumps({"format": FORMAT, "value": saved, "small": places}).encode()
    return arrays | {"manifest": np.frombuffer(text, np.uint8), "small": np.frombuffer(small, np.uint8)}


class DamagedError(DataError):
    """A file is not as it was written."""


def write_archive(path: Path, value: Any, *, synced: bool = True) -> None:
    """Only one that is `synced` is sure to outlive a power cut."""
    with replacing(path, synced=synced) as file:
        np.savez(file, **_entries(value))  # type: ignore[arg-type]
    if synced and os.name == "posix":  # there a new name lasts only once its folder is on the disk
        with writing(path.parent):
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def read_archive(path: Path) -> Any:
    try:
        with retrying(lambda: path.open("rb")) as file, np.load(file, allow_pickle=False) as archive:
            entries = dict(archive)
        manifest = json.loads(entries["manifest"].tobytes())
        require_readable(str(path), manifest["format"])
        if manifest["format"] == 1:
            return archive_from_format_1(entries)
        small = {name: np.frombuffer(entries["small"], *at).copy() for name, at in manifest["small"].items()}
        return unpacked(manifest["value"], entries | small)
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, EOFError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise damaged(path) from error


def damaged(path: Path) -> DamagedError:
    return DamagedError(
        f"{str(path)!r} is damaged.", hint="Restore a copy of the whole checkpoint, or delete it."
    )

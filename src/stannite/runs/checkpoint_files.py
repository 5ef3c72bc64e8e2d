"""The files of a checkpoint, and how they are read. Its archives are JSON and plain arrays in NumPy's zip format.

`call.npz` is written once. Draws are only added to their file, so a save costs no more as they grow. `chains.npz`
says how many of them count, and replacing it is the one step that makes a save. A short call does not wait for the
disk: it leaves `chains.npz` alone and writes `latest.npz`, which counts only if it proves whole.
"""

import json
import os
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from stannite.results.contents import Attachment
from stannite.results.files import FilePath, checksum_of, local_path, replacing, retrying
from stannite.runs.options import RunSpec
from stannite.runs.records import Layout, Record
from stannite.runs.schemas import ATTACHMENT_SCHEMA, LAYOUT_SCHEMA, RECORD_SCHEMA, SPEC_SCHEMA
from stannite.runs.stores import Shape, bytes_of, writing
from stannite.support.codec import FORMAT, Arrays, packed, require_readable, unpacked
from stannite.support.errors import DataError, warn
from stannite.support.migration import archive_from_format_1

CALL: Final = "call.npz"
CHAINS: Final = "chains.npz"
LOCK: Final = "lock"
LATEST: Final = "latest.npz"

_PASSING: Final = re.compile(r"draws-\d+\.bin|\.stannite-[0-9a-f]+\.tmp")
_SMALL_BYTES: Final = 2**16  # such arrays share one entry, since each entry costs a tenth of a millisecond


class Saved(NamedTuple):
    """Records and checksums are by a chain's place in the fit. A checksum is the CRC-32 of the draws that count."""

    spec: RunSpec
    layout: Layout
    attachment: Attachment | None  # of whatever wrote the program
    records: Mapping[int, Record] = {}
    checksums: Mapping[int, int] = {}

    @property
    def shape(self) -> Shape:
        return self.spec.settings.chains, self.spec.settings.kept, self.layout.width

    @property
    def draws_file(self) -> str:
        return f"draws-{self.spec.settings.kept}.bin"


def is_passing(path: Path) -> bool:
    """What a killed run, or a shorter one, may have left behind."""
    return bool(_PASSING.fullmatch(path.name))


def require_ours(folder: Path) -> None:
    if folder.exists() and not (folder / CALL).is_file():
        is_unused = folder.is_dir() and all(
            each.name == LOCK or is_passing(each) for each in folder.iterdir()
        )
        if not is_unused:
            message = f"{str(folder)!r} exists, and is not a checkpoint."
            raise DataError(message, hint="Name a new folder, or an empty one.")


def existing_checkpoint(checkpoint: FilePath) -> Path:
    folder = local_path(checkpoint)
    if not (folder / CALL).is_file():
        hint = "Give the folder that `checkpoint=` or `--checkpoint` named."
        raise DataError(f"There is no checkpoint in {str(checkpoint)!r}.", hint=hint)
    return folder


def read_folder(folder: Path) -> Saved | None:
    if not (folder / CALL).is_file():
        return None
    stored = read_archive(folder / CALL)
    try:
        spec, attachment = SPEC_SCHEMA.loaded(stored["call"]), ATTACHMENT_SCHEMA.loaded(stored["attachment"])
        attachment = attachment and attachment._replace(standata=spec.data)
        begun = Saved(spec, LAYOUT_SCHEMA.loaded(stored["layout"]), attachment)
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(folder / CALL) from error
    if (folder / LATEST).exists():
        try:
            return _with_chains(begun, folder / LATEST)
        except DamagedError as error:
            warn(f"{error.message} The last few seconds of its run are lost, and the rest is used.")
        except DataError:
            if (folder / LATEST).exists():  # or else the run has just made a later save
                raise
    return _with_chains(begun, folder / CHAINS) if (folder / CHAINS).exists() else begun


def _with_chains(begun: Saved, path: Path) -> Saved:
    state = read_archive(path)
    try:
        settings = replace(begun.spec.settings, iter_sampling=state["iter_sampling"])
        saved = begun._replace(
            spec=replace(begun.spec, settings=settings),
            records={each["place"]: RECORD_SCHEMA.loaded(each) for each in state["chains"]},
            checksums={each["place"]: each["checksum"] for each in state["chains"]},
        )
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(path) from error
    _verify_draws(saved, path.with_name(saved.draws_file))
    return saved


def _verify_draws(saved: Saved, path: Path) -> None:
    _, room, width = saved.shape
    if not path.is_file() or path.stat().st_size != bytes_of(saved.shape):
        raise damaged(path)
    try:
        with path.open("rb") as file:
            for member, record in saved.records.items():
                length = bytes_of((1, record.snapshot.delivered, width))
                if checksum_of(file, bytes_of((member, room, width)), length) != saved.checksums[member]:
                    raise damaged(path)
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None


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

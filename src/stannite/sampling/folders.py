"""The files of a checkpoint, and how they are read.

`call.npz` is written once. Draws are only added to their file, so a save costs no more as they grow. `chains.npz`
says how many of them count, and replacing it is the one step that makes a save. A short call does not wait for the
disk: it leaves `chains.npz` alone and writes `latest.npz`, which counts only if it proves whole.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Final, NamedTuple

from stannite.errors import DataError
from stannite.results.contents import Attachment
from stannite.results.files import checksum_of
from stannite.sampling.archives import DamagedError, damaged, read_archive
from stannite.sampling.calls import Call
from stannite.sampling.layouts import Layout
from stannite.sampling.locks import LOCK
from stannite.sampling.records import Record
from stannite.sampling.saved_forms import ATTACHMENT_SCHEMA, CALL_SCHEMA, LAYOUT_SCHEMA, RECORD_SCHEMA
from stannite.sampling.stores import Shape, bytes_of
from stannite.support.notices import warn

CALL: Final = "call.npz"
CHAINS: Final = "chains.npz"
LATEST: Final = "latest.npz"

_PASSING: Final = re.compile(r"draws-\d+\.bin|\.stannite-[0-9a-f]+\.tmp")


class Saved(NamedTuple):
    """Records and checksums are by a chain's place in the fit. A checksum is the CRC-32 of the draws that count."""

    call: Call
    layout: Layout
    attachment: Attachment | None  # of whatever wrote the program
    records: Mapping[int, Record] = {}
    checksums: Mapping[int, int] = {}

    @property
    def shape(self) -> Shape:
        return self.call.settings.chains, self.call.settings.kept, self.layout.width

    @property
    def draws_file(self) -> str:
        return f"draws-{self.call.settings.kept}.bin"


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


def read_folder(folder: Path) -> Saved | None:
    if not (folder / CALL).is_file():
        return None
    stored = read_archive(folder / CALL)
    try:
        call, attachment = CALL_SCHEMA.loaded(stored["call"]), ATTACHMENT_SCHEMA.loaded(stored["attachment"])
        attachment = attachment and attachment._replace(standata=call.data)
        begun = Saved(call, LAYOUT_SCHEMA.loaded(stored["layout"]), attachment)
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
        settings = replace(begun.call.settings, iter_sampling=state["iter_sampling"])
        saved = begun._replace(
            call=replace(begun.call, settings=settings),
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

"""Paths that users give, and files that are replaced atomically."""

import itertools
import os
import secrets
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Final, TypeVar

from stannite.support.errors import DataError, warn

FilePath = str | os.PathLike[str]
T = TypeVar("T")

_PAUSES: Final = (0.01, 0.03, 0.1, 0.3, 1.0, 1.0, 1.0, 1.0)  # seconds
_PIECE_BYTES: Final = 2**22


class FileInUseError(DataError):
    """Another program keeps a file open, so it cannot be replaced for now."""


def local_path(path: FilePath) -> Path:
    """An absolute path is never taken for a web address."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected the path of a file, not {type(path).__name__}.")
    return Path(path).expanduser().resolve()


def retrying(action: Callable[[], T]) -> T:
    """Windows refuses to replace or delete a file that is open, and to open one that is being replaced."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


@contextmanager
def replacing(path: FilePath, *, synced: bool = True, keep_replaced: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. What was there may be kept beside it.

    Only a file that is `synced` is sure to outlive a power cut.
    """
    with _temporary_beside(path) as (temporary, destination):
        with temporary.open("r+b") as file:
            yield file
            if synced:
                file.flush()
                os.fsync(file.fileno())
        backup = None
        try:
            if keep_replaced and destination.exists():
                unused = unused_path(destination.parent, f"{destination.stem}.replaced", destination.suffix)
                backup = retrying(lambda: destination.rename(unused))
            retrying(lambda: temporary.replace(destination))
        except PermissionError as error:
            hint = "Close any program that has it open."
            raise FileInUseError(
                f"Cannot replace {os.fspath(path)!r}: {error.strerror}.", hint=hint
            ) from None
        finally:
            if backup and not destination.exists():
                backup.rename(destination)
    if backup:
        warn(f"The earlier {destination.name!r} is kept as {str(backup)!r}.")


@contextmanager
def _temporary_beside(path: FilePath) -> Iterator[tuple[Path, Path]]:
    destination = local_path(path)
    temporary = destination.parent / f".stannite-{secrets.token_hex(8)}.tmp"
    try:
        if destination.exists() and not destination.is_file():
            raise DataError(f"Cannot write {os.fspath(path)!r}: it exists, and is not a regular file.")
        temporary.touch(exist_ok=False)
        yield temporary, destination
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise DataError(f"Cannot write {os.fspath(path)!r}: {reason}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def require_writable(path: FilePath) -> None:
    """Fail now, rather than after a long run, if no file could be written here."""
    with _temporary_beside(path) as (temporary, _):
        temporary.write_bytes(b"\0")  # a full disk still takes an empty file


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """The first of `stem-1`, `stem-2` and so on that does not exist."""
    paths = (folder / f"{stem}-{number}{suffix}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def checksum_of(file: IO[bytes], start: int, length: int) -> int:
    """The CRC-32 of a part of a file."""
    file.seek(start)
    checksum = 0
    for left in range(length, 0, -_PIECE_BYTES):
        checksum = zlib.crc32(file.read(min(left, _PIECE_BYTES)), checksum)
    return checksum

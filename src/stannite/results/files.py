"""Paths that users give, and files that are replaced at a stroke."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stannite.errors import DataError

FilePath = str | os.PathLike[str]


def local_path(path: FilePath) -> Path:
    """An absolute path is never taken for a web address."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected the path of a file, not {type(path).__name__}.")
    return Path(path).expanduser().resolve()


@contextmanager
def temporary_beside(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """An empty file that can be renamed to the destination at a stroke, and is gone afterwards."""
    destination = local_path(path)
    temporary = destination.parent / f".stannite-{secrets.token_hex(8)}.tmp"
    try:
        if destination.exists() and not destination.is_file():
            raise DataError(f"Cannot write {os.fspath(path)!r}: it exists, and is not a regular file.")
        temporary.touch(exist_ok=False)
        yield temporary, destination
    except (OSError, RuntimeError) as error:
        # HDF5 reports some failed writes as a RuntimeError, and buries the cause of others in a long text.
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise DataError(f"Cannot write {os.fspath(path)!r}: {reason}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def require_writable(path: FilePath) -> None:
    """Fail now, rather than after a long run, if no file could be written here."""
    with temporary_beside(path):
        pass

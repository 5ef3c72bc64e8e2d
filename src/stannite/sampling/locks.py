"""Keeps a folder for one run at a time. The system lets go of it when the process dies."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from stannite.errors import SamplingError
from stannite.sampling.stores import writing

LOCK: Final = "lock"

# The system's lock belongs to the whole process, so it keeps no thread out.
_holders: Final[dict[Path, Any]] = {}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """It makes the folder if need be."""
    from fasteners import InterProcessLock

    lock = InterProcessLock(folder / LOCK)
    in_use = SamplingError(
        f"The checkpoint {str(folder)!r} is in use by another run.",
        hint="Wait for that to end, or name another folder. `stannite.load` gives its draws so far.",
    )
    with ExitStack() as stack:
        if _holders.setdefault(folder, lock) is not lock:
            raise in_use
        stack.callback(_holders.pop, folder)
        with writing(folder), suppress(threading.ThreadError):  # some clusters' file systems have no locks
            if not lock.acquire(blocking=False):
                lock.lockfile.close()
                raise in_use
            stack.callback(lock.release)
        yield

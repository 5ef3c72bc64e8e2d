"""Saves a run to its folder as it goes. The disk is waited for on a thread of its own."""

import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from stannite.results.files import FileInUseError, replacing, retrying
from stannite.runs.checkpoint_files import (
    ATTACHMENT_SCHEMA,
    CALL,
    CHAINS,
    LATEST,
    LAYOUT_SCHEMA,
    LOCK,
    RECORD_SCHEMA,
    SPEC_SCHEMA,
    Saved,
    damaged,
    is_passing,
    read_folder,
    require_ours,
    write_archive,
)
from stannite.runs.records import Progress, Record
from stannite.runs.stores import (
    FileStore,
    MemoryStore,
    Store,
    WriteError,
    as_bytes,
    bytes_of,
    is_worth_mapping,
    require_space,
    writing,
)
from stannite.support.arrays import Floats
from stannite.support.codec import are_same
from stannite.support.errors import DataError, SamplingError, warn

SHORTEST_INTERVAL: float = 10.0
_WORK_FOR_A_SAVE: Final = 200.0  # times as long as the last one took

# The system's lock belongs to the whole process, so it keeps no thread out.
_holders: Final[dict[Path, Any]] = {}


@contextmanager
def opened(folder: Path) -> Iterator["Checkpoint"]:
    require_ours(folder)
    # The writer ends first, since a save under way needs the files and the lock.
    with locked(folder), ExitStack() as files, ThreadPoolExecutor(1, "stannite-checkpoint") as writer:
        yield Checkpoint(folder, files, writer)


class Checkpoint:
    def __init__(self, folder: Path, files: ExitStack, writer: Executor) -> None:
        """Reads what is there, and changes nothing. `writer` does one thing at a time."""
        self.folder, self._closing, self._writer = folder, files, writer
        self._copy: MemoryStore | None = None
        self.found = read_folder(folder)
        self.interval = SHORTEST_INTERVAL
        # For each chain: its last good record with the checksum then, and the draws written with theirs.
        self._noted: dict[int, tuple[Record, int]] = {}
        self._written: dict[int, tuple[int, int]] = {}
        if found := self.found:
            for member, record in found.records.items():
                self._noted[member] = record, found.checksums[member]
                self._written[member] = record.snapshot.delivered, found.checksums[member]
        self._noting = threading.Lock()
        self._is_saved = True
        self._began = self._saved_at = time.monotonic()
        self._pending: list[Future[None]] = []

    def begin(self, run: Saved, *, mapped: bool) -> Store:
        """The store has the draws so far, and room for the rest. Draws reach it through `write`."""
        self._run, found = run, self.found if self.found and self.found.records else None
        if not found:
            for name in (LATEST, CHAINS, CALL):
                self._delete(name)
            self._file = self._create()
        elif not are_same(found.layout, run.layout):
            raise damaged(self.folder)
        elif found.shape == run.shape:
            self._file = self._open(run)
        else:
            self._lengthen(found)
        self._sweep()
        if not found:
            self._in_background(self._write_call)
        if not (mapped or is_worth_mapping(run.shape)):
            self._copy = self._file.in_memory(found.records if found else {})
        return self._copy or self._file

    def _open(self, run: Saved) -> FileStore:
        with writing(self.folder):
            file = (self.folder / run.draws_file).open("r+b", buffering=0)
        return self._closing.enter_context(closing(FileStore(file, self.folder, run.shape)))

    def _create(self) -> FileStore:
        path = self.folder / self._run.draws_file
        require_space(self.folder, self._run.shape)
        self._delete(path.name)
        with replacing(path, synced=False) as file:
            file.truncate(bytes_of(self._run.shape))
        return self._open(self._run)

    def _delete(self, name: str) -> None:
        with writing(self.folder):
            try:
                retrying(lambda: (self.folder / name).unlink(missing_ok=True))
            except PermissionError as error:
                raise FileInUseError(
                    f"Cannot delete {str(self.folder / name)!r}: {error.strerror}."
                ) from None

    def _lengthen(self, found: Saved) -> None:
        with closing(self._open(found)) as earlier:
            self._file = self._create()
            for member, record in found.records.items():
                self._file.fill(member, earlier.whole()[member, : record.snapshot.delivered])
        self._write_chains(self._noted)

    def _sweep(self) -> None:
        for path in filter(is_passing, list(self.folder.iterdir())):
            if path.name != self._run.draws_file:
                with suppress(OSError):  # on Windows, an earlier fit may still map it
                    path.unlink()

    def write(self, member: int, first: int, rows: Floats) -> None:
        """Each chain's draws come in order, on any thread, unless it has started again."""
        count, checksum = self._written.get(member, (0, 0))
        if first < count:
            self._disown_draws(member)
            checksum = 0
        self._file.write(member, first, rows)
        if self._copy:
            self._copy.write(member, first, rows)
        self._written[member] = first + len(rows), zlib.crc32(as_bytes(rows), checksum)

    def _disown_draws(self, member: int) -> None:
        """No save may count draws that are about to be overwritten."""
        with self._noting:
            if member in self._noted and self._noted[member][0].snapshot.delivered:
                del self._noted[member]
            saving = self._writer.submit(self._write_chains, dict(self._noted))
        try:
            saving.result()
        except DataError as error:
            raise WriteError(error) from None

    def note(self, progress: Progress) -> None:
        """Between two time slices of these chains. One that has failed keeps its last good record."""
        with self._noting:
            for member, record in progress.records.items():
                if member not in progress.failures:
                    self._noted[member] = record, self._written[member][1] if record.snapshot.delivered else 0
        self._is_saved = False

    def save_if_due(self) -> None:
        """In the background, while the chains run on."""
        if all(each.done() for each in self._pending):
            self._wait()
            if not self._is_saved and time.monotonic() > self._saved_at + self.interval / 2:
                self._is_saved, self._saved_at = True, time.monotonic()
                with self._noting:
                    self._in_background(self._write_chains, dict(self._noted))

    def save(self) -> None:
        """A power cut costs any run up to one interval, so a call as short as that need not wait for the disk."""
        self._wait()
        if not self._is_saved:
            try:
                self._write_chains(self._noted, synced=time.monotonic() > self._began + SHORTEST_INTERVAL)
            except FileInUseError as error:
                warn(f"{error.message} The checkpoint stays as it was at its last save.")

    def _wait(self) -> None:
        """For what is being written, whose error this raises."""
        while self._pending:
            try:
                self._pending.pop().result()
            except FileInUseError:  # a reader holds the last save, so the next one makes up for this
                self._is_saved = False

    def _in_background(self, write: Callable[..., None], *arguments: Any) -> None:
        self._pending.append(self._writer.submit(write, *arguments))

    def _write_call(self) -> None:
        spec, layout, attachment, *_ = self._run
        stored = {"call": SPEC_SCHEMA.saved(spec), "layout": LAYOUT_SCHEMA.saved(layout)}
        write_archive(self.folder / CALL, stored | {"attachment": ATTACHMENT_SCHEMA.saved(attachment)})

    def _write_chains(self, noted: dict[int, tuple[Record, int]], *, synced: bool = True) -> None:
        if synced:
            self._file.sync()
        start = time.perf_counter()
        chains = [
            {"place": member, "checksum": checksum, **RECORD_SCHEMA.saved(record)}
            for member, (record, checksum) in noted.items()
        ]
        state = {"iter_sampling": self._run.spec.settings.iter_sampling, "chains": chains}
        write_archive(self.folder / (CHAINS if synced else LATEST), state, synced=synced)
        if synced:
            self._delete(LATEST)
        self.interval = max(SHORTEST_INTERVAL, _WORK_FOR_A_SAVE * (time.perf_counter() - start))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a folder, which it makes if need be, for one run. The system lets go of it when the process dies."""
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

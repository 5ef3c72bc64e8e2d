"""Where draws go as they are made: a table of (chains, draws, values), in memory or in a file."""

import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stannite.backends import memory
from stannite.runs.records import Record
from stannite.runtime.transforms import as_integers
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, SamplingError

Shape: TypeAlias = tuple[int, int, int]
# Takes a chain's place in the fit, the number of a draw, and rows from there: each `Statistic`, then the variables.
Write: TypeAlias = Callable[[int, int, Floats], None]

_REAL: Final = np.dtype("<f8")
_SHARE_OF_MEMORY: Final = 0.5  # of what is free: integers and summaries need some too
SURELY_FITS: Final = 2**24  # bytes: to ask the system takes longer than a small fit can spare
_LARGEST_COPY: Final = 2**26  # bytes: of a checkpoint's draws, up to which a fit has a copy of its own
_PIECE_REALS: Final = 2**20
FEWER_DRAWS: Final = (
    "Look for a size that is far larger than was meant, or keep fewer variables, or fewer draws with `thin`."
)


class WriteError(Exception):
    """Carries an error in storing draws past the handlers that blame a chain."""


def bytes_of(shape: Shape) -> int:
    return _REAL.itemsize * math.prod(shape)


def fits_in_memory(shape: Shape) -> bool:
    return bytes_of(shape) <= SURELY_FITS or bytes_of(shape) <= _SHARE_OF_MEMORY * memory.free_bytes()


def is_worth_mapping(shape: Shape) -> bool:
    return bytes_of(shape) > _LARGEST_COPY


def as_bytes(rows: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).ravel().view(np.uint8).data


def require_space(folder: Path, shape: Shape) -> None:
    with writing(folder):
        free = shutil.disk_usage(folder).free
    if (needed := bytes_of(shape)) > free:
        beyond = "" if fits_in_memory(shape) else ", which is more memory than there is"
        raise SamplingError(
            f"The draws would take {needed / 1e9:,.1f} GB for {shape[2]:,} values in each{beyond}, "
            f"and {str(folder)!r} has {free / 1e9:,.1f} GB free.",
            hint=FEWER_DRAWS,
        )


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot write draws in {str(folder)!r}: {error.strerror or error}.") from None


class MemoryStore:
    def __init__(self, shape: Shape) -> None:
        self._table = np.empty(shape)

    def write(self, chain: int, first: int, rows: Floats) -> None:
        self._table[chain, first : first + len(rows)] = rows

    def table(self, chains: Sequence[int], draws: int) -> Floats:
        if len(chains) == len(self._table):
            return self._table[:, :draws]
        return self._table[list(chains), :draws]

    def as_integers(self, values: Floats) -> NDArray[Any]:
        return as_integers(values)


class FileStore:
    """It writes by system calls, since a write through a map kills the process when the disk is full."""

    def __init__(self, file: IO[bytes], folder: Path, shape: Shape) -> None:
        """`file` is unbuffered. Any copies of it go in `folder`."""
        self._file, self._folder, self.shape = file, folder, shape
        self._lock = threading.Lock()

    @classmethod
    def nameless(cls, folder: Path, shape: Shape) -> "FileStore":
        """The system deletes its file once no array refers to it."""
        require_space(folder, shape)
        with writing(folder), ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))
            file.truncate(bytes_of(shape))
            on_failure.pop_all()
        return cls(file, folder, shape)

    def write(self, chain: int, first: int, rows: NDArray[Any]) -> None:
        left = as_bytes(rows)
        try:
            with self._lock, writing(self._folder):
                self._file.seek(bytes_of((1, chain * self.shape[1] + first, self.shape[2])))
                while left:
                    left = left[self._file.write(left) :]
        except DataError as error:
            raise WriteError(error) from None

    def fill(self, chain: int, rows: Floats, dtype: type = np.float64) -> None:
        for piece in _pieces(rows):
            self.write(chain, piece.start, rows[piece].astype(dtype, copy=False))

    def sync(self) -> None:
        with writing(self._folder):
            os.fsync(self._file.fileno())

    def whole(self) -> Floats:
        if not math.prod(self.shape):
            return np.empty(self.shape)
        return np.asarray(np.memmap(self._file, _REAL, "r", shape=self.shape))

    def table(self, chains: Sequence[int], draws: int) -> Floats:
        whole = self.whole()[:, :draws]
        return whole if len(chains) == len(whole) else self._copy([whole[chain] for chain in chains])

    def as_integers(self, values: Floats) -> NDArray[Any]:
        if any(np.isnan(rows[piece]).any() for rows in values for piece in _pieces(rows)):
            return values
        return self._copy(list(values), np.int64).view("<i8")

    def in_memory(self, records: Mapping[int, Record]) -> MemoryStore:
        copy = MemoryStore(self.shape)
        for member, record in records.items():
            copy.write(member, 0, self.whole()[member, : record.snapshot.delivered])
        return copy

    def _copy(self, chains: Sequence[Floats], dtype: type = np.float64) -> Floats:
        draws, width = chains[0].shape
        copy = FileStore.nameless(self._folder, (len(chains), draws, width))
        try:
            for chain, rows in enumerate(chains):
                copy.fill(chain, rows, dtype)
            return copy.whole()
        finally:
            copy.close()

    def close(self) -> None:
        """Arrays that map the file stay valid."""
        self._file.close()


Store: TypeAlias = MemoryStore | FileStore


def _pieces(rows: Floats) -> Iterator[slice]:
    length = max(1, _PIECE_REALS // max(rows.shape[1], 1))
    return (slice(start, start + length) for start in range(0, len(rows), length))

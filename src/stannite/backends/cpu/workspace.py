"""The memory that one thread lends to compiled code, and the workers that help that thread."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, Final

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stannite.backends import memory
from stannite.backends.cpu.abi import Context, Pool, Trouble
from stannite.backends.cpu.system import YIELD
from stannite.backends.cpu.watchdog import Watch
from stannite.support.errors import DataError, SamplingError

# Bytes in Apple's cache line, and in the pair that Intel fetches. No two arrays share one, and no vector straddles one.
_LINE: Final = 128
_LARGE: Final = 1 << 28  # bytes
_FIRST_WORDS: Final = {Context.ARENA: 1 << 17, Context.TAPE: 1 << 14, Context.LOG: 1 << 14}
_ENDS: Final = {
    Context.ARENA: Context.ARENA_END,
    Context.TAPE: Context.TAPE_END,
    Context.LOG: Context.LOG_END,
}
_FULL: Final = {
    Trouble.ARENA_FULL: Context.ARENA,
    Trouble.TAPE_FULL: Context.TAPE,
    Trouble.LOG_FULL: Context.LOG,
}
_NO_TAPE: Final = np.empty(0)
_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


def too_large() -> DataError:
    return DataError(
        "The model needs more memory than this machine has.",
        hint="Look for a declared size that is far larger than was meant.",
    )


def aligned_zeros(length: int, dtype: DTypeLike) -> NDArray[Any]:
    """With room beyond its end, which a clamped load from an empty buffer reads."""
    size = length * np.dtype(dtype).itemsize
    # A system that overcommits grants any request, and kills the process once the memory is used.
    # Windows does not, and its figures for swap come from counters that may be switched off.
    if size > _LARGE and sys.platform != "win32" and size > memory.left_bytes():
        raise too_large()
    try:
        raw = np.zeros(size + 2 * _LINE, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise too_large() from None
    start = -raw.ctypes.data % _LINE
    return raw[start : start + size].view(dtype)


def address_of(array: NDArray[Any]) -> int:
    # NumPy may point an empty view anywhere in its base, which has the room.
    return int(array.ctypes.data)


class Workspace:
    def __init__(self, helpers: int = 0) -> None:
        words = aligned_zeros(len(Context), np.int64)
        self.words = words.data  # each call reads and writes a few, which takes an array four times as long
        self.address = address_of(words)
        self.regions: dict[Context, NDArray[np.float64]] = {}
        self.starts: dict[Context, int] = {}
        for region, length in _FIRST_WORDS.items():
            self._supply(region, length)
        self.words[Context.YIELD] = YIELD
        self.helpers = [Workspace() for _ in range(helpers)]
        self.executor = ThreadPoolExecutor(helpers, "stannite-rows") if helpers else None

    @cached_property
    def watch(self) -> Watch:
        return Watch([each.words for each in (self, *self.helpers)])

    def _used(self, region: Context) -> int:
        return (self.words[region] - self.starts[region]) // 8 if region in self.starts else 0

    def _supply(self, region: Context, length: int) -> None:
        used = self._used(region)
        larger = aligned_zeros(length, np.float64)
        if used:
            larger[:used] = self.regions[region][:used]
        self.regions[region], self.starts[region] = larger, address_of(larger)
        self.words[region] = self.starts[region] + 8 * used
        self.words[_ENDS[region]] = self.starts[region] + larger.nbytes

    def clear_tape(self) -> None:
        self.words[Context.TAPE] = self.starts[Context.TAPE]

    def take_log(self) -> list[float]:
        used = self._used(Context.LOG)
        self.words[Context.LOG] = self.starts[Context.LOG]
        return list(self.regions[Context.LOG][:used].tolist()) if used else []

    def stream_log(self) -> Iterator[float]:
        """As `take_log`, until the next call. The log of a loop that never ended may be too long for a list."""
        used = self.regions[Context.LOG][: self._used(Context.LOG)]
        self.words[Context.LOG] = self.starts[Context.LOG]
        return map(float, used)

    def run(self, function: Callable[[], int], *, keeps_log: bool = False) -> int:
        """Call compiled code, again with more memory for as long as it asks for it.

        With `keeps_log`, the function itself takes back what a failed attempt has logged.
        """
        # An earlier stage may have left values on the tape, which a failed attempt pops and then overwrites.
        used = self._used(Context.TAPE)
        taped = self.regions[Context.TAPE][:used].copy() if used else _NO_TAPE
        while True:
            logged = self._used(Context.LOG)
            with self.watch:
                status = function()
            if status >= 0:
                return status
            if status == Trouble.NO_MEMORY:
                raise too_large()
            if status == Trouble.TOO_DEEP:
                raise SamplingError(
                    "A recursive function went too deep.",
                    hint="Check that it reaches its base case, or use a loop.",
                )
            self.words[Context.TAPE] = self.starts[Context.TAPE] + taped.nbytes
            self.regions[Context.TAPE][: len(taped)] = taped
            if not keeps_log:
                self.words[Context.LOG] = self.starts[Context.LOG] + 8 * logged
            region = _FULL[Trouble(status)]
            end = Context.ARENA_NEEDED if region is Context.ARENA else _ENDS[region]
            needed = (self.words[end] - self.starts[region]) // 8
            for workspace in (self, *self.helpers):
                workspace._supply(region, needed + needed // 2 if needed > _LARGE // 8 else 2 * needed)

    @contextmanager
    def helped(self, work: int, setting: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
        """Keep the workers inside the native function at `work`, each in a `setting`, ready for this thread's tasks."""
        if not self.executor:
            yield
            return
        pool = aligned_zeros(max(Pool) + 1, np.int64)
        self.words[Context.POOL] = address_of(pool)

        def serve(helper: Workspace) -> None:
            with setting():
                _Work(work)(address_of(pool), helper.address)

        workers = []
        try:
            workers = [self.executor.submit(serve, each) for each in self.helpers]
            yield
        finally:
            pool[Pool.QUIT] = 1
            self.words[Context.POOL] = 0
            for worker in workers:
                worker.result()

"""Memory for one large result after another. The first touch of a fresh page takes longer than filling it."""

import threading
import weakref
from collections import deque
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Recycler:
    """An array's memory comes back when the last view of it is dropped."""

    def __init__(self, most_kept: int, room: int = 2) -> None:
        """It takes `room` times what is asked for. Later arrays may be longer, and untouched pages cost nothing."""
        self._room = room
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=most_kept)
        self._lock = threading.Lock()

    def empty(self, length: int, dtype: DTypeLike) -> NDArray[Any]:
        size = length * np.dtype(dtype).itemsize
        with self._lock:
            memory = self._free.popleft() if self._free else np.empty(0, np.uint8)
        if len(memory) < size:
            memory = np.empty(self._room * size, np.uint8)
        array = np.frombuffer(memory.data, dtype, length)
        weakref.finalize(array, self._free.append, memory).atexit = False
        return array


@cache
def keep_freed_memory() -> None:
    """Makes glibc keep the pages of mid-sized temporary arrays, which it would return and fault in again each time.

    Its thresholds rise to the size of the largest mapped block that was freed, up to 32 MiB. See mallopt(3).
    """
    np.empty(31 << 20, np.uint8)

"""Limits the threads of the BLAS libraries in this process."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Final, NamedTuple


class _Count(NamedTuple):
    library: Any
    threads: int


def libraries() -> list[Any]:
    """threadpoolctl's controllers of those that are loaded by now."""
    return _found(with_scipy="scipy.linalg._flapack" in sys.modules)


@cache
def _found(*, with_scipy: bool) -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _counts_for_each_thread(library: Any) -> bool:
    return bool(library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp")


def _set(counts: Iterable[_Count]) -> None:
    """From version 3.8, threadpoolctl gives OpenBLAS to the first thread that sets it, and ignores all others."""
    for library, threads in counts:
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(threads)
        release(force=True)


class _Threads:
    """A count is never raised. One that holds for the whole process is put back when its last user is done."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.original: dict[str, _Count] = {}

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        """Each thread that calls a BLAS needs a block of its own, which must follow the import of that BLAS."""
        with self.lock:
            new = [
                _Count(each, each.num_threads) for each in libraries() if each.filepath not in self.original
            ]
            own = [each for each in new if _counts_for_each_thread(each.library)]
            self.original |= {each.library.filepath: each for each in new if each not in own}
            _set(_Count(library, threads) for library, before in new if threads < before)
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                _set(own)
                if not self.users:
                    _set(self.original.values())
                    self.original.clear()


blas_limited_to: Final = _Threads()

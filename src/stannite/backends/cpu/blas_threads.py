"""Limits the threads of the BLAS libraries in this process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final


class _Threads:
    """The library's count of threads is the whole process's, so it is never raised, and is put back in the end."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.controller: Any = None
        self.limit: Any = None

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        with self.lock:
            if not self.users:
                from threadpoolctl import ThreadpoolController

                self.controller = self.controller or ThreadpoolController().select(user_api="blas")
                allowed = [library.num_threads for library in self.controller.lib_controllers]
                self.limit = self.controller.limit(limits=min([threads, *allowed]))
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limit.restore_original_limits()


blas_limited_to: Final = _Threads()

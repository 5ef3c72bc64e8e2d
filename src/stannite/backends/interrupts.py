"""Lets a caller end compiled code that runs for long, on its own thread and on those that it starts."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Final, TypeVar

Result = TypeVar("Result")

_WAIT_SECONDS: Final = 0.1
_conditions: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("conditions", default=())


class CutShortError(Exception):
    """Compiled code was left in the middle of a loop. What it was computing is undefined, and nothing else is."""


@contextmanager
def cut_short_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Compiled code asks about ten times a second, and perhaps from another thread."""
    token = _conditions.set((*_conditions.get(), condition))
    try:
        yield
    finally:
        _conditions.reset(token)


def conditions() -> tuple[Callable[[], bool], ...]:
    return _conditions.get()


@contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    """Its threads have the caller's context. An error in the block cuts them short, since leaving waits for them."""
    abandoned = threading.Event()
    with cut_short_when(abandoned.is_set):
        context = copy_context()

    def inherit() -> None:
        for variable, value in context.items():
            variable.set(value)

    with ThreadPoolExecutor(threads, name, inherit) as pool:
        try:
            yield pool
        except BaseException:
            abandoned.set()
            pool.shutdown(cancel_futures=True)
            raise


def result_of(future: Future[Result]) -> Result:
    """An unbroken wait would miss a Ctrl-C that goes to another thread, and on Windows any."""
    while not future.done():
        wait([future], _WAIT_SECONDS)
    return future.result()

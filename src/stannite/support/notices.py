"""Warnings that point at the user's own call."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from stannite.support.errors import StanniteWarning

_prefix = ContextVar("prefix", default="")


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Meanwhile, this thread's warnings say which of several things they concern."""
    token = _prefix.set(f"{subject}: ")
    try:
        yield
    finally:
        _prefix.reset(token)


def warn(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("stannite.", "functools", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(_prefix.get() + message, StanniteWarning, stacklevel=level)

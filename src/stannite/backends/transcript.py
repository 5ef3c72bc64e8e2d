"""Keeps the start and the end of what a program prints, for an error that leaves no result to hold it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import groupby
from typing import Final

from stannite.backends.sites import Message
from stannite.ir.stmt import Severity
from stannite.support.errors import StanniteError, attach_printed, with_printed

_CHARACTERS_AT_EACH_END: Final = 2000
_LINES_AT_EACH_END: Final = 10


class _Transcript:
    def __init__(self) -> None:
        self.text, self._lock = "", threading.Lock()

    def add(self, text: str) -> None:
        with self._lock:
            self.text = _ends(self.text + text)


_current: ContextVar[_Transcript | None] = ContextVar("transcript", default=None)


def _ends(text: str) -> str:
    if len(text) <= 2 * _CHARACTERS_AT_EACH_END:
        return text
    return f"{text[:_CHARACTERS_AT_EACH_END]}\n...\n{text[-_CHARACTERS_AT_EACH_END:]}"


def excerpt(printed: str) -> str:
    """The first and the last lines, without immediate repeats."""
    lines = [line for line, _ in groupby(_ends(printed).splitlines())]
    if len(lines) > 2 * _LINES_AT_EACH_END:
        lines[_LINES_AT_EACH_END:-_LINES_AT_EACH_END] = ["..."]
    return "\n".join(lines)


def transcribe(messages: Sequence[Message]) -> None:
    if messages and (transcript := _current.get()):
        transcript.add("".join(text for text, site in messages if site.severity is Severity.OUTPUT))


@contextmanager
def errors_with_printed() -> Iterator[None]:
    """An error or a Ctrl-C that leaves the block shows what was printed in it."""
    token = _current.set(transcript := _Transcript())
    try:
        yield
    except StanniteError as error:
        attach_printed(error, excerpt(transcript.text))
        raise
    except KeyboardInterrupt as interrupt:
        if transcript.text:
            interrupt.add_note(with_printed("The run was stopped.", excerpt(transcript.text)))
        raise
    finally:
        _current.reset(token)

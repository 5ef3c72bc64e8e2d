"""Shows on standard error how far the chains, or an approximation, have come."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

import numpy as np

from stannite.inference.nuts.snapshots import Tally
from stannite.inference.settings import Settings
from stannite.support.arguments import switch
from stannite.support.arrays import Floats

if TYPE_CHECKING:
    from rich.progress import Progress

_MOST_BARS: Final = 8
_QUIET_SECONDS: Final = 0.3  # a run that is over sooner is not worth the import of rich
_LOG_SECONDS: Final = 30.0

Report: TypeAlias = Callable[[Sequence[Tally]], None]
Watch: TypeAlias = Callable[[Floats], None]  # is told each batch of log densities


class _Line(NamedTuple):
    """One chain, or several together."""

    label: str
    done: int
    total: int
    phase: str
    detail: str


@contextmanager
def show_progress(settings: Settings) -> Iterator[Report]:
    """Bars in a terminal or a notebook; elsewhere a plain line now and then, as suits a log file."""
    if not settings.progress or sys.stderr is None:
        yield lambda tallies: None
        return
    in_notebook = "ipykernel" in sys.modules
    # rich redraws in a notebook only through ipywidgets.
    has_bars = find_spec("ipywidgets") is not None if in_notebook else sys.stderr.isatty()
    with closing(_Bars(settings) if has_bars else _Text(settings, redraw=in_notebook)) as display:
        yield display.report


@contextmanager
def show_gradients(label: str, wanted: bool) -> Iterator[Watch | None]:
    """For a search, which cannot tell how long it will take."""
    if not switch("progress", wanted) or sys.stderr is None:
        yield None
        return
    with closing(_Gradients(label, redraw="ipykernel" in sys.modules or sys.stderr.isatty())) as display:
        yield display.report


def _line(label: str, tallies: Sequence[Tally], settings: Settings) -> _Line:
    done = sum(tally.iteration for tally in tallies)
    slowest = min(tally.iteration for tally in tallies)
    gradients = sum(tally.gradients for tally in tallies)
    phase = "warm-up" if slowest < settings.iter_warmup else "sampling"
    divergences = sum(tally.divergences for tally in tallies)
    return _Line(
        label=label,
        done=done,
        total=settings.iterations * len(tallies),
        phase="done" if slowest == settings.iterations else phase if gradients else "waiting",
        detail=f"{divergences} divergent, {gradients / max(done, 1):.0f} steps a draw",
    )


def _overall_line(tallies: Sequence[Tally], settings: Settings) -> _Line:
    return _line("1 chain" if len(tallies) == 1 else f"{len(tallies)} chains", tallies, settings)


class _StatusLine:
    """Redrawn in place, or else written anew now and then."""

    def __init__(self, *, redraw: bool) -> None:
        self.redraw = redraw
        self.due = time.monotonic() + (_QUIET_SECONDS if redraw else _LOG_SECONDS)
        self.width = 0  # of the line that is being redrawn

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    def show(self, text: str) -> None:
        if self.redraw:
            self.width = max(self.width, len(text))
            print("\r" + text.ljust(self.width), end="", file=sys.stderr, flush=True)
        else:
            self.due = time.monotonic() + _LOG_SECONDS
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.width:
            print(file=sys.stderr)


class _Text(_StatusLine):
    def __init__(self, settings: Settings, *, redraw: bool) -> None:
        super().__init__(redraw=redraw)
        self.settings = settings

    def report(self, tallies: Sequence[Tally]) -> None:
        if self.is_due:
            line = _overall_line(tallies, self.settings)
            self.show(f"{line.label}: {line.done}/{line.total} iterations ({line.phase}), {line.detail}")


class _Gradients(_StatusLine):
    def __init__(self, label: str, *, redraw: bool) -> None:
        super().__init__(redraw=redraw)
        self.label, self.count, self.highest = label, 0, -math.inf

    def report(self, log_densities: Floats) -> None:
        self.count += len(log_densities)
        self.highest = np.fmax.reduce(log_densities, initial=self.highest)
        if self.is_due:
            self.due = time.monotonic() + _QUIET_SECONDS  # gradients may come by the thousand in a second
            self.show(f"{self.label}: {self.count:,} gradients, highest log density {self.highest:,.1f}")


class _Bars:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.due = time.monotonic() + _QUIET_SECONDS
        self.display: Progress | None = None

    def report(self, tallies: Sequence[Tally]) -> None:
        if time.monotonic() < self.due:
            return
        if len(tallies) > _MOST_BARS:
            lines = [_overall_line(tallies, self.settings)]
        else:
            chains = zip(self.settings.ids, tallies, strict=True)
            lines = [_line(f"chain {chain_id}", [tally], self.settings) for chain_id, tally in chains]
        if self.display is None:
            self.display = _open_display(lines)
        for task, line in zip(self.display.task_ids, lines, strict=True):
            self.display.update(task, completed=line.done, phase=line.phase, detail=line.detail)
        self.display.refresh()

    def close(self) -> None:
        if self.display is not None:
            self.display.stop()


def _open_display(lines: Sequence[_Line]) -> "Progress":
    from rich import console, progress

    display = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.fields[phase]:8}",
        "{task.fields[detail]}",
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,  # what a model prints belongs on standard output
    )
    for line in lines:
        display.add_task(line.label, total=line.total, phase=line.phase, detail=line.detail)
    display.start()
    return display

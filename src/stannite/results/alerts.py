"""Raises a fit's warnings. The checks behind them can take seconds, which must never cost the draws."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from stannite.results.fit import Fit, contents_of
from stannite.support.errors import warn

_is_postponed = ContextVar("is_postponed", default=False)


@contextmanager
def postponed_warnings() -> Iterator[None]:
    """For a caller that saves the fit first, and raises its warnings afterwards."""
    token = _is_postponed.set(True)
    try:
        yield
    finally:
        _is_postponed.reset(token)


def was_interrupted(fit: Fit) -> bool:
    return contents_of(fit).get("interrupted", False)


def warn_after_run(fit: Fit) -> None:
    if _is_postponed.get():
        return
    if was_interrupted(fit):
        warn_without_checks(
            fit, "Convergence has not been checked. `fit.warnings` or `print(fit)` does that."
        )
    else:
        warn_of_problems(fit)


def warn_of_problems(fit: Fit) -> None:
    try:
        messages = fit.warnings
    except KeyboardInterrupt:
        warn_without_checks(fit, "Ctrl-C stopped the checks of convergence. `fit.warnings` makes them.")
    else:
        for message in messages:
            warn(message)


def warn_without_checks(fit: Fit, remedy: str) -> None:
    for message in (*contents_of(fit).get("notes", ()), remedy):
        warn(message)

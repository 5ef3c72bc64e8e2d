"""Algorithms that ask for the log density as they go, so that several can share each launch on a device.

A search is a generator. It yields rows of points, is sent their log densities and gradients, and returns its result.
"""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from stannite.support.arrays import Floats

Evaluate: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
Result = TypeVar("Result")


class Evaluation(NamedTuple):
    """A row for each point. `lp` is -inf wherever it or the gradient is not finite."""

    lp: Floats
    gradients: Floats


Search: TypeAlias = Generator[Floats, Evaluation, Result]


def run_together(searches: Sequence[Search[Result]], evaluate: Evaluate) -> list[Result]:
    """Each result is the same as that search would give alone."""
    results: dict[int, Result] = {}
    replies: dict[int, Evaluation | None] = dict.fromkeys(range(len(searches)))
    # A search may stray to where its arithmetic overflows, and tests for that itself.
    with np.errstate(all="ignore"):
        while True:
            requests = {}
            for number, reply in replies.items():
                try:
                    search = searches[number]
                    requests[number] = next(search) if reply is None else search.send(reply)
                except StopIteration as end:
                    results[number] = end.value
            if not requests:
                return [results[number] for number in range(len(searches))]
            lp, gradients = evaluate(np.concatenate(list(requests.values())))
            lp = np.where(np.isfinite(lp) & np.isfinite(gradients).all(axis=1), lp, -np.inf)
            replies, start = {}, 0
            for number, points in requests.items():
                rows = slice(start, start + len(points))
                replies[number], start = Evaluation(lp[rows], gradients[rows]), rows.stop


def run_alone(search: Search[Result], evaluate: Evaluate) -> Result:
    return run_together([search], evaluate)[0]


def log_densities(points: Floats) -> Search[Floats]:
    return (yield points).lp

"""Holds draws between the engine and whoever turns them into variables, which may take far longer."""

import time
from collections import deque
from collections.abc import Callable
from typing import Final, TypeAlias

import numpy as np

from stannite.inference.nuts.state import Statistic
from stannite.support.arrays import Floats

# Takes a chain, the number of a draw, and rows from that draw on: each `Statistic`, then the point.
Deliver: TypeAlias = Callable[[int, int, Floats], None]

_PIECE_SECONDS: Final = 0.2
_MOST_GROWTH: Final = 32


def next_length(done: int, seconds: float, wanted_seconds: float, most: int) -> int:
    """How much work to take on next, after `done` units took that long."""
    growth = wanted_seconds / max(seconds, wanted_seconds / _MOST_GROWTH)
    return min(max(int(done * growth), 1), most)


class Outbox:
    """Different chains may be served from different threads."""

    def __init__(self, chains: int, dim: int, deliver: Deliver, longest_piece: int) -> None:
        self.width = len(Statistic) + dim
        self.delivered = [0] * chains
        self.waiting: list[deque[Floats]] = [deque() for _ in range(chains)]
        self.seconds = [0.0] * chains
        self._deliver, self._longest_piece = deliver, longest_piece
        self._piece = 1
        self._refused: set[int] = set()  # chains with a draw that could not be delivered

    def add(self, chain: int, rows: Floats) -> None:
        if len(rows):
            self.waiting[chain].append(rows)

    def is_ready(self, chain: int) -> bool:
        return bool(self.waiting[chain]) and chain not in self._refused

    def count(self, chain: int) -> int:
        """The draws so far, delivered or not."""
        return self.delivered[chain] + sum(map(len, self.waiting[chain]))

    def rows(self, chain: int) -> Floats:
        return np.concatenate([np.empty((0, self.width)), *self.waiting[chain]])

    def hand_over(self, chain: int) -> None:
        """So few that a request to stop need not wait."""
        waiting, start = self.waiting[chain], time.perf_counter()
        piece, rest = np.split(waiting[0], [self._piece])
        self._refused.add(chain)
        self._deliver(chain, self.delivered[chain], piece)
        self._refused.remove(chain)
        self.delivered[chain] += len(piece)
        waiting.popleft()
        if len(rest):
            waiting.appendleft(rest)
        seconds = time.perf_counter() - start
        self.seconds[chain] += seconds
        if len(rest) or seconds > _PIECE_SECONDS:
            self._piece = next_length(len(piece), seconds, _PIECE_SECONDS, self._longest_piece)

"""The host's part of warm-up: at a few pauses, it fits the metric to the draws in the chains' windows."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats
from stannite.inference import low_rank
from stannite.inference.inverse_metric import InverseMetric, initial_metrics
from stannite.inference.metric import PRIOR_DRAWS, PRIOR_VARIANCE
from stannite.inference.schedule import thin_records, warmup_schedule
from stannite.inference.settings import Metric, Settings
from stannite.inference.state import Heading

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # like `map`

_FEWEST_DRAWS: Final = 10
# Chains that share a metric fill this many windows between them, each with at least so many draws.
_SHARED_WINDOWS: Final = 2
_SHORTEST_SHARE: Final = 16
# At equilibrium the log density has an sd of about √(dim / 2). A draw this many below the latest is on its way.
_STRAGGLING: Final = 8.0
# A parameter turns after a time of π √slowness, but the many quick ones would end the trajectory before that.
_PATIENCE: Final = 3.0
_MOST_SLOWNESS: Final = 100.0  # heavy tails give any figure at all
# The mean acceptance says little of a rare stiff region, such as the tail of a group's sd, and warm-up is too short
# to meet it often. So beyond this unevenness the step size shrinks, by its fourth root.
_HARMLESS_UNEVENNESS: Final = 0.5
_MOST_MARGIN: Final = 0.38
_AMPLE_WARMUP: Final = 1000
_DOUBT_OF_SHORT: Final = 0.4
# Once settled in a nearly normal posterior, a chain learns the metric as well from trajectories of this time.
# The step size needs whole ones, so they come back after the last fit.
_BRIEF_TIME: Final = 0.9
_HARMLESS_SLOWNESS: Final = 4.0
_SETTLED_SPREAD: Final = 2.0  # of the log density, over that at equilibrium


class Update(NamedTuple):
    metric: InverseMetric | None = None  # None leaves the scales to the chain's running estimators
    shortest_turn: float = 0.0
    margin: float = 0.0
    haste: float = 0.0


class Adaptation:
    """It holds only what follows from the settings and the sizes, and never changes."""

    def __init__(self, settings: Settings, dim: int, data_size: int) -> None:
        self.settings, self.dim = settings, dim
        self.schedule = warmup_schedule(settings)
        self.initial = initial_metrics(settings, dim)
        self._lp_spread = 1 + math.sqrt(dim / 2)
        self._price = low_rank.price_of_direction(dim, data_size)
        longest = max((end - start for end, start in self.schedule.windows.items()), default=0)
        wanted = low_rank.affordable_draws(dim) if settings.metric.uses_gradients else longest
        self._pooled = 1  # how many chains' windows go into one fit
        if settings.share_adaptation:
            self._pooled = min(settings.chains, max(_SHARED_WINDOWS * wanted // _SHORTEST_SHARE, 1))
            wanted = _SHARED_WINDOWS * wanted // self._pooled
        self.window_draws = min(longest, wanted)
        if settings.metric.uses_gradients:
            thin_records(self.schedule, self.window_draws)
        self._rank = {
            Metric.LOW_RANK: low_rank.most_rank(dim, self.window_draws * self._pooled),
            Metric.COVARIANCE: dim if longest else 0,
        }.get(settings.metric, 0)
        self.most_rank = max(self._rank, self.initial[0].rank)

    def updates(
        self, iteration: int, chains: Sequence[int], window_of: Callable[[int], Floats], each: Mapper
    ) -> list[Update]:
        """One for each chain. `window_of` is called from this thread alone."""
        if self.settings.share_adaptation:
            spread = np.unique(np.arange(self._pooled) * len(chains) // self._pooled)
            return [self._update(iteration, [window_of(chains[at]) for at in spread])] * len(chains)
        return list(each(lambda window: self._update(iteration, [window]), map(window_of, chains)))

    def _update(self, iteration: int, windows: Sequence[Floats]) -> Update:
        start = self.schedule.windows[iteration]
        chains = [(window, _rows_since(window, start)) for window in windows]
        draws, gradients = (slice(len(Heading) + at, len(Heading) + at + self.dim) for at in (0, self.dim))
        if not self.settings.metric.uses_gradients:
            return Update(self._from_draws(np.concatenate([window[rows, draws] for window, rows in chains])))
        spread = max((window[rows, Heading.LP].std() for window, rows in chains if len(rows)), default=0)
        chains = [(window, self._arrived(window, rows)) for window, rows in chains if len(rows)]
        if sum(len(rows) - 1 for _, rows in chains) < _FEWEST_DRAWS:
            return Update()
        # Each chain has its own centre, so that one in another mode does not stretch the others' metric.
        centred = [
            np.concatenate([_centred(window[rows, part]) for window, rows in chains])
            for part in (draws, gradients)
        ]
        if not (fitted := low_rank.fit(centred[0], centred[1], self._rank, self._price)):
            return Update()
        metric = fitted.metric if fitted.metric.rank or self.settings.share_adaptation else None
        is_easy = (
            spread < _SETTLED_SPREAD * self._lp_spread
            and fitted.slowness < _HARMLESS_SLOWNESS
            and fitted.unevenness < _HARMLESS_UNEVENNESS
        )
        if iteration < max(self.schedule.windows):
            return Update(metric, haste=is_easy / _BRIEF_TIME)
        shortest_turn = _PATIENCE * math.sqrt(min(max(fitted.slowness, 1), _MOST_SLOWNESS) - 1)
        return Update(metric, shortest_turn, self._margin(fitted.unevenness))

    def _margin(self, unevenness: float) -> float:
        # Scales alone leave the straight ridges too, which would pass for unevenness and are no danger.
        if self.settings.metric is not Metric.LOW_RANK:
            return 0.0
        # A short warm-up has seen less of the tails, and the metric fits its few draws too well.
        doubt = max(_AMPLE_WARMUP / self.settings.iter_warmup, 1) ** _DOUBT_OF_SHORT
        kept = max(max(doubt * unevenness / _HARMLESS_UNEVENNESS, 1) ** -0.25, 1 - _MOST_MARGIN)
        return float(1 - kept**doubt)

    def _arrived(self, window: Floats, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        lp = window[rows, Heading.LP]
        return rows[lp >= np.median(lp[-_FEWEST_DRAWS:]) - _STRAGGLING * self._lp_spread]

    def _from_draws(self, draws: Floats) -> InverseMetric:
        """Stan's estimates."""
        deviations, count = _centred(draws), len(draws)
        weight = count / (count + PRIOR_DRAWS) / (count - 1)
        prior = PRIOR_VARIANCE * PRIOR_DRAWS / (count + PRIOR_DRAWS)
        if self.settings.metric is Metric.VARIANCE:
            return InverseMetric.of_scales(np.sqrt(weight * np.sum(deviations**2, axis=0) + prior))
        return InverseMetric.of_matrix(weight * (deviations.T @ deviations) + prior * np.eye(self.dim))


def _rows_since(window: Floats, start: int) -> NDArray[np.intp]:
    """In the order of their iterations."""
    order = np.argsort(window[:, Heading.ITERATION])
    return order[window[order, Heading.ITERATION] >= start]


def _centred(table: Floats) -> Floats:
    table -= table.mean(axis=0)
    return table

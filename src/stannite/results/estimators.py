"""Summaries and convergence diagnostics of many scalars at once, after Vehtari and others (2021).

ArviZ gives the same numbers, and is the tests' reference. It works one scalar at a time, and ranks the draws anew
for each figure. Every array here is `(scalars, chains, draws)`, or has a row for each scalar.
"""

import math
from functools import cached_property, lru_cache
from statistics import NormalDist
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.support.arrays import Floats

_TAILS: Final = (0.05, 0.95)
# Most autocorrelations die within a few lags, and that many dot products cost less than a Fourier transform.
_DIRECT_LAGS: Final = (8, 32)


class Estimators:
    """The figures of a block of scalars share one sort. With `superchains`, R-hat is nested."""

    def __init__(self, draws: Floats, superchains: int | None = None) -> None:
        self.draws, self._superchains = draws, superchains

    @cached_property
    def mean(self) -> Floats:
        return _rows(self.draws).mean(axis=1)

    @cached_property
    def sd(self) -> Floats:
        deviations = _rows(self._deviations)
        return np.sqrt(_sums_of_squares(deviations) / max(deviations.shape[1] - 1, 1))

    def quantile(self, probability: float) -> Floats:
        return self._ranking.quantile(probability)

    def mcse_mean(self) -> Floats:
        return self.sd / np.sqrt(_ess(_split(self._z_scores)))

    def ess_mean(self) -> Floats:
        return _ess(_split(self.draws))

    def mcse_sd(self) -> Floats:
        """Through the ESS of the squares: that of the draws, which ArviZ took before version 1, flatters NUTS."""
        squares = Estimators(self._z_scores**2)
        errors = squares.sd / np.sqrt(_ess(_split(squares.draws)))
        return errors * self.sd / np.sqrt(squares.mean) / 2

    def ess_bulk(self) -> Floats:
        return _ess(self._split_ranking.normal_scores.reshape(_split(self.draws).shape))

    def ess_tail(self) -> Floats:
        halves = _split(self.draws)
        below = (halves <= self.quantile(tail)[:, None, None] for tail in _TAILS)
        return np.minimum(*(_ess(each.astype(np.float64)) for each in below))

    def rhat(self) -> Floats:
        """The worse of those of the ranks, and of the ranks of the distances from the median."""
        if self.draws.shape[1] == 1:
            return self._as_two_chains().rhat()
        shape, ranking = _split(self.draws).shape, self._split_ranking
        bulk, tail = (self._rhat(each.reshape(shape)) for each in (ranking.normal_scores, ranking.folded()))
        return np.where(tail > bulk, tail, bulk)

    def split_rhat(self) -> Floats:
        if self.draws.shape[1] == 1:
            return self._as_two_chains().split_rhat()
        return self._rhat(_split(self.draws))

    def _as_two_chains(self) -> "Estimators":
        """A lone chain is compared with itself."""
        half = self.draws.shape[2] // 2
        return Estimators(self.draws[:, 0, : 2 * half].reshape(-1, 2, half))

    def _rhat(self, halves: Floats) -> Floats:
        length, means = halves.shape[2], halves.mean(axis=2)
        deviations = _rows(halves - means[..., None])
        within = _sums_of_squares(deviations) / (halves.shape[1] * (length - 1))
        if not self._superchains:
            return np.sqrt(means.var(axis=1, ddof=1) / within + (length - 1) / length)
        # Margossian and others (2024): it nears 1 with more chains, as with longer ones.
        grouped = means.reshape(len(means), self._superchains, -1)
        between = grouped.mean(axis=2).var(axis=1, ddof=1)
        return np.sqrt(1 + between / (within + grouped.var(axis=2, ddof=1).mean(axis=1)))

    @cached_property
    def _deviations(self) -> Floats:
        return self.draws - self.mean[:, None, None]

    @cached_property
    def _z_scores(self) -> Floats:
        return self._deviations / self.sd[:, None, None]

    @cached_property
    def _ranking(self) -> "_Ranking":
        return _Ranking(_rows(self.draws))

    @cached_property
    def _split_ranking(self) -> "_Ranking":
        return _Ranking(_rows(_split(self.draws))) if self.draws.shape[2] % 2 else self._ranking


class _Ranking:
    def __init__(self, rows: Floats) -> None:
        self._places = _flat(np.argsort(rows, axis=1))
        self._ordered = rows.take(self._places)

    def quantile(self, probability: float) -> Floats:
        ordered, position = self._ordered, (self._ordered.shape[1] - 1) * probability
        low, high = ordered[:, math.floor(position)], ordered[:, math.ceil(position)]
        return np.where(np.isnan(ordered[:, -1]), np.nan, low + (high - low) * (position % 1))

    @cached_property
    def normal_scores(self) -> Floats:
        return _normal_scores(self._ordered, self._places)

    def folded(self) -> Floats:
        """The normal scores of the distances from the median, for rows of even length."""
        middle = self._ordered.shape[1] // 2
        distances = np.abs(self._ordered - self._ordered[:, middle - 1 : middle + 1].mean(axis=1)[:, None])
        # They fall and then rise, and a stable sort just merges the two runs.
        order = _flat(np.argsort(distances, axis=1, kind="stable"))
        return _normal_scores(distances.take(order), self._places.take(order))


def _sums_of_squares(rows: Floats) -> Floats:
    """With so few rows, `vecdot` would hold the interpreter."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _rows(draws: Floats) -> Floats:
    return draws.reshape(len(draws), -1)


def _flat(order: NDArray[np.intp]) -> NDArray[np.intp]:
    """Places within rows become places within the whole table."""
    order += np.arange(0, order.size, order.shape[1])[:, None]
    return order


def _split(draws: Floats) -> Floats:
    """Each chain as two, without its middle draw if it has one."""
    half, odd = divmod(draws.shape[2], 2)
    return (np.delete(draws, half, axis=2) if odd else draws).reshape(len(draws), -1, half)


@lru_cache(maxsize=4)
def _scores_of_ranks(count: int) -> Floats:
    """Blom's, for the ranks 1, 1.5, 2 and so on: ties share the mean of their ranks."""
    probabilities = (np.arange(count) / 2 + 5 / 8) / (count + 1 / 4)
    lower = np.array(list(map(NormalDist().inv_cdf, probabilities.tolist())))
    return np.concatenate([lower, -lower[-2::-1]])


def _normal_scores(ordered: Floats, places: NDArray[np.intp]) -> Floats:
    count, scores = ordered.shape[1], np.empty(ordered.size)
    of_ranks = _scores_of_ranks(count)
    scores[places] = of_ranks[::2]
    equals_next = np.zeros(ordered.shape, bool)
    np.equal(ordered[:, :-1], ordered[:, 1:], out=equals_next[:, :-1])
    if len(tied := np.flatnonzero(equals_next)):
        firsts = np.flatnonzero(np.diff(tied, prepend=-2) > 1)
        lengths = np.diff(firsts, append=len(tied))
        shared = np.repeat(of_ranks[tied[firsts] % count * 2 + lengths], lengths)
        scores[places.take(tied)] = scores[places.take(tied + 1)] = shared
    return scores


def _ess(halves: Floats) -> Floats:
    """A constant counts as independent draws."""
    _, chains, length = halves.shape
    means = halves.mean(axis=2)
    deviations, between = halves - means[..., None], means.var(axis=1, ddof=1)
    times = np.ones(len(halves))
    pending = np.flatnonzero(np.ptp(_rows(halves), axis=1) >= np.finfo(np.float64).resolution)
    for lags in (*(each for each in _DIRECT_LAGS if each < length), length):
        if not len(pending):
            break
        chosen = deviations if len(pending) == len(halves) else deviations[pending]
        covariances = _autocovariances(chosen, lags)
        within = covariances[:, :1]
        correlations = 1 - (within * length / (length - 1) - covariances) / (within + between[pending, None])
        times[pending], has_ended = _autocorrelation_times(correlations, length, chains * length)
        pending = pending[~has_ended]
    return chains * length / times


def _autocovariances(deviations: Floats, lags: int) -> Floats:
    """The mean over chains, at each of the first lags."""
    _, chains, length = deviations.shape
    if lags < length:
        # One call for all lags keeps a chain in the cache, and is large enough for NumPy to free the interpreter.
        padded = np.zeros((len(deviations), chains, length + lags - 1))
        padded[..., :length] = deviations
        later = np.lib.stride_tricks.sliding_window_view(padded, length, axis=2)
        return np.asarray(np.vecdot(deviations[:, :, np.newaxis], later).sum(axis=1) / (chains * length))
    size = 1 << (2 * length - 1).bit_length()
    spectra = np.fft.rfft(deviations, size)
    power = np.sum(spectra.real**2 + spectra.imag**2, axis=1)
    return np.fft.irfft(power, size)[:, :length] / (chains * length)


def _autocorrelation_times(correlations: Floats, length: int, total: int) -> tuple[Floats, NDArray[np.bool_]]:
    """By Geyer's initial monotone sequence of pairs of lags, and whether that ended within the lags given."""
    correlations[:, 0] = 1
    most = (length - 1) // 2
    count, rows = min(correlations.shape[1] // 2, most), np.arange(len(correlations))
    pairs = correlations[:, : 2 * count].reshape(-1, count, 2).sum(axis=2)
    ends = ~(pairs > 0)
    ends[:, -1] |= count == most
    last = ends.argmax(axis=1)
    kept = np.sum(np.minimum.accumulate(pairs, axis=1), axis=1, where=np.arange(count) < last[:, None])
    # The first lag of the last pair steadies the estimate for chains that alternate.
    extra = correlations[rows, 2 * last]
    extra = np.where(pairs[rows, last] >= 0, extra, np.maximum(extra, 0))
    return np.maximum(2 * kept - 1 + extra, 1 / math.log10(total)), ends.any(axis=1)

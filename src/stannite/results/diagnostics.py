"""Statistics of each scalar. Every convergence diagnostic is ArviZ's, and is computed at most once."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.results.draws import Scalars, Variable
from stannite.support.arrays import Floats

FEWEST_DRAWS: Final = 8

# The diagonal of a computed correlation matrix, say, differs from 1 only by rounding.
_ROUNDING_NOISE: Final = 64 * np.finfo(np.float64).eps
# Chains start with many short calls, each of which would wait for the import to give up the interpreter.
_PRELOAD_DELAY_SECONDS: Final = 0.25


@cache
def _arviz() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def preload_diagnostics() -> None:
    """Import ArviZ in the background, which costs nothing while native code leaves the interpreter idle."""
    timer = threading.Timer(_PRELOAD_DELAY_SECONDS, _import_quietly)
    timer.name = "stannite-preload"
    timer.start()


def _import_quietly() -> None:
    # The same failure is raised again where the diagnostics are first needed.
    with suppress(Exception):
        _arviz()


def _rhat(draws: Floats, method: str) -> Floats:
    if draws.shape[1] == 1:
        # ArviZ wants two chains, so a lone chain is compared with itself.
        half = draws.shape[2] // 2
        draws = draws[:, 0, : 2 * half].reshape(len(draws), 2, half)
    return _arviz().rhat(draws, method=method)


def _nested_rhat(draws: Floats, superchains: int, method: str) -> Floats:
    """For equal groups of consecutive chains. Unlike R-hat, it nears 1 with more chains as with longer ones."""
    groups = np.repeat(np.arange(superchains), draws.shape[1] // superchains)
    return _arviz().rhat_nested(draws, groups, method=method)


def _mcse(draws: Floats, power: int) -> Floats:
    """Of the mean (power 1) or the sd (power 2), through the mean of that power of the z-scores.

    ArviZ takes any range below 1e-15 for a constant. Before version 1, its own error of the sd used the
    ESS of the draws, not of their squares, which flatters NUTS.
    """
    mean, sd = draws.mean(axis=(1, 2), keepdims=True), draws.std(axis=(1, 2), keepdims=True)
    return _arviz().mcse(((draws - mean) / sd) ** power, method="mean") * sd.ravel() / power


_RHAT_METHODS: Final = {"rhat": "rank", "split_rhat": "split"}
# Each maps `(scalars, chains, draws)` to `(scalars,)`.
_DIAGNOSTICS: Final[dict[str, Callable[[Floats], Floats]]] = {
    "mcse_mean": lambda draws: _mcse(draws, power=1),
    "mcse_sd": lambda draws: _mcse(draws, power=2),
    "ess_bulk": lambda draws: _arviz().ess(draws, method="bulk"),
    "ess_tail": lambda draws: _arviz().ess(draws, method="tail", prob=(0.05, 0.95)),
    **{column: partial(_rhat, method=method) for column, method in _RHAT_METHODS.items()},
}
_DESCRIPTIONS: Final[dict[str, Callable[[Floats], Floats]]] = {
    "mean": lambda draws: draws.mean(axis=(1, 2)),
    "sd": lambda draws: draws.std(axis=(1, 2), ddof=int(draws[0].size > 1)),
    "q2.5": lambda draws: np.quantile(draws, 0.025, axis=(1, 2)),
    "q50": lambda draws: np.quantile(draws, 0.5, axis=(1, 2)),
    "q97.5": lambda draws: np.quantile(draws, 0.975, axis=(1, 2)),
}


def energy_bfmi(energy: Floats) -> Floats:
    """One value for each chain; NaN where the energy does not vary."""
    fractions = np.full(len(energy), np.nan)
    for chain in np.flatnonzero(_can_be_diagnosed(energy[:, None])):
        fractions[chain] = _arviz().bfmi(energy[chain, None]).item()
    return fractions


class Statistics:
    """Remembers what has been computed for the scalars of one fit. With `superchains`, R-hat is nested."""

    def __init__(self, superchains: int | None = None) -> None:
        self._diagnostics = _DIAGNOSTICS | {
            column: partial(_nested_rhat, superchains=superchains, method=method)
            for column, method in _RHAT_METHODS.items()
            if superchains
        }
        self._known: dict[tuple[Variable, str], np.ma.MaskedArray] = {}

    def table(self, selection: Sequence[Scalars], columns: Sequence[str]) -> dict[str, Floats]:
        """A diagnostic is NaN for a scalar that is constant or not finite."""
        for scalars in selection:
            for block in scalars.blocks():
                self._fill(block, columns)
        return {
            column: np.concatenate(
                [np.empty(0), *(self._store(variable, column).data[at] for variable, at in selection)]
            )
            for column in columns
        }

    def _store(self, variable: Variable, column: str) -> np.ma.MaskedArray:
        if (variable, column) not in self._known:
            self._known[variable, column] = np.ma.masked_array(np.full(variable.size, np.nan), mask=True)
        return self._known[variable, column]

    def _fill(self, block: Scalars, columns: Sequence[str]) -> None:
        draws = None
        for column in columns:
            store = self._store(block.variable, column)
            lacking = np.ma.getmaskarray(store)[block.positions]
            if lacking.any():
                draws = block.values().astype(np.float64, copy=False) if draws is None else draws
                store[block.positions[lacking]] = self._compute(
                    column, draws if lacking.all() else draws[lacking]
                )

    def _compute(self, column: str, draws: Floats) -> Floats:
        results = np.full(len(draws), np.nan)
        if not draws.size:
            return results
        with np.errstate(all="ignore"):
            if column in _DESCRIPTIONS:
                return _DESCRIPTIONS[column](draws)
            usable = _can_be_diagnosed(draws)
            if usable.any():
                results[usable] = self._diagnostics[column](draws if usable.all() else draws[usable])
        return results


def _can_be_diagnosed(draws: Floats) -> NDArray[np.bool_]:
    if draws.shape[2] < FEWEST_DRAWS:
        return np.zeros(len(draws), dtype=bool)
    lowest, highest = draws.min(axis=(1, 2)), draws.max(axis=(1, 2))
    with np.errstate(all="ignore"):
        # False for NaN and for infinities too.
        return highest - lowest > _ROUNDING_NOISE * np.maximum(np.abs(lowest), np.abs(highest))

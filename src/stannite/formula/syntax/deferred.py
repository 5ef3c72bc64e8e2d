"""Draws of a value that each row has to itself, which are made only for the rows in hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax.rows import fingerprint
from stannite.support.arrays import Floats

_UNITS_IN_A_RUN: Final = 256
_MOST_VALUES_KEPT: Final = 2**20


@dataclass(frozen=True, slots=True)
class Deferred:
    """An array `(draws, units)`. `compute` gives its columns for one run of units.

    The runs are fixed, so a unit has the same values whichever others are asked for.
    """

    shape: tuple[int, int]
    compute: Callable[[slice], Floats]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def columns(self, units: NDArray[np.intp]) -> Floats:
        """The units are in increasing order."""
        values = np.empty((self.shape[0], len(units)))
        for start in (np.unique(units // _UNITS_IN_A_RUN) * _UNITS_IN_A_RUN).tolist():
            run = slice(start, min(start + _UNITS_IN_A_RUN, self.shape[1]))
            first, last = np.searchsorted(units, [run.start, run.stop])
            values[:, first:last] = self.compute(run)[:, units[first:last] - start]
        return values


DrawnValues = Floats | Deferred


def by_run(draw_count: int, unit_count: int, compute: Callable[[slice], Floats]) -> DrawnValues:
    values = Deferred((draw_count, unit_count), compute)
    return values if values.size > _MOST_VALUES_KEPT else whole(values)


def whole(values: DrawnValues) -> Floats:
    return values.columns(np.arange(values.shape[1])) if isinstance(values, Deferred) else values


def of_units(values: DrawnValues, units: NDArray[np.intp]) -> Floats:
    return values.columns(units) if isinstance(values, Deferred) else values[:, units]


def over_draws(function: Callable[[Floats], Floats], values: DrawnValues, draw_count: int) -> DrawnValues:
    """A function along the first axis, which leaves so many draws."""
    if not isinstance(values, Deferred):
        return function(values)
    return by_run(draw_count, values.shape[1], lambda run: function(values.compute(run)))


def normals_of_run(seed: int, run: slice, *shape: int) -> Floats:
    """With a last axis for its units."""
    return np.random.default_rng(fingerprint(seed, run.start)).standard_normal((*shape, run.stop - run.start))

"""Runs a prediction program for all draws, one block of rows at a time."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.backends.devices import requested_id
from stannite.backends.interrupts import thread_pool
from stannite.compiler.repeats import distinct_rows
from stannite.formula.codegen.prediction import Prediction
from stannite.formula.syntax.deferred import DrawnValues, of_units, over_draws, whole
from stannite.formula.syntax.rows import fingerprint
from stannite.language import tree, types
from stannite.postfit.programs import parsed
from stannite.runtime import transforms
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest
from stannite.support.arrays import Floats
from stannite.support.cores import usable_cores
from stannite.support.errors import DataError
from stannite.support.recycling import Recycler

Parameters = Mapping[str, DrawnValues]
Draws = slice | NDArray[np.intp]

_BLOCK_VALUES: Final = 2**23
_ROWS_IN_A_SUM: Final = 2**15  # their data stay in a processor's cache from one draw to the next
_FEW_ROWS: Final = 1000
_PIECE_VALUES: Final = 2**17
_PARTS_OF_A_REJECTED_BLOCK: Final = 16
_DRAWS_IN_A_PROBE: Final = 8


class Blocks(ABC):
    """A prediction for some draws. `is_spoilt` marks the rows found so far that have a value which is not finite.

    A value that the program rejects is NaN, and `failure` says why the first was.
    """

    def __init__(self, prediction: Prediction, draw_count: int) -> None:
        self.prediction = prediction
        self.draw_count = draw_count
        self.row_count = prediction.row_count
        self.labels = prediction.labels
        self.is_spoilt = np.zeros(self.row_count, dtype=bool)
        self.failure: DataError | None = None
        self._last_axis = (len(self.labels),) if self.labels else ()
        self._block_rows = max(1, _BLOCK_VALUES // (draw_count * len(self.labels or [None])))

    @abstractmethod
    def of_rows(self, rows: slice, memory: Recycler | None = None) -> Floats:
        """`(draws, rows)`, with a last axis for any labels. A caller of one block after another lends `memory`."""

    def sums(self, groups: NDArray[np.intp], count: int, weights: Floats) -> Floats:
        """For each draw, the weighted sum in each of `count` groups."""
        return self._sums_on_host(slice(0, self.row_count), groups, count, weights)

    def _sums_on_host(self, rows: slice, groups: NDArray[np.intp], count: int, weights: Floats) -> Floats:
        """A row that is not finite counts in its own group alone, and without weight not at all."""
        from scipy.sparse import csc_array

        counted = np.flatnonzero(weights)
        shares = csc_array((weights[counted], (groups[counted], counted)), (count, len(groups)))
        sums = np.zeros((count, self.draw_count, *self._last_axis))
        for part in _slices(len(groups), self._block_rows):
            values = self.of_rows(slice(rows.start + part.start, rows.start + part.stop)).swapaxes(0, 1)
            sums += (shares[:, part] @ values.reshape(len(values), -1)).reshape(sums.shape)
        return sums.swapaxes(0, 1)

    def of_row(self, row: int) -> Floats:
        """From the block that has it, since random numbers depend on the block."""
        start = row - row % self._block_rows
        return self.of_rows(slice(start, min(start + self._block_rows, self.row_count)))[
            :, row - start
        ].copy()

    def by_piece(self, function: Callable[[slice, Floats], Floats]) -> Floats:
        """A function of each piece, joined along the rows."""
        return np.concatenate(list(of_pieces(function, self)))

    def array(self) -> Floats:
        result = np.empty((self.draw_count, self.row_count, *self._last_axis))
        memory = Recycler(1, room=1)
        for rows in _slices(self.row_count, self._block_rows):
            result[:, rows] = self.of_rows(rows, memory)
        return result


class ProgramBlocks(Blocks):
    """Those of one program. `parameters` are its own, each `(draws, ...)`."""

    def __init__(
        self, prediction: Prediction, parameters: Parameters, draw_count: int, device: str, seed: int
    ) -> None:
        super().__init__(prediction, draw_count)
        if not prediction.splits_rows:
            parameters = {name: whole(values) for name, values in parameters.items()}
        self._parameters, self._device, self._seed = parameters, device, seed

    def thinned(self, count: int) -> "ProgramBlocks":
        """For at most so many draws, evenly spaced."""
        draws = np.arange(0, self.draw_count, -(-self.draw_count // count))
        return self._over_draws(lambda values: values[draws], len(draws))

    def at_mean(self) -> "ProgramBlocks":
        """For one draw: the mean of the parameters."""
        return self._over_draws(lambda values: values.mean(axis=0, keepdims=True), 1)

    def _over_draws(self, function: Callable[[Floats], Floats], count: int) -> "ProgramBlocks":
        parameters = {name: over_draws(function, values, count) for name, values in self._parameters.items()}
        return ProgramBlocks(self.prediction, parameters, count, self._device, self._seed)

    def of_rows(self, rows: slice, memory: Recycler | None = None) -> Floats:
        values, rejected = self._attempt(rows, slice(None), memory=memory)
        if len(rejected) == self.draw_count and rows.stop - rows.start == self.row_count:
            # A program that rejects everything is an error, and a few draws find that out sooner than all.
            probe = rejected[:: -(-len(rejected) // _DRAWS_IN_A_PROBE)]
            if np.isnan(self._in_parts(rows, probe)).all() and self.failure:
                raise self.failure
        if len(rejected):
            values[rejected] = self._in_parts(rows, rejected)
        with np.errstate(all="ignore"):
            self.is_spoilt[rows] |= ~np.isfinite(values.sum(axis=(0, *range(2, values.ndim))))
        return values

    def _in_parts(self, rows: slice, draws: NDArray[np.intp]) -> Floats:
        """A rejection ends a draw in all its rows. So these draws run again on ever fewer rows."""
        count = rows.stop - rows.start
        values = np.full((len(draws), count, *self._last_axis), np.nan)
        if count == 1 or not (self.prediction.splits_rows or self.prediction.parts.body_for_some):
            return values
        for part in _slices(count, -(-count // _PARTS_OF_A_REJECTED_BLOCK)):
            fewer = slice(rows.start + part.start, rows.start + part.stop)
            values[:, part], rejected = self._attempt(fewer, draws, alone=True)
            if len(rejected):
                values[rejected, part] = self._in_parts(fewer, draws[rejected])
        return values

    def _attempt(
        self, rows: slice, draws: Draws, alone: bool = False, memory: Recycler | None = None
    ) -> tuple[Floats, NDArray[np.intp]]:
        """With `alone`, rows that cannot be split at least leave out the outcomes of the others."""
        if self.prediction.splits_rows:
            return self._run(self._program, *self._inputs(rows), slice(None), rows.start, draws, memory)
        data, parameters = self._inputs(slice(None))
        if alone and (code := self.prediction.stancode_for_some):
            data |= {"first_row": rows.start + 1, "last_row": rows.stop}
            return self._run(self._parsed(code), data, parameters, rows, rows.start, draws)
        return self._run(self._program, data, parameters, rows, 0, draws, memory)

    def sums(self, groups: NDArray[np.intp], count: int, weights: Floats) -> Floats:
        """Equal rows are computed once. The rows' own values leave the device only if some are not finite."""
        may_repeat = self.prediction.splits_rows and not self._is_random and self.row_count > _FEW_ROWS
        tables = [*self.prediction.row_data, groups]
        if not (may_repeat and (distinct := distinct_rows(tables, self.row_count, self.row_count / 2))):
            return self._sums(groups, count, weights)
        first = distinct.first.astype(np.intp)
        prediction = self.prediction.of_rows(first)
        fewer = ProgramBlocks(prediction, self._parameters, self.draw_count, self._device, self._seed)
        totals = fewer._sums(groups[first], count, np.bincount(distinct.classes, weights).astype(np.float64))
        self.is_spoilt |= fewer.is_spoilt[distinct.classes]
        self.failure = self.failure or fewer.failure
        return totals

    def _sums(self, groups: NDArray[np.intp], count: int, weights: Floats) -> Floats:
        program = self._parsed(self.prediction.stancode_for_sums)
        totals = np.zeros((self.draw_count, count, *self._last_axis))
        # With many effects or groups, each row of a block may bring one of its own.
        is_wide = totals.size + sum(values.size for values in self._parameters.values()) > _BLOCK_VALUES
        length = self._block_rows if is_wide else max(1, _ROWS_IN_A_SUM // len(self.labels or [None]))
        for rows in _slices(self.row_count, length if self.prediction.splits_rows else self.row_count):
            present, places = np.unique(groups[rows], return_inverse=True)
            data, parameters = self._inputs(rows)
            data |= {"sum_count": len(present), "sum_of": places + 1, "sum_weight": weights[rows]}
            sums, rejected = self._run(program, data, parameters, slice(None), rows.start, slice(None))
            if len(rejected) or not np.isfinite(sums).all():
                sums = self._sums_on_host(rows, places, len(present), weights[rows])
            totals[:, present] += sums
        return totals

    @cached_property
    def _program(self) -> tree.Program:
        return self._parsed(self.prediction.stancode)

    def _parsed(self, code: str) -> tree.Program:
        return replace(parsed(code), tangents=self.prediction.tangents)

    @cached_property
    def _is_random(self) -> bool:
        return "_rng" in self.prediction.stancode

    def _inputs(self, rows: slice) -> tuple[dict[str, Any], Parameters]:
        """A block takes only the levels that it uses, or each would cost as much as all the groups."""
        data, parameters = dict(self.prediction.data(rows)), dict(self._parameters)
        indexes: dict[str, list[str]] = defaultdict(list)
        effects: dict[str, set[str]] = defaultdict(set)
        for index, (count, names) in self.prediction.level_indexes.items():
            indexes[count].append(index)
            effects[count].update(names)
        for count, names_of_indexes in indexes.items() if self.prediction.splits_rows else ():
            used = np.unique(np.concatenate([np.ravel(data[index]) for index in names_of_indexes]))
            if 2 * len(used) < data[count]:
                data |= {index: np.searchsorted(used, data[index]) + 1 for index in names_of_indexes}
                data[count] = len(used)
                parameters |= {name: of_units(parameters[name], used - 1) for name in effects[count]}
        return data, parameters

    def _run(
        self,
        program: tree.Program,
        data: Mapping[str, Any],
        parameters: Parameters,
        kept: slice,
        first_row: int,
        draws: Draws,
        memory: Recycler | None = None,
    ) -> tuple[Floats, NDArray[np.intp]]:
        """The values of the rows that are `kept`, and the places among `draws` of those that were rejected."""
        target = BoundModel(program, data, DeviceRequest(requested_id(self._device, None)))
        result = target.columns[-1]
        height, width = result.shape[0], len(self.labels or [None])
        rows = range(height)[kept]
        starts = result.start + height * np.arange(width)
        places = [slice(start + rows.start, start + rows.stop) for start in starts.tolist()]
        points = self._points(target, parameters, draws)
        # Other rows must not share noise, or it would cancel in their difference. Some differ only in their effects.
        effects = points if self._is_random and not self.prediction.shares_noise else ()
        seed = fingerprint(self._seed, self.prediction.fingerprint, first_row, effects)
        keys = np.random.default_rng(seed).integers(2**63, size=len(points))
        table, rejected = transforms.attempt(target, points, keys, places, memory)
        if rejected and self.failure is None:
            first = min(rejected)
            reason = transforms.with_values(target, rejected[first], points[first], keys[first])
            self.failure = DataError(f"The prediction cannot be computed: {reason.text}.", reason.site.span)
        values = table.reshape(len(points), width, -1).transpose(0, 2, 1) if self.labels else table
        return values, np.array(sorted(rejected), dtype=np.intp)

    def _points(self, target: BoundModel, parameters: Parameters, draws: Draws) -> Floats:
        """Nothing is constrained, so a point is the values in Stan's order: arrays by rows, matrices by columns."""
        points = np.empty((len(np.arange(self.draw_count)[draws]), target.dim))
        for declaration, start, stop in zip(
            target.program.parameters, target.boundaries, target.boundaries[1:], strict=False
        ):
            values = np.asarray(whole(parameters[declaration.name]))[draws]
            if types.rank(declaration.type) - types.array_dims(declaration.type) == 2:
                values = values.swapaxes(-1, -2)
            points[:, start:stop] = values.reshape(len(points), stop - start)
        return points


class PooledBlocks(Blocks):
    """Those of several programs on the same rows. Each comes with the places of its draws among all."""

    def __init__(self, parts: Sequence[tuple[NDArray[np.intp], ProgramBlocks]]) -> None:
        super().__init__(parts[0][1].prediction, sum(len(places) for places, _ in parts))
        self._parts = parts

    def of_rows(self, rows: slice, memory: Recycler | None = None) -> Floats:
        return self._joined(rows.stop - rows.start, lambda part: part.of_rows(rows, memory))

    def sums(self, groups: NDArray[np.intp], count: int, weights: Floats) -> Floats:
        return self._joined(count, lambda part: part.sums(groups, count, weights))

    def _joined(self, width: int, compute: Callable[[ProgramBlocks], Floats]) -> Floats:
        values = np.empty((self.draw_count, width, *self._last_axis))
        for places, part in self._parts:
            values[places] = compute(part)
            self.is_spoilt |= part.is_spoilt
            self.failure = self.failure or part.failure
        return values


class ConstantBlocks(Blocks):
    """Values that are the same in every draw, for the rows and draws of some others."""

    def __init__(self, values: Floats, like: Blocks) -> None:
        super().__init__(like.prediction, like.draw_count)
        self._values = values

    def of_rows(self, rows: slice, memory: Recycler | None = None) -> Floats:
        return np.broadcast_to(self._values[rows], (self.draw_count, *self._values[rows].shape))


class CombinedBlocks(Blocks):
    """A function of the values of some others, which have the same rows and draws."""

    def __init__(self, function: Callable[..., Floats], parts: Sequence[Blocks]) -> None:
        super().__init__(parts[0].prediction, parts[0].draw_count)
        self._function, self._parts = function, parts

    def of_rows(self, rows: slice, memory: Recycler | None = None) -> Floats:
        return self._function(*(part.of_rows(rows, memory) for part in self._parts))

    def by_piece(self, function: Callable[[slice, Floats], Floats]) -> Floats:
        each = of_pieces(lambda rows, *values: function(rows, self._function(*values)), *self._parts)
        return np.concatenate(list(each))


def of_pieces(function: Callable[..., Floats], *sources: Blocks) -> Iterator[Floats]:
    """A function of some rows and of each source's values there, in pieces so small that they stay in the cache.

    A thread for each core works on the pieces of one block while the device computes the next.
    """
    first, memory = sources[0], Recycler(2 * len(sources), room=1)
    length = max(1, _PIECE_VALUES // (first.draw_count * len(first.labels or [None])))

    def started(rows: slice) -> Iterator[Floats]:
        blocks = [source.of_rows(rows, memory) for source in sources]
        parts = list(_slices(rows.stop - rows.start, length))
        places = [slice(rows.start + part.start, rows.start + part.stop) for part in parts]
        return pool.map(function, places, *([values[:, part] for part in parts] for values in blocks))

    with thread_pool(usable_cores(), "stannite-rows") as pool:
        earlier: Iterator[Floats] = iter(())
        for later in map(started, _slices(first.row_count, first._block_rows)):
            yield from earlier
            earlier = later
        yield from earlier


def _slices(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))

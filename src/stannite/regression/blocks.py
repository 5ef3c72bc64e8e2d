"""Runs a prediction program for all draws, one block of rows at a time."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats
from stannite.backends.devices import usable_cores
from stannite.bound.model import BoundModel
from stannite.errors import DataError
from stannite.formula import Prediction
from stannite.formula.stan_text import block, join_blocks
from stannite.language import types
from stannite.model import Model

Arrays = Mapping[str, NDArray[Any]]

_BLOCK_VALUES: Final = 2**24
_ROWS_IN_A_SUM: Final = 2**15  # their data stay in a processor's cache from one draw to the next
_PIECE_VALUES: Final = 2**17


@lru_cache(maxsize=8)
def _model(code: str) -> Model:
    return Model(code=code)


class Blocks:
    """`parameters` are the program's, each `(draws, ...)`. A draw that cannot be computed is NaN, and in `failures`."""

    def __init__(
        self, prediction: Prediction, parameters: Arrays, draw_count: int, device: str, seed: int
    ) -> None:
        self.prediction = prediction
        self.draw_count = draw_count
        self.row_count = prediction.row_count
        self.labels = prediction.labels
        self.failures: list[DataError] = []
        self._parameters, self._device, self._seed = parameters, device, seed
        self._last_axis = (len(self.labels),) if self.labels else ()
        self._block_rows = max(1, _BLOCK_VALUES // (draw_count * len(self.labels or [None])))

    def __iter__(self) -> Iterator[tuple[slice, Floats]]:
        """Rows and their values `(draws, rows)`, with a last axis for any labels."""
        for rows in _slices(self.row_count, self._block_rows):
            yield rows, self.of_rows(rows)

    def pieces(self) -> Iterator[tuple[slice, Floats]]:
        """The same in parts so small that work on them stays in the cache."""
        for rows, values in self:
            yield from ((part, piece.copy()) for part, piece in _pieces(rows, values))
            del values

    def by_piece(self, function: Callable[[slice, Floats], Floats]) -> Floats:
        """A function of each piece, joined along the rows. A thread for each core computes it."""
        results: list[Floats] = []
        with ThreadPoolExecutor(usable_cores(), "stannite-rows") as pool:
            for rows, values in self:
                results += pool.map(function, *zip(*_pieces(rows, values), strict=True))
                del values
        return np.concatenate(results)

    def array(self) -> Floats:
        result = np.empty((self.draw_count, self.row_count, *self._last_axis))
        for rows, values in self:
            result[:, rows] = values
        return result

    def of_rows(self, rows: slice) -> Floats:
        if self.prediction.splits_rows:
            return self._run(self._program, *self._inputs(rows), slice(None), rows.start)
        return self._run(self._program, *self._inputs(slice(None)), rows, 0)

    def sums(self, groups: NDArray[np.intp], count: int, weights: Floats) -> Floats:
        """For each draw, the weighted sum in each of `count` groups. The rows' own values never leave the device."""
        program = _model(_summing(self.prediction))
        totals = np.zeros((self.draw_count, count, *self._last_axis))
        # With many effects or groups, each row of a block may bring one of its own.
        is_wide = totals.size + sum(values.size for values in self._parameters.values()) > _BLOCK_VALUES
        length = self._block_rows if is_wide else _ROWS_IN_A_SUM
        for rows in _slices(self.row_count, length if self.prediction.splits_rows else self.row_count):
            present, places = np.unique(groups[rows], return_inverse=True)
            data, parameters = self._inputs(rows)
            data |= {"sum_count": len(present), "sum_of": places + 1, "sum_weight": weights[rows]}
            totals[:, present] += self._run(program, data, parameters, slice(None), rows.start)
        return totals

    @cached_property
    def _program(self) -> Model:
        return _model(self.prediction.stancode)

    def _inputs(self, rows: slice) -> tuple[dict[str, Any], Arrays]:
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
                parameters |= {name: parameters[name][:, used - 1] for name in effects[count]}
        return data, parameters

    def _run(
        self, program: Model, data: Mapping[str, Any], parameters: Arrays, kept: slice, first_row: int
    ) -> Floats:
        target = program._bind(data, self._device, None, "auto", 0)
        result = target.binding.columns[-1]
        height, width = result.shape[0], len(self.labels or [None])
        rows = range(height)[kept]
        starts = result.start + height * np.arange(width)
        places = [slice(start + rows.start, start + rows.stop) for start in starts.tolist()]
        # Calls for other rows must not share noise, or it would cancel in their difference.
        digests = [zlib.crc32(np.asarray(value).tobytes()) for value in data.values()]
        keys = np.random.default_rng([self._seed, first_row, *digests]).integers(
            2**63, size=(1, self.draw_count)
        )
        earlier = len(self.failures)
        (table,), _ = target.scales.values(self._points(target, parameters), keys, places, self.failures)
        if len(self.failures) - earlier == self.draw_count:
            raise self.failures[earlier]
        return table.reshape(self.draw_count, width, -1).transpose(0, 2, 1) if self.labels else table

    def _points(self, target: BoundModel, parameters: Arrays) -> Floats:
        """Nothing is constrained, so a point is the values in Stan's order: arrays by rows, matrices by columns."""
        points, binding = np.empty((1, self.draw_count, target.dim)), target.binding
        for declaration, start, stop in zip(
            binding.program.parameters, binding.boundaries, binding.boundaries[1:], strict=False
        ):
            values = np.asarray(parameters[declaration.name])
            if types.rank(declaration.type) - types.array_dims(declaration.type) == 2:
                values = values.swapaxes(-1, -2)
            points[0, :, start:stop] = values.reshape(self.draw_count, stop - start)
        return points


def _summing(prediction: Prediction) -> str:
    parts = prediction.parts
    rows = re.split(r"[\[,\]]", parts.result_type)[1]
    columns = [f", {column + 1}" for column in range(len(prediction.labels or ()))] or [""]
    kind, size = "matrix" if prediction.labels else "vector", f"sum_count{columns[-1]}"
    additions = [
        f"sums[sum_of[n]{each}] += sum_weight[n] * {Prediction.variable}[n{each}];" for each in columns
    ]
    body = [
        f"{parts.result_type} {Prediction.variable};",
        *parts.body,
        *block(f"for (n in 1:{rows})", additions),
    ]
    return join_blocks(
        block("functions", parts.functions),
        block(
            "data",
            [*parts.data, "int sum_count;", f"array[{rows}] int sum_of;", f"vector[{rows}] sum_weight;"],
        ),
        block("transformed data", parts.transformed_data),
        block("parameters", parts.parameters),
        block("generated quantities", [f"{kind}[{size}] sums = rep_{kind}(0, {size});", *block("", body)]),
    )


def _pieces(rows: slice, values: Floats) -> Iterator[tuple[slice, Floats]]:
    for part in _slices(values.shape[1], max(1, _PIECE_VALUES // values[:, 0].size)):
        yield slice(rows.start + part.start, rows.start + part.stop), values[:, part]


def _slices(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))

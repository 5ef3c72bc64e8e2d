"""Maps draws between the unconstrained scale and the values of a program's variables."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.backends.batches import Batch, Outcome
from stannite.backends.cpu import batches as on_cpu
from stannite.backends.cpu.runtime import CpuProgram
from stannite.backends.devices import usable_cores
from stannite.backends.engine import POSITION
from stannite.backends.machine import Loaded, Machine, Output
from stannite.backends.sites import Message
from stannite.bound.binding import Binding, Column
from stannite.bound.tables import shaped, variables_in
from stannite.compiler import interface
from stannite.compiler.driver import Job
from stannite.data import read_variable
from stannite.errors import DataError

Leaves = Mapping[str, NDArray[Any]]  # by the names of fields


class Scales:
    def __init__(self, binding: Binding, load_constraining: Callable[[], Loaded]) -> None:
        self.binding = binding
        self._load_constraining = load_constraining

    @cached_property
    def _on_cpu(self) -> Loaded:
        return self.binding.load(Job.CONSTRAIN)

    @cached_property
    def constraining(self) -> Loaded:
        """On the CPU or on a device, as placement has it."""
        return self._load_constraining()

    @cached_property
    def _constrain_batch(self) -> Callable[[Batch], Outcome]:
        return batches_of(self.constraining)

    @cached_property
    def _unconstraining(self) -> Loaded:
        return self.binding.load(Job.UNCONSTRAIN)

    @cached_property
    def _without_quantities(self) -> Machine:
        return self.binding.load(Job.CONSTRAIN_PARAMETERS).machine(1, 1)

    def constrain(
        self,
        points: NDArray[np.float64],
        keys: NDArray[np.int64],
        keep: Collection[str] | None = None,
        failures: list[DataError] | None = None,
    ) -> tuple[dict[str, NDArray[Any]], list[Output]]:
        """`points` is (chains, draws, dim), and `keys` has one for each draw's random numbers.

        A rejection is an error. Given `failures`, one in generated quantities goes there, and leaves them NaN.
        """
        columns = self.columns(keep)
        table, outputs = self.values(points, keys, [each.where for each in columns], failures)
        return variables_in(table, shaped(columns)), outputs

    def columns(self, keep: Collection[str] | None) -> list[Column]:
        return [each for each in self.binding.columns if keep is None or each.field.declaration.name in keep]

    def values(
        self,
        points: NDArray[np.float64],
        keys: NDArray[np.int64],
        places: Sequence[slice],
        failures: list[DataError] | None = None,
        name_draw: Callable[[int], str] | None = None,
    ) -> tuple[NDArray[np.float64], list[Output]]:
        """Like `constrain`, but some places among each draw's values, side by side.

        `name_draw` tells messages what to call a draw, where these are only a part of a run's.
        """
        chains, draws, _ = points.shape
        table = np.empty((chains, draws, sum(place.stop - place.start for place in places)))
        outputs = []
        for chain in range(chains):
            inputs = {POSITION: points[chain], interface.RANDOM: keys[chain, :, np.newaxis]}
            outcome = self._constrain_batch(Batch(inputs, interface.VALUES, places, table[chain]))
            outputs.append(Output(outcome.printed))
            for draw, reason in outcome.rejected.items():
                where = f" of draw {draw + 1}" * (draws > 1) + f" of chain {chain + 1}" * (chains > 1)
                where = f" of {name_draw(draw)}" if name_draw else where
                row = self._salvage(points[chain, draw], keys[chain, draw], reason, where, failures)
                table[chain, draw] = np.concatenate([row[:0], *(row[place] for place in places)])
        return table, outputs

    def attempt(
        self, points: NDArray[np.float64], keys: NDArray[np.int64], places: Sequence[slice]
    ) -> tuple[NDArray[np.float64], dict[int, Message]]:
        """Like `values` for `(draws, dim)`, with why some draws are rejected. Their values are arbitrary."""
        table = np.empty((len(points), sum(place.stop - place.start for place in places)))
        inputs = {POSITION: points, interface.RANDOM: keys[:, np.newaxis]}
        return table, self._constrain_batch(Batch(inputs, interface.VALUES, places, table)).rejected

    def with_values(self, reason: Message, point: NDArray[np.float64], key: int) -> Message:
        """Only the CPU reports the values in the message of a rejection."""
        return _run_one(self._on_cpu.machine(1, 1), point, key) or reason

    def _salvage(
        self,
        point: NDArray[np.float64],
        key: int,
        reason: Message,
        where: str,
        failures: list[DataError] | None,
    ) -> NDArray[np.float64]:
        """The values of a rejected draw, unless it is an error."""
        if not failures:  # only the first is shown
            reason = self.with_values(reason, point, key)
        failure = DataError(f"The variables{where} cannot be computed: {reason.text}.", reason.site.span)
        if failures is None or _run_one(self._without_quantities, point, key):
            raise failure
        failures.append(failure)
        (known,) = self._without_quantities.read_all(interface.VALUES)
        row = np.full(self._on_cpu.sizes.lengths[interface.VALUES], np.nan)
        row[: len(known)] = known
        return row

    def unconstrain(self, values: Mapping[str, Any], points: NDArray[np.float64]) -> NDArray[np.float64]:
        """`points`, with the parameters that `values` names replaced. Both may have a leading axis of draws."""
        leaves = {
            field.name: array
            for parameter in self.binding.program.parameters
            if parameter.name in values
            for field, array in read_variable(parameter, values[parameter.name], points.ndim - 1)
        }
        return self.unconstrain_leaves(leaves, points)

    def unconstrain_leaves(self, leaves: Leaves, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """A parameter is replaced if all its leaves are there."""
        parameters = self.binding.program.parameters
        batch = points.shape[:-1]
        columns = {column.field.name: column for column in self.binding.columns}
        length = max(
            (each.where.stop for each in columns.values() if each.field.declaration in parameters), default=0
        )
        table = np.zeros((math.prod(batch), length))
        given = [all(field.name in leaves for field in interface.fields([each])) for each in parameters]
        for parameter in compress(parameters, given):
            for field in interface.fields([parameter]):
                column, array = columns[field.name], leaves[field.name]
                if array.shape != batch + column.shape and (array.size or math.prod(column.shape)):
                    raise DataError(
                        f"`{field.name}` has the shape {batch + column.shape}, but its value has {array.shape}.",
                        parameter.span,
                    )
                flat = array.reshape(len(table), *column.shape).reshape(
                    table[:, column.where].shape, order="F"
                )
                table[:, column.where] = flat
        inputs = {
            interface.GIVEN: np.tile(np.array(given, np.int64), (len(table), 1)),
            interface.VALUES: table,
            POSITION: points.reshape(len(table), points.shape[-1]),
        }
        result = np.empty(inputs[POSITION].shape)
        outcome = batches_of(self._unconstraining)(Batch(inputs, POSITION, [slice(None)], result))
        for reason in outcome.rejected.values():
            raise DataError(f"A parameter's value is not valid: {reason.text}.", reason.site.span)
        return result.reshape(points.shape)


def batches_of(loaded: Any) -> Callable[[Batch], Outcome]:
    if isinstance(loaded, CpuProgram):
        return lambda batch: on_cpu.run_batch(loaded, batch, usable_cores())
    from stannite.backends.opencl.batches import DeviceBatches

    return DeviceBatches(loaded)


def _run_one(machine: Machine, point: NDArray[np.float64], key: int) -> Message | None:
    machine.write(POSITION, 0, point)
    machine.write(interface.RANDOM, 0, key)
    return machine.run()[0]

"""Maps draws between the unconstrained scale and the values of a program's variables."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import compress, product
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.backends.devices import CPU, Device
from stannite.backends.engine import POSITION
from stannite.backends.machine import Loaded, Machine, Output
from stannite.backends.sites import Message
from stannite.binding import Binding, backend_for
from stannite.compiler import interface
from stannite.compiler.driver import Job
from stannite.data import read_variable
from stannite.errors import DataError
from stannite.language import types

Leaves = Mapping[str, NDArray[Any]]  # by the names of fields

_MOST_DRAWS_IN_A_LAUNCH: Final = 64
_VALUES_IN_A_LAUNCH: Final = 1 << 23


class Scales:
    def __init__(self, binding: Binding, device: Device) -> None:
        self.binding = binding
        self.device = device

    @cached_property
    def _on_cpu(self) -> Loaded:
        return self.binding.load(Job.CONSTRAIN)

    @cached_property
    def constraining(self) -> Loaded:
        """On the device if there is a pass over the data; anything less takes no longer than its transfer."""
        if self.device.id == CPU or not any(stage["over_rows"] for stage in self._on_cpu.manifest["outline"]):
            return self._on_cpu
        return self.binding.load(Job.DEVICE_CONSTRAIN, backend_for(self.device))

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
        columns = [
            each for each in self.binding.columns if keep is None or each.field.declaration.name in keep
        ]
        places = np.r_[0:0, *(each.where for each in columns)]
        chains, draws, _ = points.shape
        table = np.empty((chains, draws, len(places)))
        length = self.constraining.sizes.lengths[interface.VALUES]
        on_cpu = self.constraining is self._on_cpu
        together = (
            1
            if on_cpu
            else max(1, min(draws, _MOST_DRAWS_IN_A_LAUNCH, _VALUES_IN_A_LAUNCH // max(length, 1)))
        )
        machine = self.constraining.machine(together, 1)
        outputs = [Output() for _ in range(chains)]
        for chain, start in product(range(chains), range(0, draws, together)):
            batch = range(start, min(start + together, draws))
            reasons = _run(machine, points[chain], keys[chain], batch)
            values = machine.read_all(interface.VALUES)[: len(batch)]
            for draw, reason, output, row in zip(batch, reasons, machine.outputs, values, strict=False):
                outputs[chain].printed += output.printed
                if reason:
                    where = f" of draw {draw + 1}" * (draws > 1) + f" of chain {chain + 1}" * (chains > 1)
                    self._salvage(row, points[chain, draw], keys[chain, draw], reason, where, failures)
            for output in machine.outputs:
                output.printed.clear()
            values.take(places, axis=1, out=table[chain, start : batch.stop], mode="clip")
        variables = {}
        start = 0
        for column in columns:
            size, rank = math.prod(column.shape), len(column.shape)
            values = table[:, :, start : start + size].reshape(chains, draws, *column.shape[::-1])
            values = values.transpose(0, 1, *range(rank + 1, 1, -1))
            is_integer = types.scalar_of(column.field.type) is types.INT and not np.isnan(values).any()
            variables[column.field.name] = values.astype(np.int64) if is_integer else values
            start += size
        return variables, outputs

    def _salvage(
        self,
        row: NDArray[np.float64],
        point: NDArray[np.float64],
        key: int,
        reason: Message,
        where: str,
        failures: list[DataError] | None,
    ) -> None:
        """Fills in the values of a rejected draw, or raises."""
        draw = np.array([point]), np.array([key]), [0]
        if not failures:  # only the CPU reports the values in a message, and only the first is shown
            reason = _run(self._on_cpu.machine(1, 1), *draw)[0] or reason
        failure = DataError(f"The variables{where} cannot be computed: {reason.text}.", reason.site.span)
        if failures is None or _run(self._without_quantities, *draw)[0]:
            raise failure
        failures.append(failure)
        (known,) = self._without_quantities.read_all(interface.VALUES)
        row[:] = np.nan
        row[: len(known)] = known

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
        machine = self._unconstraining.machine(1, 1)
        machine.write(interface.GIVEN, 0, given)
        result = points.reshape(len(table), points.shape[-1]).copy()
        for row, point in zip(table, result, strict=True):
            machine.write(interface.VALUES, 0, row)
            machine.write(POSITION, 0, point)
            (reason,) = machine.run()
            if reason:
                raise DataError(f"A parameter's value is not valid: {reason.text}.", reason.site.span)
            point[:] = machine.read_all(POSITION)[0]
        return result.reshape(points.shape)


def _run(
    machine: Machine, points: NDArray[np.float64], keys: NDArray[np.int64], draws: Sequence[int]
) -> list[Message | None]:
    for slot, draw in enumerate(draws):
        machine.write(POSITION, slot, points[draw])
        machine.write(interface.RANDOM, slot, keys[draw])
    return machine.run()

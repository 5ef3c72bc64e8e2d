"""Maps draws between the unconstrained scale and the values of a program's variables."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.backends.engine import POSITION
from stannite.backends.machine import Loaded, Output
from stannite.binding import Binding
from stannite.compiler import interface
from stannite.compiler.driver import Job
from stannite.data import read_variable
from stannite.errors import DataError
from stannite.language import types

Leaves = Mapping[str, NDArray[Any]]  # by the names of fields


class Scales:
    def __init__(self, binding: Binding) -> None:
        self.binding = binding

    @cached_property
    def constraining(self) -> Loaded:
        return self.binding.load(Job.CONSTRAIN)

    @cached_property
    def _unconstraining(self) -> Loaded:
        return self.binding.load(Job.UNCONSTRAIN)

    def constrain(
        self, points: NDArray[np.float64], keys: NDArray[np.int64], keep: Collection[str] | None = None
    ) -> tuple[dict[str, NDArray[Any]], list[Output]]:
        """`points` is (chains, draws, dim), and `keys` has one for each draw's random numbers.

        A rejection in generated quantities is an error: no draw is dropped or filled in.
        """
        columns = [
            each for each in self.binding.columns if keep is None or each.field.declaration.name in keep
        ]
        places = np.r_[0:0, *(each.where for each in columns)]
        chains, draws, _ = points.shape
        table = np.empty((chains, draws, len(places)))
        outputs = []
        for chain in range(chains):
            machine = self.constraining.machine(1, 1)
            for draw in range(draws):
                machine.write(POSITION, 0, points[chain, draw])
                machine.write(interface.RANDOM, 0, keys[chain, draw])
                (reason,) = machine.run()
                if reason:
                    where = f" of draw {draw + 1}" * (draws > 1) + f" of chain {chain + 1}" * (chains > 1)
                    raise DataError(
                        f"The variables{where} cannot be computed: {reason.text}.", reason.site.span
                    )
                machine.read_all(interface.VALUES)[0].take(places, out=table[chain, draw], mode="clip")
            outputs += machine.outputs
        variables = {}
        start = 0
        for column in columns:
            size, rank = math.prod(column.shape), len(column.shape)
            values = table[:, :, start : start + size].reshape(chains, draws, *column.shape[::-1])
            values = values.transpose(0, 1, *range(rank + 1, 1, -1))
            is_integer = types.scalar_of(column.field.type) is types.INT
            variables[column.field.name] = values.astype(np.int64) if is_integer else values
            start += size
        return variables, outputs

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

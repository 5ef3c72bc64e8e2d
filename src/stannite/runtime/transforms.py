"""The constraining transforms: between points on the unconstrained scale and the values of a program's variables.

Those values come in a table with a row for each draw, in which `Column` says where each variable lies.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.backends.engine import POSITION
from stannite.backends.machine import Batch, Machine, Output
from stannite.backends.sites import Message
from stannite.compiler import interface
from stannite.compiler.jobs import Job
from stannite.data import read_variable
from stannite.language import types
from stannite.support.arrays import Floats
from stannite.support.errors import DataError
from stannite.support.recycling import Recycler

if TYPE_CHECKING:
    from stannite.runtime.model import BoundModel


Leaves = Mapping[str, NDArray[Any]]  # by the names of fields


class Column(NamedTuple):
    """Where an output leaf lies among a draw's values, first axis fastest."""

    field: interface.Field
    shape: tuple[int, ...]
    start: int

    @property
    def where(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


class Shaped(NamedTuple):
    """A variable whose values lie side by side, first axis fastest."""

    name: str
    shape: Sequence[int]
    is_integer: bool


def shaped(columns: Iterable[Column]) -> list[Shaped]:
    return [
        Shaped(field.name, list(shape), types.scalar_of(field.type) is types.INT)
        for field, shape, _ in columns
    ]


def as_integers(values: NDArray[np.float64]) -> NDArray[Any]:
    return values if np.isnan(values).any() else values.astype(np.int64)


def variables_in(
    table: NDArray[np.float64],
    held: Sequence[Shaped],
    to_integers: Callable[[NDArray[np.float64]], NDArray[Any]] = as_integers,
) -> dict[str, NDArray[Any]]:
    """`table` is (chains, draws, values). Reals are views of it."""
    variables = {}
    start = 0
    for name, shape, is_integer in held:
        size = math.prod(shape)
        values = table[:, :, start : start + size]
        if is_integer:
            values = to_integers(values)
        values = values.reshape(*table.shape[:2], *shape[::-1])
        variables[name] = values.transpose(0, 1, *range(len(shape) + 1, 1, -1))
        start += size
    return variables


def constrain(
    model: "BoundModel",
    points: Floats,
    keys: NDArray[np.int64],
    keep: Collection[str] | None = None,
    failures: list[DataError] | None = None,
) -> tuple[dict[str, NDArray[Any]], list[Output]]:
    """`points` is (chains, draws, dim), and `keys` has one for each draw's random numbers.

    A rejection is an error. Given `failures`, one in generated quantities goes there, and leaves them NaN.
    """
    columns = kept_columns(model, keep)
    table, outputs = constrained_table(model, points, keys, [each.where for each in columns], failures)
    return variables_in(table, shaped(columns)), outputs


def kept_columns(model: "BoundModel", keep: Collection[str] | None) -> list[Column]:
    return [each for each in model.columns if keep is None or each.field.declaration.name in keep]


def constrained_table(
    model: "BoundModel",
    points: Floats,
    keys: NDArray[np.int64],
    places: Sequence[slice],
    failures: list[DataError] | None = None,
    name_draw: Callable[[int], str] | None = None,
) -> tuple[Floats, list[Output]]:
    """Like `constrain`, but some places among each draw's values, side by side.

    `name_draw` tells messages what to call a draw, where these are only a part of a run's.
    """
    chains, draws, _ = points.shape
    table = np.empty((chains, draws, sum(place.stop - place.start for place in places)))
    outputs, spare = [], cache(lambda: model.on_cpu(Job.CONSTRAIN_PARAMETERS).machine(1, 1))
    for chain in range(chains):
        inputs = {POSITION: points[chain], interface.RANDOM: keys[chain, :, np.newaxis]}
        outcome = model.run_batch(Job.CONSTRAIN, Batch(inputs, interface.VALUES, places, table[chain]))
        outputs.append(Output(outcome.printed))
        for draw, reason in outcome.rejected.items():
            where = f" of draw {draw + 1}" * (draws > 1) + f" of chain {chain + 1}" * (chains > 1)
            where = f" of {name_draw(draw)}" if name_draw else where
            row = _salvage(model, spare(), points[chain, draw], keys[chain, draw], reason, where, failures)
            table[chain, draw] = np.concatenate([row[:0], *(row[place] for place in places)])
    return table, outputs


def attempt(
    model: "BoundModel",
    points: Floats,
    keys: NDArray[np.int64],
    places: Sequence[slice],
    memory: Recycler | None = None,
) -> tuple[Floats, dict[int, Message]]:
    """Like `constrained_table` for `(draws, dim)`, with why some draws are rejected. Their values are arbitrary."""
    shape = len(points), sum(place.stop - place.start for place in places)
    table = memory.empty(math.prod(shape), np.float64).reshape(shape) if memory else np.empty(shape)
    inputs = {POSITION: points, interface.RANDOM: keys[:, np.newaxis]}
    return table, model.run_batch(Job.CONSTRAIN, Batch(inputs, interface.VALUES, places, table)).rejected


def with_values(model: "BoundModel", reason: Message, point: Floats, key: int) -> Message:
    """Only the CPU reports the values in the message of a rejection."""
    return _run_one(model.on_cpu(Job.CONSTRAIN).machine(1, 1), point, key) or reason


def _salvage(
    model: "BoundModel",
    without_quantities: Machine,
    point: Floats,
    key: int,
    reason: Message,
    where: str,
    failures: list[DataError] | None,
) -> Floats:
    """The values of a rejected draw, unless it is an error."""
    if not failures:  # only the first is shown
        reason = with_values(model, reason, point, key)
    failure = DataError(f"The variables{where} cannot be computed: {reason.text}.", reason.site.span)
    if failures is None or _run_one(without_quantities, point, key):
        raise failure
    failures.append(failure)
    (known,) = without_quantities.read_all(interface.VALUES)
    row = np.full(model.on_cpu(Job.CONSTRAIN).sizes.lengths[interface.VALUES], np.nan)
    row[: len(known)] = known
    return row


def unconstrain(model: "BoundModel", values: Mapping[str, Any], points: Floats) -> Floats:
    """`points`, with the parameters that `values` names replaced. Both may have a leading axis of draws."""
    leaves = {
        field.name: array
        for parameter in model.program.parameters
        if parameter.name in values
        for field, array in read_variable(parameter, values[parameter.name], points.ndim - 1)
    }
    return unconstrain_leaves(model, leaves, points)


def unconstrain_leaves(model: "BoundModel", leaves: Leaves, points: Floats) -> Floats:
    """A parameter is replaced if all its leaves are there."""
    parameters = model.program.parameters
    batch = points.shape[:-1]
    columns = {column.field.name: column for column in model.columns}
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
            flat = array.reshape(len(table), *column.shape).reshape(table[:, column.where].shape, order="F")
            table[:, column.where] = flat
    inputs = {
        interface.GIVEN: np.tile(np.array(given, np.int64), (len(table), 1)),
        interface.VALUES: table,
        POSITION: points.reshape(len(table), points.shape[-1]),
    }
    result = np.empty(inputs[POSITION].shape)
    outcome = model.run_batch(Job.UNCONSTRAIN, Batch(inputs, POSITION, [slice(None)], result))
    for reason in outcome.rejected.values():
        raise DataError(f"A parameter's value is not valid: {reason.text}.", reason.site.span)
    return result.reshape(points.shape)


def _run_one(machine: Machine, point: NDArray[np.float64], key: int) -> Message | None:
    machine.write(POSITION, 0, point)
    machine.write(interface.RANDOM, 0, key)
    return machine.run()[0]

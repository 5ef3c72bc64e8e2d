"""Where each variable lies in a table that has a row for each draw."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.compiler import interface
from stannite.language import types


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

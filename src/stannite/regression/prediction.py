"""Run a prediction program over all draws, in blocks of rows and of draws."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula import Prediction
from stannite.model import Model

_BLOCK_ROWS: Final = 2**16
_BLOCK_VALUES: Final = 2**22


def predict(
    prediction: Prediction,
    stan_draws: Callable[[slice], Mapping[str, NDArray[Any]]],
    draw_count: int,
    values_per_draw: int,
    seed: int,
) -> NDArray[np.float64]:
    """`(draws, rows)`. `stan_draws` gives the variables of a run of draws, `values_per_draw` in all."""
    program = Model(code=prediction.stancode)
    row_blocks = list(_blocks(prediction.row_count, _BLOCK_ROWS))
    targets = [program.bind(prediction.data(rows), device="cpu") for rows in row_blocks]
    rng = np.random.default_rng(seed)
    result = np.empty((draw_count, prediction.row_count))
    width = values_per_draw + min(prediction.row_count, _BLOCK_ROWS)
    for draws in _blocks(draw_count, max(1, _BLOCK_VALUES // width)):
        # The parameters do not depend on the rows, so one point serves every block of them.
        theta = targets[0].unconstrain(prediction.parameters(stan_draws(draws), rng))
        for rows, target in zip(row_blocks, targets, strict=True):
            result[draws, rows] = target.constrain(theta)[Prediction.variable]
    return result


def _blocks(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))

"""Products of tables with a few long rows, on all cores. The rows' parts are fixed, so the threads change no bit."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Final

import numpy as np

from stannite.support.arrays import Floats
from stannite.support.blas_threads import blas_limited_to
from stannite.support.cores import usable_cores

_VALUES_IN_A_PART: Final = 1 << 18
_SHORTEST_PART: Final = 4096


def _by_parts(work: Callable[[slice], Floats], rows: Floats) -> list[Floats]:
    length = max(_VALUES_IN_A_PART // max(len(rows), 1), _SHORTEST_PART)
    parts = [slice(start, start + length) for start in range(0, rows.shape[1], length)]
    if len(parts) <= 1:
        return [work(slice(None))]
    with ThreadPoolExecutor(usable_cores(), "stannite-pilot") as pool:
        return list(pool.map(blas_limited_to(1)(work), parts))


def dots(left: Floats, right: Floats) -> Floats:
    """`left @ right.T`."""
    return np.asarray(np.sum(_by_parts(lambda part: left[:, part] @ right[:, part].T, left), axis=0))


def mixed(weights: Floats, rows: Floats) -> Floats:
    """`weights @ rows`."""
    result = np.empty((len(weights), rows.shape[1]))
    _by_parts(lambda part: np.matmul(weights, rows[:, part], out=result[:, part]), rows)
    return result

"""The speed and the error of a library's products."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Final, NamedTuple

import numpy as np

from stannite.blas.library import PRECISIONS, Library, provider_of
from stannite.blas.providers import Array

OPERATIONS: Final = ("gemm", "crossprod")
_SAMPLE: Final = 16  # rows and columns of the product that are checked
_SHORTEST_TIMING: Final = 0.1  # seconds


class Measurement(NamedTuple):
    """In GFLOPS. `whole` is a call on NumPy arrays, so with transfers; `resident` is the arithmetic alone."""

    library: Library
    operation: str
    size: int
    resident: float
    whole: float
    error: float


def flops(operation: str, rows: int, columns: int, terms: int) -> int:
    """Of a result with these rows and columns."""
    return 2 * rows * columns * terms if operation == "gemm" else terms * columns * (columns + 1)


def measure(library: Library, operation: str, sizes: Sequence[int], seconds: float) -> Iterator[Measurement]:
    """On square matrices of rising size, until the next product would take more than `seconds`."""
    rate = math.inf
    for size in sorted(sizes):
        count = flops(operation, size, size, size)
        if count / rate > seconds:
            return
        a, b = np.random.default_rng(size).standard_normal((2, size, size), PRECISIONS[library.precision])
        if operation == "gemm":
            call, job = partial(library.gemm, a, b), provider_of(library).gemm(a, b, 1.0, None)
        else:
            call, job, (a, b) = partial(library.crossprod, a), provider_of(library).syrk(a), (a.T, a)
        error = relative_error(call(), a, b)
        resident, whole = _best_seconds(job.run), _best_seconds(call)
        # A small product's time is mostly overhead, which says nothing about a large one's.
        rate = count / resident if resident > 1e-3 else math.inf
        yield Measurement(library, operation, size, count / resident / 1e9, count / whole / 1e9, error)


def _best_seconds(action: Callable[[], object]) -> float:
    times: list[float] = []
    while not times or sum(times) < _SHORTEST_TIMING:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def relative_error(found: Array, a: Array, b: Array) -> float:
    """In the Frobenius norm, against the exact product, over evenly spaced rows and columns."""
    rows, columns = (np.unique(np.linspace(0, count - 1, _SAMPLE).astype(int)) for count in found.shape)
    left, right = _halves(a[rows]), _halves(b.T[columns])
    sample = found[np.ix_(rows, columns)].astype(float)
    errors = [
        math.fsum([-sample[i, j], *(left[i, :, None] * right[j]).ravel().tolist()])
        for i, j in np.ndindex(sample.shape)
    ]
    return float(np.linalg.norm(errors) / np.linalg.norm(sample - np.reshape(errors, sample.shape)))


def _halves(lines: Array) -> Array:
    """Veltkamp's splitting into two parts of 26 bits, whose products are exact."""
    lines = lines.astype(float)
    scaled = lines * (2**27 + 1)
    high = scaled - (scaled - lines)
    return np.stack([high, lines - high], axis=1)

"""Finds a library by name, and gives all of them one behaviour."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike

from stannite.backends.devices import NO_PYOPENCL
from stannite.blas import on_host
from stannite.blas.providers import Array, Provider
from stannite.support.errors import DataError, DeviceError
from stannite.support.wording import argument

_ON_HOST: Final[dict[str, Callable[[Any], Provider]]] = {
    "numpy": on_host.Numpy,
    "fortran": on_host.Fortran,
    "cblas": on_host.CBlas,
    "naive": on_host.Naive,
}
_ON_DEVICE: Final = ("opencl", "clblast")
TYPES: Final = (*_ON_HOST, *_ON_DEVICE)
_ALIASES: Final = {"base": "numpy", "r": "fortran", "c": "cblas", "clblas": "clblast"}
PRECISIONS: Final[dict[str, Any]] = {"double": np.dtype(np.float64), "single": np.dtype(np.float32)}


def lib(type: str = "numpy", processor: str | None = None, precision: str = "double") -> Library:
    """`type` is numpy, fortran, cblas, naive, opencl or clblast, and `precision` is double or single.

    `processor` is cpu, gpu, or an OpenCL device's id. Without it, opencl and clblast take a GPU if there is one.
    """
    name, width = _ALIASES.get(str(type).lower(), str(type).lower()), str(precision).lower()
    place = None if processor is None else str(processor).lower()
    if name not in TYPES:
        raise DeviceError(f"There is no BLAS type {type!r}.", hint=f"The types are {', '.join(TYPES)}.")
    if width not in PRECISIONS:
        raise DeviceError(f'`precision` must be "double" or "single", not {precision!r}.')
    if place not in (None, "cpu", "gpu") and not str(place).startswith("opencl:"):
        raise DeviceError(f'`processor` must be "cpu", "gpu" or "opencl:PLATFORM:DEVICE", not {processor!r}.')
    if name in _ON_DEVICE:
        return Library(name, width, _on_device(name, PRECISIONS[width], place))
    if place not in (None, "cpu"):
        raise DeviceError(
            f"The BLAS type {name} runs only on the CPU, not on {processor!r}.",
            hint=f"Use {argument('processor', 'cpu')}, or the type opencl or clblast.",
        )
    return Library(name, width, _ON_HOST[name](PRECISIONS[width]))


def _on_device(name: str, real: Any, processor: str | None) -> Provider:
    try:
        from stannite.blas import on_device
    except ImportError as error:
        raise DeviceError(NO_PYOPENCL.format(error), hint="Use a type that runs on the host.") from error
    return (on_device.Kernels if name == "opencl" else on_device.CLBlast)(real, processor)


def available() -> list[str]:
    """The types that work on this machine, in single precision at least."""
    found = []
    for name in TYPES:
        with suppress(DeviceError):
            found.append(lib(name, precision="single").type)
    return found


class Library:
    """Results are new arrays in the library's precision. A vector counts as one column."""

    def __init__(self, type: str, precision: str, provider: Provider) -> None:
        self.type, self.precision = type, precision
        self.processor, self.device_name = provider.processor, provider.device_name
        self._provider, self._real = provider, PRECISIONS[precision]

    def __repr__(self) -> str:
        return f"<BLAS {self.type}, {self.precision} precision, on {self.device_name}>"

    def gemm(
        self,
        A: ArrayLike,
        B: ArrayLike,
        transA: bool = False,
        transB: bool = False,
        C: ArrayLike | None = None,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> Array:
        """alpha op(A) op(B) + beta C. As in BLAS, what is multiplied by an alpha or beta of 0 is not read."""
        for name, flag in (("transA", transA), ("transB", transB)):
            if np.ndim(flag) or flag not in (True, False):
                raise DataError(f"`{name}` must be True or False, not {flag!r}.")
        a, b = self._matrix("A", A), self._matrix("B", B)
        a, b = a.T if transA else a, b.T if transB else b
        alpha, beta = _number("alpha", alpha), _number("beta", beta)
        if a.shape[1] != b.shape[0]:
            raise DataError(
                f"A {_size(a.shape)} matrix cannot multiply a {_size(b.shape)} one.",
                hint="After any transposition, A needs as many columns as B has rows.",
            )
        shape, start = (a.shape[0], b.shape[1]), None
        if C is not None:
            if (c := self._matrix("C", C)).shape != shape:
                raise DataError(f"`C` is {_size(c.shape)}, but the product is {_size(shape)}.")
            start = np.multiply(c, beta, order="F") if beta else None
        if not (alpha and a.size and b.size):
            return np.zeros(shape, self._real) if start is None else start
        job = self._provider.gemm(a, b, alpha, start)
        job.run()
        return job.fetch()

    def crossprod(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """X'X by syrk, with both triangles filled, or X'Y."""
        x = self._matrix("X", X)
        if Y is not None:
            if len(y := self._matrix("Y", Y)) != len(x):
                raise DataError(f"`X` has {len(x)} rows, but `Y` has {len(y)}.")
            return self.gemm(x, y, transA=True)
        if not x.size:
            return np.zeros((x.shape[1],) * 2, self._real)
        job = self._provider.syrk(x)
        job.run()
        return _mirrored(job.fetch())

    def _matrix(self, name: str, values: ArrayLike) -> Array:
        try:
            array = np.asarray(values)
            if array.dtype.kind not in "biufO" or values is None:
                raise TypeError
            array = np.require(array, self._real, ["ALIGNED"])
        except (TypeError, ValueError):
            raise DataError(f"`{name}` must be a matrix of real numbers.") from None
        if array.ndim not in (1, 2):
            raise DataError(f"`{name}` must be a matrix or a vector, but it has {array.ndim} dimensions.")
        array = array[:, None] if array.ndim == 1 else array
        return array if array.flags.forc else np.asfortranarray(array)


def _mirrored(square: Array, block: int = 64) -> Array:
    """In place, by strips that stay in the cache."""
    for first in range(0, len(square), block):
        strip, later = slice(first, first + block), slice(first + block, None)
        corner = square[strip, strip]
        corner[:] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)
        square[strip, later] = square[later, strip].T
    return square


def provider_of(library: Library) -> Provider:
    return library._provider


def _number(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise DataError(f"`{name}` must be a real number, not {value!r}.")
    return float(value)


def _size(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))

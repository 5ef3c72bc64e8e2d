"""The libraries that run on an OpenCL device."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Final

import numpy as np
import pyopencl as cl

from stannite.backends.opencl import driver
from stannite.backends.opencl.dense import DenseKernels, Matrix
from stannite.backends.opencl.driver import clear
from stannite.blas.on_host import COLUMN_MAJOR, LOWER, TRANSPOSE
from stannite.blas.providers import Array, LoadedProduct, stored
from stannite.support.errors import DeviceError
from stannite.support.wording import argument

_HOW_TO_GET: Final = {
    "gpu": "Install the graphics driver from the GPU's maker, which includes OpenCL.",
    "cpu": "Install PoCL (`apt install pocl-opencl-icd` or `conda install pocl`), which runs OpenCL on the CPU.",
}


def _choose(processor: str | None, needs_double: bool) -> driver.Found:
    found, trouble = driver.discover()
    matching = [each for each in found if processor in (None, each.kind, each.id)]
    if not matching:
        wanted = {None: "device", "cpu": "driver for the CPU", "gpu": "GPU"}.get(
            processor, f"device {processor}"
        )
        listed = "".join(f"\n  {each.id}  {each.name} ({each.kind})" for each in found)
        message = f"There is no OpenCL {wanted}. {trouble}".strip() + (
            f" The devices are:{listed}" * bool(found)
        )
        advice = "Use one of these ids." if found else " ".join(_HOW_TO_GET.values())
        raise DeviceError(message, hint=_HOW_TO_GET.get(str(processor), advice))
    best = max(matching, key=lambda each: (each.kind == "gpu", each.has_double, each.memory))
    if needs_double and not best.has_double:
        raise DeviceError(
            f"{best.name} ({best.id}) has no double precision.",
            hint=f"Use {argument('precision', 'single')}.",
        )
    return best


class _OnDevice:
    def __init__(self, real: Any, processor: str | None) -> None:
        self.real, self.device = real, _choose(processor, real == np.float64)
        self.processor, self.device_name = self.device.kind, self.device.name
        self.context = driver.context_of(self.device.id)
        with self._errors():
            self.queue = cl.CommandQueue(self.context)

    def gemm(self, a: Array, b: Array, alpha: float, start: Array | None) -> LoadedProduct:
        with self._errors():
            c = self._zeros(len(a), b.shape[1]) if start is None else self._upload(start)
            return self._job(self._gemm(self._upload(a), self._upload(b), c, alpha, start is not None), c)

    def syrk(self, x: Array) -> LoadedProduct:
        with self._errors():
            c = self._zeros(x.shape[1], x.shape[1])
            return self._job(self._syrk(self._upload(x.T), c), c)

    def _gemm(self, a: Matrix, b: Matrix, c: Matrix, alpha: float, accumulate: bool) -> Callable[[], None]:
        raise NotImplementedError("Each library says how to enqueue c = alpha a b (+ c).")

    def _syrk(self, a: Matrix, c: Matrix) -> Callable[[], None]:
        raise NotImplementedError("Each library says how to enqueue the lower triangle of c = a a'.")

    def _errors(self) -> Any:
        return driver.driver_errors(self.device, "multiplying matrices")

    def _allocate(self, rows: int, columns: int) -> Matrix:
        size, most = rows * columns * self.real.itemsize, self.device.largest_buffer
        if size > most:
            raise DeviceError(
                f"A {rows}×{columns} matrix needs {size / 1e9:,.1f} GB, but {self.device_name} allows "
                f"{most / 1e9:,.1f} GB for one array.",
                hint="Multiply it in blocks, or use a type that runs on the host, such as fortran.",
            )
        return Matrix(cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size), 0, rows, columns)

    def _zeros(self, rows: int, columns: int) -> Matrix:
        matrix = self._allocate(rows, columns)
        clear(self.queue, matrix.buffer)
        return matrix

    def _upload(self, operand: Array) -> Matrix:
        values, transposed = stored(operand)
        matrix = self._allocate(*values.shape)
        cl.enqueue_copy(self.queue, matrix.buffer, values)
        return matrix._replace(transposed=transposed)

    def _job(self, enqueue: Callable[[], None], c: Matrix) -> LoadedProduct:
        def run() -> None:
            with self._errors():
                enqueue()
                self.queue.finish()

        def fetch() -> Array:
            with self._errors():
                cl.enqueue_copy(self.queue, result := np.empty(c.shape, self.real, order="F"), c.buffer)
            return result

        return LoadedProduct(run, fetch)


class Kernels(_OnDevice):
    def _gemm(
        self, a: Matrix, b: Matrix, c: Matrix, alpha: float, accumulate: bool, lower_only: bool = False
    ) -> Callable[[], None]:
        kernels = DenseKernels(self.device, "double" if self.real == np.float64 else "single")
        routine = kernels.gemm(a, b, c, batch=1, alpha=alpha, accumulate=accumulate, lower_only=lower_only)
        return partial(routine.enqueue, self.queue)

    def _syrk(self, a: Matrix, c: Matrix) -> Callable[[], None]:
        return self._gemm(a, a.transpose(), c, 1.0, accumulate=False, lower_only=True)


@cache
def _clblast() -> ctypes.CDLL:
    from ctypes.util import find_library

    if path := find_library("clblast"):
        return ctypes.CDLL(path)
    raise DeviceError(
        "CLBlast is not installed.",
        hint="Install it with `apt install libclblast1`, `brew install clblast` or `conda install clblast`.",
    )


class CLBlast(_OnDevice):
    def __init__(self, real: Any, processor: str | None) -> None:
        self.library = _clblast()
        super().__init__(real, processor)

    def _gemm(self, a: Matrix, b: Matrix, c: Matrix, alpha: float, accumulate: bool) -> Callable[[], None]:
        options = (TRANSPOSE[a.transposed], TRANSPOSE[b.transposed])
        return partial(self._call, "gemm", options, (*c.shape, a.shape[1]), alpha, (a, b), accumulate, c)

    def _syrk(self, a: Matrix, c: Matrix) -> Callable[[], None]:
        return partial(self._call, "syrk", (LOWER, TRANSPOSE[a.transposed]), a.shape, 1.0, (a,), False, c)

    def _call(
        self,
        name: str,
        options: tuple[int, int],
        sizes: tuple[int, ...],
        alpha: float,
        inputs: tuple[Matrix, ...],
        beta: bool,
        c: Matrix,
    ) -> None:
        def spelled(*matrices: Matrix) -> list[Any]:
            return [
                argument
                for each in matrices
                for argument in (ctypes.c_void_p(each.buffer.int_ptr), *map(ctypes.c_size_t, (0, each.rows)))
            ]

        scalar = np.ctypeslib.as_ctypes_type(self.real)
        routine = self.library[f"CLBlast{'D' if self.real == np.float64 else 'S'}{name}"]
        operands = (scalar(alpha), *spelled(*inputs), scalar(beta), *spelled(c))
        queue = ctypes.byref(ctypes.c_void_p(self.queue.int_ptr))
        if status := routine(COLUMN_MAJOR, *options, *map(ctypes.c_size_t, sizes), *operands, queue, None):
            raise DeviceError(
                f"CLBlast's {name} failed on {self.device_name} with status {status}.",
                hint="Update CLBlast and the driver, or use the type opencl.",
            )

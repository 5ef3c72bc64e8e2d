"""The libraries that run in this process's own memory."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Final

import numpy as np

from stannite.blas.providers import Array, LoadedProduct, stored
from stannite.support.errors import DeviceError

# The numbers of the C interface, which CLBlast shares.
COLUMN_MAJOR: Final = 102
TRANSPOSE: Final = {False: 111, True: 112}
LOWER: Final = 122

# c[i, j] += alpha * sum of a[i, k] b[k, j], where i starts from j if `lower` is 1. Steps count elements.
_THREE_LOOPS: Final = """
define void @product(i64 %rows, i64 %columns, i64 %terms, i64 %lower, REAL %alpha,
                     ptr %a, i64 %a.i, i64 %a.k, ptr %b, i64 %b.k, i64 %b.j, ptr %c) {
entry:
  br label %column
column:
  %j = phi i64 [0, %entry], [%j.next, %column.end]
  %top = mul i64 %j, %lower
  %b.offset = mul i64 %j, %b.j
  %b.column = getelementptr REAL, ptr %b, i64 %b.offset
  %c.offset = mul i64 %j, %rows
  %c.column = getelementptr REAL, ptr %c, i64 %c.offset
  br label %row
row:
  %i = phi i64 [%top, %column], [%i.next, %row.end]
  %a.offset = mul i64 %i, %a.i
  %a.row = getelementptr REAL, ptr %a, i64 %a.offset
  br label %term
term:
  %k = phi i64 [0, %row], [%k.next, %term]
  %sum = phi REAL [0.0, %row], [%sum.next, %term]
  %x.offset = mul i64 %k, %a.k
  %x.at = getelementptr REAL, ptr %a.row, i64 %x.offset
  %x = load REAL, ptr %x.at
  %y.offset = mul i64 %k, %b.k
  %y.at = getelementptr REAL, ptr %b.column, i64 %y.offset
  %y = load REAL, ptr %y.at
  %xy = fmul REAL %x, %y
  %sum.next = fadd REAL %sum, %xy
  %k.next = add i64 %k, 1
  %more.terms = icmp slt i64 %k.next, %terms
  br i1 %more.terms, label %term, label %row.end
row.end:
  %c.at = getelementptr REAL, ptr %c.column, i64 %i
  %before = load REAL, ptr %c.at
  %scaled = fmul REAL %alpha, %sum.next
  %after = fadd REAL %before, %scaled
  store REAL %after, ptr %c.at
  %i.next = add i64 %i, 1
  %more.rows = icmp slt i64 %i.next, %rows
  br i1 %more.rows, label %row, label %column.end
column.end:
  %j.next = add i64 %j, 1
  %more.columns = icmp slt i64 %j.next, %columns
  br i1 %more.columns, label %column, label %done
done:
  ret void
}
"""


class _OnHost:
    processor = "cpu"
    device_name = "the CPU"

    def __init__(self, real: Any) -> None:
        self.real, self.scalar = real, np.ctypeslib.as_ctypes_type(real)
        self.letter = "d" if real == np.float64 else "s"

    def result(self, rows: int, columns: int, start: Array | None = None) -> Array:
        return np.zeros((rows, columns), self.real, order="F") if start is None else start


def _keeping_the_last(compute: Callable[[], Array]) -> LoadedProduct:
    last: dict[str, Array] = {}
    return LoadedProduct(lambda: last.update(result=compute()), lambda: last["result"])


class Numpy(_OnHost):
    def gemm(self, a: Array, b: Array, alpha: float, start: Array | None) -> LoadedProduct:
        def compute() -> Array:
            product = a @ b if alpha == 1 else alpha * (a @ b)
            return product if start is None else product + start

        return _keeping_the_last(compute)

    def syrk(self, x: Array) -> LoadedProduct:
        return _keeping_the_last(lambda: x.T @ x)


class Fortran(_OnHost):
    def _routine(self, name: str) -> Any:
        import scipy.linalg.blas

        return partial(getattr(scipy.linalg.blas, self.letter + name), overwrite_c=True)

    def gemm(self, a: Array, b: Array, alpha: float, start: Array | None) -> LoadedProduct:
        c, beta = self.result(len(a), b.shape[1], start), float(start is not None)
        (a, a_turned), (b, b_turned) = stored(a), stored(b)
        return _keeping_the_last(partial(self._routine("gemm"), alpha, a, b, beta, c, a_turned, b_turned))

    def syrk(self, x: Array) -> LoadedProduct:
        c, (a, turned) = self.result(x.shape[1], x.shape[1]), stored(x.T)
        return _keeping_the_last(partial(self._routine("syrk"), 1.0, a, 0.0, c, trans=turned, lower=True))


@cache
def _c_interface() -> tuple[ctypes.CDLL, str]:
    """The library and its prefix. SciPy's own comes first, since that is what `fortran` is compared with."""
    from ctypes.util import find_library

    from scipy.linalg import cython_blas

    for name in (None, "cblas", "openblas", "blas"):
        if path := (find_library(name) if name else cython_blas.__file__):
            library = ctypes.CDLL(path)
            for prefix in ("scipy_cblas_", "cblas_"):
                if hasattr(library, f"{prefix}dgemm"):
                    return library, prefix
    raise DeviceError(
        "No BLAS on this machine exports the C interface.",
        hint="Install OpenBLAS (`apt install libopenblas0` or `conda install libcblas`), or use the type fortran.",
    )


class CBlas(_OnHost):
    def __init__(self, real: Any) -> None:
        super().__init__(real)
        self.library, self.prefix = _c_interface()

    def _job(
        self, name: str, options: list[int], alpha: float, inputs: list[Array], beta: bool, c: Array
    ) -> LoadedProduct:
        routine = self.library[self.prefix + self.letter + name]
        routine.restype = None
        operands = [argument for each in inputs for argument in (each.ctypes, len(each))]
        arguments = (
            COLUMN_MAJOR,
            *options,
            self.scalar(alpha),
            *operands,
            self.scalar(beta),
            c.ctypes,
            len(c),
        )
        return LoadedProduct(partial(routine, *arguments), lambda: c)

    def gemm(self, a: Array, b: Array, alpha: float, start: Array | None) -> LoadedProduct:
        c, terms = self.result(len(a), b.shape[1], start), len(b)
        (a, a_turned), (b, b_turned) = stored(a), stored(b)
        options = [TRANSPOSE[a_turned], TRANSPOSE[b_turned], *c.shape, terms]
        return self._job("gemm", options, alpha, [a, b], start is not None, c)

    def syrk(self, x: Array) -> LoadedProduct:
        c, (a, turned) = self.result(x.shape[1], x.shape[1]), stored(x.T)
        return self._job("syrk", [LOWER, TRANSPOSE[turned], len(c), len(x)], 1.0, [a], False, c)


@cache
def _three_loops(llvm_type: str) -> Callable[[str], int]:
    from stannite.backends.cpu import compile as native

    return native.load(native.machine_code(_THREE_LOOPS.replace("REAL", llvm_type)))


class Naive(_OnHost):
    def _job(self, a: Array, b: Array, alpha: float, start: Array | None, lower: bool) -> LoadedProduct:
        count, pointer = ctypes.c_int64, ctypes.c_void_p
        signature = ctypes.CFUNCTYPE(None, *[count] * 4, self.scalar, *[pointer, count, count] * 2, pointer)
        product = signature(_three_loops("double" if self.letter == "d" else "float")("product"))
        c = self.result(len(a), b.shape[1], start)
        operands = [each for x in (a, b) for each in (x.ctypes, *(step // x.itemsize for step in x.strides))]
        return LoadedProduct(partial(product, *c.shape, len(b), lower, alpha, *operands, c.ctypes), lambda: c)

    def gemm(self, a: Array, b: Array, alpha: float, start: Array | None) -> LoadedProduct:
        return self._job(a, b, alpha, start, lower=False)

    def syrk(self, x: Array) -> LoadedProduct:
        return self._job(x.T, x, 1.0, None, lower=True)

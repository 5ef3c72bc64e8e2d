"""Products, Cholesky factors and triangular solves of a batch of matrices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Final

from stannite.backends.opencl import driver
from stannite.backends.opencl.dense import products
from stannite.backends.opencl.dense.matrix import Matrix
from stannite.backends.opencl.dense.products import Product
from stannite.backends.opencl.dense.programs import Batch, Built, Programs, Routine
from stannite.backends.opencl.dense.tuning import Tuner
from stannite.support.errors import InternalError

Halted = tuple[Any, int] | None

_VECTORS: Final = 64  # that one group solves against a diagonal block
_FEW_COLUMNS: Final = 16  # up to which each gets a group of its own


@cache
def _tuner(device: driver.Found, precision: str, largest_group: int | None) -> Tuner:
    return Tuner(Programs(device, precision, largest_group))


def _steps(size: int, block: int) -> Iterator[tuple[range, range, range]]:
    """Each diagonal block, then the finished rows to eliminate and the rows to eliminate them from.

    This is recursive halving, unrolled, so most of the arithmetic falls in a few large products.
    """
    for number, first in enumerate(range(0, size, block), start=1):
        done, reach = min(size, first + block), block * (number & -number)
        yield range(first, done), range(done - reach, done), range(done, min(size, done + reach))


def _require(shapes_agree: bool, *matrices: Matrix) -> None:
    if not shapes_agree:
        raise InternalError(f"Matrices of these shapes do not fit: {[each.shape for each in matrices]}.")


class DenseKernels:
    """Outputs may not overlap inputs. Instances for one device share their built programs.

    A member's result is the same, bit for bit, whatever the batch, provided that the strides are the same.
    """

    def __init__(self, device: driver.Found, precision: str, largest_group: int | None = None) -> None:
        self.tuner = _tuner(device, precision, largest_group)
        self.programs = self.tuner.programs
        room = device.handle.local_mem_size // self.programs.real.itemsize
        self.block = next((size for size in (64, 32, 16) if size * size < room), 8)
        self.long_block = 256 if self.programs.largest_group >= 128 and self.block > 16 else 64

    @contextmanager
    def _routine(self) -> Iterator[Routine]:
        with driver.driver_errors(self.programs.device, "building the matrix kernels"):
            yield Routine()

    def gemm(
        self,
        a: Matrix,
        b: Matrix,
        c: Matrix,
        *,
        batch: int,
        alpha: float = 1.0,
        accumulate: bool = False,
        lower_only: bool = False,
        halted: Halted = None,
    ) -> Routine:
        """c = alpha a b, or c += alpha a b. With `lower_only`, nothing above c's diagonal is touched."""
        _require(a.shape[1] == b.shape[0] and c.shape == (a.shape[0], b.shape[1]), a, b, c)
        with self._routine() as routine:
            self._multiply(routine, Batch(batch, halted), Product(a, b, c, alpha, accumulate, lower_only))
        return routine

    def cholesky(self, a: Matrix, factor: Matrix, *, batch: int, halted: Halted = None) -> Routine:
        """Reads a's lower triangle. Unless a is positive definite, the factor's diagonal holds a NaN."""
        size, members = a.rows, Batch(batch, halted)
        _require(a.shape == factor.shape == (size, size), a, factor)
        with self._routine() as routine:
            self._copy(routine, members, a, factor, last=0)
            built = self._triangular("factor_block")
            for block, finished, following in _steps(size, self.block):
                if not (below := range(block.stop, size)):
                    jobs = -(-size // self.block)
                    self.programs.add(routine, built, members, jobs, factor, size, 0)
                    break
                jobs, corner = -(-len(below) // _VECTORS), factor.block(block, block)
                self.programs.add(routine, built, members, jobs, corner, len(block), len(below))
                left, right = factor.block(below, finished), factor.block(following, finished).transpose()
                update = Product(left, right, factor.block(below, following), -1.0, True, lower_only=True)
                self._multiply(routine, members, update)
        return routine

    def solve(
        self, triangle: Matrix, b: Matrix, x: Matrix, *, batch: int, alpha: float = 1.0, halted: Halted = None
    ) -> Routine:
        """x = alpha triangle⁻¹ b, by substitution. Only the lower triangle of what is stored is read."""
        _require(triangle.shape == (b.shape[0],) * 2 and b.shape == x.shape, triangle, b, x)
        with self._routine() as routine:
            self._copy(routine, Batch(batch, halted), b, x, last=x.shape[1], alpha=alpha)
            self._substitute(routine, Batch(batch, halted), triangle, x, x_is_lower=False)
        return routine

    def invert(self, triangle: Matrix, x: Matrix, *, batch: int, halted: Halted = None) -> Routine:
        """x = triangle⁻¹, with zeros in its other half. Only the lower triangle of what is stored is read."""
        _require(triangle.shape == x.shape == (x.rows, x.rows), triangle, x)
        if triangle.transposed:
            triangle, x = triangle.transpose(), x.transpose()
        with self._routine() as routine:
            self._copy(routine, Batch(batch, halted), triangle, x, last=0, identity=True)
            self._substitute(routine, Batch(batch, halted), triangle, x, x_is_lower=True)
        return routine

    def _multiply(self, routine: Routine, batch: Batch, product: Product) -> None:
        if batch.size and all(product.c.shape):
            product = product.upright()
            tile, longest = self.tuner.tile_for(product), self.tuner.longest_task(product)
            products.add(self.programs, routine, product, batch, tile, longest)

    def _copy(
        self,
        routine: Routine,
        batch: Batch,
        source: Matrix,
        x: Matrix,
        last: int,
        alpha: float = 1.0,
        identity: bool = False,
    ) -> None:
        built, jobs = products.elementwise(self.programs, "copy"), -(-x.rows * x.columns // products.SPAN)
        self.programs.add(routine, built, batch, jobs, source, x, *x.shape, float(alpha), last, identity)

    def _triangular(self, name: str) -> Built:
        macros = {f"{name}_WANTED": 1, "BLOCK": self.block, "LONG_BLOCK": self.long_block}
        return self.programs.build_for_any_group("triangular", name, {**macros, "VECTORS": _VECTORS})

    def _substitute(
        self, routine: Routine, batch: Batch, triangle: Matrix, x: Matrix, x_is_lower: bool
    ) -> None:
        """In place. A transposed triangle is a lower one when rows and columns are counted from the end."""
        size, width = x.shape
        backwards, few = triangle.transposed, width <= _FEW_COLUMNS and not x_is_lower
        built = self._triangular("solve_column" if few else "solve_block")
        for step in _steps(size, self.long_block if few else self.block):
            block, finished, following = (
                range(size - rows.stop, size - rows.start) if backwards else rows for rows in step
            )
            columns, count = range(block.stop if x_is_lower else width), len(block)
            corner, unknown = triangle.block(block, block).view, x.block(block, columns).view
            if backwards:
                corner, unknown = corner.reversed(count, count), unknown.reversed(count, 1)
            arguments = (triangle.buffer, corner, x.buffer, unknown, count)
            if few:
                self.programs.add(routine, built, batch, width, *arguments)
            else:
                self.programs.add(
                    routine, built, batch, -(-len(columns) // _VECTORS), *arguments, len(columns)
                )
            known = x.block(finished, columns)._replace(lower=x_is_lower and not x.transposed)
            update = Product(
                triangle.block(following, finished), known, x.block(following, columns), -1.0, True
            )
            self._multiply(routine, batch, update)

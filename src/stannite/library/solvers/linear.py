"""The linear algebra of Newton's method."""

from collections.abc import Callable
from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import fabs, is_nan
from stannite.ir.expr import INT, Expr, known, maximum, select
from stannite.library.algebra.dense import eliminate
from stannite.library.values import Tensor

_LARGEST_DENSE: Final = 12


def filled(builder: Builder, size: Expr, element: Callable[[Expr], Expr], name: str = "tmp") -> Array:
    array = builder.array([size], name=name)
    with builder.loop(size) as i:
        array[i] = element(i)
    return array


class Factors:
    """A constant square matrix, ready to be solved with. Large ones skip their zeros: a state meets few others."""

    def __init__(self, builder: Builder, value: Tensor) -> None:
        self.builder = builder
        self.size = size = value.shape[0]
        self.is_sparse = known(size) is None or known(size) > _LARGEST_DENSE
        self.factors, self.origins, _ = eliminate(builder, value, skip_zeros=self.is_sparse)
        # How far each row reaches to the left and to the right of the diagonal.
        self.reach = builder.array([2, size], INT, "reach")
        with builder.loop(size) as i:
            left, right = builder.cell(0, "left"), builder.cell(0, "right")
            with builder.loop(size) as j:
                offset = select(self.factors[i, j].eq(0), 0, j - i)
                left.set(maximum(left.get(), -offset))
                right.set(maximum(right.get(), offset))
            self.reach[0, i], self.reach[1, i] = left.get(), right.get()

    def solve(self, right: Callable[[Expr], Expr]) -> Array:
        builder, size, factors = self.builder, self.size, self.factors
        solution = builder.array([size], name="solution")
        with builder.loop(size) as i:
            before = self.reach[0, i] if self.is_sparse else i
            settled = builder.total(before, lambda k: factors[i, i - before + k] * solution[i - before + k])
            solution[i] = right(self.origins[i]) - settled
        with builder.loop(size) as step:
            row = size - 1 - step
            after = self.reach[1, row] if self.is_sparse else step
            settled = builder.total(
                after, lambda k: factors[row, row + after - k] * solution[row + after - k]
            )
            solution[row] = (solution[row] - settled) * (1 / factors[row, row])
        return solution


def largest(builder: Builder, size: Expr, element: Callable[[Expr], Expr]) -> Expr:
    """The greatest magnitude, or NaN if any element is."""
    peak = builder.cell(0.0, "largest")
    with builder.loop(size) as i:
        magnitude = fabs(element(i))
        peak.set(select(is_nan(magnitude), magnitude, maximum(peak.get(), magnitude)))
    return peak.get()

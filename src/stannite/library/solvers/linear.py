"""The linear algebra of Newton's method."""

from collections.abc import Callable

from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import fabs, is_nan
from stannite.ir.expr import Expr, maximum, select
from stannite.library.algebra.dense import Elimination


def filled(builder: Builder, size: Expr, element: Callable[[Expr], Expr], name: str = "tmp") -> Array:
    array = builder.array([size], name=name)
    with builder.loop(size) as i:
        array[i] = element(i)
    return array


def substitute(builder: Builder, elimination: Elimination, right: Callable[[Expr], Expr]) -> Array:
    """`x` such that the eliminated matrix times `x` is `right`."""
    factors, origins, _ = elimination
    size = factors.shape[0]
    solution = builder.array([size], name="solution")
    with builder.loop(size) as i:
        solution[i] = right(origins[i]) - builder.total(i, lambda k: factors[i, k] * solution[k])
    with builder.loop(size) as step:
        row = size - 1 - step
        settled = builder.total(step, lambda k: factors[row, size - 1 - k] * solution[size - 1 - k])
        solution[row] = (solution[row] - settled) * (1 / factors[row, row])
    return solution


def largest(builder: Builder, size: Expr, element: Callable[[Expr], Expr]) -> Expr:
    """The greatest magnitude, or NaN if any element is."""
    peak = builder.cell(0.0, "largest")
    with builder.loop(size) as i:
        magnitude = fabs(element(i))
        peak.set(select(is_nan(magnitude), magnitude, maximum(peak.get(), magnitude)))
    return peak.get()

"""The dense operations that the rest of the library is made of. Callers check the sizes.

Small ones are loops, which unroll, fuse and run side by side for many rows. Large ones go to `large.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Final, NamedTuple

from stannite.ir.buffer import Buffer, Load
from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import custom_derivative, stop_gradient
from stannite.ir.elementary import fabs, log, sqrt, square
from stannite.ir.expr import FALSE, INT, ONE, Expr, Var, known, nodes, select
from stannite.ir.stmt import effects_of
from stannite.library.algebra import large
from stannite.library.algebra.views import (
    custom_derivatives,
    diagonal_matrix,
    matrix,
    stop_gradients,
    stored,
    transposed,
    vector,
)
from stannite.library.structure import require_symmetric
from stannite.library.values import Tensor, copy, reusable, trial_read

_LONGEST_SHORT_AXIS: Final = 8
_LONGEST_UNROLLED: Final = 16
_NARROWEST_MIXING: Final = 5
_LARGEST_SMALL_MATRIX: Final = 32


def is_large(builder: Builder, size: Expr) -> bool:
    """Small sizes of matrices are mostly constants, so one that is not counts as large, unless it is ragged."""
    if known(size) is not None:
        return known(size) > _LARGEST_SMALL_MATRIX
    return not (builder.loop_depth and any(isinstance(name, Var) for name in size.free))


def _is_mid_sized(builder: Builder, *sizes: Expr) -> bool:
    """Outside loops, the adjoint of such an operation is quicker as whole operations than as reversed loops."""
    return not builder.loop_depth and all(
        _LONGEST_UNROLLED < (known(size) or 0) <= _LARGEST_SMALL_MATRIX for size in sizes
    )


def _is_large_product(builder: Builder, rows: Expr, inner: Expr, columns: Expr) -> bool:
    """A table times a few coefficients is none: it belongs in the loop over the table's rows."""
    if _is_mid_sized(builder, rows, inner, columns):
        return True
    return all(map(_is_long, (rows, inner, columns))) and (
        is_large(builder, inner) or (is_large(builder, rows) and is_large(builder, columns))
    )


def _mixes_effects(builder: Builder, square: Tensor, tall: Tensor) -> bool:
    """Whether a mid-sized square matrix multiplies many rows of parameters, as it does correlated group effects.

    In a loop over those rows, the adjoint would need a sum for each element of the square.
    """
    size, other = square.shape
    if builder.loop_depth or size is not other or not (known(size) or 0) >= _NARROWEST_MIXING:
        return False
    if known(tall.size) is not None:
        return False
    read = (name for name in effects_of(trial_read(builder, tall)[1]).uses if isinstance(name, Buffer))
    # Parameters are views of one long vector, which the data never are.
    return any(not buffer.readonly or buffer.parent for buffer in read)


def _suits_dense(builder: Builder, size: Expr, columns: Expr) -> bool:
    """For a triangle and some columns. In a loop, few columns gain less than its iterations lose."""
    return is_large(builder, size) and (_is_long(columns) or not builder.loop_depth)


def _is_triangle(value: Tensor) -> bool:
    return bool(value.memory and value.memory.lower)


def matmul(builder: Builder, left: Tensor, right: Tensor) -> Tensor:
    """If small it is lazy, and an operand is stored only if the other makes its elements be read more than once."""
    (rows, inner), (_, columns) = left.shape, right.shape
    if scales := left.diagonal:
        return replace(matrix(rows, columns, lambda i, j: scales[i] * right[i, j]), is_zero=right.is_zero)
    if right.diagonal:
        return transposed(matmul(builder, right, transposed(left)))
    if _is_large_product(builder, rows, inner, columns) or (
        _is_triangle(left) and _suits_dense(builder, inner, columns)
    ):
        return large.product(builder, left, right)
    if _mixes_effects(builder, left, right) or _mixes_effects(builder, right, left):
        return large.thin_product(builder, left, right)
    # Where the sum is unrolled, the terms of a triangle's zeros then vanish.
    in_left, in_right = (
        one.is_zero if 0 < (known(inner) or 0) <= _LONGEST_UNROLLED else None for one in (left, right)
    )
    if columns is not ONE:
        left = (
            _by_columns(builder, left) if rows is not ONE and _is_long(columns) else reusable(builder, left)
        )
    if rows is not ONE:
        right = reusable(builder, right)

    def term(i: Expr, k: Expr, j: Expr) -> Expr:
        is_zero = (in_left(i, k) if in_left else FALSE) | (in_right(k, j) if in_right else FALSE)
        return select(is_zero, 0.0, left[i, k] * right[k, j])

    return matrix(rows, columns, lambda i, j: builder.total(inner, lambda k: term(i, k, j)))


def _is_long(size: Expr) -> bool:
    return known(size) is None or known(size) > _LONGEST_SHORT_AXIS


def _by_columns(builder: Builder, value: Tensor) -> Tensor:
    """Reusable, with the elements of a column next to each other: a transposed table is worth a copy."""
    if value.cheap:
        (row, _), reads = trial_read(builder, value)
        roots = [expr for stmt in reads for expr in stmt.exprs]
        if not any(isinstance(n, Load) and any(row in at.free for at in n.args[1:]) for n in nodes(roots)):
            return value
    return stored(builder, copy(builder, value))


def gram(builder: Builder, factor: Tensor) -> Tensor:
    """A matrix times its own transpose."""
    rows, columns = factor.shape
    if _is_large_product(builder, rows, columns, rows):
        return large.gram(builder, factor)
    factor = reusable(builder, factor)
    return replace(matmul(builder, factor, transposed(factor)), symmetric=True)


def cholesky(builder: Builder, what: str, value: Tensor) -> Tensor:
    """The lower factor of a symmetric matrix."""
    value = reusable(builder, value)
    if variances := value.diagonal:
        with builder.loop(variances.size) as j:
            _require_pivot(builder, what, j, variances[j])
        return diagonal_matrix(reusable(builder, vector(variances.size, lambda i: sqrt(variances[i]))))
    if is_large(builder, size := value.shape[0]) or _is_mid_sized(builder, size):
        factor = large.cholesky(builder, value)
        with builder.loop(size) as j:
            _require_pivot(builder, what, j, stop_gradients(factor)[j, j])
        # A small factor may be used in loops over rows, where a dense operation would not do.
        return factor if is_large(builder, size) else replace(factor, factor_of=None)
    upper = _upper_factor(builder, what, stop_gradients(value))
    return transposed(custom_derivatives(upper, _upper_factor_change(builder, upper, value)))


def _require_pivot(builder: Builder, what: str, j: Expr, pivot: Expr) -> None:
    text = f"{what} must be positive definite, but its first {{}} rows and columns are not"
    builder.check(pivot > 0, text, j + 1)


def _upper_factor(builder: Builder, what: str, value: Tensor) -> Tensor:
    """The transpose of the lower one, so that the inner products run along contiguous memory."""
    size = value.shape[0]
    upper = builder.array((size, size), name="factor")
    with builder.loop(size) as j:
        pivot = value[j, j] - builder.total(j, lambda k: square(upper[k, j]))
        _require_pivot(builder, what, j, pivot)
        root = sqrt(pivot)
        upper[j, j] = root
        with builder.loop(size - j - 1) as below:
            i = j + 1 + below
            upper[j, i] = (value[i, j] - builder.total(j, lambda k: upper[k, i] * upper[k, j])) / root
            upper[i, j] = 0.0
    return stored(builder, upper)


def _upper_factor_change(builder: Builder, upper: Tensor, change: Tensor) -> Tensor:
    """Solves `moved' * upper + upper' * moved = change` for an upper triangle."""
    size = upper.shape[0]
    moved = builder.array((size, size), name="moved")
    with builder.loop(size) as j:
        reciprocal = 1 / upper[j, j]
        corner = (0.5 * change[j, j] - builder.total(j, lambda k: upper[k, j] * moved[k, j])) * reciprocal
        moved[j, j] = corner
        with builder.loop(size - j - 1) as below:
            i = j + 1 + below
            settled = builder.total(j, lambda k: upper[k, j] * moved[k, i] + upper[k, i] * moved[k, j])
            moved[j, i] = (change[i, j] - settled - upper[j, i] * corner) * reciprocal
            moved[i, j] = 0.0
    return stored(builder, moved)


def checked_cholesky(builder: Builder, what: str, value: Tensor) -> Tensor:
    """The lower factor of a matrix that is rejected unless symmetric and positive definite."""
    value = reusable(builder, value)
    require_symmetric(builder, what, value)
    return cholesky(builder, what, value)


def log_diagonal_sum(builder: Builder, factor: Tensor) -> Expr:
    """The log determinant of a Cholesky factor."""
    if factor.factor_of is None:
        return builder.total(factor.shape[0], lambda i: log(factor[i, i]))
    return custom_derivative(
        log_diagonal_sum(builder, stop_gradients(factor)), large.log_diagonal_change(builder, factor)
    )


def squared_distances(builder: Builder, factor: Tensor, residuals: Tensor) -> Tensor:
    """For each column, its squared length in the metric of which `factor` is the Cholesky factor."""
    if factor.factor_of is not None:
        return large.squared_distances(builder, factor, residuals)
    return squared_lengths(builder, solve_triangular(builder, factor, residuals))


def squared_lengths(builder: Builder, value: Tensor) -> Tensor:
    rows, columns = value.shape
    return vector(columns, lambda n: builder.total(rows, lambda i: square(value[i, n])))


def solve_triangular(builder: Builder, triangle: Tensor, right: Tensor, *, upper: bool = False) -> Tensor:
    """`x` such that `triangle * x = right`. The other half of `triangle` is never read."""
    size, columns = right.shape
    if scales := triangle.diagonal:
        return reusable(builder, matrix(size, columns, lambda i, j: right[i, j] / scales[i]))
    if _suits_dense(builder, size, columns) or _is_mid_sized(builder, size, columns):
        return large.solve(builder, triangle, right, upper=upper)
    triangle, right = reusable(builder, triangle), reusable(builder, right)
    fixed = stop_gradients(triangle)

    def known_part(i: Expr, term: Callable[[Expr], Expr]) -> Expr:
        """The sum over the unknowns that are found before the `i`th."""
        return builder.total(size - 1 - i, lambda k: term(i + 1 + k)) if upper else builder.total(i, term)

    solution = builder.array(right.shape, name="solution")
    with builder.loop(columns) as j, builder.loop(size) as step:
        i = size - 1 - step if upper else step
        settled = known_part(i, lambda k: fixed[i, k] * solution[k, j])
        solution[i, j] = (stop_gradient(right[i, j]) - settled) / fixed[i, i]
    moved = builder.array(right.shape, name="moved")
    with builder.loop(columns) as j, builder.loop(size) as step:
        i = size - 1 - step if upper else step
        settled = known_part(i, lambda k: fixed[i, k] * moved[k, j] + triangle[i, k] * solution[k, j])
        moved[i, j] = (right[i, j] - settled - triangle[i, i] * solution[i, j]) / fixed[i, i]
    return custom_derivatives(stored(builder, solution), stored(builder, moved))


def solve_cholesky(builder: Builder, factor: Tensor, right: Tensor) -> Tensor:
    """`x` such that `factor * factor' * x = right`."""
    factor = reusable(builder, factor)
    return solve_triangular(builder, transposed(factor), solve_triangular(builder, factor, right), upper=True)


class Elimination(NamedTuple):
    factors: Tensor  # the upper factor, with the lower one, less its diagonal of ones, below it
    origins: Array  # the row of the matrix that each row of the factors came from
    sign: Expr  # of that permutation


def eliminate(builder: Builder, value: Tensor, *, skip_zeros: bool = False) -> Elimination:
    """The LU decomposition of a square matrix, with partial pivoting. Skipped zeros lose their derivatives."""
    size = value.shape[0]
    work = copy(builder, value, "factors")
    origins = builder.array((size,), INT, "origins")
    with builder.loop(size) as i:
        origins[i] = i
    sign = builder.cell(1, "sign")
    with builder.loop(size) as k:
        remaining = size - k - 1
        best = builder.cell(k, "pivot")
        with builder.loop(remaining) as below:
            rival, leader = k + 1 + below, best.get()
            best.set(select(fabs(work[rival, k]) > fabs(work[leader, k]), rival, leader))
        chosen = best.get()
        with builder.when(chosen.ne(k)):
            sign.set(-sign.get())
            origins[k], origins[chosen] = origins[chosen], origins[k]
            with builder.loop(size) as j:
                work[k, j], work[chosen, j] = work[chosen, j], work[k, j]
        pivot = work[k, k]
        with builder.loop(remaining) as below:
            # A zero pivot has only zeros below it, and must leave a determinant of zero, not NaN.
            work[k + 1 + below, k] = work[k + 1 + below, k] / select(pivot.eq(0), 1.0, pivot)
        with builder.loop(remaining) as beyond:
            column = k + 1 + beyond
            with builder.loop(
                select(work[k, column].eq(0), 0, remaining) if skip_zeros else remaining
            ) as below:
                row = k + 1 + below
                work[row, column] = work[row, column] - work[row, k] * work[k, column]
    return Elimination(stored(builder, work), origins, sign.get())


def solve(builder: Builder, left: Tensor, right: Tensor) -> Tensor:
    """`x` such that `left * x = right`, for any square `left`."""
    factors, origins, _ = eliminate(builder, left)
    size, columns = right.shape
    right = reusable(builder, right)
    lower = matrix(size, size, lambda i, j: select(i.eq(j), 1.0, factors[i, j]), cheap=True)
    halfway = solve_triangular(builder, lower, matrix(size, columns, lambda i, j: right[origins[i], j]))
    return solve_triangular(builder, factors, halfway, upper=True)

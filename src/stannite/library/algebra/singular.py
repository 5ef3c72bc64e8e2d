"""Singular values, by Jacobi's rotations.

No derivative passes through the iterations. Each result has a linearization of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from stannite.ir.builder import Builder, Cell
from stannite.ir.elementary import EPSILON, fabs, hypot, sqrt, square
from stannite.ir.expr import Expr, maximum, minimum, select
from stannite.library.algebra.dense import matmul
from stannite.library.algebra.orthogonal import qr
from stannite.library.algebra.symmetric import over_gap, rotate_columns, sort_columns
from stannite.library.algebra.views import (
    custom_derivatives,
    identity,
    matrix,
    stop_gradients,
    transposed,
    vector,
)
from stannite.library.registry import Invocation, function
from stannite.library.structure import require_finite
from stannite.library.values import Record, Tensor, Value, copy, reusable

_MOST_SWEEPS: Final = 60  # convergence is quadratic, and takes about ten


def _product(builder: Builder, *factors: Tensor) -> Tensor:
    result = factors[0]
    for factor in factors[1:]:
        result = matmul(builder, result, factor)
    return reusable(builder, result)


@contextmanager
def jacobi_sweeps(builder: Builder, size: Expr) -> Iterator[tuple[Expr, Expr, Cell]]:
    """Yields each pair of columns, in sweep after sweep, and a flag to set if a pair needed a rotation."""
    sweeps = builder.cell(0, "sweeps")
    with builder.repeat() as sweep:
        moved = builder.cell(0, "moved")
        with builder.loop(size) as q, builder.loop(q) as p:
            yield p, q, moved
        sweeps.set(sweeps.get() + 1)
        sweep.again = moved.get().ne(0) & (sweeps.get() < _MOST_SWEEPS)


class _Singular(NamedTuple):
    left: Tensor
    values: Tensor
    right: Tensor


def _decompose(builder: Builder, value: Tensor) -> _Singular:
    """The thin decomposition of a matrix of any shape."""
    rows, columns = value.shape
    rank = minimum(rows, columns)
    work = copy(builder, stop_gradients(value), "work")

    def overlap(p: Expr, q: Expr) -> Expr:
        return builder.total(rows, lambda i: work[i, p] * work[i, q])

    # Columns that rounding alone keeps from zero would otherwise be rotated for ever.
    noise = EPSILON**2 * builder.total(columns, lambda j: overlap(j, j))
    rotations = copy(builder, identity(columns), "rotations")
    with jacobi_sweeps(builder, columns) as (p, q, moved):
        first, second = overlap(p, p), overlap(q, q)
        coupling = select(minimum(first, second) > EPSILON**2 * noise, overlap(p, q), 0.0)
        with builder.when(fabs(coupling) > EPSILON * sqrt(fabs(first)) * sqrt(fabs(second))):
            half_gap = 0.5 * (second - first)
            tangent = coupling / (half_gap + select(half_gap < 0, -1.0, 1.0) * hypot(half_gap, coupling))
            cosine = 1 / sqrt(1 + square(tangent))
            for array in (work, rotations):
                rotate_columns(builder, array, p, q, cosine, tangent * cosine)
            moved.set(1)
    ordered, _ = sort_columns(builder, rotations, vector(columns, lambda j: -overlap(j, j)))
    right = matrix(columns, rank, ordered.element, cheap=True)
    # These columns are orthogonal already. QR scales them, and fills in for any that are zero.
    basis, triangle = qr(builder, matmul(builder, stop_gradients(value), right), thin=True)
    left = reusable(builder, matrix(rows, rank, basis.element))
    return _Singular(left, reusable(builder, vector(rank, lambda i: triangle[i, i])), right)


def _moved_basis(builder: Builder, parts: _Singular, change: Tensor) -> Tensor:
    """The left singular vectors, linearized in the matrix `change`."""
    left, values, right = parts
    image = _product(builder, change, right)
    inner = _product(builder, transposed(left), image)

    def mixing(i: Expr, j: Expr) -> Expr:
        # A difference of squares need not be zero on the diagonal, once a multiply and an add are fused.
        turn = over_gap(
            inner[i, j] * values[j] + inner[j, i] * values[i],
            (values[j] - values[i]) * (values[j] + values[i]),
        )
        return turn - over_gap(inner[i, j], values[j])

    mixed = matmul(builder, left, Tensor(inner.type, inner.shape, mixing))
    moved = Tensor(left.type, left.shape, lambda i, j: mixed[i, j] + over_gap(image[i, j], values[j]))
    return custom_derivatives(left, moved)


def _finite_matrix(call: Invocation, value: Tensor) -> Tensor:
    value = reusable(call.builder, value)
    require_finite(call.builder, f"`{call.name}`: the matrix", value)
    return value


@function("singular_values", "svd_U", "svd_V", "svd")
def svd(call: Invocation, value: Tensor) -> Value:
    builder, value = call.builder, _finite_matrix(call, value)
    parts = _decompose(builder, value)

    def left() -> Tensor:
        return _moved_basis(builder, parts, value)

    def right() -> Tensor:
        return _moved_basis(builder, _Singular(*parts[::-1]), transposed(value))

    def values() -> Tensor:
        inner = matmul(builder, transposed(parts.left), matmul(builder, value, parts.right))
        return custom_derivatives(parts.values, vector(parts.values.size, lambda i: inner[i, i]))

    if call.name == "svd":
        return Record((left(), values(), right()))
    return {"singular_values": values, "svd_U": left, "svd_V": right}[call.name]()


@function("generalized_inverse")
def generalized_inverse(call: Invocation, value: Tensor) -> Tensor:
    """Moore and Penrose's, with the derivative at constant rank of Golub and Pereyra (1973)."""
    builder, value = call.builder, _finite_matrix(call, value)
    left, values, right = _decompose(builder, value)

    def scaled(i: Expr, j: Expr) -> Expr:
        significant = values[j] > EPSILON * maximum(*value.shape) * values[0]
        return select(significant, right[i, j] / values[j], 0.0)

    inverse = _product(builder, Tensor(right.type, right.shape, scaled), transposed(left))
    fixed = stop_gradients(value)
    flipped, flipped_change = transposed(inverse), transposed(value)
    outside_rows = _product(builder, inverse, flipped, flipped_change)
    outside_columns = _product(builder, flipped_change, _product(builder, flipped, inverse))
    removed = (
        _product(builder, inverse, value, inverse),
        _product(builder, outside_rows, fixed, inverse),
        _product(builder, inverse, fixed, outside_columns),
    )

    def element(*index: Expr) -> Expr:
        return outside_rows[index] + outside_columns[index] - sum(part[index] for part in removed)

    return custom_derivatives(inverse, Tensor(call.result, inverse.shape, element))

"""The symmetric eigenproblem, by tridiagonalization and implicit QR steps (Golub and Van Loan, section 8.3)."""

from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import EPSILON, fabs, sqrt, square
from stannite.ir.expr import Expr, maximum, minimum, select
from stannite.library.algebra.dense import matmul
from stannite.library.algebra.views import (
    custom_derivatives,
    identity,
    matrix,
    stop_gradients,
    stored,
    transposed,
)
from stannite.library.folds import sorted_place
from stannite.library.registry import Invocation, function
from stannite.library.structure import require_finite, require_symmetric
from stannite.library.values import Record, Tensor, Value, copy, each, reusable

# The matrix is scaled to a largest element of one. A smaller square may have lost digits, and counts as zero.
_LEAST_SQUARE: Final = 1e-290
_MOST_STEPS: Final = 30  # for each eigenvalue; two are usual


@function("eigenvalues_sym", "eigenvectors_sym", "eigendecompose_sym")
def eigendecompose_sym(call: Invocation, value: Tensor) -> Value:
    builder, size, what = call.builder, value.shape[0], f"`{call.name}`: the matrix"
    value = reusable(builder, value)
    require_finite(builder, what, value)
    require_symmetric(builder, what, value)
    basis, roots = _eigenpairs(builder, stop_gradients(value))
    rotated = matmul(builder, transposed(basis), matmul(builder, value, basis))

    def moving_roots() -> Tensor:
        changes = Tensor(roots.type, roots.shape, lambda i: rotated[i, i])
        return custom_derivatives(roots, reusable(builder, changes))

    def moving_basis() -> Tensor:
        mixing = matrix(size, size, lambda i, j: over_gap(rotated[i, j], roots[j] - roots[i]))
        return custom_derivatives(basis, reusable(builder, matmul(builder, basis, mixing)))

    if call.name == "eigendecompose_sym":
        return Record((moving_basis(), moving_roots()))
    return moving_roots() if call.name == "eigenvalues_sym" else moving_basis()


def over_gap(numerator: Expr, gap: Expr) -> Expr:
    """Between equal eigenvalues no derivative exists, and none is passed on."""
    return numerator * select(gap.eq(0), 0.0, 1 / gap)


def rotate_columns(builder: Builder, array: Array, p: Expr, q: Expr, cosine: Expr, sine: Expr) -> None:
    with builder.loop(array.buffer.shape[0]) as i:
        first, second = array[i, p], array[i, q]
        array[i, p], array[i, q] = cosine * first - sine * second, sine * first + cosine * second


def sort_columns(builder: Builder, columns: Array, keys: Tensor) -> tuple[Tensor, Tensor]:
    """The columns and their keys, in increasing order of the keys."""
    keys = reusable(builder, keys)
    result = builder.array(columns.buffer.shape, name="sorted")
    ordered = builder.array(keys.shape, name="keys")
    with builder.loop(keys.size) as j:
        place = sorted_place(builder, keys.size, keys.__getitem__, j)
        ordered[place] = keys[j]
        with builder.loop(keys.size) as i:
            result[i, place] = columns[i, j]
    return stored(builder, result), stored(builder, ordered)


def _eigenpairs(builder: Builder, value: Tensor) -> tuple[Tensor, Tensor]:
    size = value.shape[0]
    largest = builder.cell(0.0, "largest")
    with each(builder, value.shape) as (j, i):
        largest.set(maximum(largest.get(), fabs(value[i, j])))
    scale = select(largest.get().eq(0), 1.0, largest.get())
    work = copy(builder, matrix(size, size, lambda i, j: value[maximum(i, j), minimum(i, j)] / scale), "work")
    basis = copy(builder, identity(size), "basis")
    with builder.loop(size - 2) as k:
        _clear_column(builder, work, basis, k)
    diagonal, beside = (builder.array((size,), name=name) for name in ("diagonal", "beside"))
    with builder.loop(size) as i:
        diagonal[i], beside[i] = work[i, i], work[minimum(i + 1, size - 1), i]
    _diagonalize(builder, diagonal, beside, basis)
    roots = stored(builder, diagonal)
    return sort_columns(builder, basis, Tensor(roots.type, roots.shape, lambda i: roots[i] * scale))


def _clear_column(builder: Builder, work: Array, basis: Array, k: Expr) -> None:
    """Reflects both sides of `work`, so that column `k` ends just below the diagonal. The rest of it goes stale."""
    size, first = work.buffer.shape[0], k + 1
    count = size - first
    head, tail = work[first, k], builder.total(count - 1, lambda i: square(work[first + 1 + i, k]))
    with builder.when(tail > _LEAST_SQUARE):
        # Reflecting away from the head's own side avoids cancellation.
        image = select(head < 0, 1.0, -1.0) * sqrt(square(head) + tail)
        weight = (image - head) / image
        mirror, pushed = (builder.array((count,), name=name) for name in ("mirror", "pushed"))
        with builder.loop(count) as i:
            mirror[i] = select(i.eq(0), 1.0, work[first + i, k] / (head - image))
        work[first, k] = image
        with builder.loop(count) as i:
            pushed[i] = weight * builder.total(count, lambda j: work[first + i, first + j] * mirror[j])
        along = 0.5 * weight * builder.total(count, lambda i: pushed[i] * mirror[i])
        with builder.loop(count) as i:
            pushed[i] = pushed[i] - along * mirror[i]
        with builder.loop(count) as i, builder.loop(count) as j:
            work.add_at((first + i, first + j), -(mirror[i] * pushed[j] + pushed[i] * mirror[j]))
        with builder.loop(size) as i:
            overlap = weight * builder.total(count, lambda j: basis[i, first + j] * mirror[j])
            with builder.loop(count) as j:
                basis.add_at((i, first + j), -overlap * mirror[j])


def _diagonalize(builder: Builder, diagonal: Array, beside: Array, basis: Array) -> None:
    """`beside[i]` couples `i` with `i + 1`. Eigenvalues split off from the last one up."""
    size = diagonal.buffer.shape[0]
    with builder.loop(size - 1) as found:
        last, steps = size - 1 - found, builder.cell(0, "steps")
        with builder.repeat() as stepping:
            start = builder.cell(0, "start")
            with builder.loop(last) as i:
                negligible = square(beside[i] / EPSILON) <= fabs(diagonal[i]) + fabs(diagonal[i + 1])
                beside[i] = select(negligible, 0.0, beside[i])
                start.set(select(negligible, i + 1, start.get()))
            first = start.get()
            with builder.when(first < last):
                _chase_bulge(builder, diagonal, beside, basis, first, last)
            steps.set(steps.get() + 1)
            stepping.again = (first < last) & (steps.get() < _MOST_STEPS)


def _chase_bulge(
    builder: Builder, diagonal: Array, beside: Array, basis: Array, first: Expr, last: Expr
) -> None:
    """One QR step with Wilkinson's shift, on a block that no zero divides."""
    half_gap, coupling = 0.5 * (diagonal[last - 1] - diagonal[last]), beside[last - 1]
    away = half_gap + select(half_gap < 0, -1.0, 1.0) * sqrt(square(half_gap) + square(coupling))
    shift = diagonal[last] - select(away.eq(0), 0.0, square(coupling) / away)
    kept, bulge = builder.cell(diagonal[first] - shift, "kept"), builder.cell(beside[first], "bulge")
    with builder.loop(last - first) as step:
        k, x, z = first + step, kept.get(), bulge.get()
        squared = square(x) + square(z)
        cosine = select(squared > _LEAST_SQUARE, x / sqrt(squared), 1.0)
        sine = select(squared > _LEAST_SQUARE, -z / sqrt(squared), 0.0)
        with builder.when(step > 0):
            beside[k - 1] = cosine * x - sine * z
        top, side, bottom, below = diagonal[k], beside[k], diagonal[k + 1], beside[k + 1]
        upper, lower = sine * top + cosine * side, sine * side + cosine * bottom
        diagonal[k] = cosine * (cosine * top - sine * side) - sine * (cosine * side - sine * bottom)
        diagonal[k + 1] = sine * upper + cosine * lower
        beside[k], beside[k + 1] = cosine * upper - sine * lower, cosine * below
        kept.set(cosine * upper - sine * lower)
        bulge.set(-sine * below)
        rotate_columns(builder, basis, k, k + 1, cosine, sine)

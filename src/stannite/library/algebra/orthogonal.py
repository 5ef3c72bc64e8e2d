"""The QR decomposition, by Householder reflections."""

from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import sqrt, square
from stannite.ir.expr import Expr, minimum, select
from stannite.library.algebra.views import identity, matrix
from stannite.library.registry import Invocation, function
from stannite.library.values import Record, Tensor, Value, copy


def _reflect(builder: Builder, mirrors: Array, k: Expr, target: Array, first_column: Expr) -> None:
    """Subtract `v (v' x)` from each column `x`, where `v` is mirror `k`, which starts in row `k`."""
    rows, columns = target.buffer.shape
    with builder.loop(columns - first_column) as beyond:
        j = first_column + beyond
        overlap = builder.total(rows - k, lambda i: mirrors[k + i, k] * target[k + i, j])
        with builder.loop(rows - k) as i:
            target[k + i, j] = target[k + i, j] - overlap * mirrors[k + i, k]


def qr(builder: Builder, value: Tensor, *, thin: bool) -> tuple[Tensor, Tensor]:
    """As in Stan, the diagonal of R has no negative element."""
    rows, columns = value.shape
    rank = minimum(rows, columns)
    work = copy(builder, value, "triangle")
    mirrors = builder.array((rows, rank), name="mirrors")
    signs = builder.array((rows,), name="signs")
    with builder.loop(rows) as i:
        signs[i] = 1.0
    with builder.loop(rank) as k:
        corner, squares = work[k, k], builder.total(rows - k, lambda i: square(work[k + i, k]))
        length = sqrt(squares)
        # Reflecting away from the corner's own side avoids cancellation.
        side = select(corner < 0, -1.0, 1.0)
        scale = select(squares.eq(0), 0.0, 1 / sqrt(length * (length + side * corner)))
        with builder.loop(rows - k) as i:
            mirrors[k + i, k] = scale * (work[k + i, k] + select(i.eq(0), side * length, 0.0))
        _reflect(builder, mirrors, k, work, k)
        signs[k] = -side
    kept = rank if thin else rows
    basis = copy(builder, identity(rows, kept), "basis")
    with builder.loop(rank) as step:
        _reflect(builder, mirrors, rank - 1 - step, basis, rank - 1 - step)
    return (
        matrix(rows, kept, lambda i, j: basis[i, j] * signs[j]),
        matrix(kept, columns, lambda i, j: select(i <= j, signs[i] * work[i, j], 0.0)),
    )


@function("qr", "qr_Q", "qr_R", "qr_thin", "qr_thin_Q", "qr_thin_R")
def decompose(call: Invocation, value: Tensor) -> Value:
    basis, triangle = qr(call.builder, value, thin="thin" in call.name)
    parts: dict[str, Value] = {"Q": basis, "R": triangle}
    return parts.get(call.name[-1], Record((basis, triangle)))

"""Powers and exponentials of square matrices."""

import math
from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import stop_gradient
from stannite.ir.elementary import ceil, fabs, log, power
from stannite.ir.expr import TRUNCATE, Expr, known, maximum, minimum
from stannite.library.algebra.dense import matmul
from stannite.library.algebra.views import identity, stored
from stannite.library.registry import Invocation, function
from stannite.library.structure import checked_size, require_match, require_square
from stannite.library.values import Tensor, copy, each, reusable

# At a norm of one half, the first term left out is below 3e-17.
_TAYLOR_DEGREE: Final = 14
_LARGEST_NORM: Final = 0.5
# A loop of known length needs no tape in reverse mode. Any further squarings of a small matrix take forward mode.
_USUAL_SQUARINGS: Final = 8
_LARGEST_SMALL: Final = 6


def _overwrite(builder: Builder, target: Array, value: Tensor) -> None:
    """`value` may read `target`."""
    finished = copy(builder, value)
    with each(builder, value.shape) as index:
        target[index] = finished[index]


@function("matrix_power")
def matrix_power(call: Invocation, value: Tensor, exponent: Expr) -> Tensor:
    builder = call.builder
    require_square(builder, "`matrix_power`: the matrix", value)
    remaining = builder.cell(checked_size(builder, "`matrix_power`: the exponent", exponent), "exponent")
    result, base = copy(builder, identity(value.shape[0]), "power"), copy(builder, value, "base")
    with builder.repeat() as rounds:
        bits = remaining.get()
        with builder.when(bits % 2):
            _overwrite(builder, result, matmul(builder, stored(builder, result), stored(builder, base)))
        with builder.when(bits > 1):
            _overwrite(builder, base, matmul(builder, stored(builder, base), stored(builder, base)))
        remaining.set(bits // 2)
        rounds.again = bits > 1
    return stored(builder, result)


@function("matrix_exp")
def matrix_exp(call: Invocation, value: Tensor) -> Tensor:
    """Taylor's series for a halved matrix, then as many squarings as halvings."""
    builder, size = call.builder, value.shape[0]
    require_square(builder, f"`{call.name}`: the matrix", value)
    value = reusable(builder, value)
    norm = builder.cell(0.0, "norm")
    with builder.loop(size) as j:
        norm.set(maximum(norm.get(), builder.total(size, lambda i: fabs(stop_gradient(value[i, j])))))
    halvings = minimum(maximum(TRUNCATE(ceil(log(norm.get() / _LARGEST_NORM) / math.log(2))), 0), 1022)
    scale = power(0.5, halvings)
    series = copy(builder, Tensor(value.type, value.shape, lambda *_: 0.0), "series")
    so_far = stored(builder, series)
    with builder.loop(_TAYLOR_DEGREE) as step:
        further, weight = matmul(builder, value, so_far), scale / (_TAYLOR_DEGREE - step)
        _overwrite(
            builder, series, Tensor(value.type, value.shape, lambda *at: weight * (value[at] + further[at]))
        )
    with builder.loop(size) as i:
        series[i, i] = series[i, i] + 1
    usual = _USUAL_SQUARINGS if known(size) in range(_LARGEST_SMALL + 1) else 0
    with builder.loop(usual) as squaring, builder.when(squaring < halvings):
        _overwrite(builder, series, matmul(builder, so_far, so_far))
    with builder.when(halvings > usual), builder.loop(halvings - usual):
        _overwrite(builder, series, matmul(builder, so_far, so_far))
    return so_far


@function("matrix_exp_multiply")
def matrix_exp_multiply(call: Invocation, value: Tensor, right: Tensor) -> Tensor:
    what = f"`{call.name}`: the number of rows of the last argument"
    require_match(call.builder, what, right.shape[0], "the size of the exponential", value.shape[1])
    return matmul(call.builder, matrix_exp(call, value), right)


@function("scale_matrix_exp_multiply")
def scale_matrix_exp_multiply(call: Invocation, scale: Expr, value: Tensor, right: Tensor) -> Tensor:
    return matrix_exp_multiply(call, Tensor(value.type, value.shape, lambda i, j: scale * value[i, j]), right)

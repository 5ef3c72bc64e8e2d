"""The Wishart and inverse Wishart distributions, of matrices and of their Cholesky factors."""

import math

from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, log, sqrt, square
from stannite.ir.expr import Expr
from stannite.library.algebra.dense import gram, log_diagonal_sum, matmul, solve_triangular
from stannite.library.algebra.views import identity, lower_triangle, matrix, stored
from stannite.library.multivariate.arguments import density
from stannite.library.multivariate.unbounded_vectors import lower_factor
from stannite.library.random import standard_gamma, standard_normal
from stannite.library.registry import Invocation, function
from stannite.library.special.gamma import lgamma
from stannite.library.values import Tensor, copy, require_same_shape, sum_over


def _require_freedom(call: Invocation, freedom: Expr, size: Expr) -> None:
    text = f"`{call.name}`: the degrees of freedom must be finite and above {{}}, but are {{}}"
    call.builder.check((freedom > size - 1) & (freedom < INFINITY), text, size - 1, freedom)


def _log_multivariate_gamma(builder: Builder, size: Expr, x: Expr) -> Expr:
    return builder.total(size, lambda k: lgamma(x - 0.5 * k) + 0.5 * math.log(math.pi) * k)


@density("wishart", "wishart_cholesky", "inv_wishart", "inv_wishart_cholesky")
def wishart(call: Invocation, variate: Tensor, freedom: Expr, scale: Tensor) -> Expr:
    builder, size = call.builder, variate.shape[0]
    require_same_shape(builder, f"`{call.name}`: the variate and the scale", variate.shape, scale.shape)
    _require_freedom(call, freedom, size)
    factor, scale_factor = lower_factor(call, "variate", variate), lower_factor(call, "scale", scale)
    # The two families differ only in which of the matrices is inverted.
    above, below = (scale_factor, factor) if call.name.startswith("inv_") else (factor, scale_factor)
    ratio = solve_triangular(builder, below, lower_triangle(above))
    log_density = (
        freedom * (log_diagonal_sum(builder, above) - log_diagonal_sum(builder, below))
        - (size + 1) * log_diagonal_sum(builder, factor)
        - 0.5 * sum_over(builder, ratio.shape, lambda i, j: square(ratio[i, j]))
        - 0.5 * math.log(2) * freedom * size
        - _log_multivariate_gamma(builder, size, 0.5 * freedom)
    )
    if "_cholesky_" in call.name:
        log_density += builder.total(size, lambda k: math.log(2) + (size - k) * log(factor[k, k]))
    return call.observe(log_density, ())


@function("wishart_rng", "wishart_cholesky_rng", "inv_wishart_rng", "inv_wishart_cholesky_rng")
def draw(call: Invocation, freedom: Expr, scale: Tensor) -> Tensor:
    """Bartlett's decomposition. Inverted, with its degrees of freedom reversed, it gives the inverse."""
    builder, size, inverted = call.builder, scale.shape[0], call.name.startswith("inv_")
    _require_freedom(call, freedom, size)
    scale_factor = lower_factor(call, "scale", scale)
    triangle = copy(builder, matrix(size, size, lambda *_: 0.0), "bartlett")
    with builder.loop(size) as i:
        lost = size - 1 - i if inverted else i
        triangle[i, i] = sqrt(2 * standard_gamma(call, 0.5 * (freedom - lost)))
        with builder.loop(i) as j:
            triangle[i, j] = standard_normal(call)
    standard = stored(builder, triangle)
    if inverted:
        standard = solve_triangular(builder, standard, identity(size))
    factor = matmul(builder, scale_factor, standard)
    return factor if "_cholesky_" in call.name else gram(builder, factor)

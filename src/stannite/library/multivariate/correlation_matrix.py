"""The distributions of Lewandowski, Kurowicka and Joe (2009) over correlation matrices."""

import math

from stannite.ir.elementary import exp, log, sqrt, square
from stannite.ir.expr import Expr, select
from stannite.library.algebra.dense import checked_cholesky, gram, log_diagonal_sum
from stannite.library.algebra.views import stored
from stannite.library.multivariate.arguments import density
from stannite.library.random import log_standard_gamma, standard_normal
from stannite.library.registry import Invocation, function
from stannite.library.special.gamma import HALF_LOG_TWO_PI, lgamma
from stannite.library.structure import (
    checked_size,
    require_finite,
    require_lower_triangular,
    require_match,
    require_positive,
    require_square,
    require_unit_diagonal,
)
from stannite.library.values import Tensor, reusable


def _log_normalizer(call: Invocation, size: Expr, shape: Expr) -> Expr:
    require_positive(call.builder, f"`{call.name}`: the shape", shape)

    def term(k: Expr) -> Expr:
        return lgamma(shape + 0.5 * (size - 1)) - lgamma(shape + 0.5 * k) - 0.5 * math.log(math.pi) * (k + 1)

    return call.builder.total(size - 1, term)


@density("lkj_corr_cholesky")
def lkj_corr_cholesky(call: Invocation, factor: Tensor, shape: Expr) -> Expr:
    builder, size, what = call.builder, factor.shape[0], f"`{call.name}`: the variate"
    factor = reusable(builder, factor)
    require_square(builder, what, factor)
    require_lower_triangular(builder, what, factor)
    kernel = builder.total(size - 1, lambda k: (2 * shape + (size - k - 4)) * log(factor[k + 1, k + 1]))
    return call.observe(kernel + _log_normalizer(call, size, shape), ())


def _log_density_from_determinant(call: Invocation, size: Expr, log_determinant: Expr, shape: Expr) -> Expr:
    return (shape - 1) * log_determinant + _log_normalizer(call, size, shape)


@density("lkj_corr")
def lkj_corr(call: Invocation, value: Tensor, shape: Expr) -> Expr:
    builder, what = call.builder, f"`{call.name}`: the variate"
    value = reusable(builder, value)
    require_unit_diagonal(builder, what, value)
    log_determinant = 2 * log_diagonal_sum(builder, checked_cholesky(builder, what, value))
    return call.observe(_log_density_from_determinant(call, value.shape[0], log_determinant, shape), ())


@density("lkj_cov")
def lkj_cov(call: Invocation, value: Tensor, locations: Tensor, scales: Tensor, shape: Expr) -> Expr:
    """LKJ for the correlations, and lognormals for the standard deviations."""
    builder, size = call.builder, value.shape[0]
    value, locations, scales = (reusable(builder, argument) for argument in (value, locations, scales))
    for name, argument in (("locations", locations), ("scales", scales)):
        what = f"`{call.name}`: the number of {name}"
        require_match(builder, what, argument.size, "the size of the variate", size)
    require_finite(builder, f"`{call.name}`: the locations", locations)
    require_positive(builder, f"`{call.name}`: the scales", scales)
    factor = checked_cholesky(builder, f"`{call.name}`: the variate", value)

    def lognormal(k: Expr) -> Expr:
        log_sd = 0.5 * log(value[k, k])
        z_score = (log_sd - locations[k]) / scales[k]
        return -0.5 * square(z_score) - log(scales[k]) - log_sd - HALF_LOG_TWO_PI

    log_determinant = 2 * log_diagonal_sum(builder, factor) - log_diagonal_sum(builder, value)
    correlations = _log_density_from_determinant(call, size, log_determinant, shape)
    return call.observe(correlations + builder.total(size, lognormal), ())


@function("lkj_corr_cholesky_rng")
def draw_factor(call: Invocation, size: Expr, shape: Expr) -> Tensor:
    """The onion method: each row is the direction of normal draws and one chi draw for its diagonal."""
    builder = call.builder
    size = checked_size(builder, f"`{call.name}`: the size", size)
    require_positive(builder, f"`{call.name}`: the shape", shape)
    factor = builder.array((size, size), name="factor")
    with builder.loop(size) as i:
        with builder.loop(size) as j:
            factor[i, j] = 0.0
        with builder.loop(i) as j:
            factor[i, j] = standard_normal(call)
        chi = math.sqrt(2) * exp(0.5 * log_standard_gamma(call, shape + 0.5 * (size - 1 - i)))
        factor[i, i] = select(i.eq(0), 1.0, chi)
        length = sqrt(builder.total(i + 1, lambda j: square(factor[i, j])))
        with builder.loop(i + 1) as j:
            factor[i, j] = factor[i, j] / length
    return stored(builder, factor)


@function("lkj_corr_rng")
def draw_correlations(call: Invocation, size: Expr, shape: Expr) -> Tensor:
    return gram(call.builder, draw_factor(call, size, shape))

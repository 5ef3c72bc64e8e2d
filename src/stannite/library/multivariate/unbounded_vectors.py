"""The multivariate normal and Student t distributions."""

import math
from collections.abc import Callable
from typing import NamedTuple

from stannite.ir.buffer import product
from stannite.ir.builder import Builder
from stannite.ir.elementary import is_finite, is_nan, log, log1p, sqrt
from stannite.ir.expr import ONE, Expr, Index, known, real
from stannite.library.algebra.dense import (
    checked_cholesky,
    is_large,
    log_diagonal_sum,
    matmul,
    solve_triangular,
    squared_distances,
    squared_lengths,
)
from stannite.library.algebra.large import triangle_of
from stannite.library.algebra.views import identity, matrix, stop_gradients, transposed, vector
from stannite.library.multivariate.arguments import (
    density,
    observation_shape,
    shared_if_single,
    sum_observations,
    vector_at,
)
from stannite.library.random import standard_gamma, standard_normal
from stannite.library.registry import Invocation, function
from stannite.library.special.gamma import HALF_LOG_TWO_PI, lgamma
from stannite.library.structure import (
    require_finite,
    require_lower_triangular,
    require_match,
    require_positive,
    require_positive_diagonal,
    require_square,
)
from stannite.library.values import Tensor, each, in_memory, reusable


class _Spread(NamedTuple):
    """What a density needs of its covariance matrix."""

    half_log_determinant: Expr
    distances: Callable[[Tensor], Tensor]  # the squared Mahalanobis distance of each column


def lower_factor(call: Invocation, name: str, value: Tensor) -> Tensor:
    """A distribution's matrix argument as a Cholesky factor, which its `_cholesky` form is given."""
    builder, what = call.builder, f"`{call.name}`: the {name}"
    if "_cholesky_" not in call.name:
        return checked_cholesky(builder, what, value)
    value = reusable(builder, value)
    require_square(builder, what, value)
    require_positive_diagonal(builder, what, stop_gradients(value))
    # For these two, Stan ignores whatever is above the diagonal.
    if not call.name.startswith(("multi_normal", "multi_gp")):
        require_lower_triangular(builder, what, value)
    return value


def _spread(call: Invocation, value: Tensor, observations: Index) -> _Spread:
    builder, size = call.builder, value.shape[0]
    factor = lower_factor(call, "matrix", value)
    half_log = log_diagonal_sum(builder, factor)
    if "_prec_" in call.name:
        return _Spread(
            -half_log, lambda columns: squared_lengths(builder, matmul(builder, transposed(factor), columns))
        )
    if observations and not is_large(builder, size) and known(size) is not None:
        # A product has no sequence in it, so the observations run side by side.
        inverse = solve_triangular(builder, factor, identity(size))
        return _Spread(half_log, lambda columns: squared_lengths(builder, matmul(builder, inverse, columns)))
    return _Spread(half_log, lambda columns: squared_distances(builder, factor, columns))


def _distances(
    builder: Builder,
    spread: _Spread,
    size: Expr,
    observations: Index,
    residual: Callable[[Index, Expr], Expr],
) -> Callable[[Index], Expr]:
    """That of each observation. With a large matrix, all are found in one go."""
    if not is_large(builder, size):
        return lambda index: spread.distances(matrix(size, ONE, lambda k, _: residual(index, k)))[0]
    columns = matrix(size, product(observations), lambda k, n: residual((n,) if observations else (), k))
    found = spread.distances(columns)
    return lambda index: found[index or 0]


def _log_density(
    call: Invocation, variates: Tensor, locations: Tensor, spread: Tensor, radial: Callable[[Expr], Expr]
) -> Expr:
    """`radial` maps the squared Mahalanobis distance to the log density at a determinant of one."""
    builder = call.builder
    for name, vectors in (("variate", variates), ("location", locations)):
        what = f"`{call.name}`: the size of the {name}"
        require_match(builder, what, vectors.shape[-1], "that of the matrix", spread.shape[0])
    observations = observation_shape(call, variates.shape[:-1], locations.shape[:-1])
    variates, locations = (shared_if_single(call, vectors, observations) for vectors in (variates, locations))
    factored = _spread(call, spread, observations)

    def residual(index: Index, k: Expr) -> Expr:
        value, centre = vector_at(variates, index)[k], vector_at(locations, index)[k]
        text = f"`{call.name}`: the variate must be a number and the location finite, but element {{}} has"
        builder.check(~is_nan(value) & is_finite(centre), text + " {} and {}", k + 1, value, centre)
        return value - centre

    distance = _distances(builder, factored, spread.shape[0], observations, residual)
    return sum_observations(
        call, observations, lambda index: radial(distance(index)) - factored.half_log_determinant
    )


@density("multi_normal", "multi_normal_cholesky", "multi_normal_prec")
def multi_normal(call: Invocation, variates: Tensor, locations: Tensor, spread: Tensor) -> Expr:
    size = spread.shape[0]
    return _log_density(
        call, variates, locations, spread, lambda squared: -0.5 * squared - size * HALF_LOG_TWO_PI
    )


@density("multi_student_t", "multi_student_t_cholesky")
def multi_student_t(
    call: Invocation, variates: Tensor, freedom: Expr, locations: Tensor, spread: Tensor
) -> Expr:
    require_positive(call.builder, f"`{call.name}`: the degrees of freedom", freedom)
    size = spread.shape[0]
    exponent = 0.5 * (freedom + size)
    constant = lgamma(exponent) - lgamma(0.5 * freedom) - 0.5 * size * log(math.pi * freedom)
    return _log_density(
        call, variates, locations, spread, lambda squared: constant - exponent * log1p(squared / freedom)
    )


@density("multi_gp", "multi_gp_cholesky")
def multi_gp(call: Invocation, variates: Tensor, kernel: Tensor, precisions: Tensor) -> Expr:
    """Row `i` is normal about zero, with the covariance `kernel / precisions[i]`."""
    builder, (count, points) = call.builder, variates.shape
    what = f"`{call.name}`: the number of"
    require_match(
        builder, f"{what} rows of the variate", count, "that of the inverse scales", precisions.size
    )
    require_match(
        builder, f"{what} columns of the variate", points, "the size of the kernel", kernel.shape[0]
    )
    precisions = reusable(builder, precisions)
    require_positive(builder, f"`{call.name}`: the inverse scales", precisions)
    factored = _spread(call, kernel, ())
    distance = _distances(builder, factored, points, (count,), lambda index, k: variates[(*index, k)])

    def term(index: Index) -> Expr:
        precision = precisions[index]
        constant = points * (0.5 * log(precision) - HALF_LOG_TWO_PI) - factored.half_log_determinant
        return constant - 0.5 * precision * distance(index)

    return sum_observations(call, (count,), term)


def _draw(call: Invocation, locations: Tensor, spread: Tensor, stretch: Callable[[], Expr]) -> Tensor:
    builder, size = call.builder, spread.shape[0]
    what = f"`{call.name}`: the size of the location"
    require_match(builder, what, locations.shape[-1], "that of the matrix", size)
    locations = reusable(builder, locations)
    require_finite(builder, f"`{call.name}`: the location", locations)
    factor = lower_factor(call, "matrix", spread)
    if is_large(builder, size):
        return _draw_together(call, locations, factor, stretch)
    draws = builder.array(locations.shape, name="draws")
    with each(builder, locations.shape[:-1]) as index:
        normals, scale = builder.array((size,), name="normals"), stretch()
        with builder.loop(size) as i:
            normals[i] = standard_normal(call)
            offset = builder.total(i + 1, lambda k: factor[i, k] * normals[k])
            draws[(*index, i)] = locations[(*index, i)] + scale * offset
    return in_memory(builder, call.result, draws.buffer)


def _draw_together(
    call: Invocation, locations: Tensor, factor: Tensor, stretch: Callable[[], Expr]
) -> Tensor:
    builder, size, count = call.builder, factor.shape[0], product(locations.shape[:-1])
    scales = reusable(builder, vector(count, lambda _: stretch()))
    normals = reusable(builder, matrix(size, count, lambda _, n: scales[n] * standard_normal(call)))
    offsets = reusable(builder, matmul(builder, triangle_of(builder, factor), normals))
    return Tensor(
        call.result,
        locations.shape,
        lambda *index: locations[index] + offsets[index[-1], *(index[:-1] or (0,))],
    )


@function("multi_normal_rng", "multi_normal_cholesky_rng")
def draw_normal(call: Invocation, locations: Tensor, spread: Tensor) -> Tensor:
    return _draw(call, locations, spread, lambda: real(1.0))


@function("multi_student_t_rng", "multi_student_t_cholesky_rng")
def draw_student_t(call: Invocation, freedom: Expr, locations: Tensor, spread: Tensor) -> Tensor:
    require_positive(call.builder, f"`{call.name}`: the degrees of freedom", freedom)
    return _draw(call, locations, spread, lambda: sqrt(0.5 * freedom / standard_gamma(call, 0.5 * freedom)))

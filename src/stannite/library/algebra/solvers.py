"""Factorizations of square matrices, and the solves, inverses and determinants that they give."""

from stannite.ir.builder import Builder
from stannite.ir.elementary import fabs, log
from stannite.ir.expr import Expr, real
from stannite.library.algebra.dense import (
    checked_cholesky,
    eliminate,
    gram,
    log_diagonal_sum,
    solve,
    solve_cholesky,
    solve_triangular,
)
from stannite.library.algebra.views import as_matrix, identity, narrowed, transposed
from stannite.library.operators import require_divisible
from stannite.library.registry import Invocation, function
from stannite.library.structure import require_lower_triangular, require_square
from stannite.library.values import Tensor, reusable


def _the_matrix(call: Invocation) -> str:
    return f"`{call.name}`: the matrix"


@function("cholesky_decompose")
def cholesky_decompose(call: Invocation, value: Tensor) -> Tensor:
    return checked_cholesky(call.builder, _the_matrix(call), value)


def _divide(call: Invocation, divisor: Tensor, columns: Tensor, *, upper: bool) -> Tensor:
    if call.name.endswith("_spd"):
        return solve_cholesky(call.builder, cholesky_decompose(call, divisor), columns)
    return solve_triangular(call.builder, transposed(divisor) if upper else divisor, columns, upper=upper)


@function("mdivide_left_tri_low", "mdivide_left_spd")
def divide_left(call: Invocation, divisor: Tensor, dividend: Tensor) -> Expr | Tensor:
    require_divisible(call, divisor, dividend, "rows")
    return narrowed(_divide(call, divisor, as_matrix(dividend), upper=False), call.result)


@function("mdivide_right_tri_low", "mdivide_right_spd")
def divide_right(call: Invocation, dividend: Tensor, divisor: Tensor) -> Expr | Tensor:
    columns = transposed(as_matrix(dividend))
    require_divisible(call, divisor, columns, "columns")
    return narrowed(transposed(_divide(call, divisor, columns, upper=True)), call.result)


@function("inverse")
def inverse(call: Invocation, value: Tensor) -> Tensor:
    require_square(call.builder, _the_matrix(call), value)
    return solve(call.builder, value, identity(value.shape[0]))


def _inverse_from_factor(builder: Builder, factor: Tensor) -> Tensor:
    """As a product with its own transpose, it is symmetric to the last bit."""
    return gram(builder, transposed(solve_triangular(builder, factor, identity(factor.shape[0]))))


@function("inverse_spd")
def inverse_spd(call: Invocation, value: Tensor) -> Tensor:
    return _inverse_from_factor(call.builder, cholesky_decompose(call, value))


@function("chol2inv")
def chol2inv(call: Invocation, factor: Tensor) -> Tensor:
    factor = reusable(call.builder, factor)
    require_square(call.builder, _the_matrix(call), factor)
    require_lower_triangular(call.builder, _the_matrix(call), factor)
    return _inverse_from_factor(call.builder, factor)


@function("determinant")
def determinant(call: Invocation, value: Tensor) -> Expr:
    require_square(call.builder, _the_matrix(call), value)
    factors, _, sign = eliminate(call.builder, value)
    so_far = call.builder.cell(real(sign), "determinant")
    with call.builder.loop(value.shape[0]) as i:
        so_far.set(so_far.get() * factors[i, i])
    return so_far.get()


@function("log_determinant")
def log_determinant(call: Invocation, value: Tensor) -> Expr:
    require_square(call.builder, _the_matrix(call), value)
    factors = eliminate(call.builder, value).factors
    return call.builder.total(value.shape[0], lambda i: log(fabs(factors[i, i])))


@function("log_determinant_spd")
def log_determinant_spd(call: Invocation, value: Tensor) -> Expr:
    return 2 * log_diagonal_sum(call.builder, cholesky_decompose(call, value))

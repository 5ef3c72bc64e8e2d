"""Stan's operators, under their spellings and their names as functions."""

import operator
from collections.abc import Callable
from typing import Final

from stannite.ir.elementary import power
from stannite.ir.expr import BOOL, INT, Expr, convert
from stannite.library.algebra.dense import matmul, solve
from stannite.library.algebra.views import as_matrix, narrowed, transposed
from stannite.library.registry import Invocation, function
from stannite.library.structure import require_match, require_square
from stannite.library.values import Tensor, kind_of


@function("+", "add", "plus")
def add(call: Invocation, *operands: Expr | Tensor) -> Expr | Tensor:
    return operands[0] if len(operands) == 1 else call.map(operator.add, *operands)


@function("-", "subtract", "minus")
def subtract(call: Invocation, *operands: Expr | Tensor) -> Expr | Tensor:
    return call.map(operator.neg if len(operands) == 1 else operator.sub, *operands)


@function(".*", "elt_multiply")
def multiply_elements(call: Invocation, left: Expr | Tensor, right: Expr | Tensor) -> Expr | Tensor:
    return call.map(operator.mul, left, right)


@function("*", "multiply")
def multiply(call: Invocation, left: Expr | Tensor, right: Expr | Tensor) -> Expr | Tensor:
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return call.map(operator.mul, left, right)
    left, right = as_matrix(left), as_matrix(right)
    columns = f"`{call.name}`: the number of columns on the left"
    require_match(call.builder, columns, left.shape[1], "the number of rows on the right", right.shape[0])
    return narrowed(matmul(call.builder, left, right), call.result)


def _divisor(call: Invocation, dividend: Expr, divisor: Expr) -> Expr:
    call.builder.check(divisor.ne(0), f"`{call.name}`: the integer {{}} is divided by zero", dividend)
    return divisor


@function("./", "elt_divide", "%/%")
def divide_elements(call: Invocation, left: Expr | Tensor, right: Expr | Tensor) -> Expr | Tensor:
    if kind_of(call.result) is INT:
        return call.map(lambda first, second: first // _divisor(call, first, second), left, right)
    return call.map(operator.truediv, left, right)


@function("/", "divide", "mdivide_right")
def divide(call: Invocation, left: Expr | Tensor, right: Expr | Tensor) -> Expr | Tensor:
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return divide_elements(call, left, right)
    dividend = transposed(as_matrix(left))
    require_divisible(call, right, dividend, "columns")
    return narrowed(transposed(solve(call.builder, transposed(right), dividend)), call.result)


@function("\\", "mdivide_left")
def divide_left(call: Invocation, divisor: Tensor, right: Tensor) -> Expr | Tensor:
    require_divisible(call, divisor, right, "rows")
    return narrowed(solve(call.builder, divisor, as_matrix(right)), call.result)


def require_divisible(call: Invocation, divisor: Tensor, dividend: Tensor, axis: str) -> None:
    """`axis` is what the user knows the dividend's first axis as."""
    what = f"`{call.name}`: the number of {axis} of the dividend"
    require_square(call.builder, f"`{call.name}`: the divisor", divisor)
    require_match(call.builder, what, dividend.shape[0], "the size of the divisor", divisor.shape[0])


@function("%", "modulus")
def remainder(call: Invocation, left: Expr, right: Expr) -> Expr:
    return left % _divisor(call, left, right)


@function("^", ".^")
def raise_to(call: Invocation, base: Expr | Tensor, exponent: Expr | Tensor) -> Expr | Tensor:
    return call.map(power, base, exponent)


@function("'", "transpose")
def transpose(call: Invocation, value: Tensor) -> Tensor:
    return transposed(value)


_TESTS: Final[dict[tuple[str, ...], Callable[..., Expr]]] = {
    ("<", "logical_lt"): operator.lt,
    ("<=", "logical_lte"): operator.le,
    (">", "logical_gt"): operator.gt,
    (">=", "logical_gte"): operator.ge,
    ("==", "logical_eq"): Expr.eq,
    ("!=", "logical_neq"): Expr.ne,
    ("!", "logical_negation"): lambda value: value.eq(0),
    ("logical_and",): lambda left, right: convert(left, BOOL) & convert(right, BOOL),
    ("logical_or",): lambda left, right: convert(left, BOOL) | convert(right, BOOL),
}


def _register_test(names: tuple[str, ...], test: Callable[..., Expr]) -> None:
    function(*names)(lambda call, *operands: convert(test(*operands), INT))


for _names, _test in _TESTS.items():
    _register_test(_names, _test)

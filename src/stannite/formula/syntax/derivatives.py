"""The derivative of an R expression by one column. A function that gives numbers has its rule in `_RULES`.

Centres, scales and bases are constants of the training rows, and a step has the derivative zero.
"""

from collections.abc import Callable, Iterable
from typing import Any, Final, NamedTuple

import numpy as np

from stannite.formula.syntax import matrix_functions
from stannite.formula.syntax.calendar_functions import difftime_arguments
from stannite.formula.syntax.definitions import DEFINITIONS, expanded
from stannite.formula.syntax.evaluation import Evaluator
from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    Name,
    Parentheses,
    RCall,
    Sum,
    Unary,
    bind_arguments,
    column_names,
    show,
)
from stannite.formula.syntax.r_functions import SUMMARIES, special_function
from stannite.formula.syntax.regression_splines import spline_basis
from stannite.formula.syntax.rows import Rows
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, FormulaError

_STEPS: Final = (
    "floor",
    "ceiling",
    "trunc",
    "round",
    "sign",
    "as.integer",
    "as.logical",
    "signif",
    "findInterval",
    "xor",
)
_ELEMENTWISE: Final[dict[str, Callable[[Floats], Any]]] = {
    "abs": np.sign,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.exp,
    "log2": lambda x: 1 / (x * np.log(2)),
    "log10": lambda x: 1 / (x * np.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tan": lambda x: np.cos(x) ** -2,
    "sinh": np.cosh,
    "cosh": np.sinh,
    "tanh": lambda x: np.cosh(x) ** -2,
    "asin": lambda x: 1 / np.sqrt(1 - x**2),
    "acos": lambda x: -1 / np.sqrt(1 - x**2),
    "atan": lambda x: 1 / (1 + x**2),
    "asinh": lambda x: 1 / np.hypot(x, 1),
    "acosh": lambda x: 1 / np.sqrt(x**2 - 1),
    "atanh": lambda x: 1 / (1 - x**2),
    **dict.fromkeys(("plogis", "inv_logit"), lambda x: 0.25 / np.cosh(x / 2) ** 2),
    **dict.fromkeys(("qlogis", "logit"), lambda p: 1 / (p * (1 - p))),
    "pnorm": lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),
    "qnorm": lambda p: np.exp(special_function("ndtri", p) ** 2 / 2) * np.sqrt(2 * np.pi),
    "gamma": lambda x: special_function("gamma", x) * special_function("digamma", x),
    "factorial": lambda x: special_function("gamma", x + 1) * special_function("digamma", x + 1),
    "lgamma": lambda x: special_function("digamma", x),
    "digamma": lambda x: special_function("polygamma", 1, x),
}


class Direction(NamedTuple):
    """Derivatives are by this column, or if `is_relative` by its logarithm."""

    column: str
    is_relative: bool = False

    def moves(self, *exprs: Expr) -> bool:
        return self.column in column_names(exprs)


def derivative(expr: Expr, evaluator: Evaluator, direction: Direction) -> Floats:
    """Of a numeric variable: a finite value for each row, or rows of a basis."""
    with np.errstate(all="ignore"):
        values = np.asarray(_Differentiator(evaluator, direction).of(expr), np.float64)
    values = np.broadcast_to(values, values.shape or np.shape(evaluator.variable(expr)))  # type: ignore[arg-type]
    if not (is_finite := np.isfinite(values)).all():
        rows = evaluator.table.describe_rows(np.asarray(~is_finite.reshape(len(values), -1).all(axis=1)))
        raise DataError(f"`{show(expr)}` has no finite slope in {rows}.", expr.span)
    return values


def rates_of(expr: Expr, rows: Rows, direction: Direction) -> Floats | None:
    """As a datum's `derivative`."""
    return derivative(expr, rows.evaluator, direction) if direction.moves(expr) else None


def product_rule(
    function: Callable[[list[Floats]], Floats], values: list[Floats], rates: Iterable[tuple[int, Floats]]
) -> Floats:
    """For a function that is linear in each of its `values`. `rates` are the places and derivatives of some."""
    return np.asarray(sum(function([*values[:at], rate, *values[at + 1 :]]) for at, rate in rates))


class _Differentiator:
    def __init__(self, evaluator: Evaluator, direction: Direction) -> None:
        self.evaluator, self.direction = evaluator, direction

    def of(self, expr: Expr) -> Any:
        if not self.direction.moves(expr):
            return 0.0
        match expr:
            case Name():
                return self.evaluator.numbers(expr) if self.direction.is_relative else 1.0
            case Parentheses(inner=inner) | Unary(operator="+", operand=inner):
                return self.of(inner)
            case Unary(operator="-"):
                return -self.of(expr.operand)
            case Sum():
                return self.of(expr.first) + sum(
                    self.of(operand) * (1 if sign == "+" else -1) for sign, operand in expr.rest
                )
            case Binary(operator="+" | "-" | "*" | "/" | "^" | "%%"):
                return self._arithmetic(expr)
            case Unary() | Binary():
                return 0.0
            case RCall() if expr.function in _RULES:
                return _RULES[expr.function](self, expr)
        raise FormulaError(f"The slope of `{show(expr)}` is not supported.", expr.span, "Use `comparisons`.")

    def through(self, inner: Expr, rate: Any) -> Any:
        """The chain rule. Where `inner` is at rest it does not matter how steep the outer function is."""
        velocity = np.asarray(self.of(inner))
        velocity = velocity.reshape(-1, 1) if np.ndim(rate) == 2 else velocity
        return np.where(velocity == 0, 0.0, velocity * rate)

    def _arithmetic(self, expr: Binary) -> Any:
        left, right = self.evaluator.numbers(expr.left), self.evaluator.numbers(expr.right)
        rates: tuple[Any, Any]
        match expr.operator:
            case "+" | "-":
                rates = 1.0, 1.0 if expr.operator == "+" else -1.0
            case "*":
                rates = right, left
            case "/":
                rates = 1 / right, -left / right**2
            case "^":
                rates = (
                    np.where(right == 0, 0.0, right * left ** (right - 1)),
                    np.where(left == 0, 0.0, left**right * np.log(left)),
                )
            case _:
                rates = 1.0, -np.floor_divide(left, right)
        return self.through(expr.left, rates[0]) + self.through(expr.right, rates[1])


def _x(call: RCall) -> Expr:
    """The call's value has been computed, so its arguments are in order."""
    return dict(call.named).get("x") or call.positional[0]


def _elementwise(by: _Differentiator, call: RCall) -> Any:
    return by.through(_x(call), _ELEMENTWISE[call.function](by.evaluator.numbers(_x(call))))


def _log(by: _Differentiator, call: RCall) -> Any:
    x = by.evaluator.numbers(_x(call))
    if (base := bind_arguments(call, ("x",), ("base",)).get("base")) is None:
        return by.through(_x(call), 1 / x)
    b = by.evaluator.numbers(base)
    return by.through(_x(call), 1 / (x * np.log(b))) - by.through(base, np.log(x) / (b * np.log(b) ** 2))


def _ifelse(by: _Differentiator, call: RCall) -> Any:
    arguments = bind_arguments(call, ("test", "yes", "no"))
    return np.where(by.evaluator.column(arguments["test"]), by.of(arguments["yes"]), by.of(arguments["no"]))


def _parallel_extreme(by: _Differentiator, call: RCall) -> Any:
    """At a tie it is the slope to the right."""
    extreme, choose = by.evaluator.column(call), np.fmin if call.function == "pmin" else np.fmax
    rate = np.full(len(extreme), np.nan)
    for operand in call.positional:
        rate = choose(rate, np.where(by.evaluator.column(operand) == extreme, by.of(operand), np.nan))
    return rate


def _scale(by: _Differentiator, call: RCall) -> Any:
    if columns := matrix_functions.by_column(call):
        return by.of(columns)
    by.evaluator.value(call)
    return by.of(_x(call)) / by.evaluator.training.constants[show(call)][1]


def _poly(by: _Differentiator, call: RCall) -> Any:
    found = matrix_functions.polynomials(by.evaluator, call, with_rates=True)
    rates = (by.through(*pair) for pair in zip(found.variables, found.rates, strict=True))
    return product_rule(found.products, found.values, enumerate(rates))


def _cbind(by: _Differentiator, call: RCall) -> Any:
    count = by.evaluator.table.row_count
    rates = [np.broadcast_to(by.of(one), count) for _, one in matrix_functions.bound_columns(call)]
    return np.column_stack(rates) if rates[1:] else rates[0]


def _difftime(by: _Differentiator, call: RCall) -> Any:
    later, earlier, days = difftime_arguments(call)
    return (by.of(later) - by.of(earlier)) / days


_RULES: Final[dict[str, Callable[[_Differentiator, RCall], Any]]] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(
        (*_STEPS, *SUMMARIES, "quantile", "weighted.mean", "ave", "length", "nlevels", "diff", "is.na"),
        lambda by, call: 0.0,
    ),
    **dict.fromkeys(
        ("I", "c", "as.vector", "drop", "as.numeric", "as.double", "as.Date"),
        lambda by, call: by.of(_x(call)),
    ),
    **dict.fromkeys(("pmin", "pmax"), _parallel_extreme),
    **dict.fromkeys(("log", "logb"), _log),
    "ifelse": _ifelse,
    "scale": _scale,
    **dict.fromkeys(("poly", "polym"), _poly),
    "cbind": _cbind,
    **dict.fromkeys(
        ("rowSums", "rowMeans"),
        lambda by, call: matrix_functions.across_columns(call, by.of(matrix_functions.matrix_of(call))),
    ),
    "difftime": _difftime,
    **dict.fromkeys(DEFINITIONS, lambda by, call: by.of(expanded(call))),
    **dict.fromkeys(("bs", "ns"), lambda by, call: by.through(_x(call), spline_basis(by.evaluator, call, 1))),
}

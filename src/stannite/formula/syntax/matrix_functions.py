"""The functions of a formula that take or give several columns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from math import comb
from typing import TYPE_CHECKING, Final, NamedTuple

import numpy as np

from stannite.formula.syntax.expressions import (
    Expr,
    Name,
    Parentheses,
    RCall,
    bind_arguments,
    column_names,
    show,
)
from stannite.formula.syntax.polynomials import PolynomialBasis
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, FormulaError

if TYPE_CHECKING:
    from stannite.formula.syntax.evaluation import Evaluator

_MOST_PRODUCTS: Final = 5000


def bound_columns(expr: Expr) -> list[tuple[str, Expr]]:
    """Those of a `cbind` as they were written, each with its name if it has one. Anything else is one column."""
    if not (isinstance(expr, RCall) and expr.function == "cbind"):
        return [("", expr)]
    unnamed = [(one.name if isinstance(one, Name) else "", one) for one in expr.positional]
    if not (columns := sorted([*unnamed, *expr.named], key=lambda pair: pair[1].span.start)):
        raise FormulaError("`cbind` needs columns.", expr.span)
    return columns


def cbind(evaluator: "Evaluator", call: RCall) -> Floats:
    columns = [evaluator.column(one) for _, one in bound_columns(call)]
    return np.column_stack(columns) if columns[1:] else columns[0].copy()


def by_column(call: RCall) -> RCall | None:
    """If its first argument is a `cbind`, the `cbind` of the call on each column."""
    match call.positional:
        case (RCall(function="cbind") as matrix, *rest):
            each = (replace(call, positional=(one, *rest), span=one.span) for _, one in bound_columns(matrix))
            return RCall("cbind", tuple(each), (), call.span)
    return None


def matrix_of(call: RCall) -> Expr:
    """The argument of `rowSums` or `rowMeans`."""
    return bind_arguments(call, ("x",), ("na.rm",))["x"]


def across_columns(call: RCall, values: Floats) -> Floats:
    if values.ndim != 2:
        raise FormulaError(f"`{call.function}` takes several columns, as in `cbind(a, b)`.", call.span)
    return np.asarray(values.mean(axis=1) if call.function == "rowMeans" else values.sum(axis=1))


def of_rows(evaluator: "Evaluator", call: RCall) -> Floats:
    return across_columns(call, np.asarray(evaluator.variable(matrix_of(call))))


class Polynomials(NamedTuple):
    """For each variable its `values` and their `rates`, with a column for each degree from 0."""

    variables: list[Expr]
    values: list[Floats]
    rates: list[Floats]

    def products(self, factors: Sequence[Floats]) -> Floats:
        powers = _powers(len(factors), factors[0].shape[1] - 1)
        basis = np.prod(
            [one[:, each] for one, each in zip(factors, np.transpose(powers), strict=True)], axis=0
        )
        return np.asarray(basis if len(powers) > 1 else basis[:, 0])


def _powers(variable_count: int, degree: int) -> list[tuple[int, ...]]:
    """Those that add up to at most the degree, with the first varying fastest."""
    powers: list[tuple[int, ...]] = [()]
    for _ in range(variable_count):
        powers = [(first, *rest) for rest in powers for first in range(degree - sum(rest) + 1)]
    return powers[1:]


def _poly_arguments(call: RCall) -> tuple[list[Expr], dict[str, Expr]]:
    """As in R, a constant after the first variable is the degree."""
    given = [*(value for key, value in call.named if key == "x"), *call.positional]
    named = tuple(pair for pair in call.named if pair[0] != "x")
    if len(given) == 2 and not column_names(given[1:]):
        named += (("degree", given.pop()),)
    if not given or not all(column_names([one]) for one in given):
        hint = "Write `poly(x, 2, raw = TRUE)`, or `poly(x, z, degree = 2)`."
        raise FormulaError(f"`{call.function}` takes columns, and then options by name.", call.span, hint)
    options = bind_arguments(RCall(call.function, (), named, call.span), (), ("degree", "raw", "simple"))
    return [one for each in given for _, one in bound_columns(each)], options


def polynomials(evaluator: "Evaluator", call: RCall, *, with_rates: bool = False) -> Polynomials:
    variables, options = _poly_arguments(call)
    given = evaluator.constant(options["degree"]) if "degree" in options else 1.0
    if not (given.is_integer() and 1 <= given <= 100):
        raise FormulaError("The degree of `poly` must be a whole number from 1 to 100.", call.span)
    if comb((degree := int(given)) + len(variables), degree) > _MOST_PRODUCTS:
        raise FormulaError(f"`{show(call)}` has over {_MOST_PRODUCTS:,} columns.", call.span)
    columns = [evaluator.numeric_variable(one) for one in variables]

    def learn() -> tuple[float, ...]:
        for variable, points in zip(variables, columns, strict=True):
            if degree >= len(np.unique(points)):
                message = f"The degree must be less than the number of distinct values of `{show(variable)}`."
                raise DataError(message, call.span)
        return tuple(number for points in columns for number in PolynomialBasis.learn(points, degree).flat())

    if "raw" in options and evaluator.constant(options["raw"]):
        powers = np.arange(1, degree + 1)
        values = [points[:, None] ** powers for points in columns]
        rates = [powers * points[:, None] ** (powers - 1) for points in columns if with_rates]
    else:
        learned = np.split(np.array(evaluator.learned(call, learn)), len(columns))
        pairs = list(zip((PolynomialBasis.from_flat(tuple(one)) for one in learned), columns, strict=True))
        values = [basis.apply(points) for basis, points in pairs]
        rates = [basis.derivative(points) for basis, points in pairs if with_rates]
    return Polynomials(
        variables,
        [np.insert(one, 0, 1, axis=1) for one in values],
        [np.insert(one, 0, 0, axis=1) for one in rates],
    )


def poly(evaluator: "Evaluator", call: RCall) -> Floats:
    found = polynomials(evaluator, call)
    return found.products(found.values)


def column_suffixes(expr: Expr, width: int) -> list[str]:
    """What R adds to a term's text to name each of its columns."""
    numbers = [str(column + 1) for column in range(width)]
    match expr:
        case _ if width == 1:
            return [""]
        case Parentheses(inner=inner) | RCall(function="I" | "scale", positional=(inner, *_)):
            return column_suffixes(inner, width)
        case RCall(function="cbind"):
            return [name or number for (name, _), number in zip(bound_columns(expr), numbers, strict=True)]
        case RCall(function="poly" | "polym"):
            size = len(_poly_arguments(expr)[0])
            degree = next(degree for degree in count(1) if comb(degree + size, size) > width)
            return [".".join(map(str, each)) for each in _powers(size, degree)]
    return numbers

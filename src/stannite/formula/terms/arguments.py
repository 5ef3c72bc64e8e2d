"""The arguments of a special term: variables, options that are constants, and matrices from `data2`."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax.evaluation import Evaluator
from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    Name,
    RCall,
    Text,
    bind_arguments,
    column_names,
    flag_value,
    show,
)
from stannite.formula.syntax.rows import Rows
from stannite.support.errors import DataError, FormulaError
from stannite.support.wording import quoted
from stannite.tables.factors import label_of
from stannite.tables.table import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array


T = TypeVar("T")
_ABSENT: Final = ("NA", "NULL")


@dataclass(frozen=True, slots=True)
class Arguments:
    """`variables` are the unnamed ones of a call such as `s(x, z)`. An argument that is `NA` is not given."""

    call: RCall
    given: dict[str, Expr]
    variables: tuple[Expr, ...] = ()

    @classmethod
    def of(cls, call: RCall, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> "Arguments":
        bound = bind_arguments(call, required, optional)
        return cls(call, {k: v for k, v in bound.items() if k in required or show(v) not in _ABSENT})

    @classmethod
    def after_variables(cls, call: RCall, options: tuple[str, ...]) -> "Arguments":
        if not call.positional or len(set(call.positional)) < len(call.positional):
            raise FormulaError(f"`{call.function}` needs one or more variables, all different.", call.span)
        return cls(call, cls.of(replace(call, positional=()), (), options).given, call.positional)

    def exprs(self, *names: str) -> list[Expr]:
        return [self.given[name] for name in names if name in self.given]

    def error(self, name: str, requirement: str) -> FormulaError:
        span = self.given.get(name, self.call).span
        return FormulaError(f"The argument `{name}` of `{self.call.function}` {requirement}.", span)

    def flag(self, name: str, default: bool) -> bool:
        if (value := flag_value(self.given[name]) if name in self.given else default) is None:
            raise self.error(name, "must be `TRUE` or `FALSE`")
        return value

    def choices(self, name: str, known: Collection[str]) -> list[str]:
        """The first that is known is the default."""
        chosen = []
        for element in self._elements(name):
            if not (isinstance(element, Text) and element.value in known):
                raise self.error(name, f"is {show(element)}, but only {quoted(known)} are supported")
            chosen.append(element.value)
        return chosen or [next(iter(known))]

    def choice(self, name: str, known: Collection[str]) -> str:
        return self.spread(name, self.choices(name, known), 1)[0]

    def numbers(self, name: str) -> list[float | None]:
        """The elements of `c(...)`, or one number. `NA` is `None`."""
        if column_names(element for element in self._elements(name) if show(element) != "NA"):
            raise self.error(name, "must be written as numbers")
        constant = Evaluator(Table({}, 1), {}).constant
        return [None if show(element) == "NA" else constant(element) for element in self._elements(name)]

    def counts(self, name: str, least: int) -> list[int | None]:
        numbers = self.numbers(name)
        if not all(number is None or (number.is_integer() and number >= least) for number in numbers):
            raise self.error(name, f"must be a whole number of at least {least}")
        return [None if number is None else int(number) for number in numbers]

    def count(self, name: str, least: int) -> int | None:
        return self.spread(name, self.counts(name, least) or [None], 1)[0]

    def spread(self, name: str, values: Sequence[T], length: int) -> list[T]:
        """One value stands for all."""
        if len(values) not in (1, length):
            raise self.error(name, "must be one value" + f", or {length}" * (length > 1))
        return list(values) * (length // len(values))

    def grouping(self, name: str) -> list[Name]:
        """The columns of `a` or `a:b`."""

        def columns(expr: Expr) -> list[Name]:
            if isinstance(expr, Binary) and expr.operator == ":":
                return columns(expr.left) + columns(expr.right)
            if not isinstance(expr, Name):
                raise self.error(name, "must name a column")
            return [expr]

        return [column for expr in self.exprs(name) for column in columns(expr)]

    def effects(self) -> list[tuple[str, ...]]:
        """Each column of the variables and of `by`, and each pair of them."""
        names = column_names([*self.variables, *self.exprs("by")])
        return [*itertools.combinations(names, 1), *itertools.combinations(names, 2)]

    def from_data2(self, name: str, rows: Rows) -> Any:
        key = show(self.given[name])
        if key not in rows.data2:
            hint = f'Pass the matrix as `data2={{"{key}": ...}}`.'
            raise FormulaError(f"`{key}` is not in `data2`.", self.given[name].span, hint)
        return rows.data2[key]

    def _elements(self, name: str) -> Sequence[Expr]:
        expr = self.given.get(name)
        if isinstance(expr, RCall) and expr.function in ("c", "list") and not expr.named:
            return expr.positional
        return self.exprs(name)


def lone_call(product: tuple[Expr, ...], functions: Collection[str]) -> RCall:
    """For the terms that can only be added to others."""
    first = product[0]
    if len(product) > 1 or not (isinstance(first, RCall) and first.function in functions):
        hint = "Write it with `by=`." if {"s", "gp"} & set(functions) else None
        term = ":".join(map(show, product))
        raise FormulaError(f"`{term}` uses a term that must stand by itself.", first.span, hint)
    return first


def numeric_points(variables: Sequence[Expr], rows: Rows) -> NDArray[np.float64]:
    return np.column_stack([rows.evaluator.numeric_variable(expr) for expr in variables])


def matrix_error(arguments: Arguments, requirement: str, hint: str | None = None) -> DataError:
    matrix = arguments.given["M"]
    return DataError(
        f"The matrix `{show(matrix)}` of `{arguments.call.function}` {requirement}.", matrix.span, hint
    )


def square_matrix(arguments: Arguments, rows: Rows, symmetric: bool) -> tuple["csr_array", tuple[str, ...]]:
    """With the names of its rows, if it is a pandas frame."""
    from scipy.sparse import csr_array, issparse

    given: Any = arguments.from_data2("M", rows)
    try:
        matrix = csr_array(
            given if issparse(given) else np.asarray(given, dtype=np.float64), dtype=np.float64, copy=True
        )
    except (TypeError, ValueError):
        raise matrix_error(arguments, "must be a matrix of numbers") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix.data).all():
        raise matrix_error(arguments, "must be square, with no missing values")
    if symmetric and abs(matrix - matrix.T).max() > 1e-10 * abs(matrix).max():
        raise matrix_error(arguments, "must be symmetric")
    matrix.eliminate_zeros()
    return matrix, tuple(map(label_of, given.index)) if hasattr(given, "iloc") else ()


def matrix_over_rows(arguments: Arguments, rows: Rows, symmetric: bool) -> "csr_array":
    matrix, _ = square_matrix(arguments, rows, symmetric)
    if matrix.shape[0] != rows.count:
        hint = "Rows with missing values are dropped. For new data, pass a new matrix in `data2`."
        raise matrix_error(arguments, f"has {matrix.shape[0]} rows, but the data have {rows.count}", hint)
    return matrix

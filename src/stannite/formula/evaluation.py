"""The value of an R expression on a table."""

from collections.abc import Callable, Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats
from stannite.errors import DataError, FormulaError
from stannite.formula.factors import Factor, as_factor, label_of
from stannite.formula.r_functions import Value, as_numbers, one_column, value_of_call
from stannite.formula.syntax import (
    CONSTANTS,
    Binary,
    Call,
    Expr,
    Name,
    Number,
    Parentheses,
    Sum,
    Text,
    Unary,
    show,
)
from stannite.formula.table import Table
from stannite.formula.wording import quoted

Constants = Mapping[str, tuple[float, ...]]

_MAX_RANGE: Final = 1_000_000
_ARITHMETIC: Final[dict[str, np.ufunc]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "&": np.logical_and,
    "|": np.logical_or,
}
_COMPARISONS: Final[dict[str, np.ufunc]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


class Evaluator:
    """Evaluates with the centres, scales and bases that the training data taught."""

    is_learning = False

    def __init__(self, table: Table, constants: Constants) -> None:
        self.table = table
        self.constants = dict(constants)

    def learned(self, call: Call, learn: Callable[[], tuple[float, ...]]) -> tuple[float, ...]:
        return self.constants[show(call)]

    def variable(self, expr: Expr) -> NDArray[Any] | Factor:
        """A finite value for every row: a factor, truth values, numbers, or rows of a basis."""
        with np.errstate(all="ignore"):
            value = self.value(expr)
        if isinstance(value, tuple):
            raise FormulaError(f"`{show(expr)}` does not give a value for each row.", expr.span)
        if isinstance(value, Factor):
            return value
        value = np.full(self.table.row_count, value) if value.ndim == 0 else value
        if not np.isfinite(value).all():
            rows = self.table.describe_rows(
                np.asarray(~np.isfinite(value).reshape(len(value), -1).all(axis=1))
            )
            raise DataError(f"`{show(expr)}` is infinite or undefined in {rows}.", expr.span)
        return value

    def numeric_variable(self, expr: Expr) -> Floats:
        return as_numbers(self.variable(expr), expr)

    def numbers(self, expr: Expr) -> Floats:
        return as_numbers(self.value(expr), expr)

    def column(self, expr: Expr) -> Floats:
        return np.broadcast_to(self.numbers(expr), self.table.row_count)

    def constant(self, expr: Expr) -> float:
        with np.errstate(all="ignore"):
            value = self.numbers(expr)
        if value.ndim or not np.isfinite(value):
            raise FormulaError(f"`{show(expr)}` must be one finite number.", expr.span)
        return float(value)

    def factor(self, expr: Expr) -> Factor:
        value = self.variable(expr)
        return value if isinstance(value, Factor) else as_factor(one_column(value, expr))

    def labels(self, expr: Expr) -> tuple[str, ...]:
        value = self.value(expr)
        if isinstance(value, tuple):
            return value
        if isinstance(value, Factor) or value.ndim:
            raise FormulaError('Expected constants, such as `"a"` or `c(1, 2)`.', expr.span)
        return (label_of(value.item()),)

    def value(self, expr: Expr) -> Value:
        match expr:
            case Number():
                return np.asarray(expr.value)
            case Text():
                return (expr.value,)
            case Name():
                return self._named(expr)
            case Parentheses():
                return self.value(expr.inner)
            case Unary(operator="-" | "+"):
                return np.asarray(_ARITHMETIC[expr.operator](0.0, self.numbers(expr.operand)))
            case Unary(operator="!"):
                return np.asarray(np.logical_not(self.numbers(expr.operand)))
            case Sum():
                total = self.numbers(expr.first)
                for sign, operand in expr.rest:
                    total = _ARITHMETIC[sign](total, self.numbers(operand))
                return np.asarray(total)
            case Binary(operator=operator) if operator in _ARITHMETIC:
                return np.asarray(_ARITHMETIC[operator](self.numbers(expr.left), self.numbers(expr.right)))
            case Binary(operator=operator) if operator in _COMPARISONS:
                return self._compare(expr)
            case Binary(operator="%in%"):
                factor = self.factor(expr.left)
                return np.isin(factor.levels, self.labels(expr.right))[factor.codes]
            case Binary(operator=":"):
                return self._range(expr)
            case Call():
                return value_of_call(self, expr)
        raise FormulaError(f"`{show(expr)}` cannot be computed from the data.", expr.span)

    def _named(self, name: Name) -> Value:
        if name.name in CONSTANTS:
            return np.asarray(CONSTANTS[name.name])
        column = self.table.columns[name.name]
        if isinstance(column, Factor) and column.numbers is not None:
            return column.numbers[column.codes]
        return column

    def _compare(self, expr: Binary) -> Value:
        compare, left, right = _COMPARISONS[expr.operator], self.value(expr.left), self.value(expr.right)
        if not isinstance(left, Factor) and not isinstance(right, Factor):
            return np.asarray(compare(as_numbers(left, expr.left), as_numbers(right, expr.right)))
        factor = left if isinstance(left, Factor) else right
        assert isinstance(factor, Factor)
        if expr.operator not in ("==", "!=") and not factor.ordered:
            raise FormulaError(f"`{expr.operator}` needs numbers or an ordered factor.", expr.span)
        return np.asarray(
            compare(self._codes_in(factor, left, expr.left), self._codes_in(factor, right, expr.right))
        )

    def _codes_in(self, factor: Factor, value: Value, expr: Expr) -> NDArray[Any]:
        place_of = {label: place for place, label in enumerate(factor.levels)}
        if isinstance(value, Factor):
            return np.array([place_of.get(label, -1) for label in value.levels])[value.codes]
        labels = self.labels(expr)
        # New rows need not hold every level, but in training an absent one is a slip of the pen.
        may_be_absent = not (self.is_learning or factor.ordered)
        if len(labels) != 1 or not (labels[0] in place_of or may_be_absent):
            raise DataError(f"{show(expr)} is not one of the levels {quoted(factor.levels)}.", expr.span)
        return np.asarray(place_of.get(labels[0], -1))

    def _range(self, expr: Binary) -> tuple[str, ...]:
        first, last = self.constant(expr.left), self.constant(expr.right)
        if abs(last - first) > _MAX_RANGE:
            raise FormulaError(f"A range may hold at most {_MAX_RANGE:,} numbers.", expr.span)
        step = 1 if last >= first else -1
        return tuple(label_of(first + step * count) for count in range(int(abs(last - first)) + 1))


class Learner(Evaluator):
    """Evaluates on the training data, and notes each constant that it derives from them."""

    is_learning = True

    def learned(self, call: Call, learn: Callable[[], tuple[float, ...]]) -> tuple[float, ...]:
        if show(call) not in self.constants:
            self.constants[show(call)] = learn()
        return self.constants[show(call)]

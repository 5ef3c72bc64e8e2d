"""The value of an R expression on a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax.constant_functions import as_constants
from stannite.formula.syntax.expressions import (
    CONSTANTS,
    Binary,
    Expr,
    Name,
    Number,
    Parentheses,
    RCall,
    Sum,
    Text,
    Unary,
    show,
)
from stannite.formula.syntax.r_functions import Value, as_numbers, one_column, value_of_call
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, FormulaError
from stannite.support.wording import quoted
from stannite.tables.columns import Column
from stannite.tables.dates import in_days, moment_of, zone_of
from stannite.tables.factors import (
    Factor,
    Levels,
    as_factor,
    first_moment,
    label_of,
    label_values,
    ordered_by_value,
)
from stannite.tables.numerals import date_advice
from stannite.tables.table import Table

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

    def __init__(self, table: Table, constants: Constants, training: "Evaluator | None" = None) -> None:
        self.table = table
        self.constants = dict(constants)
        self._training = training

    @property
    def training(self) -> "Evaluator":
        """That of the training rows, whose columns decide whether text, a factor or a date is meant."""
        return self._training or self

    def learned(self, call: RCall, learn: Callable[[], tuple[float, ...]]) -> tuple[float, ...]:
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

    def count(self, expr: Expr, least: int, most: int) -> int:
        if not ((value := self.constant(expr)).is_integer() and least <= value <= most):
            raise FormulaError(f"`{show(expr)}` must be a whole number from {least} to {most:,}.", expr.span)
        return int(value)

    def constants_in(self, expr: Expr) -> Floats:
        """One number, or those of `c(...)` and the like."""
        try:
            return np.array(list(map(float, self.labels(expr))))
        except ValueError:
            raise FormulaError("Expected numbers, such as `c(1, 2)`.", expr.span) from None

    def factor(self, expr: Expr) -> Factor:
        value = self.variable(expr)
        if (dates := self.dates(expr)) is not None:
            return replace(dates.relabelled(dates.levels), numbers=None, is_time=False)
        return value if isinstance(value, Factor) else as_factor(one_column(value, expr))

    def codes(self, expr: Expr, levels: Levels) -> NDArray[np.int32]:
        """Each row's place among the levels, which must hold every label in use."""
        return self.factor(expr).recoded(levels, show(expr), expr.span).codes

    def dates(self, expr: Expr) -> Factor | None:
        """If it is a column of dates or durations. Their value is a number of days."""
        if not isinstance(expr, Name) or expr.name in CONSTANTS:
            return None
        fitted = self.training.table.columns.get(expr.name)
        return self.text(expr) if isinstance(fitted, Factor) and fitted.is_time else None

    def text(self, expr: Expr) -> Factor:
        """The labels in use, which in new rows need not be those of training."""
        value = (
            self.given(expr) if isinstance(expr, Name) and expr.name not in CONSTANTS else self.value(expr)
        )
        if isinstance(value, tuple):
            raise FormulaError(f"`{show(expr)}` does not give a value for each row.", expr.span)
        if not isinstance(value, Factor):
            value = as_factor(np.broadcast_to(one_column(value, expr), self.table.row_count))
        return value.without_unused_levels()

    def given(self, name: Name, *, with_gaps: bool = False) -> Column:
        """In new rows a missing value is an error, unless the column is first asked for `with_gaps`."""
        return self.table.columns[name.name]

    def ranked(self, expr: Expr) -> Factor | None:
        """Dates, and numbers in text, as a factor that is ordered by their values."""
        is_labelled = isinstance(self.variable(expr), Factor) or self.dates(expr) is not None
        return ordered_by_value(self.text(expr)) if is_labelled else None

    def sort_keys(self, expr: Expr) -> Floats:
        """Numbers in the order that the values mean, which is never that of the alphabet."""
        trained = self.training.variable(expr)
        if not isinstance(trained, Factor):
            return self.numeric_variable(expr)
        if trained.has_order:
            return self.factor(expr).codes.astype(np.float64)
        text = self.text(expr)
        return text.by_row(_values_in_order(text.levels, expr))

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
                return self._arithmetic(Number(0.0, expr.span), [(expr.operator, expr.operand)])
            case Unary(operator="!"):
                return np.asarray(np.logical_not(self.numbers(expr.operand)))
            case Sum():
                return self._arithmetic(expr.first, expr.rest)
            case Binary(operator=operator) if operator in _ARITHMETIC:
                return self._arithmetic(expr.left, [(operator, expr.right)])
            case Binary(operator=operator) if operator in _COMPARISONS:
                return self._compare(expr)
            case Binary(operator="%in%"):
                if (days := self._days_beside(expr.left, expr.right)) is not None:
                    return np.isin(self.numbers(expr.left), days)
                factor = self.factor(expr.left)
                return np.isin(factor.levels, self.labels(expr.right))[factor.codes]
            case Binary(operator=":"):
                return self._range(expr)
            case RCall():
                return value_of_call(self, expr)
        raise FormulaError(f"`{show(expr)}` cannot be computed from the data.", expr.span)

    def _arithmetic(self, first: Expr, rest: Sequence[tuple[str, Expr]]) -> Value:
        """On columns, or on several constants as in `0:4 / 4`. R would repeat those down the rows of a column."""
        lengths, has_rows = set[int](), False

        def numbers(operand: Expr) -> Floats:
            nonlocal has_rows
            if isinstance(value := self.value(operand), tuple) and not isinstance(operand, Text):
                lengths.add(len(value))
                values = self.constants_in(operand)
            else:
                has_rows |= (values := as_numbers(value, operand)).ndim > 0
            if len(lengths - {1}) + has_rows > 1:
                message = f"Expected a number, or as many as the other side has, not `{show(operand)}`."
                raise FormulaError(message, operand.span)
            return values

        total = numbers(first)
        for operator, operand in rest:
            total = _ARITHMETIC[operator](total, numbers(operand))
        return as_constants(total) if lengths and not has_rows else np.asarray(total)

    def _named(self, name: Name) -> Value:
        if name.name in CONSTANTS:
            return np.asarray(CONSTANTS[name.name])
        column = self.table.columns[name.name]
        if isinstance(column, Factor) and column.numbers is not None:
            return column.by_row(column.numbers)
        return column

    def _compare(self, expr: Binary) -> Value:
        compare = _COMPARISONS[expr.operator]
        if (days := self._days_beside(expr.left, expr.right)) is not None and len(days) == 1:
            return np.asarray(compare(self.numbers(expr.left), days[0]))
        if (days := self._days_beside(expr.right, expr.left)) is not None and len(days) == 1:
            return np.asarray(compare(days[0], self.numbers(expr.right)))
        if expr.operator not in ("==", "!="):
            sides = [self.training.value(side) for side in (expr.left, expr.right)]
            factors = [side for side in sides if isinstance(side, Factor)]
            if factors and not factors[0].ordered:
                return np.asarray(compare(*self._by_value(expr, sides)))
        left, right = self.value(expr.left), self.value(expr.right)
        if not isinstance(left, Factor) and not isinstance(right, Factor):
            return np.asarray(compare(as_numbers(left, expr.left), as_numbers(right, expr.right)))
        factor = left if isinstance(left, Factor) else right
        assert isinstance(factor, Factor)
        return np.asarray(
            compare(self._codes_in(factor, left, expr.left), self._codes_in(factor, right, expr.right))
        )

    def _days_beside(self, column: Expr, constants: Expr) -> Floats | None:
        """Dates in quotes, in the time zone of the column of dates with which they are compared."""
        if (
            isinstance(constants, RCall)
            and constants.function == "as.Date"
            and len(constants.positional) == 1
        ):
            constants = constants if constants.named else constants.positional[0]
        is_quoted = isinstance(constants, Text) or (
            isinstance(constants, RCall) and constants.function == "c"
        )
        if not is_quoted or (fitted := self.training.dates(column)) is None:
            return None
        assert fitted.numbers is not None
        zone, known = zone_of(first_moment(fitted)), dict(zip(fitted.levels, fitted.numbers, strict=True))

        def days(label: str) -> float:
            if (moment := moment_of(label)) is None and label not in known:
                raise DataError(f'"{label}" is not a date such as "2024-01-31".', constants.span)
            return float(known[label] if moment is None else in_days([moment], zone)[0])

        return np.array(list(map(days, self.labels(constants))))

    def _by_value(self, expr: Binary, trained: Sequence[Value]) -> Iterator[Floats]:
        """The sides of a comparison with text, or with a factor that is not ordered."""
        for side, value in zip((expr.left, expr.right), trained, strict=True):
            if isinstance(value, np.ndarray):
                yield self.numbers(side)
                continue
            text = self.text(side) if isinstance(value, Factor) else None
            values = label_values(self.labels(side)[:1] if text is None else text.levels)
            if values is None or (isinstance(value, tuple) and len(value) > 1):
                raise FormulaError(f"`{expr.operator}` needs numbers, dates or an ordered factor.", expr.span)
            yield values if text is None else text.by_row(values)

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


def _values_in_order(labels: Sequence[str], expr: Expr) -> Floats:
    if (values := label_values(labels)) is None:
        name = show(expr)
        labels = [label for label in labels if label_values([label]) is None] or labels
        raise DataError(
            f"The order of `{name}` matters, but it holds text with none: {quoted(labels, 5)}.",
            expr.span,
            f'{date_advice(name, labels)} Give words their order, as in `ordered={{"{name}": ["before", "after"]}}`.',
        )
    return values


class Learner(Evaluator):
    """Evaluates on the training data, and notes each constant that it derives from them."""

    is_learning = True

    def learned(self, call: RCall, learn: Callable[[], tuple[float, ...]]) -> tuple[float, ...]:
        if show(call) not in self.constants:
            self.constants[show(call)] = learn()
        return self.constants[show(call)]

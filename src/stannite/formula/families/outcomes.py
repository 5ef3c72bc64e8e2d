"""The response itself: its categories, if it has any, and its values as Stan data."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum
from stannite.formula.families import reading
from stannite.formula.families.additions import LeftSide
from stannite.formula.families.records import POSITIVE_COUNT, REAL, Family, Layout, Piece, ResponseContext
from stannite.formula.syntax.derivatives import rates_of
from stannite.formula.syntax.expressions import Expr, Name, RCall, column_names, show
from stannite.formula.syntax.rows import Rows
from stannite.support.errors import DataError, FormulaError
from stannite.support.wording import quoted
from stannite.tables.factors import Factor

# Shares that were rounded for print are refused, as their density would be off too.
_SUM_TOLERANCE: Final = 1e-8
_MOST_CATEGORIES: Final = 1000


class Outcome(Piece):
    """One number in each row. Under `mi()` it is NaN where it is missing."""

    categories: tuple[str, ...] = ()
    #: Of two labels, the one that counts as 1.
    success: str | None = None

    def __init__(self, left: LeftSide, family: Family, context: ResponseContext) -> None:
        super().__init__(context)
        self.left, self.family, self.expr = left, family, left.response
        self.name = self.scope.name("Y")
        self.role = f"As the response of the {family.name} family"

    def read(self, rows: Rows) -> NDArray[Any]:
        return rows.once(self.name, lambda: self._read(rows))

    def _read(self, rows: Rows) -> NDArray[Any]:
        has_gaps = "mi" in self.left.additions
        values = rows.with_gaps(self.expr) if has_gaps else rows.evaluator.numeric_variable(self.expr)
        # Noise may carry a measurement outside the support.
        is_noisy = self.left.argument("mi", "sdy")
        for support in dict.fromkeys(part.support for part in self.family.each_part):
            values = reading.within(REAL if is_noisy else support, values, rows, self.expr, self.role)
        return values

    @property
    def stan_type(self) -> str:
        return reading.row_type(REAL if "mi" in self.left.additions else self.family.support, self.scope.rows)

    def data(self) -> Iterator[Datum]:
        rates = partial(rates_of, self.expr) if "mi" in self.left.additions else None
        yield Datum(self.name, self.stan_type, self.read, show(self.expr), by_row=True, derivative=rates)


class _Labelled(Outcome):
    """Coded by the place of its label among the categories, from the lower end of the support on."""

    def _read(self, rows: Rows) -> NDArray[Any]:
        return reading.places(rows, self.expr, self.categories) + np.int32(self.family.support.lower)

    def _too_few_or_many(self, categories: tuple[str, ...], least: int) -> None:
        if not least <= len(categories) <= _MOST_CATEGORIES:
            raise DataError(
                f"{self.role}, `{show(self.expr)}` needs from {least} to {_MOST_CATEGORIES} categories, "
                f"but it has {len(categories):,}: {quoted(categories, 5)}.",
                self.expr.span,
            )


class _Binary(Outcome):
    """The second of two values is the success."""

    def __init__(self, left: LeftSide, family: Family, context: ResponseContext) -> None:
        super().__init__(left, family, context)
        rows = context.rows
        ranked = rows.evaluator.ranked(self.expr) or rows.evaluator.factor(self.expr)
        levels = rows.range_of("categories", self.expr, lambda: ranked.levels)
        self._levels = ("0", "1") if levels in (("0",), ("1",)) else levels
        if len(self._levels) != 2:
            raise DataError(
                f"The response `{show(self.expr)}` must take two values, but it takes {quoted(levels, 5)}.",
                self.expr.span,
                "Code it as 0 and 1. Successes out of several trials need the binomial family.",
            )
        self.success = self._levels[1]

    def _read(self, rows: Rows) -> NDArray[Any]:
        return reading.places(rows, self.expr, self._levels).copy()


class _Unordered(_Labelled):
    def __init__(self, left: LeftSide, family: Family, context: ResponseContext) -> None:
        super().__init__(left, family, context)
        self.categories = _levels(context.rows, self.expr)
        self._too_few_or_many(self.categories, least=2)


class _Ordered(_Labelled):
    """Levels that no row has are categories only if `thres()` counts them."""

    def __init__(self, left: LeftSide, family: Family, context: ResponseContext) -> None:
        super().__init__(left, family, context)
        rows, first = context.rows, int(family.support.lower)
        stated = left.argument("thres")
        wanted = (
            int(reading.numbers(POSITIVE_COUNT, rows, stated, "In `thres`").max()) + 2 - first
            if stated
            else 0
        )
        known = rows.range_of("categories", self.expr, lambda: self._known(wanted))
        if stated and len(known) > wanted:
            message = (
                f"`{show(self.expr)}` has {len(known)} categories, more than `thres({show(stated)})` allows."
            )
            raise DataError(
                message, stated.span, "There is one threshold fewer than there are ordered categories."
            )
        unnamed = range(first + len(known), first + min(wanted, _MOST_CATEGORIES + 1))
        self.categories = (*known, *(f"{code}'" if str(code) in known else str(code) for code in unnamed))
        self._too_few_or_many(self.categories, least=3 - first)

    def _known(self, wanted: int) -> tuple[str, ...]:
        rows, support = self.context.rows, self.family.support
        if (ranked := rows.evaluator.ranked(self.expr)) is not None:
            return ranked.levels
        if not isinstance(factor := rows.evaluator.variable(self.expr), Factor):
            highest = int(reading.numbers(support, rows, self.expr, self.role).max())
            return tuple(map(str, range(int(support.lower), min(highest, _MOST_CATEGORIES + 1) + 1)))
        if not factor.ordered:
            name = next(iter(column_names([self.expr])), "y")
            raise DataError(
                f"{self.role}, `{show(self.expr)}` must be in order, but {quoted(factor.levels, 5)} have none.",
                self.expr.span,
                f'Give their order, as in `ordered={{"{name}": ["low", "high"]}}` (on the command line '
                f"`--ordered {name}=low,high`), or use an ordered Categorical or whole numbers.",
            )
        declared = rows.all_levels.get(self.expr.name) if isinstance(self.expr, Name) else None
        counted = declared.labels[:wanted] if declared else ()
        return counted if set(factor.levels) <= set(counted) else factor.levels


class _Columns(Outcome):
    """Counts, or shares that add up to 1."""

    def __init__(self, left: LeftSide, family: Family, context: ResponseContext) -> None:
        super().__init__(left, family, context)
        assert isinstance(self.expr, RCall)
        columns = [*((show(expr), expr) for expr in self.expr.positional), *self.expr.named]
        columns.sort(key=lambda column: column[1].span.start)
        self._columns: list[Expr] = [expr for _, expr in columns]
        self.categories = tuple(name for name, _ in columns)
        if len(columns) < 2:
            raise FormulaError("`cbind` needs two columns or more.", self.expr.span)

    def _read(self, rows: Rows) -> NDArray[Any]:
        support = self.family.support
        values = np.column_stack([reading.numbers(support, rows, expr, self.role) for expr in self._columns])
        if not support.integer:
            is_off = np.abs(values.sum(axis=1) - 1) > _SUM_TOLERANCE
            hint = "Divide each share by the sum of its row."
            rows.refuse(is_off, self.expr, f"`{show(self.expr)}` does not add up to 1", hint)
        return values

    @property
    def stan_type(self) -> str:
        count, width = self.scope.rows, len(self.categories)
        return (
            f"array[{count}, {width}] int<lower=0>"
            if self.family.support.integer
            else f"array[{count}] vector[{width}]"
        )


def _levels(rows: Rows, expr: Expr) -> tuple[str, ...]:
    return rows.range_of("categories", expr, lambda: rows.evaluator.factor(expr).levels)


def outcome_of(left: LeftSide, family: Family, context: ResponseContext) -> Outcome:
    kinds = {
        Layout.BINARY: _Binary,
        Layout.ORDERED: _Ordered,
        Layout.UNORDERED: _Unordered,
        Layout.COLUMNS: _Columns,
    }
    return kinds.get(family.layout, Outcome)(left, family, context)

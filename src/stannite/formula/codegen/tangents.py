"""How the inputs of a prediction move with one column. The compiler's forward mode carries that to the result."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum, Drawn
from stannite.formula.syntax.derivatives import Direction, derivative
from stannite.formula.syntax.evaluation import Evaluator
from stannite.formula.syntax.expressions import Expr, Name, RCall
from stannite.formula.syntax.r_functions import Value
from stannite.formula.syntax.rows import Rows
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, FormulaError
from stannite.tables.columns import Column
from stannite.tables.factors import Factor

_INTEGER: Final = re.compile(r"\bint\b")


def tangent_name(name: str) -> str:
    return f"tangent_of_{name}"


def as_real(datum: Datum) -> Datum:
    """Whole numbers that move, such as the trials of a binomial, must be reals to carry a derivative."""
    return replace(datum, stan_type=_INTEGER.sub("real", datum.stan_type))


def data_tangent(datum: Datum, rows: Rows, direction: Direction) -> Datum | None:
    """None for a datum at rest. Integers without a `derivative` are indexes, and so at rest."""
    if not callable(datum.value) or (_INTEGER.search(datum.stan_type) and not datum.derivative):
        return None
    rates = (datum.derivative or partial(_by_linearity, datum))(rows, direction)
    if rates is None or not rates.any():
        return None
    return Datum(
        tangent_name(datum.name), re.sub("<.*>", "", as_real(datum).stan_type), rates, by_row=datum.by_row
    )


def drawn_tangents(drawn: Iterable[tuple[Drawn, Rows]], direction: Direction) -> Iterator[tuple[Drawn, Rows]]:
    for one, rows in drawn:
        if one.derivative and (rates := one.derivative(direction)):
            yield replace(one, name=tangent_name(one.name), value=rates, reads=one.reads or (one.name,)), rows


def _by_linearity(datum: Datum, rows: Rows, direction: Direction) -> Floats | None:
    """A design is linear in each of its variables, so their derivatives can stand in for them, one at a time."""
    refusal = FormulaError(
        f"A slope by `{direction.column}` is not supported where it enters `{datum.name}` ({datum.about}).",
        hint="Use `comparisons`.",
    )

    def value(evaluator: _Replacing) -> Floats:
        def fetch(name: str) -> Any:
            if name == direction.column:
                raise refusal
            return source.fetch(name)

        assert callable(datum.value) and rows.source
        source = rows.source
        try:
            return np.asarray(
                datum.value(replace(rows, evaluator=evaluator, source=replace(source, fetch=fetch)))
            )
        except DataError:
            raise refusal from None

    def at(variable: Expr, values: Floats) -> Floats:
        return value(_Replacing(rows.evaluator, direction, {variable: values}))

    watching = _Replacing(rows.evaluator, direction, {})
    whole, total = value(watching).sum(axis=0), None
    for variable, values in watching.moving.items():
        at_zero = at(variable, np.zeros_like(values))
        halfway = at(variable, values / 2)
        error = np.abs(2 * halfway.sum(axis=0) - at_zero.sum(axis=0) - whole)
        if (error > 1e-9 * np.abs(halfway, out=halfway).sum(axis=0)).any():
            raise refusal
        del halfway
        rates = at(variable, derivative(variable, rows.evaluator, direction)) - at_zero
        total = rates if total is None else total + rates
    return total


class _Replacing(Evaluator):
    """Gives some variables other values, and notes the numeric ones that move."""

    def __init__(self, inner: Evaluator, direction: Direction, replaced: dict[Expr, Floats]) -> None:
        super().__init__(inner.table, inner.constants, inner.training)
        self._inner, self._direction, self._replaced = inner, direction, replaced
        self.moving: dict[Expr, Floats] = {}

    def variable(self, expr: Expr) -> NDArray[Any] | Factor:
        if expr in self._replaced:
            return self._replaced[expr].copy()
        value = self._inner.variable(expr)
        if self._direction.moves(expr) and not isinstance(value, Factor) and value.dtype != np.bool_:
            self.moving[expr] = value = value.astype(np.float64)
            return value.copy()
        return value

    def numbers(self, expr: Expr) -> Floats:
        return self.numeric_variable(expr) if self._direction.moves(expr) else self._inner.numbers(expr)

    def factor(self, expr: Expr) -> Factor:
        return self._inner.factor(expr)

    def learned(self, call: RCall, learn: Callable[[], tuple[float, ...]]) -> tuple[float, ...]:
        return self._inner.learned(call, learn)

    def given(self, name: Name, *, with_gaps: bool = False) -> Column:
        return self._inner.given(name, with_gaps=with_gaps)

    def value(self, expr: Expr) -> Value:
        return self._inner.value(expr)

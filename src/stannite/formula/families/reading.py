"""Columns of the table, checked against what a response or an addition term may be."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.families.records import Support
from stannite.formula.stan.text import constraint
from stannite.formula.syntax.expressions import CONSTANTS, Expr, Name, show
from stannite.formula.syntax.rows import Rows
from stannite.support.errors import DataError
from stannite.support.wording import quoted
from stannite.tables.factors import MISSING, Factor, Levels, as_factor

_LARGEST_STAN_INT: Final = 2**31 - 1


def row_type(support: Support, count: str) -> str:
    bounds = constraint(support.lower, support.upper)
    return f"array[{count}] int{bounds}" if support.integer else f"vector{bounds}[{count}]"


def within(support: Support, values: NDArray[Any], rows: Rows, expr: Expr, role: str) -> NDArray[Any]:
    """A copy, so that later changes to the user's table do not reach the model. NaN passes."""
    faulty = (values < support.lower) | (values > support.upper) | np.isinf(values)
    for end in support.excluded:
        faulty |= values == end
    if support.integer:
        # A count that was computed, such as a share times a total, may be off by rounding.
        faulty |= (np.abs(values - np.rint(values)) > 1e-8) | (np.abs(values) > _LARGEST_STAN_INT)
    found = values[np.argmax(faulty)]
    rows.refuse(faulty, expr, f"{role}, `{show(expr)}` must be {support.description}, but it is {found:.15g}")
    return np.rint(values).astype(np.int32) if support.integer else values.copy()


def numbers(support: Support, rows: Rows, expr: Expr, role: str) -> NDArray[Any]:
    return within(support, rows.evaluator.numeric_variable(expr), rows, expr, role)


def labels(rows: Rows, expr: Expr) -> Factor:
    """In new rows, not yet held to the levels of the training rows."""
    if not isinstance(expr, Name) or expr.name in CONSTANTS:
        return rows.evaluator.factor(expr)
    factor = as_factor(rows.labels(expr))
    rows.refuse(factor.codes == MISSING, expr, f"`{show(expr)}` is missing")
    return factor


def levels(rows: Rows, expr: Expr) -> tuple[str, ...]:
    return rows.range_of("labels", expr, lambda: labels(rows, expr).levels)


def places(rows: Rows, expr: Expr, known: Sequence[str]) -> NDArray[np.int32]:
    """Of each row's label among those `known`, from 0."""
    return labels(rows, expr).recoded(Levels(tuple(known)), show(expr), expr.span).codes


def coded(rows: Rows, expr: Expr, words: dict[str, int], role: str) -> NDArray[np.int32]:
    """Codes given as such, as truth values, or as words, which may be cut short."""
    factor = labels(rows, expr).without_unused_levels()
    known = {"FALSE": 0, "TRUE": 1} | {str(code): code for code in words.values()}
    known |= {word[:length]: code for word, code in words.items() for length in range(1, len(word) + 1)}
    if unknown := [label for label in factor.levels if label not in known]:
        allowed = ", ".join(f'{code} or "{word}"' for word, code in words.items())
        raise DataError(
            f"{role}, `{show(expr)}` cannot hold {quoted(unknown, 5)}.", expr.span, f"It takes {allowed}."
        )
    return np.array([known[label] for label in factor.levels], dtype=np.int32)[factor.codes]

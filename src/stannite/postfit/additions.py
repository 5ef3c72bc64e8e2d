"""The addition terms of conditional effects. Each is held still as a whole, as predictors may share its columns."""

from collections.abc import Collection
from typing import Final, NamedTuple

import numpy as np

from stannite.formula import FormulaModel
from stannite.formula.codegen.requests import chosen_responses
from stannite.formula.families.laws import FAR_COUNT
from stannite.formula.syntax.expressions import Name, column_names

# No mean or draw reads these.
_OF_THE_LIKELIHOOD: Final = ("weights", "cens", "rcens")


class Addition(NamedTuple):
    """`name` is that of its data. If `is_column`, it is just its one column."""

    name: str
    columns: tuple[str, ...]
    is_column: bool
    typical: float

    def follows(self, given: Collection[str]) -> bool:
        """Whether the given columns decide it."""
        return bool(self.columns) and set(self.columns) <= set(given)


def additions_of(model: FormulaModel, resp: str) -> list[Addition]:
    (response,) = chosen_responses(model.spec, resp)
    return [
        Addition(
            name,
            tuple(column_names([expr])),
            isinstance(expr, Name),
            _typical(name, np.asarray(response.likelihood.addition(name, response.rows))),
        )
        for name, expr in response.likelihood.left.by_row.items()
        if name not in _OF_THE_LIKELIHOOD
    ]


def _typical(name: str, values: np.ndarray) -> float:
    if name == "trials":
        return 1
    if name == "dec":
        return int(values.min())
    is_bound = name in ("lb", "ub")
    if is_bound and (
        np.isinf(values).any() or (values.dtype.kind == "i" and np.abs(values).max() >= FAR_COUNT)
    ):
        return np.sort(values)[len(values) // 2].item()
    if values.dtype.kind == "i" or (is_bound and not (values % 1).any()):
        return round(values.mean())
    return float(values.mean())

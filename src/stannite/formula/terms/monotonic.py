"""`mo`: a simplex shares out an effect over the steps of an ordered variable (Bürkner and Charpentier 2020)."""

from collections.abc import Iterator
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Component, Datum, Drawn, Purpose, Summand
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.outputs import Output, ReportedArray
from stannite.formula.stan.text import Address, Code
from stannite.formula.syntax.expressions import Expr, show
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.context import Context
from stannite.formula.terms.design import encoding_in
from stannite.support.errors import DataError
from stannite.support.wording import argument
from stannite.tables.factors import Levels

_MAX_STEPS: Final = 10_000


class Monotonic(Component):
    """One simplex. It is reported under each of `labels`, which are several if terms share an `id`."""

    def __init__(self, variable: Expr, number: int, prior_name: str, context: Context) -> None:
        self.variable, self.labels = variable, list[str]()
        self._scope, self._address = context.scope, context.scope.address("simo", prior_name)
        self._simplex, self._table, self._index = (
            f"{self._scope.name(s)}_{number}" for s in ("simo", "mo", "Xmo")
        )
        self._levels = encoding_in(context.rows, variable)
        if (ranked := context.rows.evaluator.ranked(variable)) is not None:
            self._levels = Levels(context.rows.range_of("ranks", variable, lambda: ranked.levels), True)
        if isinstance(self._levels, Levels):
            if not self._levels.ordered:
                declarations = f"{argument('factor', python='factors=')} and {argument('ordered')}"
                hint = f"Declare the order of its levels with {declarations}, or an ordered Categorical."
                raise self._error("must be an ordered factor or whole numbers", hint)
            self._least, self.steps = 0, len(self._levels.labels) - 1
        else:
            values = context.rows.evaluator.numeric_variable(variable)
            self._least, self.steps = context.rows.range_of(
                "steps", variable, lambda: (int(values.min()), int(np.ptp(values)))
            )
            self._places(context.rows)
        if not 1 <= self.steps <= _MAX_STEPS:
            raise self._error(f"must span from 1 to {_MAX_STEPS:,} steps, not {self.steps:,}")

    def _error(self, problem: str, hint: str | None = None) -> DataError:
        return DataError(f"In `mo()`, `{show(self.variable)}` {problem}.", self.variable.span, hint)

    def _places(self, rows: Rows) -> NDArray[Any]:
        if isinstance(self._levels, Levels):
            return rows.evaluator.codes(self.variable, self._levels) + 1
        steps = rows.evaluator.numeric_variable(self.variable) - self._least
        if (steps % 1).any():
            raise self._error("must be an ordered factor or whole numbers")
        if ((steps < 0) | (steps > self.steps)).any():
            raise self._error(f"must lie from {self._least} to {self._least + self.steps}, as in the fit")
        return steps.astype(np.int32) + 1

    @property
    def row(self) -> str:
        return f"{self._table}[{self._index}[n]]"

    def data(self) -> Iterator[Datum]:
        stan_type = f"array[{self._scope.rows}] int<lower=1, upper={self.steps + 1}>"
        yield Datum(self._index, stan_type, self._places, f"level of {show(self.variable)}", by_row=True)

    def slots(self) -> dict[Address, Slot]:
        return {self._address: slot("dirichlet(1)", shape="simplex")}

    def code(self, parameters: Parameters) -> Code:
        return parameters.simplex(self._simplex, self.steps, self._address, f"steps of {show(self.variable)}")

    def outputs(self) -> Iterator[Output]:
        arrays = [
            ReportedArray(self._scope.reported("simo", label), np.arange(self.steps)) for label in self.labels
        ]
        rows = {name: name.removeprefix("simo_") for array in arrays for name in array.names}
        yield Output(
            self._simplex, "simo", arrays=tuple(arrays), section="Monotonic Simplex Parameters", rows=rows
        )

    def draws(self) -> list[Drawn]:
        return [Drawn(self._simplex, f"vector[{self.steps}]")]

    def summand(self, purpose: Purpose) -> Summand:
        totals = f"{self.steps} * cumulative_sum(append_row(0, {self._simplex}))"
        return Summand(before=[f"vector[{self.steps + 1}] {self._table} = {totals};"])

"""The baseline hazard of a Cox model: a mixture of M-splines, each of which integrates to 1."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum, Drawn, Purpose
from stannite.formula.families import reading
from stannite.formula.families.curves import Curve
from stannite.formula.families.links import Value
from stannite.formula.families.records import Piece
from stannite.formula.families.row_data import CENSORING, RowData
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.outputs import Output, array
from stannite.formula.stan.text import Address, Code
from stannite.formula.syntax.expressions import show
from stannite.formula.syntax.rows import Rows
from stannite.support.errors import DataError, FormulaError

_MARGIN: Final = 1 / 50
_FOREVER: Final = 1e100


class Baseline(Piece):
    """The hazard is 0 before the first knot, and stays at its last value after the last."""

    def __init__(self, row_data: RowData) -> None:
        super().__init__(row_data.context)
        self.row_data, self.outcome = row_data, row_data.outcome
        self._grouping = self.outcome.left.argument("bhaz", "gr")
        self._groups = reading.levels(self.context.rows, self._grouping) if self._grouping else ()
        self._degree = self._setting("degree", default=3, least=0)
        self._size = self._setting("df", default=max(5, self._degree + 1), least=max(2, self._degree + 1))
        self._name = self.scope.name("sbhaz")
        times = self.outcome.read(self.context.rows)
        first, last = self.context.rows.range_of(
            "times", self.outcome.expr, lambda: (float(times.min()), float(times.max()))
        )
        margin = _MARGIN * (last - first)
        inner = np.quantile(times, np.linspace(0, 1, self._size - self._degree + 1)[1:-1])
        ends = max(first - margin, 0), last + margin
        if not (np.diff([ends[0], *inner, ends[1]]) > 0).all():
            message = f"The times have too many ties for a baseline hazard of {self._size} splines."
            raise DataError(message, self.outcome.expr.span, "Use fewer, as in `bhaz(df = 4)`.")
        self._knots = np.concatenate([[ends[0]] * (self._degree + 1), inner, [ends[1]] * (self._degree + 1)])

    def _setting(self, name: str, default: int, least: int) -> int:
        expr = self.outcome.left.argument("bhaz", name)
        value = self.context.rows.evaluator.constant(expr) if expr else default
        if expr and (value != int(value) or not least <= value <= 100):
            raise FormulaError(f"`{name}` of `bhaz()` must be a whole number from {least} to 100.", expr.span)
        return int(value)

    def _basis(self, column: str, cumulative: bool, rows: Rows) -> NDArray[Any]:
        times = self.outcome.read(rows) if column == "Y" else self.row_data.read(column, rows)
        if column == "Y" and rows.is_new:
            self._require_cover(times, rows)
        return self._splines(times, cumulative)

    def data_at(self, curve: Curve) -> Iterator[Datum]:
        times = curve.nodes
        if (last := curve.times.max()) > self._knots[-1]:
            raise DataError(
                f"The baseline hazard is known up to {self._knots[-1]:g}, but `times` go on to {last:g}."
            )
        for stem, cumulative in (("Zbhaz", False), ("Zcbhaz", True)):
            stan_type = f"matrix[{len(times)}, {self._size}]"
            yield Datum(self.scope.name(f"{stem}_times"), stan_type, self._splines(times, cumulative))

    def _splines(self, times: NDArray[Any], cumulative: bool) -> NDArray[Any]:
        from scipy.interpolate import BSpline

        knots, order = self._knots, self._degree + 1
        splines = BSpline(knots, np.diag(order / (knots[order:] - knots[:-order])), self._degree)
        inside = times.clip(knots[0], knots[-1])
        if not cumulative:
            return splines(inside) * (times >= knots[0])[:, None]
        beyond = (times - knots[-1]).clip(0, _FOREVER)
        return splines.antiderivative()(inside) + beyond[:, None] * splines(knots[-1])

    def _require_cover(self, times: NDArray[Any], rows: Rows) -> None:
        """The data tell nothing of the hazard elsewhere, but that all outlive the first knot."""
        first, last, expr = self._knots[0], self._knots[-1], self.outcome.expr
        codes = self.row_data.read("cens", rows) if "cens" in self.row_data else CENSORING["none"]
        is_early = (times < first) & np.isin(codes, [CENSORING["none"], CENSORING["left"]])
        fault = f"`{show(expr)}` lies outside the knots of the baseline hazard, {first:g} to {last:g},"
        rows.refuse(is_early | (times > last), expr, fault)

    def data(self) -> Iterator[Datum]:
        name, count = self.scope.name, self.scope.rows
        stan_type = f"matrix[{count}, {self._size}]"
        yield Datum(
            name("Zbhaz_Y"), stan_type, partial(self._basis, "Y", False), "splines of the hazard", True
        )
        for column in ("Y", "rcens", "lb", "ub"):
            integrals = partial(self._basis, column, True)
            yield Datum(name(f"Zcbhaz_{column}"), stan_type, integrals, f"their integrals to {column}", True)
        if grouping := self._grouping:
            index_type = f"array[{count}] int<lower=1, upper={len(self._groups)}>"
            yield Datum(
                name("Jbhaz"),
                index_type,
                lambda rows: reading.places(rows, grouping, self._groups) + 1,
                by_row=True,
            )

    def slots(self) -> dict[Address, Slot]:
        by_group = {self.scope.address("sbhaz", group=group): Slot() for group in self._groups}
        return {self.scope.address("sbhaz"): slot("dirichlet(1)", shape="simplex")} | by_group

    @property
    def _stan_type(self) -> str:
        return f"array[{len(self._groups)}] " * bool(self._groups) + f"vector[{self._size}]"

    def code(self, parameters: Parameters) -> Code:
        about, code = "weights of the splines of the baseline hazard", Code()
        if not self._groups:
            return parameters.simplex(self._name, self._size, self.scope.address("sbhaz"), about)
        names = [f"{self._name}_{number}" for number in range(1, len(self._groups) + 1)]
        for name, group in zip(names, self._groups, strict=True):
            code += parameters.simplex(name, self._size, self.scope.address("sbhaz", group=group), about)
        code.transformed_parameters.append(f"{self._stan_type} {self._name} = {{{', '.join(names)}}};")
        return code

    def outputs(self) -> Iterator[Output]:
        numbers = tuple(map(str, range(1, self._size + 1)))
        labels = (self._groups, numbers) if self._groups else ()
        shape = [*[len(self._groups)] * bool(self._groups), self._size]
        yield array(self._name, "sbhaz", self.scope.reported("sbhaz"), shape, labels=labels)

    def draws(self) -> list[Drawn]:
        return [Drawn(self._name, self._stan_type)]

    def values(self, purpose: Purpose) -> dict[str, Value]:
        return {"sbhaz": Value(self._name + f"[{self.scope.name('Jbhaz')}[n]]" * bool(self._groups))}

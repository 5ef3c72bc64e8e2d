"""`mi` as a predictor: another response of the model, with its missing values filled in."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import OWN_NORMAL, Component, Datum, Drawn, OwnValue, Summand
from stannite.formula.syntax.deferred import DrawnValues, by_run, normals_of_run
from stannite.formula.syntax.expressions import Name, RCall, show
from stannite.formula.syntax.rows import DrawBlock, Rows
from stannite.formula.terms.context import Arguments, Context
from stannite.formula.terms.groups.levels import group_factor
from stannite.support.errors import DataError, FormulaError
from stannite.tables.factors import Levels


def mi_arguments(call: RCall) -> Arguments:
    return Arguments.of(call, ("x",), ("idx",))


class Imputed(Component):
    """With `idx`, each row names the row of that response whose `index` it shares."""

    needs_all_rows = True

    def __init__(self, arguments: Arguments, number: int, context: Context) -> None:
        variable, span = arguments.given["x"], arguments.call.span
        self._scope, self._ids = context.scope, arguments.grouping("idx")
        self._own_subset, self.couples_rows = context.likelihood.left.subset, bool(self._ids)
        self._places_name = f"{context.scope.name('idxl')}_{number}"
        self._true_name = f"{context.scope.name('Ytrue')}_{number}"
        others = (other for other in context.likelihoods.values() if other is not context.likelihood)
        source = next((other for other in others if other.left.response == variable), None)
        if source is None or source.unknowns is None:
            hint = f"Add a formula for it, such as `{show(variable)} | mi() ~ 1`, with `mvbf`."
            raise FormulaError(f"`{show(variable)}` is not another response with `mi()`.", span, hint)
        self.source, index = source, source.left.additions.get("index")
        source.unknowns.is_predictor = True
        if self._ids and not isinstance(index, Name):
            raise FormulaError(f"`idx` needs `index(column)` on the response `{show(variable)}`.", span)
        if not self._ids and any(own.left.subset for own in (source, context.likelihood)):
            raise FormulaError(f"With `subset()`, `{show(arguments.call)}` needs `idx`.", span)

    @property
    def _place(self) -> str:
        return f"{self._places_name}[n]" if self._ids else "n"

    @property
    def row(self) -> str:
        return self.source.completed(self._place)

    def own_value(self, rows: Rows) -> OwnValue:
        source = self.source
        if self._ids:
            places = self._places(rows) - 1
            is_unknown = np.isnan(source.past(rows if rows.is_new else source.context.rows)) | source.is_noisy
            return OwnValue((is_unknown & (np.bincount(places, minlength=len(is_unknown)) == 1))[places])
        own_rows, value = np.isnan(source.past(rows)) | source.is_noisy, source.given_measurement(OWN_NORMAL)
        if value is None:
            return OwnValue(own_rows)
        return OwnValue(own_rows, lambda _, summand: summand.replacing(self.row, value))

    def in_new_rows(self, term: Component, summand: Summand, is_joint: bool) -> Summand:
        """Any term's summand, with a noisy value drawn given its measurement and its own formula."""
        source, name = self.source, self.source.scope.name
        if not source.is_noisy:
            return summand
        if is_joint:
            raise FormulaError(
                f"In new rows, the true values of `{show(source.left.response)}` cannot be drawn, "
                "since their residuals are correlated between rows.",
                source.left.response.span,
                "`incl_autocor=False` draws each from its own measurement and formula.",
            )
        standard = f"{name('zYl')}[{name('Jmi')}[n]]"
        assert source.unknowns
        # An effect is that of the true value, so it moves as far as its measurement.
        given, before = source.outcome.name, source.unknowns.unchanged
        change = f"({given}[{self._place}] - {before}[{self._place}])"
        as_before = partial(re.sub, rf"\b{given}\b", before)
        if not self._ids and (normal := source.given_measurement(standard)):
            return summand.replacing(self.row, f"({as_before(normal)} + {change})")
        summand = summand.replacing(self.row, f"({self._true_name}[{self._place}] + {change})")
        if term is not self:
            return summand
        return replace(
            summand, before=[*summand.before, *map(as_before, source.true_values(self._true_name, standard))]
        )

    def draws(self) -> list[Drawn]:
        def normals(rows: Rows, draws: DrawBlock) -> DrawnValues:
            seed, count = (
                int(draws.rng.integers(2**63)),
                len(self._index_values(rows)) if self._ids else rows.count,
            )
            return by_run(draws.count, count, lambda run: normals_of_run(seed, run, draws.count))

        count, index = map(self.source.scope.name, ("Nmi", "Jmi"))
        return [
            Drawn(
                self.source.scope.name("zYl"),
                f"vector[{count}]",
                normals,
                ("lprior",),
                indexed_by=(count, index),
            )
        ]

    def data(self) -> Iterator[Datum]:
        if self._ids:
            stan_type = f"array[{self._scope.rows}] int<lower=1, upper={self.source.scope.rows}>"
            yield Datum(self._places_name, stan_type, self._places, "the row that is meant", by_row=True)

    def _places(self, rows: Rows) -> NDArray[Any]:
        name = self._ids[0]
        wanted = group_factor(self._ids, rows).recoded(Levels(self._index_values(rows)), name.name, name.span)
        return wanted.codes + 1

    def _index_values(self, rows: Rows) -> tuple[str, ...]:
        """In the order of the other response's rows."""
        index, subset = self.source.left.additions["index"], self.source.left.subset
        assert isinstance(index, Name)
        if rows.is_new and self._own_subset and rows.has(self._own_subset):
            raise DataError("In new data, `idx` is not supported for a response with `subset()`.", index.span)
        known = group_factor([index], rows if rows.is_new else self.source.context.rows)
        is_cut = rows.is_new and subset and rows.has(subset)
        codes = (
            known.codes[rows.evaluator.numeric_variable(subset) != 0] if subset and is_cut else known.codes
        )
        if len(np.unique(codes)) < len(codes):
            raise DataError(f"The values of the index `{index.name}` must all differ.", index.span)
        return tuple(known.levels[code] for code in codes.tolist())

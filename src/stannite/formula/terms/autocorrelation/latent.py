"""For families without residuals of their own, correlated ones are added to the linear predictor."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import OWN_NORMAL, Component, Datum, Drawn, OwnValue, Purpose, Summand
from stannite.formula.priors.parameters import Parameters
from stannite.formula.stan.outputs import Output, ReportedArray
from stannite.formula.stan.text import Code
from stannite.formula.syntax.expressions import Expr, column_names
from stannite.formula.syntax.rows import DrawBlock, Rows, new_rows
from stannite.formula.terms.autocorrelation.arma import LagIndex
from stannite.formula.terms.autocorrelation.series import Series, stan_block
from stannite.formula.terms.autocorrelation.structures import (
    GAPS,
    MEASURES,
    KnownRows,
    Structure,
    given_known,
)
from stannite.formula.terms.context import Context
from stannite.formula.terms.groups.levels import group_factor
from stannite.tables.columns import Column, RawColumn, take
from stannite.tables.factors import MISSING, Factor, as_factor

_WHITE: Final = """
    vector[<N> + 1] white = append_row(<zerr>, 0);
    vector[<N>] colored;
"""
_INDEPENDENT: Final = "for (n in <hidden>) <err>[n] = <sd> * <zerr>[n];"
# A free draw, moved by the conditional mean of how far the fitted residuals are from it (Matheron's rule).
_FORECAST: Final = "for (n in <hidden>) <err>[n] -= <sd> * gap[n];"
_OWN: Final = f"for (n in 1:<N>) <err>[n] += <sd> * (sqrt(variance[n]) * {OWN_NORMAL} - gap[n]);"


class Overlap(NamedTuple):
    """`places` has each new row's place among the fitted ones, or -1. `is_related` marks those of their series."""

    places: NDArray[np.intp]
    is_related: NDArray[np.bool_]


def _overlap(series: Series, rows: Rows, training: Rows) -> Overlap:
    """Without times, nothing tells whether a new row is a fitted one, or where it follows them."""
    if not (series.time and series.is_placed(rows)):
        return Overlap(np.full(rows.count, -1), np.zeros(training.count, dtype=bool))
    both, labels = (rows, training), np.zeros(rows.count + training.count, dtype=np.int64)
    if series.grouping:
        labels += as_factor(_stacked(*(group_factor(series.grouping, one) for one in both))).codes
    times = as_factor(_stacked(*(one.evaluator.variable(series.time) for one in both)))
    new, fitted = np.split(labels * len(times.levels) + times.codes, [rows.count])
    order = np.argsort(fitted)
    nearest = order[np.minimum(np.searchsorted(fitted, new, sorter=order), len(order) - 1)]
    return Overlap(
        np.where(fitted[nearest] == new, nearest, -1), np.isin(labels[rows.count :], labels[: rows.count])
    )


def with_fitted_rows(
    rows: Rows, training: Rows, each_series: Collection[Series], responses: Collection[Expr]
) -> Rows:
    """New rows, followed by the fitted rows of their series at the times that they lack."""
    if rows.source is None or not each_series:
        return rows
    overlaps = [_overlap(series, rows, training) for series in each_series]
    is_wanted = np.any([one.is_related for one in overlaps], axis=0)
    for one in overlaps:
        is_wanted[one.places[one.places >= 0]] = False
    if not is_wanted.any():
        return rows
    source, added, fitted = rows.source, np.flatnonzero(is_wanted), training.evaluator.table.columns
    absent = [name for name in column_names(responses) if name not in source.names]

    def fetch(name: str) -> RawColumn:
        empty = RawColumn(np.full(rows.count, np.nan), np.ones(rows.count, dtype=bool))
        return _followed(
            empty if name in absent else source.read({name: None})[name], take(fitted[name], added)
        )

    whole = replace(
        source, fetch=fetch, names=(*source.names, *absent), row_count=rows.count + len(added), index=None
    )
    return new_rows(training, whole, rows.new_levels, rows.data2)


def _followed(new: RawColumn, fitted: Column) -> RawColumn:
    is_missing = fitted.codes == MISSING if isinstance(fitted, Factor) else np.isnan(fitted)
    values = take(fitted, np.zeros(len(new.missing), dtype=np.intp)) if new.missing.all() else new.values
    return RawColumn(_stacked(values, fitted), np.concatenate([new.missing, is_missing]))


def _stacked(first: Column, second: Column) -> Column:
    """Numbers, where both are numbers or a file's ids. Labels otherwise, in the order that the second has them."""
    if not (isinstance(first, Factor) and isinstance(second, Factor)):
        numbers = [
            one if not isinstance(one, Factor) else None if one.numbers is None else one.numbers[one.codes]
            for one in (first, second)
        ]
        if numbers[0] is not None and numbers[1] is not None:
            return np.concatenate([numbers[0], numbers[1]])
    new, fitted = as_factor(first), as_factor(second)
    place_of = {level: place for place, level in enumerate(dict.fromkeys([*fitted.levels, *new.levels]))}
    codes = np.array([*(place_of[level] for level in new.levels), MISSING], dtype=np.int32)[new.codes]
    values = None
    if new.numbers is not None and fitted.numbers is not None:
        values = np.empty(len(place_of))
        for one in (new, fitted):
            values[[place_of[level] for level in one.levels]] = one.numbers
    return Factor(np.concatenate([codes, fitted.codes]), tuple(place_of), fitted.ordered, values)


class LatentResiduals(Component):
    """With a structure, `err` has it. Without one, `err` is independent, and `p` earlier ones are added."""

    couples_rows = is_autocorrelation = needs_all_rows = True

    def __init__(self, series: Series, structure: Structure | None, p: int, context: Context) -> None:
        self.series, self._structure, self._p, self._context = series, structure, p, context
        self._scope, self._lag_index = context.scope, LagIndex(series, p)
        self._err, self._raw, self._sd = map(self._scope.name, ("err", "zerr", "sderr"))
        self._fitted = self._scope.name("fitted_err")
        self._names = {"err": self._err, "zerr": self._raw, "sd": self._sd}
        self._known: KnownRows | None = None
        self._vector = f"vector[{self._scope.rows}]"

    def data(self) -> Iterator[Datum]:
        yield from self.series.data()
        yield from self._lag_index.data()
        yield from self._known.data() if self._known else ()

    def _definition(self) -> list[str]:
        if not (structure := self._structure):
            return [f"{self._vector} {self._err} = {self._sd} * {self._raw};"]
        names = self.series.names | dict(structure.names) | {"zerr": self._raw}
        scaling = f"{self._err} = {self._sd} * colored;"
        return [
            f"{self._vector} {self._err};",
            *stan_block(structure.setup, _WHITE, structure.color, scaling, **names),
        ]

    def code(self, parameters: Parameters) -> Code:
        return Code(
            parameters=[f"{self._vector} {self._raw};"],
            transformed_parameters=self._definition(),
            model=[f"target += std_normal_lpdf({self._raw});"],
        )

    def outputs(self) -> Iterator[Output]:
        in_time_order = self.series.layout(self._context.rows).order
        yield Output(self._err, "other", arrays=(ReportedArray(self._scope.reported("err"), in_time_order),))
        yield Output(self._raw, "other")

    def draws(self) -> list[Drawn]:
        return [
            Drawn(self._fitted, self._vector, self._fitted_values, (self._err,)),
            Drawn(self._raw, self._vector, self._white, (self._err,)),
        ]

    def _places(self, rows: Rows) -> NDArray[np.intp]:
        """Each row's place among the fitted ones, or -1."""
        return (
            _overlap(self.series, rows, self._context.rows).places if rows.is_new else np.arange(rows.count)
        )

    def _fitted_values(self, rows: Rows, draws: DrawBlock) -> NDArray[np.float64]:
        places = self._places(rows)
        return draws.variables[self._err][:, places] * (places >= 0)

    def _white(self, rows: Rows, draws: DrawBlock) -> NDArray[np.float64]:
        return draws.rng.standard_normal((draws.count, rows.count))

    def on(self, rows: Rows) -> Self:
        """The same for a prediction. Fitted rows keep their residuals, and others are drawn given those."""
        chosen = copy.copy(self)
        chosen._structure = self._structure and self._structure.on(rows)
        chosen._known = KnownRows(self._scope, self._places(rows) >= 0, "_here")
        return chosen

    def _conditioning(self, *fragments: str) -> list[str]:
        assert self._structure and self._known
        names = self.series.names | dict(self._structure.names) | self._known.names
        return stan_block(self._structure.setup, MEASURES, GAPS, *fragments, **names, **self._names)

    def _predicted(self) -> list[str]:
        assert self._known
        structure, lines = self._structure, [f"{self._vector} {self._err} = {self._fitted};"]
        if self._known.mask.all():
            return lines
        if not self._known.mask.any():
            return self._definition()
        if not structure:
            return [*lines, *stan_block(_INDEPENDENT, **self._known.names, **self._names)]
        free = [_WHITE, "{", structure.color, "}"]
        return lines + self._conditioning(*free, given_known(structure, "<err> / <sd> - colored"), _FORECAST)

    def own_value(self, rows: Rows) -> OwnValue:
        """Without a structure, a row's residual also enters the rows that follow it."""
        every_row = np.ones(rows.count, dtype=bool)
        if not self._structure or rows.is_new:
            return OwnValue(every_row)
        placed = self.on(rows)
        given_others = placed._conditioning(given_known(self._structure, "<err> / <sd>"), _OWN)
        own = Summand([*placed._predicted(), *given_others], vectors=[self._err])
        # A prediction has a copy of this term, from `on`.
        return OwnValue(every_row, lambda _, summand: own if self._err in summand.vectors else summand)

    def summand(self, purpose: Purpose) -> Summand:
        before = [] if purpose == "fit" else self._predicted()
        if self._structure:
            return Summand(before, vectors=[self._err])
        earlier = self._scope.name("earlier_err")
        before.append(f"vector[{self._scope.rows} + 1] {earlier} = append_row(0, {self._err});")
        return Summand(
            before,
            vectors=[self._err],
            rows=[self._lag_index.weighted_sum(self._scope.name("ar"), self._p, earlier)],
        )

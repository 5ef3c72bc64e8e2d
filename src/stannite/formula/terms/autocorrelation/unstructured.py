"""`unstr`: any correlation between the times. Series that lack the same times share one factorization."""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Component, Datum, Drawn
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.outputs import Output, correlations
from stannite.formula.stan.text import Address, Code
from stannite.formula.syntax.expressions import Expr
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.autocorrelation.series import Series
from stannite.formula.terms.autocorrelation.structures import Structure
from stannite.formula.terms.context import SECTION, Context
from stannite.tables.factors import Levels

# A time that is missing gets a row and a column of the identity.
_SETUP: Final = """
    array[<P>] matrix[<K>, <K>] root;
    for (p in 1:<P>) {
      root[p] = cholesky_decompose(add_diag(quad_form_diag(<cor>, <seen>[p]), 1 - <seen>[p]));
    }
"""
_MEASURE: Final = """
    array[<P>] matrix[<K>, <K>] whitener;
    vector[<P>] pattern_log_det;
    for (p in 1:<P>) {
      whitener[p] = mdivide_left_tri_low(root[p], identity_matrix(<K>));
      pattern_log_det[p] = 2 * sum(log(diagonal(root[p])));
    }
    for (g in 1:<G>) {
      squares[g] = dot_self(whitener[<pattern>[g]] * scaled[<at>[g]]);
      log_det[g] = pattern_log_det[<pattern>[g]];
    }
"""
_MEASURE_KNOWN: Final = """
    array[<G>] matrix[<K>, <K>] whitener;
    array[<G>] vector[<K>] whitened;
    for (g in 1:<G>) {
      vector[<K>] is_known = known[<at>[g]];
      matrix[<K>, <K>] factor = cholesky_decompose(add_diag(quad_form_diag(<cor>, is_known), 1 - is_known));
      whitener[g] = mdivide_left_tri_low(factor, diag_matrix(is_known));
      whitened[g] = whitener[g] * scaled[<at>[g]];
      squares[g] = dot_self(whitened[g]);
      log_det[g] = 2 * sum(log(diagonal(factor)));
    }
"""
_CONDITION: Final = """
    for (n in 1:<N>) {
      int g = <series>[n];
      if (known[n] > 0) {
        variance[n] = 1 / dot_self(col(whitener[g], <time>[n]));
        gap[n] = variance[n] * dot_product(col(whitener[g], <time>[n]), whitened[g]);
      } else {
        vector[<K>] loadings = whitener[g] * col(<cor>, <time>[n]);
        variance[n] = 1 - dot_self(loadings);
        gap[n] = scaled[n] - dot_product(loadings, whitened[g]);
      }
    }
"""
_COLOR: Final = """
    for (n in 1:<N>) {
      colored[n] = root[<pattern>[<series>[n]], <time>[n]] * white[<at>[<series>[n]]];
    }
"""


class _Patterns(NamedTuple):
    times: NDArray[Any]
    rows_at: NDArray[Any]
    seen: NDArray[np.float64]
    of_series: NDArray[Any]


class TimeCorrelations(Component):
    def __init__(self, series: Series, time: Expr, context: Context) -> None:
        self._series, self._time, self._scope = series, time, context.scope
        times = context.rows.evaluator.ranked(time) or context.rows.evaluator.text(time)
        self._levels = Levels(context.rows.range_of("times of series", time, lambda: times.levels))
        stems = {
            "P": "Npatterns",
            "seen": "Xseen",
            "pattern": "Jpattern",
            "at": "Jat",
            "time": "Jtime",
            "cor": "Cortime",
        }
        self._names = {key: self._scope.name(stem) for key, stem in stems.items()} | {
            "K": str(len(self._levels.labels))
        }
        self.structure = Structure(series, _MEASURE, _MEASURE_KNOWN, _CONDITION, _COLOR, _SETUP, self._names)

    def _patterns(self, rows: Rows) -> _Patterns:
        def find() -> _Patterns:
            times = rows.evaluator.codes(self._time, self._levels)
            rows_at = self._series.layout(rows).grid(times, len(self._levels.labels))
            seen, of_series = np.unique(rows_at <= rows.count, axis=0, return_inverse=True)
            return _Patterns(times + 1, rows_at, seen.astype(np.float64), of_series.ravel() + 1)

        return rows.once(self, find)

    def data(self) -> Iterator[Datum]:
        names = self._series.names | self._names

        def datum(key: str, stan_type: str, value: Any, about: str) -> Datum:
            return Datum(
                names[key], stan_type.format_map(names), lambda rows: value(self._patterns(rows)), about
            )

        yield datum("P", "int<lower=0>", lambda own: len(own.seen), "number of patterns of times")
        yield datum(
            "seen", "array[{P}] vector[{K}]", lambda own: own.seen, "1 for the times that a pattern has"
        )
        yield datum(
            "pattern", "array[{G}] int<lower=1, upper={P}>", lambda own: own.of_series, "of each series"
        )
        yield datum("time", "array[{N}] int<lower=1, upper={K}>", lambda own: own.times, "of each row")
        about = "row of each series and time, or one past the last row"
        yield datum("at", "array[{G}, {K}] int<lower=1>", lambda own: own.rows_at, about)

    def slots(self) -> dict[Address, Slot]:
        return {self._scope.address("cortime"): slot("lkj(1)", shape="correlation")}

    def code(self, parameters: Parameters) -> Code:
        factor, size = self._scope.name("Lcortime"), self._names["K"]
        code = parameters.correlation(
            factor, size, self._scope.address("cortime"), "correlations between times"
        )
        matrix = f"matrix[{size}, {size}] {self._names['cor']}"
        code.transformed_parameters.append(f"{matrix} = multiply_lower_tri_self_transpose({factor});")
        return code

    def outputs(self) -> Iterator[Output]:
        yield correlations(
            self._names["cor"], "cortime", self._scope.reported("cortime"), self._levels.labels, SECTION
        )

    def draws(self) -> list[Drawn]:
        return [Drawn(self._names["cor"], f"matrix[{self._names['K']}, {self._names['K']}]")]

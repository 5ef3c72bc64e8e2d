"""`ar`, `ma` and `arma` as a regression on earlier residuals."""

import copy
import math
from collections.abc import Iterator
from typing import Final, Self

from stannite.formula.components import Code, Component, Datum, Purpose, Summand
from stannite.formula.priors.parameters import Parameters
from stannite.formula.stan.text import Scope, block
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.autocorrelation.series import Series, stan_block
from stannite.formula.terms.context import Context

# A longer gap counts as this one, by whose end a stationary series has forgotten its past.
_MOST_SKIPPED: Final = 1000

_GATHER: Final = """
    vector[<N> + 1] residual = append_row(0, <Y> - <mu>);
    for (n in 1:<N>) {
      <mu>[n] += <ar_sum>;
    }
"""
_IN_TURN: Final = """
    vector[<N>] gap = <Y> - <mu>;
    vector[<lags>] residual;
    for (n in <order>) {
      if (<step>[n] == 1) residual = rep_vector(0, <lags>);
      real moving = <ma_latest>;
      <mu>[n] += <both_latest>;
      <age_residuals>
      residual[1] = gap[n] - moving;
    }
"""
_DRAWING_IN_TURN: Final = """
    vector[<N> + 1] residual = rep_vector(0, <N> + 1);
    for (n in <order>) {
      real moved = <mu>[n] + <ma_sum>;
      <mu>[n] = moved + <ar_sum>;
      <set_outcome>
      residual[n + 1] = outcome - moved;
    }
"""
# The residuals of the steps that have no row are integrated out, which widens the law of the rows that follow.
_GATHER_ACROSS_GAPS: Final = """
    vector[<N> + 1] residual = append_row(<Y> - <mu>, 0);
    for (n in 1:<N>) {
      int steps = min(<skipped>[<previous>[n]], <most_skipped>) + 1;
      real carried = steps > 1 ? <ar>[1]^steps : <ar>[1];
      <mu>[n] += carried * residual[<previous>[n]];
      if (steps > 1) {
        <widening>[n] = sqrt(abs(<ar>[1]) == 1 ? steps : (1 - square(carried)) / (1 - square(<ar>[1])));
      }
    }
"""
# A Kalman filter, whose state is the latest residuals. A step without a row has the sigma of the next row.
_FILTER_ACROSS_GAPS: Final = """
    vector[<size>] decay = <decay>;
    vector[<size>] loading = <loading>;
    vector[<size>] state;
    matrix[<size>, <size>] state_var;
    for (n in <order>) {
      if (<previous>[n] > <N>) {
        state = rep_vector(0, <size>);
        state_var = rep_matrix(0, <size>, <size>);
      }
      for (skip in 0:min(<skipped>[<previous>[n]], <most_skipped>)) {
        vector[<size>] with_next = state_var * decay;
        real next_state = dot_product(decay, state);
        for (back in 2:<size>) {
          int i = <size> + 2 - back;
          state[i] = state[i - 1];
          for (j in 2:<size>) state_var[i, j] = state_var[i - 1, j - 1];
        }
        for (i in 2:<size>) {
          state_var[1, i] = with_next[i - 1];
          state_var[i, 1] = with_next[i - 1];
        }
        state[1] = next_state;
        state_var[1, 1] = dot_product(decay, with_next) + square(<sigma_n>);
      }
      vector[<size>] with_row = state_var * loading;
      real total_var = dot_product(loading, with_row);
      <mu>[n] += dot_product(loading, state);
      <widening>[n] = sqrt(total_var) / <sigma_n>;
      <set_outcome>
      state += with_row * ((outcome - <mu>[n]) / total_var);
      state_var -= with_row * with_row' / total_var;
    }
"""
# The test of Schur and Cohn, which lowers the order of the polynomial one step at a time.
_INVERTIBLE: Final = """
    vector[<q>] lowered = <ma>;
    for (back in 1:<q>) {
      int last = <q> + 1 - back;
      vector[<q>] higher = lowered;
      if (abs(higher[last]) >= 1) target += negative_infinity();
      for (i in 1:last - 1) {
        lowered[i] = (higher[i] - higher[last] * higher[last - i]) / (1 - square(higher[last]));
      }
    }
"""


class LagIndex(Component):
    """Which row lies so many steps back. Its vectors start with a zero, which stands for no row."""

    def __init__(self, series: Series, lags: int) -> None:
        self._series, self._lags, self._name = series, lags, series.scope.name("Jlag")

    def weighted_sum(self, coefficients: str, order: int, values: str) -> str:
        terms = (f"{coefficients}[{lag}] * {values}[{self._name}[n, {lag}]]" for lag in range(1, order + 1))
        return " + ".join(terms) or "0"

    def data(self) -> Iterator[Datum]:
        stan_type = f"array[{self._series.scope.rows}, {self._lags}] int<lower=1>"
        about = "one more than the row at each lag; 1 before the start"
        yield Datum(
            self._name, stan_type, lambda rows: self._series.layout(rows).earlier(self._lags) + 1, about
        )


class ResidualRegression(Component):
    """For the gaussian and student families. As in brms, `ar` takes what is left after `ma` is removed."""

    couples_rows = is_autocorrelation = needs_all_rows = True

    def __init__(self, series: Series, p: int, q: int, context: Context) -> None:
        self.series, self._p, self._q, self._context = series, p, q, context
        self._scope, self._lag_index = context.scope, LagIndex(series, max(p, q))
        self.forecasts, self._widening = map(self._scope.name, ("forecasts", "widening"))
        self._has_gaps = series.has_gaps(context.rows)

    def on(self, rows: Rows) -> Self:
        chosen = copy.copy(self)
        chosen._has_gaps = self.series.has_gaps(rows)
        return chosen

    def data(self) -> Iterator[Datum]:
        yield from self.series.data()
        yield from self._lag_index.data()

    def widening(self, purpose: Purpose) -> str:
        """Any prediction has it, since its rows may skip steps where the fitted ones do not."""
        return self._widening if self._has_gaps or purpose != "fit" else ""

    def stand_in(self) -> Component:
        return _NoWidening(self._widening, self._scope.rows)

    @property
    def _sigma(self) -> str:
        return self._scope.of("sigma").variable + "[n]" * ("sigma" in self._context.likelihood.plans)

    def _set_outcome(self, purpose: Purpose) -> list[str]:
        """A response that is missing is drawn, so that a forecast carries on from it."""
        likelihood = self._context.likelihood
        if purpose == "fit":
            return [f"real outcome = {likelihood.response_name}[n];"]
        past = likelihood.completed("n") if purpose == "log_lik" else f"{likelihood.past_name}[n]"
        # A rejection would take the other series with it, whereas NaN stays in its own.
        can_draw = (
            f"abs({self._scope.variable}[n]) + {self._sigma} * {self._widening}[n] < positive_infinity()"
        )
        drawing = block(f"if (is_nan(outcome) && {can_draw})", likelihood.draw("outcome"))
        return [
            f"real outcome = {past};",
            *drawing,
            *[f"{self.forecasts}[n] = outcome;"] * (purpose == "predict"),
        ]

    def _template(self, purpose: Purpose) -> str:
        if self._has_gaps:
            is_plain = (self._p, self._q) == (1, 0) and "sigma" not in self._context.likelihood.plans
            return _GATHER_ACROSS_GAPS if is_plain and purpose == "fit" else _FILTER_ACROSS_GAPS
        if purpose != "fit":
            return _DRAWING_IN_TURN
        return _IN_TURN if self._q else _GATHER

    def summand(self, purpose: Purpose) -> Summand:
        ar, ma, lags = self._scope.name("ar"), self._scope.name("ma"), max(self._p, self._q)
        size = max(self._p, self._q + 1)

        def latest(coefficients: str, order: int) -> list[str]:
            return [f"{coefficients}[{lag}] * residual[{lag}]" for lag in range(1, order + 1)]

        def padded(first: list[str], coefficients: str, order: int) -> str:
            entries = [*first, *(f"{coefficients}[{lag}]" for lag in range(1, order + 1))]
            return f"[{', '.join(entries + ['0'] * (size - len(entries)))}]'"

        lines = stan_block(
            self._template(purpose),
            **self.series.names,
            Y=self._context.likelihood.response_name,
            mu=self._scope.variable,
            lags=str(lags),
            ar=ar,
            ar_sum=self._lag_index.weighted_sum(ar, self._p, "residual"),
            ma_sum=self._lag_index.weighted_sum(ma, self._q, "residual"),
            ma_latest=" + ".join(latest(ma, self._q)),
            both_latest=" + ".join(["moving", *latest(ar, self._p)]),
            age_residuals=f"residual[2:{lags}] = residual[1:{lags - 1}];" * (lags > 1),
            set_outcome="\n".join(self._set_outcome(purpose)),
            size=str(size),
            decay=padded([], ar, self._p),
            loading=padded(["1"], ma, self._q),
            sigma_n=self._sigma,
            widening=self._widening,
            most_skipped=str(_MOST_SKIPPED),
        )
        before = [f"vector[{self._scope.rows}] {self.forecasts};"] * (purpose == "predict")
        if self.widening(purpose):
            before += self.stand_in().summand(purpose).before
        return Summand(before, after_link=lines)


class _NoWidening(Component):
    def __init__(self, name: str, count: str) -> None:
        self._name, self._count = name, count

    def summand(self, purpose: Purpose) -> Summand:
        return Summand([f"vector[{self._count}] {self._name} = rep_vector(1, {self._count});"])


class Invertibility(Component):
    """Rules out the mirror images. No coefficient of an invertible one exceeds `bound`, which at order one suffices."""

    def __init__(self, scope: Scope, order: int) -> None:
        self._name, self._order, self.bound = scope.name("ma"), order, math.comb(order, order // 2)

    def code(self, parameters: Parameters) -> Code:
        return Code(model=stan_block(_INVERTIBLE, q=str(self._order), ma=self._name) * (self._order > 1))

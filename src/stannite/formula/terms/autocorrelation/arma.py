"""`ar`, `ma` and `arma` as a regression on earlier residuals."""

from collections.abc import Iterator
from typing import Final

from stannite.formula.components import Component, Context, Datum, Purpose, Summand
from stannite.formula.terms.autocorrelation.series import Series, stan_block

# Series are padded to one length, so that a GPU can take them side by side, if that wastes no more than this.
_MOST_PADDING: Final = 4

_GATHER: Final = """
    vector[<N> + 1] residual = append_row(0, <Y> - <mu>);
    for (n in 1:<N>) {
      <mu>[n] += <ar_sum>;
    }
"""
_SIDE_BY_SIDE: Final = """
    vector[<N> + 1] gap = append_row(<Y> - <mu>, 0);
    matrix[<G>, <lags> + <T>] residual = rep_matrix(0, <G>, <lags> + <T>);
    for (g in 1:<G>) {
      for (t in 1:<T>) {
        residual[g, <lags> + t] = gap[<row>[g, t]] - (<ma_grid>);
      }
    }
    for (n in 1:<N>) {
      int g = <series>[n];
      int t = <step>[n];
      <mu>[n] += <both_grid>;
    }
"""
_IN_TURN: Final = """
    vector[<N> + 1] residual = rep_vector(0, <N> + 1);
    for (n in <order>) {
      real moving = <ma_sum>;
      real shift = moving + <ar_sum>;
      residual[n + 1] = <outcome> - <mu>[n] - moving;
      <mu>[n] += shift;
    }
"""
_KEEPING_DRAWS: Final = _IN_TURN.replace(
    "residual[n + 1] = <outcome>", "<forecasts>[n] = <outcome>;\n      residual[n + 1] = <forecasts>[n]"
)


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
        self.forecasts = self._scope.name("forecasts")

    def data(self) -> Iterator[Datum]:
        yield from self.series.data()
        yield from self._lag_index.data()

    def _outcome(self, purpose: Purpose) -> str:
        """A response that is missing is drawn, so that a forecast carries on from it."""
        likelihood = self._context.likelihood
        past = likelihood.completed("n") if purpose == "log_lik" else f"{likelihood.past_name}[n]"
        sigma, nu = (
            self._scope.of(dpar).variable + "[n]" * (dpar in likelihood.plans) for dpar in ("sigma", "nu")
        )
        mean = f"{self._scope.variable}[n] + shift"
        is_student = likelihood.family.name == "student"
        draw = f"student_t_rng({nu}, {mean}, {sigma})" if is_student else f"normal_rng({mean}, {sigma})"
        return f"(is_nan({past}) ? {draw} : {past})"

    def summand(self, purpose: Purpose) -> Summand:
        ar, ma, lags = self._scope.name("ar"), self._scope.name("ma"), max(self._p, self._q)
        response, layout = self._context.likelihood.response_name, self.series.layout(self._context.rows)

        def on_grid(coefficients: str, order: int) -> list[str]:
            places = {lag: f"t + {lags - lag}".removesuffix(" + 0") for lag in range(1, order + 1)}
            return [f"{coefficients}[{lag}] * residual[g, {place}]" for lag, place in places.items()]

        template = _KEEPING_DRAWS if purpose == "predict" else _IN_TURN
        if purpose == "fit" and not self._q:
            template = _GATHER
        elif (
            purpose == "fit" and 1 < len(layout.lengths) <= _MOST_PADDING * len(layout.order) / layout.longest
        ):
            template = _SIDE_BY_SIDE
        lines = stan_block(
            template,
            **self.series.names,
            Y=response,
            mu=self._scope.variable,
            lags=str(lags),
            forecasts=self.forecasts,
            ar_sum=self._lag_index.weighted_sum(ar, self._p, "residual"),
            ma_sum=self._lag_index.weighted_sum(ma, self._q, "residual"),
            ma_grid=" + ".join(on_grid(ma, self._q)),
            both_grid=" + ".join(on_grid(ma, self._q) + on_grid(ar, self._p)),
            outcome=f"{response}[n]" if purpose == "fit" else self._outcome(purpose),
        )
        return Summand(
            [f"vector[{self._scope.rows}] {self.forecasts};"] * (purpose == "predict"), after_link=lines
        )

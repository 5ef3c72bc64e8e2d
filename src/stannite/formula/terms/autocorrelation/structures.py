"""Covariance structures of residuals, as Stan text for four tasks.

Each fragment reads vectors over the rows, which end in a zero for the padding of short series:

- `measure` reads `scaled`, the residuals over sigma. For each series it sets `squares`, their quadratic
  form, and `log_det`, the log determinant of the structure.
- `measure_known` does the same for the rows where `known` is 1. The others, `hidden`, may hold any finite number.
- `condition` follows that. For each row, given the other known ones, it sets `gap`, the excess of `scaled`
  over its mean, and `variance`.
- `color` reads `white`, which is standard normal, and sets `colored`, which has the structure.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Final

from stannite.formula.components import Datum
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.autocorrelation.series import Series


@dataclass(frozen=True, slots=True)
class Structure:
    """`setup` comes before each task, and `names` fill in all of them.

    `mean` may replace the predictor. `across_gaps` is the form for series that skip steps, if that differs.
    """

    series: Series
    measure: str
    measure_known: str
    condition: str
    color: str
    setup: str = ""
    names: Mapping[str, str] = field(default_factory=dict)
    data: Iterable[Datum] = ()
    scaled: str = "(<Y> - <mu>) ./ <sigma>"
    mean: str = "<mu>"
    across_gaps: "Structure | None" = None

    def on(self, rows: Rows) -> "Structure":
        return self.across_gaps if self.across_gaps and self.series.has_gaps(rows) else self


# A residual is a state plus a shock, and the next state is `decay` times this one plus `feed` times the shock.
# So a Kalman filter takes time in proportion to the rows (Durbin and Koopman 2012, sections 4.3 and 4.5).
# States are kept in arrays, not in variables that are overwritten, as a GPU's backward sweep needs.
_FILTER: Final = """
    matrix[<G>, <T> + 1] state;
    matrix[<G>, <T> + 1] state_var;
    for (g in 1:<G>) {
      state[g, 1] = 0;
      state_var[g, 1] = start_var;
      for (t in 1:<T>) {
        real total_var = state_var[g, t] + shock_var<own_var>;
        real gain = %(known)s(decay * state_var[g, t] + feed * shock_var) / total_var;
        %(next_state)s = decay * state[g, t] + gain * %(surprise)s;
        %(next_var)s = square(decay) * state_var[g, t] + square(feed) * shock_var
                              - square(gain) * total_var;
        %(fading)s
      }
    }
"""
_EACH_STEP: Final = {"next_state": "state[g, t + 1]", "next_var": "state_var[g, t + 1]", "fading": ""}
# Over the steps that follow a row and have none, the state fades towards its stationary law.
_FADE: Final = """
vector[<N> + 1] fade;
for (n in 1:<N> + 1) {
  fade[n] = <skipped>[n] > 0 ? decay^<skipped>[n] : 1;
}"""
_ACROSS_GAPS: Final = {
    "next_state": "real next_state",
    "next_var": "real next_var",
    "fading": """state[g, t + 1] = fade[<row>[g, t]] * next_state;
        state_var[g, t + 1] = start_var + square(fade[<row>[g, t]]) * (next_var - start_var);""",
}
_FILTER_MEASURE: Final = """
    for (g in 1:<G>) {
      real square_sum = 0;
      real log_sum = 0;
      for (t in 1:<T>) {
        if (t <= <length>[g]) {
          real total_var = state_var[g, t] + shock_var<own_var>;
          square_sum += %(known)ssquare(scaled[<row>[g, t]] - state[g, t]) / total_var;
          log_sum += %(known)slog(total_var);
        }
      }
      squares[g] = square_sum;
      log_det[g] = log_sum;
    }
"""
_FILTER_CONDITION: Final = """
    for (g in 1:<G>) {
      real later_pull = 0;
      real later_precision = 0;
      for (back in 1:<length>[g]) {
        int t = <length>[g] + 1 - back;
        int n = <row>[g, t];
        %s
        real total_var = state_var[g, t] + shock_var<own_var>;
        real with_next = decay * state_var[g, t] + feed * shock_var;
        real gain = known[n] * with_next / total_var;
        real pull = known[n] * (scaled[n] - state[g, t]) / total_var - gain * later_pull;
        real precision = known[n] / total_var + square(gain) * later_precision;
        gap[n] = known[n] > 0 ? pull / precision : scaled[n] - state[g, t] - with_next * later_pull;
        variance[n] = known[n] > 0 ? 1 / precision : total_var - square(with_next) * later_precision;
        later_pull = pull + decay * later_pull;
        later_precision = precision + decay * (decay - 2 * gain) * later_precision;
      }
    }
"""
_FILTER_COLOR: Final = """
    for (n in 1:<N>) {
      int g = <series>[n];
      int t = <step>[n];
      colored[n] = state[g, t] + sqrt(state_var[g, t] + shock_var<own_var>) * white[n];
    }
"""
# Without moving averages or known errors the state is known from the row before, so rows are independent.
_AUTOREGRESSIVE_MEASURE: Final = """
    squares = rep_vector(0, <G>);
    for (n in 1:<N>) {
      real weight = <previous>[n] > <N> ? 1 - square(decay) : 1;
      squares[<series>[n]] += weight * square(scaled[n] - decay * scaled[<previous>[n]]);
    }
    log_det = rep_vector(-log1m(square(decay)), <G>);
"""
_AUTOREGRESSIVE_MEASURE_ACROSS_GAPS: Final = """
    squares = rep_vector(0, <G>);
    log_det = rep_vector(0, <G>);
    for (n in 1:<N>) {
      real carried = <previous>[n] > <N> ? 0 : decay * fade[<previous>[n]];
      real weight = (1 - square(decay)) / (1 - square(carried));
      squares[<series>[n]] += weight * square(scaled[n] - carried * scaled[<previous>[n]]);
      log_det[<series>[n]] += -log(weight);
    }
"""


def _filtered(
    series: Series,
    known_errors: bool,
    decay: str,
    feed: str,
    shock_var: str,
    start_var: str,
    gaps: bool = False,
) -> Structure:
    setup = f"real decay = {decay};\nreal feed = {feed};\nreal shock_var = {shock_var};\nreal start_var = {start_var};"
    if known_errors:
        setup += "\nvector[<N> + 1] known_var = append_row(square(<se> ./ <sigma>), 0);"
    measure = _FILTER + _FILTER_MEASURE
    parts = {"known": "", "surprise": "(scaled[<row>[g, t]] - state[g, t])"}
    parts |= _ACROSS_GAPS if gaps else _EACH_STEP
    return Structure(
        series,
        measure=measure % parts,
        measure_known=measure % (parts | {"known": "known[<row>[g, t]] * "}),
        condition=_FILTER_CONDITION % ("later_pull *= fade[n]; later_precision *= square(fade[n]);" * gaps),
        color=_FILTER % (parts | {"surprise": "sqrt(total_var) * white[<row>[g, t]]"}) + _FILTER_COLOR,
        setup=setup + _FADE * gaps,
        names={"own_var": f" + known_var[{series.names['row']}[g, t]]" * known_errors},
    )


def stationary_arma(series: Series, p: int, q: int, known_errors: bool) -> Structure:
    """Of order one at most, with shocks of unit variance."""
    ar, ma = (f"{series.scope.name(stem)}[1]" for stem in ("ar", "ma"))
    feed = " + ".join([ar] * p + [ma] * q)
    start_var = "square(feed) / (1 - square(decay))"

    def form(gaps: bool, autoregressive_measure: str) -> Structure:
        structure = _filtered(series, known_errors, ar if p else "0", feed, "1", start_var, gaps)
        return structure if q or known_errors else replace(structure, measure=autoregressive_measure)

    across_gaps = form(True, _AUTOREGRESSIVE_MEASURE_ACROSS_GAPS)
    return replace(form(False, _AUTOREGRESSIVE_MEASURE), across_gaps=across_gaps)


def compound_symmetry(series: Series, known_errors: bool) -> Structure:
    """The state is the part that a whole series has in common."""
    share = series.scope.name("cosy")
    return _filtered(series, known_errors, "1", "0", f"1 - {share}", share)

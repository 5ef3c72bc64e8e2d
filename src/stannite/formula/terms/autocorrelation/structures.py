"""Covariance structures of residuals, as Stan text for four tasks.

Each fragment reads vectors over the rows, which end in a zero that stands for no row:

- `measure` reads `scaled`, the residuals over sigma. For each series it sets `squares`, their quadratic
  form, and `log_det`, the log determinant of the structure.
- `measure_known` does the same for the rows where `known` is 1. The others, `hidden`, may hold any finite number.
- `condition` follows that. For each row, given the other known ones, it sets `gap`, the excess of `scaled`
  over its mean, and `variance`.
- `color` reads `white`, which is standard normal, and sets `colored`, which has the structure.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum
from stannite.formula.stan.text import Scope
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.autocorrelation.series import Series

MEASURES: Final = """
    vector[<G>] squares;
    vector[<G>] log_det;
"""
GAPS: Final = """
    vector[<N>] gap;
    vector[<N>] variance;
"""
COUNTS: Final = """
    vector[<G>] count = rep_vector(0, <G>);
    for (n in 1:<N>) {
      count[<series>[n]] += <known>[n];
    }
"""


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
_FILTER: Final = """
    vector[<N>] state;
    vector[<N>] state_var;
    real next_state;
    real next_var;
    for (n in <order>) {
      if (<step>[n] == 1) {
        next_state = 0;
        next_var = start_var;
      }
      real total_var = next_var + shock_var<own_var>;
      real gain = %(known)s(decay * next_var + feed * shock_var) / total_var;
      state[n] = next_state;
      state_var[n] = next_var;
      %(use)s
      next_state = decay * next_state + gain * %(surprise)s;
      next_var = square(decay) * next_var + square(feed) * shock_var - square(gain) * total_var;
      %(fading)s
    }
"""
# Over the steps that follow a row and have none, the state fades towards its stationary law.
_FADE: Final = """
vector[<N> + 1] fade;
for (n in 1:<N> + 1) {
  fade[n] = <skipped>[n] > 0 ? decay^<skipped>[n] : 1;
}"""
_FADING: Final = """next_state *= fade[n];
      next_var = start_var + square(fade[n]) * (next_var - start_var);"""
_NO_MEASURES: Final = """
    squares = rep_vector(0, <G>);
    log_det = rep_vector(0, <G>);"""
_MEASURE_ROW: Final = """squares[<series>[n]] += %(known)ssquare(scaled[n] - next_state) / total_var;
      log_det[<series>[n]] += %(known)slog(total_var);"""
_COLOR_ROW: Final = "colored[n] = next_state + sqrt(total_var) * white[n];"
_FILTER_CONDITION: Final = """
    real later_pull;
    real later_precision;
    for (back in 1:<N>) {
      int n = <order>[<N> + 1 - back];
      if (<step>[n] == <length>[<series>[n]]) {
        later_pull = 0;
        later_precision = 0;
      }
      %s
      real total_var = state_var[n] + shock_var<own_var>;
      real with_next = decay * state_var[n] + feed * shock_var;
      real gain = known[n] * with_next / total_var;
      real pull = known[n] * (scaled[n] - state[n]) / total_var - gain * later_pull;
      real precision = known[n] / total_var + square(gain) * later_precision;
      gap[n] = known[n] > 0 ? pull / precision : scaled[n] - state[n] - with_next * later_pull;
      variance[n] = known[n] > 0 ? 1 / precision : total_var - square(with_next) * later_precision;
      later_pull = pull + decay * later_pull;
      later_precision = precision + decay * (decay - 2 * gain) * later_precision;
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
# Kept in the order of time, so that one long series is a scan.
_AUTOREGRESSIVE_COLOR: Final = """
    vector[<N>] in_turn;
    real latest;
    for (i in 1:<N>) {
      int n = <order>[i];
      if (<step>[n] == 1) {
        latest = white[n] / sqrt(1 - square(decay));
      } else {
        real carried = decay%s;
        latest = carried * latest + sqrt((1 - square(carried)) / (1 - square(decay))) * white[n];
      }
      in_turn[i] = latest;
    }
    colored[<order>] = in_turn;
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
        setup += "\nvector[<N>] known_var = square(<se> ./ <sigma>);"

    def filtering(use: str, surprise: str, known: str = "") -> str:
        parts = {"known": known, "surprise": surprise, "fading": _FADING * gaps}
        return _FILTER % (parts | {"use": use % parts})

    return Structure(
        series,
        measure=_NO_MEASURES + filtering(_MEASURE_ROW, "(scaled[n] - next_state)"),
        measure_known=_NO_MEASURES + filtering(_MEASURE_ROW, "(scaled[n] - next_state)", "known[n] * "),
        condition=_FILTER_CONDITION % ("later_pull *= fade[n]; later_precision *= square(fade[n]);" * gaps),
        color=filtering(_COLOR_ROW, "sqrt(total_var) * white[n]"),
        setup=setup + _FADE * gaps,
        names={"own_var": " + known_var[n]" * known_errors},
    )


def stationary_arma(series: Series, p: int, q: int, known_errors: bool) -> Structure:
    """Of order one at most, with shocks of unit variance."""
    ar, ma = (f"{series.scope.name(stem)}[1]" for stem in ("ar", "ma"))
    feed = " + ".join([ar] * p + [ma] * q)
    start_var = "square(feed) / (1 - square(decay))"

    def form(gaps: bool, autoregressive_measure: str) -> Structure:
        structure = _filtered(series, known_errors, ar if p else "0", feed, "1", start_var, gaps)
        color = _AUTOREGRESSIVE_COLOR % (" * fade[<previous>[n]]" * gaps)
        return (
            structure
            if q or known_errors
            else replace(structure, measure=autoregressive_measure, color=color)
        )

    across_gaps = form(True, _AUTOREGRESSIVE_MEASURE_ACROSS_GAPS)
    return replace(form(False, _AUTOREGRESSIVE_MEASURE), across_gaps=across_gaps)


def compound_symmetry(series: Series, known_errors: bool) -> Structure:
    """The state is the part that a whole series has in common."""
    share = series.scope.name("cosy")
    return _filtered(series, known_errors, "1", "0", f"1 - {share}", share)


@dataclass(frozen=True, slots=True, eq=False)
class KnownRows:
    """The others keep their places in their series, and are integrated out."""

    scope: Scope
    mask: NDArray[np.bool_]
    stem: str = ""

    @property
    def names(self) -> dict[str, str]:
        stems = {"known": "Xknown", "H": "Nhidden", "hidden": "Jhidden"}
        return {key: self.scope.name(stem + self.stem) for key, stem in stems.items()}

    def data(self) -> Iterator[Datum]:
        names, hidden = self.names, np.flatnonzero(~self.mask)
        yield Datum(
            names["known"], f"vector[{self.scope.rows}]", self.mask.astype(np.float64), "1 for a known row"
        )
        yield Datum(names["H"], "int<lower=0>", len(hidden), "number of the other rows")
        yield Datum(names["hidden"], f"array[{names['H']}] int<lower=1>", hidden + 1, "those rows")


def given_known(structure: Structure, scaled: str, conditions: bool = True) -> str:
    """A block that sets the `MEASURES`, and if it `conditions` the `GAPS`."""
    start = (
        f"vector[<N> + 1] scaled = append_row({scaled}, 0);\nvector[<N> + 1] known = append_row(<known>, 0);"
    )
    return "\n".join(["{", start, structure.measure_known, structure.condition * conditions, "}"])

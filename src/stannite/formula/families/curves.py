"""Survival and hazard curves: a row's law as a function of time."""

from dataclasses import dataclass
from typing import Final, Literal

import numpy as np

from stannite.formula.families.laws import Law, Truncated, operand
from stannite.formula.stan.text import block
from stannite.support.arrays import Floats

# `density` over `at_risk` is the hazard. Unlike it, those two can be averaged over rows.
# `draw` is a random time, for a law that is known only at the given ones.
CurveKind = Literal["survival", "hazard", "cumhaz", "rmst", "density", "at_risk", "draw"]

# The parts of a span of time. They shrink towards 0, where a survival curve may be steep without limit.
_EDGES: Final = np.concatenate([[0], 3.0 ** np.arange(-8, 0) / 16, np.arange(1, 17) / 16])
_NODES_IN_A_PART: Final = 6


@dataclass(frozen=True, slots=True, eq=False)
class Curve:
    kind: CurveKind
    times: Floats

    @property
    def columns(self) -> list[str]:
        return [] if self.kind == "draw" else list(map(repr, self.times.tolist()))

    @property
    def nodes(self) -> Floats:
        """The times at which the law is read."""
        return np.outer(self.times, _quadrature()[0]).ravel() if self.kind == "rmst" else self.times

    @property
    def node_weights(self) -> Floats:
        """For a restricted mean, which is the area under the survival curve."""
        return np.outer(self.times, _quadrature()[1]).ravel()

    def statements(self, law: Law, into: str, times: str, excludes_zero: bool) -> list[str]:
        """They fill the row `n`. Truncation tells who came into view, and is no part of the curve."""
        if self.kind == "draw":
            return _drawn(law, f"{into}[n]", times, len(self.times))
        law, time = law.base if isinstance(law, Truncated) else law, f"{times}[t]"

        def log_beyond(limit: str) -> str:
            text = operand(law.log_mass(limit, None))
            return f"({limit} <= 0 ? 0 : {text})" if excludes_zero else text

        def log_density() -> str:
            """Some laws refuse 0, so there it is the limit."""
            if not excludes_zero:
                return operand(law.log_density(time))
            near, nearer = (operand(law.log_density(small)) for small in ("1e-50", "1e-100"))
            limit = f"abs({nearer} - {near}) > 1e-6 ? ({nearer} - {near}) * positive_infinity() : {near}"
            return f"({time} > 0 ? {operand(law.log_density(time))} : ({limit}))"

        if self.kind == "rmst":
            size = len(self.nodes) // len(self.times)
            area = [f"area += {times}_weight[t] * exp({log_beyond(time)});"]
            each = ["real area = 0;", *block(f"for (t in ({size} * (k - 1) + 1):({size} * k))", area)]
            return block(f"for (k in 1:{len(self.times)})", [*each, f"{into}[n, k] = area;"])
        at_risk = log_beyond(law.just_below(time))
        value = {
            "survival": lambda: f"exp({log_beyond(time)})",
            "cumhaz": lambda: f"0 - {log_beyond(time)}",
            "hazard": lambda: f"exp({log_density()} - {at_risk})",
            "density": lambda: f"exp({log_density()})",
            "at_risk": lambda: f"exp({at_risk})",
        }[self.kind]()
        return block(f"for (t in 1:{len(self.times)})", [f"{into}[n, t] = {value};"])


def _quadrature() -> tuple[Floats, Floats]:
    """Nodes and weights from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES_IN_A_PART)
    halves = np.diff(_EDGES)[:, np.newaxis] / 2
    return (_EDGES[:-1, np.newaxis] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()


def _drawn(law: Law, into: str, times: str, count: int) -> list[str]:
    """The times rise from 0, with a constant hazard between two. A draw beyond them all is put at twice the last."""
    whole, low, high = (
        (law.base, law.lowest, law.highest) if isinstance(law, Truncated) else (law, None, None)
    )
    first = operand(whole.log_ccdf(low)) if low else "0"
    share = f" * -expm1({operand(whole.log_ccdf(high))} - {first})" if high else ""
    halving = [
        "int t = (left + right) %/% 2;",
        f"real log_beyond = {whole.log_ccdf(f'{times}[t]')};",
        *block("if (log_beyond >= level)", ["left = t;", "above = log_beyond;"]),
        *block("else", ["right = t;", "below = log_beyond;"]),
    ]
    between = f"{times}[left] + ({times}[right] - {times}[left]) * (above - level) / (above - below)"
    return [
        f"real level = {first} + log1m(uniform_rng(0, 1){share});",
        "int left = 1;",
        f"int right = {count + 1};",
        "real above = 0;",
        "real below = 0;",
        *block("while (right - left > 1)", halving),
        f"if (right > {count}) {into} = 2 * {times}[{count}];",
        f"else {into} = {between};",
    ]

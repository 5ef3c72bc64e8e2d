"""The time at which a diffusion first reaches the upper of two boundaries.

The density uses the two series of Navarro and Fuss (2009), and the distribution function those of Gondan, Blurton
and Kesselmeier (2014). Each is cut where the rest is below rounding, so the precision argument has no use.
"""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import INFINITY, exp, expm1, fabs, log, log1p, sin, sqrt, square
from stannite.ir.expr import Expr, real, select
from stannite.library.domains import FINITE, NON_NEGATIVE_FINITE, POSITIVE, PROPORTION, require, require_in
from stannite.library.folds import log_total_exp
from stannite.library.registry import Invocation, function
from stannite.library.special.logistic import log_diff_exp, log_sum_exp
from stannite.library.special.normal import log_Phi
from stannite.library.values import Tensor, broadcast, common_shape, sum_over

_DOMAINS: Final = {
    "outcome": POSITIVE,
    "boundary separation": POSITIVE,
    "non-decision time": NON_NEGATIVE_FINITE,
    "starting point": PROPORTION,
    "drift": FINITE,
    "variability of the drift": NON_NEGATIVE_FINITE,
    "variability of the starting point": NON_NEGATIVE_FINITE,
    "variability of the non-decision time": NON_NEGATIVE_FINITE,
}
_PLAIN_ARGUMENTS: Final = 5

# The times, in squared separations, at which the series for short times hand over to those for long ones.
_DENSITY_SWITCH: Final = 0.5
_TAIL_SWITCH: Final = 0.1

# The nodes that average over each quantity that varies between trials.
_TIME_NODES: Final = 32
_START_NODES: Final = 16
_DRIFT_NODES: Final = 41
_DRIFT_SPACING: Final = 0.35  # in standard deviations


class _Passage(NamedTuple):
    """Rescaled so that the boundaries are 1 apart. `distance` and `away` are measured from the upper one."""

    time: Expr
    distance: Expr
    away: Expr  # the drift


def _log_density(passage: _Passage, spread: Expr) -> Expr:
    """With a normal drift, whose standard deviation is `spread`."""
    time, distance, away = passage
    images = sum(
        (distance + 2 * k) * exp(-2 * k * (k + distance) / time) if k else distance for k in range(-4, 4)
    )
    early = log(images) - 0.5 * (square(distance) / time + 3 * log(time) + math.log(2 * math.pi))
    late = log(_waves(passage, 4, lambda _: real(math.pi))) - 0.5 * math.pi**2 * time
    widening = square(spread) * time
    drifting = (square(spread * distance) - away * (2 * distance + away * time)) / (1 + widening)
    return select(time < _DENSITY_SWITCH, early, late) + 0.5 * (drifting - log1p(widening))


def _waves(passage: _Passage, count: int, weight: Callable[[int], Expr]) -> Expr:
    """The series for long times, less the decay of its first term."""
    terms = [
        k
        * weight(k)
        * sin(k * math.pi * passage.distance)
        * exp(0.5 * (1 - k * k) * math.pi**2 * passage.time)
        for k in range(1, count + 1)
    ]
    return sum(terms, real(0))


def _log_tail(passage: _Passage, *, later: bool) -> Expr:
    """The chance of reaching this boundary first, and doing so by the time, or else `later`."""
    time, distance, away = passage
    speed, other = fabs(away), 1 - distance
    # That is sinh(speed * other) / sinh(speed), which is even in the speed.
    damping = log(expm1(-2 * speed * other) / expm1(-2 * speed)) - speed * distance
    ever = select(speed < 1e-4, log(other) + square(away) * (square(other) - 1) / 6, damping)

    def image(reach: Expr) -> Expr:
        root = sqrt(time)
        return log_sum_exp(
            log_Phi((away * time - reach) / root) - away * reach,
            log_Phi(-(away * time + reach) / root) + away * reach,
        )

    first, *rest = (image(j + (other if j % 2 else distance)) for j in range(4))
    by_now = first + log1p(exp(rest[1] - first) - exp(rest[0] - first) - exp(rest[2] - first))
    waves = _waves(passage, 10, lambda k: 2 * math.pi / (square(away) + (k * math.pi) ** 2))
    to_come = log(waves) - 0.5 * (math.pi**2 + square(away)) * time

    def besides(part: Expr) -> Expr:
        return select(part < ever, log_diff_exp(ever, part), -INFINITY)

    early, late = (besides(by_now), to_come) if later else (by_now, besides(to_come))
    return select(time < _TAIL_SWITCH, early, late) - away * distance


def _gauss_rule(builder: Builder, count: int) -> Array:
    """Legendre's nodes on (0, 1), and the logs of their weights."""
    rule = builder.array([2, count], name="rule")
    for k, (node, weight) in enumerate(zip(*np.polynomial.legendre.leggauss(count), strict=True)):
        rule[0, k], rule[1, k] = float(1 + node) / 2, math.log(weight / 2)
    return rule


class _Averager:
    """Averages over a uniform starting point and non-decision time, and over a normal drift."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.time_rule, self.start_rule = (
            _gauss_rule(builder, _TIME_NODES),
            _gauss_rule(builder, _START_NODES),
        )

    def log_mean(self, log_value: Callable[[_Passage], Expr], centre: _Passage, spreads: _Passage) -> Expr:
        latest, span = centre.time, spreads.time
        # Before this time, next to no path has arrived. After it, the integrand is smooth in the log of time.
        nearest = centre.distance - 0.5 * spreads.distance
        onset = 1 / (1 / latest + (80 + square(centre.away) * latest) / square(nearest))
        cut = latest - span < onset
        covered = select(cut, latest - onset, span)
        log_ratio = log1p(-covered / latest)
        times = select(span > 0, _TIME_NODES + cut, 1)
        starts = select(spreads.distance > 0, _START_NODES, 1)
        drifts = select(spreads.away > 0, _DRIFT_NODES, 1)

        def term(number: Expr) -> Expr:
            i, j, k = number % times, number // times % starts, number // (times * starts)
            # One more node stands for all the times before the onset.
            is_before = i.eq(_TIME_NODES)
            log_share = log_ratio * select(is_before, 1.0, self.time_rule[0, i % _TIME_NODES])
            of_node = self.time_rule[1, i % _TIME_NODES] + log_share + log(-log_ratio * latest / span)
            weight = select(span > 0, select(is_before, log1p(-covered / span), of_node), 0.0)
            weight += select(starts > 1, self.start_rule[1, j], 0.0)
            score = _DRIFT_SPACING * (k - drifts // 2)
            weight += select(drifts > 1, math.log(_DRIFT_SPACING / math.sqrt(2 * math.pi)), 0.0)
            passage = _Passage(
                latest * exp(log_share),
                centre.distance + spreads.distance * select(starts > 1, self.start_rule[0, j] - 0.5, 0.0),
                centre.away + spreads.away * score,
            )
            return weight - 0.5 * square(score) + log_value(passage)

        count = times * starts * drifts
        terms = self.builder.array([count], name="terms")
        with self.builder.loop(count) as number:
            terms[number] = term(number)
        return log_total_exp(self.builder, count, terms.__getitem__)


@function("wiener_lpdf", "wiener_lupdf", "wiener_lcdf_unnorm", "wiener_lccdf_unnorm")
def wiener(call: Invocation, *given: Expr | Tensor) -> Expr:
    is_density = call.name.endswith("pdf")
    count = len(_DOMAINS) if len(given) >= len(_DOMAINS) else min(len(given), _PLAIN_ARGUMENTS + is_density)
    arguments = given[:count]
    for precision in given[count:]:
        require_in(call, POSITIVE, "precision", broadcast(precision, ()))
    averager = _Averager(call.builder) if count == len(_DOMAINS) else None

    def row(*index: Expr) -> Expr:
        values = [real(broadcast(argument, index)) for argument in arguments]
        for (name, domain), value in zip(_DOMAINS.items(), values, strict=False):
            require_in(call, domain, name, value, index)
        padded = values + [real(0)] * (len(_DOMAINS) - count)
        outcome, separation, delay, start, drift, drift_spread, start_spread, delay_spread = padded
        complaint = "the outcome, {}, must be above the non-decision time, {}"
        require(call, outcome > delay, complaint, (outcome, delay), index)
        if averager:
            complaint = "the starting point, {}, with its variability, {}, must stay between 0 and 1"
            inside = (0.5 * start_spread < start) & (start + 0.5 * start_spread < 1)
            require(call, inside, complaint, (start, start_spread), index)
        centre = _Passage((outcome - delay) / square(separation), 1 - start, -drift * separation)

        def log_value(passage: _Passage) -> Expr:
            if is_density:
                return _log_density(passage, drift_spread * separation) - 2 * log(separation)
            return _log_tail(passage, later="lccdf" in call.name)

        if averager is None:
            return call.observe(log_value(centre), index)
        to_average = real(0) if is_density else drift_spread * separation
        spreads = _Passage(delay_spread / square(separation), start_spread, to_average)
        return call.observe(averager.log_mean(log_value, centre, spreads), index)

    return sum_over(call.builder, common_shape(call.builder, f"`{call.name}`: the arguments", arguments), row)

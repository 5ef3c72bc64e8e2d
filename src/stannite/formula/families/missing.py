"""`mi()`: responses that are missing, or measured with known noise, become parameters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum, Drawn
from stannite.formula.families import reading
from stannite.formula.families.laws import Law
from stannite.formula.families.records import POSITIVE, Piece
from stannite.formula.families.row_data import RowData
from stannite.formula.priors.parameters import Parameters
from stannite.formula.stan.latents import Latent, Location
from stannite.formula.stan.outputs import Output, ReportedArray
from stannite.formula.stan.quadrature import log_integral
from stannite.formula.stan.text import Code, block, commented, stan_number
from stannite.formula.syntax.deferred import DrawnValues, by_run
from stannite.formula.syntax.derivatives import rates_of
from stannite.formula.syntax.expressions import show
from stannite.formula.syntax.rows import DrawBlock, Rows, fingerprint
from stannite.support.errors import FormulaError, warn

# A true value given its measurement is drawn from cells. Each round moves their edges towards equal masses.
_CELLS: Final = 64
_ROUNDS: Final = 4
_REACH_IN_SDS: Final = 10
_REGRIDDING: Final = f"""
vector[{_CELLS}] share = 0.6 * weight + 0.4 / {_CELLS};
vector[{_CELLS} + 1] before = append_row(0, cumulative_sum(share));
vector[{_CELLS} + 1] old = edge;
int source = 1;
for (cell in 2:{_CELLS}) {{
  real wanted = (cell - 1.0) / {_CELLS};
  while (source < {_CELLS} && before[source + 1] < wanted) source += 1;
  edge[cell] = old[source] + (old[source + 1] - old[source]) * (wanted - before[source]) / share[source];
}}
"""


class Unknowns(Piece):
    """`Ymi` holds the missing responses. With noise all are unknown, and they are `Yl`."""

    #: Whether another formula reads the response through `mi()`.
    is_predictor = False

    def __init__(self, row_data: RowData) -> None:
        super().__init__(row_data.context)
        self.row_data, self.outcome = row_data, row_data.outcome
        if self.outcome.family.support.integer:
            raise FormulaError("`mi()` needs a continuous response.", self.outcome.expr.span)
        self._noise = self.outcome.left.argument("mi", "sdy")
        is_missing = np.isnan(self.outcome.read(self.context.rows))
        if "cens" in row_data:
            is_censored = row_data.read("cens", self.context.rows) != 0
            fault = "A response that is missing or noisy cannot be censored, as it is"
            self.context.rows.refuse(is_censored & (is_missing | bool(self._noise)), self.outcome.expr, fault)
        self._rows = np.flatnonzero(is_missing | bool(self._noise))
        self._stem = "Yl" if self._noise else "Ymi"
        self._name, self._count, self._index = map(self.scope.name, (self._stem, "Nmi", "Jmi"))
        #: The whole response in the model's program, with its gaps filled.
        self.filled = self.scope.name("Yl") if len(self._rows) else self.outcome.name

    @property
    def unchanged(self) -> str:
        """The measurements as they were before a comparison or a slope moved them."""
        return self.scope.name("Ybefore")

    def _unchanged(self, rows: Rows) -> NDArray[Any]:
        before = rows.compared[0] if rows.compared and rows.compared[0].has(self.outcome.expr) else rows
        return self.outcome.read(before)

    def completed(self, row: str) -> str:
        given, place = f"{self.outcome.name}[{row}]", f"{self._index}[{row}]"
        return f"({place} ? {self._name}[{place}] : {given})" if len(self._rows) else given

    def _places(self, rows: Rows) -> NDArray[np.int32]:
        places = np.zeros(rows.count, dtype=np.int32)
        if rows.is_new and self.is_predictor:
            expr, hint = self.outcome.expr, "The fit has imputed values for its own rows alone."
            rows.refuse(np.isnan(self.outcome.read(rows)), expr, f"`{show(expr)}` is missing", hint)
        unknown = self._unknown_among(rows)
        places[unknown] = np.arange(1, len(unknown) + 1)
        return places

    def _unknown_among(self, rows: Rows) -> NDArray[np.intp]:
        return np.arange(rows.count if self._noise else 0) if rows.is_new else self._rows

    def _noise_levels(self, rows: Rows) -> NDArray[Any]:
        assert self._noise
        levels = np.where(np.isnan(self.outcome.read(rows)), 1, rows.with_gaps(self._noise))
        rows.refuse(np.isnan(levels), self._noise, f"`{show(self._noise)}` is missing")
        return reading.within(POSITIVE, levels, rows, self._noise, "As `sdy`")

    def _ends(self, rows: Rows) -> Iterator[tuple[str, NDArray[np.float64]]]:
        unknown = self._unknown_among(rows)
        supports = [part.support for part in self.outcome.family.each_part]
        for side, name, tightest in (("lower", "lb", np.maximum), ("upper", "ub", np.minimum)):
            ends = np.full(
                len(unknown), tightest.reduce([getattr(one, side) for one in supports]), dtype=float
            )
            if name in self.row_data:
                ends = tightest(ends, self.row_data.read(name, rows)[unknown])
            if np.isfinite(ends).any():
                yield side, ends

    def data(self) -> Iterator[Datum]:
        count = self.scope.rows
        yield Datum(
            self._count, "int<lower=0>", lambda rows: len(self._unknown_among(rows)), "unknown responses"
        )
        yield Datum(
            self._index, f"array[{count}] int<lower=0>", self._places, f"place in {self._name}, or 0", True
        )
        noise_rates = partial(rates_of, self._noise) if self._noise else None
        yield Datum(
            self.scope.name("noise"),
            f"vector<lower=0>[{count}]",
            self._noise_levels,
            by_row=True,
            derivative=noise_rates,
        )
        yield Datum(
            self.unchanged, f"vector[{count}]", self._unchanged, by_row=True, derivative=lambda *_: None
        )
        for side, ends in self._ends(self.context.rows):
            yield Datum(self.scope.name(f"Ymi_{side}"), f"vector[{self._count}]", ends)

    def code(self, parameters: Parameters) -> Code:
        if not len(self._rows):
            return Code()
        count, given = self.scope.rows, f"{self.outcome.name}[n]"
        bounds = ", ".join(
            f"{side}={stan_number(ends[0]) if (ends == ends[0]).all() else self.scope.name(f'Ymi_{side}')}"
            for side, ends in self._ends(self.context.rows)
        )
        declaration = f"vector{f'<{bounds}>' if bounds else ''}[{self._count}] {self._name};"
        code = Code(parameters=[commented(declaration, f"unknown values of {show(self.outcome.expr)}")])
        if self._noise:
            measured = f"normal_lpdf({given} | {self._name}[n], {self.scope.name('noise')}[n])"
            # A left-out measurement stays where it informs another formula's predictor.
            counts = f"!is_nan({given})"
            if self.context.left_out is not None and not self.is_predictor:
                counts += f" && !{self.scope.name('left_out')}[n]"
            code.model += block(f"for (n in 1:{count})", [f"if ({counts}) target += {measured};"])
        return code + Code(transformed_parameters=self._filling())

    def _filling(self) -> list[str]:
        count, filled = self.scope.rows, f"{self.filled}[n] = {self.completed('n')[1:-1]};"
        return (
            []
            if self._noise
            else [f"vector[{count}] {self.filled};", *block(f"for (n in 1:{count})", [filled])]
        )

    def around(self, mean: str, sd: str) -> Iterator[Latent]:
        """Where most responses are known, they fix the sd so well that the unknown ones can stay as they are."""
        if 2 * len(self._rows) > self.context.rows.count:
            latent = Latent(
                self._name, len(self._rows), self._count, sd, codes=np.arange(len(self._rows)), scale=sd
            )
            yield replace(latent, is_scaled=True, location=Location(mean, self._rows, self._filling()))

    def measurement_density(self, law: Law, into: str, normal_scale: str | None) -> list[str]:
        """The log density of the row's measurement, whatever its true value. Only that value's law is weighted."""
        given, noise = f"{self.outcome.name}[n]", f"{self.scope.name('noise')}[n]"
        if normal_scale:
            return [f"{into} = normal_lpdf({given} | {law.mean()}, hypot({normal_scale}, {noise}));"]
        lower, upper = (self._end(*each) for each in (("lower", "lb", "fmax"), ("upper", "ub", "fmin")))
        weight = f"{self.scope.name('weights')}[n] * " * ("weights" in self.row_data)
        # The variable of integration has no bounds, and a scale of about 1 near the measurement.
        start = [
            f"real low = {lower};",
            f"real high = {upper};",
            f"real margin = fmin({noise}, (high - low) / 4);",
            f"real inner = fmin(fmax({given}, low + margin), high - margin);",
            "real rate = 1 / (inner - low) + 1 / (high - inner);",
            "vector[1] integral;",
        ]
        integrand = [
            f"real shift = {noise} * true_at[1];",
            "real grown = rate == 0 ? shift : expm1(rate * shift) / rate;",
            "real damping = 1 + grown / (high - inner);",
            "real true_y = inner + grown / damping;",
            "true_value[1] = negative_infinity();",
            *block(
                "if (true_y > low && true_y < high)",
                [
                    f"real log_slope = log({noise}) + rate * shift - 2 * log(damping);",
                    f"real log_prior = {law.log_density('true_y')};",
                    f"true_value[1] = normal_lpdf({given} | true_y, {noise}) + {weight}log_prior + log_slope;",
                ],
            ),
        ]
        integral = log_integral("true_", "1", integrand, "integral", reach=100)
        return [*start, *integral, f"{into} = integral[1];"]

    def true_value(self, law: Law, into: str, standard: str) -> list[str]:
        """The row's true value given its measurement, at the quantile of a standard normal."""
        given, noise = f"{self.outcome.name}[n]", f"{self.scope.name('noise')}[n]"
        width = "(edge[cell + 1] - edge[cell])"
        weighing = [
            "real true_y = (edge[cell] + edge[cell + 1]) / 2;",
            f"weight[cell] = log{width} - square((true_y - {given}) / {noise}) / 2 + {law.log_density('true_y')};",
        ]
        each_round = [
            *block("if (attempt > 1)", _REGRIDDING.strip().splitlines()),
            *block(f"for (cell in 1:{_CELLS})", weighing),
            "weight = exp(weight - log_sum_exp(weight));",
        ]
        inverting = [
            f"if (remaining > 0) {into} += {width} * fmin(remaining / weight[cell], 1);",
            "remaining -= weight[cell];",
        ]
        return [
            f"real low = {self._end('lower', 'lb', 'fmax')};",
            f"real high = {self._end('upper', 'ub', 'fmin')};",
            f"real inner = fmin(fmax({given}, low), high);",
            f"low = fmax(low, inner - {_REACH_IN_SDS} * {noise});",
            f"high = fmin(high, inner + {_REACH_IN_SDS} * {noise});",
            f"vector[{_CELLS} + 1] edge;",
            f"for (cell in 0:{_CELLS}) edge[cell + 1] = low + (high - low) * cell / {_CELLS};",
            f"vector[{_CELLS}] weight;",
            *block(f"for (attempt in 1:{_ROUNDS})", each_round),
            f"real remaining = Phi({standard});",
            f"{into} = low;",
            *block(f"for (cell in 1:{_CELLS})", inverting),
        ]

    def _end(self, side: str, bound: str, tightest: str) -> str:
        ends = [getattr(part.support, side) for part in self.outcome.family.each_part]
        end, infinity = (max(ends), "negative") if side == "lower" else (min(ends), "positive")
        text = stan_number(end) if np.isfinite(end) else f"{infinity}_infinity()"
        return f"{tightest}({text}, {self.scope.name(bound)}[n])" if bound in self.row_data else text

    def outputs(self) -> Iterator[Output]:
        if len(self._rows):
            labels = (tuple(map(str, self._rows + 1)),)
            whole = ReportedArray(self.scope.reported(self._stem), np.arange(len(self._rows)), labels)
            yield Output(self._name, self._stem, arrays=(whole,), latent=bool(self._noise))

    def draws(self) -> list[Drawn]:
        drawn = Drawn(self._name, f"vector[{self._count}]", self._drawn)
        if not self._noise:
            return [drawn]
        return [replace(drawn, optional=(self._name,), indexed_by=(self._count, self._index))]

    def _drawn(self, rows: Rows, draws: DrawBlock) -> DrawnValues:
        """Where nothing more is asked of its formula, a true value is its measurement, blurred by its noise."""
        if not rows.is_new and self._name in draws.variables:
            return draws.variables[self._name]
        if not self._noise:
            return np.empty((draws.count, 0))
        measured, noise, expr = self.outcome.read(rows), self._noise_levels(rows), self.outcome.expr
        if not rows.is_new:
            advice = 'Fit with `save_pars={"latent": True}` to use the fitted values.'
            rows.refuse(np.isnan(measured), expr, f"`{show(expr)}` is missing", advice)
            warn(
                f"The true values of `{show(expr)}` were not kept, so they are drawn as for new rows. {advice}"
            )
        from scipy.stats import truncnorm

        ends = {"lower": -np.inf, "upper": np.inf} | dict(self._ends(rows))
        lower, upper = ((end - measured) / noise for end in ends.values())
        seed = int(draws.rng.integers(2**63))

        def of_run(run: slice) -> NDArray[np.float64]:
            shape, rng = (
                (draws.count, run.stop - run.start),
                np.random.default_rng(fingerprint(seed, run.start)),
            )
            return np.asarray(
                truncnorm.rvs(lower[run], upper[run], measured[run], noise[run], size=shape, random_state=rng)
            )

        return by_run(draws.count, rows.count, of_run)


def normal_given_measurement(mean: str, sd: str, measured: str, error: str, standard: str) -> str:
    """Stan text for a normal value that was measured with a normal error, from a standard normal."""
    total = f"hypot({sd}, {error})"
    return (
        f"({mean} + square({sd} / {total}) * ({measured} - {mean}) + {sd} * {error} / {total} * {standard})"
    )

"""One response: its parameters other than coefficients, its likelihood and its predictions."""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Component, Datum, Drawn, PredictionKind, Purpose
from stannite.formula.families.additions import LeftSide
from stannite.formula.families.baseline import Baseline
from stannite.formula.families.curves import Curve
from stannite.formula.families.dpars import Dpars, category_suffixes
from stannite.formula.families.laws import SHARED_FUNCTIONS, Law, Mixed, UnavailableError
from stannite.formula.families.links import Value
from stannite.formula.families.missing import Unknowns, normal_given_measurement
from stannite.formula.families.mixing import SHARE_INTERCEPT_PRIOR, Shares, ordering
from stannite.formula.families.outcomes import outcome_of
from stannite.formula.families.parts import (
    Part,
    draw_statements,
    log_chance,
    mean_statements,
    uncensoring,
    unless_missing,
)
from stannite.formula.families.records import (
    Family,
    Joint,
    Layout,
    LinearPredictor,
    Piece,
    Predicted,
    ResponseContext,
    threshold_shifts,
)
from stannite.formula.families.row_data import RowData
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.fragments import called_functions
from stannite.formula.stan.latents import Latent
from stannite.formula.stan.outputs import Output
from stannite.formula.stan.text import Address, Code, block, wrapped
from stannite.formula.syntax.derivatives import rates_of
from stannite.formula.syntax.expressions import show
from stannite.formula.syntax.rows import Rows
from stannite.support.errors import DataError, FormulaError


class Likelihood(Component):
    """`with_formula` names the parameters that have formulas, and `fixed` those that `bf` set.

    `predictors` is filled once the terms are built, which is before anything but `plans` is used. Terms may set
    `joint`.
    """

    def __init__(
        self,
        left: LeftSide,
        family: Family,
        context: ResponseContext,
        with_formula: Collection[str],
        fixed: Mapping[str, float | str],
    ) -> None:
        self.left, self.family, self.context, self.scope = left, family, context, context.scope
        self.fixed = fixed
        self.predictors: dict[str, LinearPredictor] = {}
        self.joint: Joint | None = None
        self.is_noisy = left.argument("mi", "sdy") is not None
        self.past_name, self.left_out_name = self.scope.name("Ypast"), self.scope.name("left_out")
        self.outcome = outcome_of(left, family, context)
        self._row_data = RowData(self.outcome)
        self._parts = [
            Part(part, str(number) * bool(family.parts), self._row_data, self.predictors)
            for number, part in enumerate(family.each_part, start=1)
        ]
        all_named = [one for part in self._parts for one in part.named]
        self._dpars = Dpars(self.outcome, all_named, with_formula, fixed)
        self.unknowns = Unknowns(self._row_data) if "mi" in left.additions else None
        self._shares = Shares(context, len(self._parts), with_formula, fixed) if family.parts else None
        order = ordering(self._parts, context, self.predictors) if family.ordered_parts else None
        of_parts = [piece for part in self._parts for piece in part.pieces]
        pieces = [self.outcome, self._row_data, self.unknowns, *of_parts, self._dpars, self._shares, order]
        self._pieces: list[Piece] = list(filter(None, pieces))
        self.plans = {
            one.name: part.plan(one, family.ordered_parts)
            for part in self._parts
            for one in part.named
            if one in self._dpars.predicted
        } | (self._shares.plans if self._shares else {})
        further = [one.name for one in all_named if one.name != "mu"]
        #: Every name that a further formula, or a fixed value, may have.
        self.dpars = (*further, *(self._shares.names if self._shares else ()))
        self._thresholds = thresholds = None if family.parts else self._parts[0].thresholds
        #: 0 where effects cannot differ between categories.
        self.threshold_count = thresholds.count if thresholds and not thresholds.grouping else 0

    @property
    def is_predictor(self) -> bool:
        return bool(self.unknowns and self.unknowns.is_predictor)

    @property
    def links(self) -> dict[str, str]:
        predicted = {name: plan.link.name for name, plan in self.plans.items()}
        return predicted | {name: "identity" for name in self.dpars if name not in predicted}

    @property
    def _shifts(self) -> list[str]:
        return threshold_shifts(self.predictors["mu"])

    @property
    def left_out(self) -> NDArray[np.bool_] | None:
        """The rows whose density a fit omits. That of an unknown response stays, as its prior."""
        if (rows := self.context.left_out) is None or not self.unknowns:
            return rows
        return None if self.is_noisy else rows & ~np.isnan(self.past(self.context.rows))

    def past(self, rows: Rows) -> NDArray[np.float64]:
        """The response where the rows have it, and NaN elsewhere."""
        response = self.left.response
        return rows.with_gaps(response) if rows.has(response) else np.full(rows.count, np.nan)

    def reduced(self, predictors: Iterable[LinearPredictor], joint: Joint | None) -> Self:
        """The same for a prediction, in which these predictors may lack some of their terms."""
        by_scope = {predictor.scope: predictor for predictor in predictors}
        reduced = copy.copy(self)
        reduced.predictors = {dpar: by_scope[own.scope] for dpar, own in self.predictors.items()}
        reduced.joint = joint
        return reduced

    @property
    def response_name(self) -> str:
        """The Stan vector or array of the response in the model's program, with any gaps filled."""
        return self.unknowns.filled if self.unknowns else self.outcome.name

    def completed(self, row: str) -> str:
        """The response of one row, imputed if need be, in the model's program and in predictions."""
        return self.unknowns.completed(row) if self.unknowns else f"{self.outcome.name}[{row}]"

    @property
    def category_numbers(self) -> range:
        """A hurdle is the category 0."""
        first = int(self.family.support.lower) if self.family.layout is Layout.ORDERED else 1
        return range(first, first + len(self.outcome.categories))

    def category_of(self, mean: str) -> int:
        """The number of the unordered category that has this mean."""
        return self.category_numbers[
            category_suffixes(self.family, self.outcome).index(mean.removeprefix("mu"))
        ]

    @property
    def is_discrete(self) -> bool:
        return self.family.support.integer

    def addition(self, name: str, rows: Rows) -> NDArray[Any] | None:
        """A number for each row, such as `weights` or `trials`, if the response has it."""
        return self._row_data.read(name, rows) if name in self._row_data else None

    def scale_slot(self, dpar: str) -> Slot:
        """The default for a standard deviation in a predictor of `dpar`, which is "" for a non-linear one."""
        return self._dpars.defaults.group_scale()

    def intercept_slot(self, dpar: str, mean_offset: float) -> Slot:
        if dpar in self._dpars.by_name:
            return self._dpars.intercept_slot(dpar, mean_offset)
        return slot(SHARE_INTERCEPT_PRIOR if dpar else "")

    def data(self) -> Iterator[Datum]:
        def checked(rows: Rows) -> NDArray[Any]:
            self._row_data.check_response(rows)
            return self.outcome.read(rows)

        rates = partial(rates_of, self.outcome.expr)
        for datum in (datum for piece in self._pieces for datum in piece.data()):
            yield (
                replace(datum, value=checked, derivative=rates) if datum.name == self.outcome.name else datum
            )
        yield Datum(self.past_name, f"vector[{self.scope.rows}]", self.past, "the response, or NaN")
        if (left_out := self.context.left_out) is not None:
            stan_type = f"array[{self.scope.rows}] int<lower=0, upper=1>"
            yield Datum(self.left_out_name, stan_type, left_out.astype(np.int32), "for cross-validation")

    def slots(self) -> dict[Address, Slot]:
        return {address: default for piece in self._pieces for address, default in piece.slots().items()}

    def outputs(self) -> list[Output]:
        return [output for piece in self._pieces for output in piece.outputs()]

    def draws(self) -> list[Drawn]:
        return [drawn for piece in self._pieces for drawn in piece.draws()]

    def code(self, parameters: Parameters) -> Code:
        code = sum((piece.code(parameters) for piece in self._pieces), Code())
        code.functions += self.functions_for(self.log_likelihood().lines)
        for name, value in self._confined().items():
            code += Code(generated_quantities=[f"real {name};"], from_predictors=[f"{name} = {value};"])
        return code

    def latents(self) -> Iterator[Latent]:
        is_simple = (
            self.family.name in ("gaussian", "student") and "sigma" not in self.plans and not self.joint
        )
        if self.unknowns and is_simple and not any(name in self._row_data for name in ("se", "lb", "ub")):
            yield from self.unknowns.around(*map(self._dpars.variable, ("mu", "sigma")))

    def functions_for(self, lines: Iterable[str]) -> list[str]:
        """The definitions of those of its Stan functions that some text calls."""
        return called_functions(lines, SHARED_FUNCTIONS + self._law("fit", ()).functions)

    def _confined(self) -> dict[str, str]:
        variable, confined = self._dpars.variable, {}
        for one in self._dpars.confined:
            suffix = one.name.removeprefix(one.record.name)
            residuals = f"({self.response_name} - {variable(f'mu{suffix}')}) ./ {variable(f'sigma{suffix}')}"
            confined[variable(one.name)] = f"{one.record.confine}(tmp_{variable(one.name)}, {residuals})"
        return confined

    def _law(self, purpose: Purpose, on_link_scale: Collection[str]) -> Law:
        shared = self._row_data.values(purpose) | {"user_functions": Value(self.context.user_functions)}
        shared |= {"widening": Value(widening)} if (widening := self._widening(purpose)) else {}
        laws = [part.law(self._dpars, shared, purpose, on_link_scale) for part in self._parts]
        return Mixed(laws, list(self._shares.values(purpose).values())) if self._shares else laws[0]

    def _widening(self, purpose: Purpose) -> str:
        terms = self.predictors["mu"].terms if "mu" in self.predictors else ()
        return next((f"{name}[n]" for term in terms if (name := term.widening(purpose))), "")

    def share(self, dpar: str) -> None:
        """Its law then reads the parameter that all responses have in common."""
        self._dpars.shared.add(dpar)

    def scale(self, purpose: Purpose) -> str:
        """Of the row `n`, in the gaussian or the student family."""
        sigma = str(self._dpars.value("sigma", ()))
        if widening := self._widening(purpose):
            return f"({sigma} * {widening})"
        return f"hypot({sigma}, {self.scope.name('se')}[n])" if "se" in self._row_data else sigma

    def draw(self, into: str) -> list[str]:
        """A response for the row `n`, in a family with one number in each row."""
        return self._law("predict", ()).draw(into)

    def _text(
        self, purpose: Purpose, write: Callable[[Law], list[str]], columns: Iterable[str] = ()
    ) -> Predicted:
        """A predictor stays on the scale of its link if the law reads it there."""
        predicted = () if self._dpars.confined else (one.name for one in self._dpars.predicted)
        free = [
            name
            for name in predicted
            if not any(term.summand("fit").after_link for term in self.predictors[name].terms)
        ]
        try:
            draft, on_link_scale = "\n".join(write(self._law(purpose, free))), []
            for name in free:
                value = self._dpars.value(name, free)
                # `log_inv_logit(mu[n])` reads the link's scale, although it ends as `inv_logit(mu[n])` does.
                others = re.sub(rf"(?<!\w){re.escape(str(value))}", "", draft)
                if re.search(rf"(?<!\w){re.escape(value.linear)}", others):
                    on_link_scale.append(name)
            lines = write(self._law(purpose, on_link_scale))
        except UnavailableError as error:
            message = f"The {self.family.name} family has no {error.what}."
            raise FormulaError(message, self.left.response.span, error.hint) from None
        return Predicted(wrapped(lines), tuple(columns), on_link_scale)

    def _each_row(self, purpose: Purpose, lines: list[str]) -> list[str]:
        prelude = [line for piece in self._pieces for line in piece.prelude(purpose)]
        if self._thresholds:
            prelude += self._thresholds.shifted(purpose, self._shifts)
        return block(f"for (n in 1:{self.scope.rows})", [*prelude, *lines])

    def _log_chance(self, law: Law, y: str, purpose: Purpose, start: str) -> list[str]:
        present = self.addition("cens", self.context.rows)
        kinds = None if present is None else np.unique(present).tolist()
        return log_chance(law, y, self._row_data.values(purpose), kinds, purpose != "fit", start)

    def log_likelihood(self) -> Predicted:
        """Statements that add the whole log likelihood to `target`."""
        if self.joint:
            return self.joint.log_likelihood()
        y = f"{self.response_name}[n]"
        confined = [f"real {name} = {value};" for name, value in self._confined().items()]

        def write(law: Law) -> list[str]:
            keeps_all, unscored = self.left_out is None, self._left_out_measurements(law)
            if keeps_all and "weights" not in self._row_data and (whole := law.log_density_of_all(y)):
                return [f"target += {whole};", *unscored]
            lines = self._log_chance(law, y, "fit", "target += ")
            if not keeps_all:
                is_unknown = f" || is_nan({self.outcome.name}[n])" * bool(self.unknowns)
                lines = block(f"if (!{self.left_out_name}[n]{is_unknown})", lines)
            return [*confined, *self._each_row("fit", lines), *unscored]

        return self._text("fit", write)

    def _left_out_measurements(self, law: Law) -> list[str]:
        """They still tell another formula about its predictor. Their own density is taken out again."""
        if not (self.unknowns and self.is_noisy and self.is_predictor) or self.context.left_out is None:
            return []
        density = self.unknowns.measurement_density(law, "density", self._normal_scale("fit"))
        is_left_out = f"if ({self.left_out_name}[n] && !is_nan({self.outcome.name}[n]))"
        return self._each_row("fit", block(is_left_out, ["real density;", *density, "target += -density;"]))

    def predicted(self, kind: PredictionKind, result: str) -> Predicted:
        """Statements that fill `result`. For `linpred`, the means as the predictors give them."""
        if self.joint and (text := self.joint.predicted(kind, result)):
            return text
        if kind == "linpred":
            return self._means(result)
        row, y = f"{result}[n]", f"{self.outcome.name}[n]"
        is_wide = kind == "epred" or (kind == "predict" and self.family.layout is Layout.COLUMNS)
        columns = self.outcome.categories if is_wide else ()

        def write(law: Law) -> list[str]:
            if kind == "predict" and (forecasts := self._forecasts()):
                drawn = f"if (is_nan({self.past_name}[n])) {row} = {forecasts}[n];"
                return [drawn, *block("else", draw_statements(law, row, len(columns)))]
            if kind != "log_lik":
                return (mean_statements if kind == "epred" else draw_statements)(law, row, len(columns))
            if self.unknowns and self.is_noisy:
                lines = self.unknowns.measurement_density(law, row, self._normal_scale())
            else:
                lines = self._log_chance(law, y, kind, f"{row} = ")
            return unless_missing(y, row, lines) if self.unknowns else lines

        return self._text(kind, lambda law: self._each_row(kind, write(law)), columns)

    def drawn_categories(self, result: str) -> Predicted:
        """A column for each category, with a 1 in that of the drawn one."""
        numbers = self.category_numbers
        marking = block(
            f"for (k in 1:{len(numbers)})", [f"{result}[n, k] = category == k + {numbers[0] - 1};"]
        )
        return self._text(
            "predict",
            lambda law: self._each_row("predict", ["real category;", *law.draw("category"), *marking]),
            self.outcome.categories,
        )

    def uncensored(self, result: str) -> Predicted:
        """The observed response, laid out as a drawn one is, with a draw in place of each censored value."""
        row, y = f"{result}[n]", f"{self.outcome.name}[n]"
        if self.family.layout is Layout.COLUMNS:
            columns = self.outcome.categories
            copying = block(f"for (k in 1:{len(columns)})", [f"{row}[k] = {y}[k];"])
            return Predicted(block(f"for (n in 1:{self.scope.rows})", copying), tuple(columns))

        def write(law: Law) -> list[str]:
            lines = uncensoring(law, y, self._row_data.values("predict"), row)
            return self._each_row("predict", unless_missing(y, row, lines) if self.unknowns else lines)

        return self._text("predict", write)

    def curve(self, curve: Curve, result: str) -> Predicted:
        """A column for each of its times."""
        if self.outcome.categories or self.outcome.success or self.joint:
            message = f"`{show(self.outcome.expr)}` is not a time to an event, so it has no survival curve."
            raise FormulaError(message, self.left.response.span)
        times, excludes_zero = self.scope.name("times"), 0 in self.family.support.excluded
        return self._text(
            "epred",
            lambda law: self._each_row("epred", curve.statements(law, result, times, excludes_zero)),
            curve.columns,
        )

    def data_of_curve(self, curve: Curve) -> Iterator[Datum]:
        times = curve.nodes
        if curve.kind == "rmst":
            if self.is_discrete:
                message = (
                    f"The {self.family.name} family counts time in steps, so it has no area under a curve."
                )
                raise DataError(message, hint='Add up its `type="survival"` at the steps from 0.')
            yield Datum(self.scope.name("times") + "_weight", f"vector[{len(times)}]", curve.node_weights)
        if self.is_discrete and (times % 1).any():
            raise DataError(f"The {self.family.name} family counts time in steps, so `times` must be whole.")
        stan_type = f"array[{len(times)}] {'int' if self.is_discrete else 'real'}"
        yield Datum(
            self.scope.name("times"), stan_type, times.astype(np.int64) if self.is_discrete else times
        )
        for piece in self._pieces:
            yield from piece.data_at(curve) if isinstance(piece, Baseline) else ()

    def _forecasts(self) -> str:
        """The draws that later rows carried on from are the ones to show, or a path would not hang together."""
        if "mu" not in self.predictors:
            return ""
        return next((term.forecasts for term in self.predictors["mu"].terms if term.forecasts), "")

    def given_measurement(self, standard: str) -> str | None:
        """The row's unknown response from a standard normal, if it is normal given its measurement or its absence."""
        if self.joint or not (scale := self._normal_scale()):
            return None
        mean, given = self._dpars.value("mu", ()), f"{self.outcome.name}[n]"
        unmeasured = f"{mean} + {scale} * {standard}"
        if not self.is_noisy:
            return f"({unmeasured})"
        measured = normal_given_measurement(
            str(mean), scale, given, f"{self.scope.name('noise')}[n]", standard
        )
        return f"(is_nan({given}) ? {unmeasured} : {measured})"

    def true_values(self, into: str, standard: str) -> list[str]:
        """Declares and fills a vector of the true values, given their measurements and whatever law they have."""
        assert self.unknowns
        lines = self.unknowns.true_value(self._law("log_lik", ()), f"{into}[n]", standard)
        return [f"vector[{self.scope.rows}] {into};", *self._each_row("log_lik", lines)]

    def _normal_scale(self, purpose: Purpose = "log_lik") -> str | None:
        """The sd of a row, if its law is a plain normal."""
        if self.family.name != "gaussian" or any(name in self._row_data for name in ("lb", "ub", "weights")):
            return None
        return self.scale(purpose)

    def _means(self, result: str) -> Predicted:
        means = {one.name: self._dpars.variable(one.name) for one in self._dpars.predicted if one.is_mean}
        if self._thresholds and self._shifts:
            return self._thresholds.for_each(result, " + ".join([f"{means['mu']}[n]", *self._shifts]))
        if "mu" in means:
            return Predicted([f"{result} = {means['mu']};"])
        lines = [f"{result}[:, {column}] = {name};" for column, name in enumerate(means.values(), start=1)]
        return Predicted(lines, tuple(means))

    def threshold_gaps(self, result: str) -> Predicted:
        """For each threshold, the argument of the inverse link."""
        if self._thresholds is None:
            raise FormulaError(f"`incl_thres` is for ordinal families, not for {self.family.name}.")
        return self._thresholds.gaps(result, self._dpars.value("disc", ()), self._shifts)

    def predicted_dpar(self, name: str, before_link: bool, result: str) -> Predicted | None:
        """For a parameter that is not just its predictor's inverse link, or its constant."""
        if not (self._shares and self._shares.plans and name in self._shares.names):
            return None
        value = self._shares.log_odds()[name] if before_link else self._shares.values("epred")[name]
        return Predicted(self._each_row("epred", [f"{result}[n] = {value};"]))

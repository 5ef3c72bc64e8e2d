"""The distributional parameters of a response, which are predicted, constant or fixed, and their default priors."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Drawn
from stannite.formula.families.links import LINKS, Link, Value
from stannite.formula.families.outcomes import Outcome
from stannite.formula.families.records import UNIT_SCALE, Default, Dpar, Family, Layout, Piece
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, data_slot, slot
from stannite.formula.stan.outputs import FURTHER, Output, scalars
from stannite.formula.stan.text import (
    Address,
    Code,
    PriorNumber,
    distinct_names,
    letters_and_digits,
    stan_number,
)
from stannite.support.errors import DataError, FormulaError
from stannite.support.wording import quoted

_LEAST_SCALE: Final = 2.5
_MAD_TO_SD: Final = 1.4826
MEAN: Final = Dpar("mu", "mean", prior="", lower=-math.inf)


class DefaultPriors:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self._is_mixture = outcome, bool(outcome.family.parts)
        self._is_logged = any(part.models_log_of_response for part in outcome.family.each_part)
        self.are_of_first_release = outcome.context.rows.evaluator.table.is_of_first_release
        self._summaries: dict[str, tuple[float, float]] = {}

    def _seen_through(self, link: Link) -> tuple[float, float]:
        if self.outcome.family.layout not in (Layout.NUMBER, Layout.BINARY):
            return 0.0, _LEAST_SCALE
        link = LINKS["log"] if self._is_logged else link
        if link.name not in self._summaries:
            self._summaries[link.name] = _location_and_scale(
                self.outcome.read(self.outcome.context.rows), link
            )
        return self._summaries[link.name]

    def _number(self, name: str, value: float, about: str) -> PriorNumber:
        return PriorNumber(self.outcome.scope.name(name), value, f"default priors: {about}")

    def _scale(self, link: Link, suffix: str = "") -> PriorNumber:
        about = "scale of the intercept and of group effects"
        return self._number(f"prior_scale{suffix}", self._seen_through(link)[1], about)

    def group_scale(self) -> Slot:
        link = LINKS["identity"] if self._is_mixture else self.outcome.family.link_of("mu")
        return data_slot("student_t", 3, 0, self._scale(link), lower=0)

    def mean_intercept(self, link: Link, mean_offset: float, suffix: str) -> Slot:
        if link.intercept_prior and not self._is_mixture:
            return slot(link.intercept_prior)
        if self.outcome.family.layout not in (Layout.NUMBER, Layout.BINARY):
            return slot(UNIT_SCALE)
        location = self._seen_through(link)[0] - (mean_offset if self._is_logged or link.prior_scale else 0)
        center = self._number(f"prior_location{suffix}", location, "center of the intercept")
        return data_slot("student_t", 3, center, self._scale(link, suffix))

    def below_response_intercept(self, link: Link, suffix: str) -> Slot:
        """The likelihood levels off as a shift nears 0, so under such a link a flat prior leaves no posterior."""
        assert link.forward
        least = float(np.nanmin(self.outcome.read(self.outcome.context.rows)))
        low, middle, high = link.forward(least * np.array([1 / math.e, 0.5, 1]))
        center = self._number(f"prior_location_{suffix}", float(f"{middle:.3g}"), f"center of {suffix}")
        scale = self._number(f"prior_scale_{suffix}", float(f"{high - low:.3g}"), f"scale of {suffix}")
        return data_slot("normal", center, scale)

    def of(self, prior: str | Default, lower: float = -math.inf, upper: float = math.inf) -> Slot:
        if prior is Default.BELOW_RESPONSE:
            least = float(np.nanmin(self.outcome.read(self.outcome.context.rows)))
            number = PriorNumber(self.outcome.scope.name("min_Y"), least, "the least response")
            below = data_slot(
                "uniform", 0, number, lower=lower, upper=number if math.isfinite(lower) else upper
            )
            return replace(below, text=f"uniform(0, {number.name})")
        if prior is Default.IN_UNITS_OF_RESPONSE:
            median = self._seen_through(LINKS["identity"])[0]
            digits = len(str(int(median))) if median >= 10 and not self.are_of_first_release else 0
            return slot(f"gamma(0.01, {10.0 ** -(2 + digits):g})", lower, upper)
        if prior is Default.SCALE_OF_RESPONSE:
            scale = self._seen_through(LINKS["identity"])[1]
            number = self._number("prior_residual_scale", scale, "scale of the residuals")
            return data_slot("student_t", 3, 0, number, lower=lower, upper=upper)
        return slot(prior, lower, upper)


def _location_and_scale(response: NDArray[Any], link: Link) -> tuple[float, float]:
    """The median and the robust spread of the response, as seen through a link."""
    if link.prior_scale is None:
        return 0.0, _LEAST_SCALE
    with np.errstate(all="ignore"):
        linked = link.prior_scale(response.astype(np.float64, copy=False))
        median = float(np.median(linked))
        spread = _MAD_TO_SD * float(np.median(np.abs(linked - median)))
    if not math.isfinite(median + spread):
        return 0.0, _LEAST_SCALE
    # Adding zero turns -0.0 into 0.0.
    return round(median, 1) + 0.0, max(round(spread, 1), _LEAST_SCALE)


@dataclass(frozen=True, slots=True)
class Named:
    """A parameter as formulas and priors name it, such as `sigma2` or `muversicolor`."""

    name: str
    record: Dpar
    link: Link
    default_link: str

    @property
    def is_mean(self) -> bool:
        return self.record is MEAN


def named(family: Family, record: Dpar, suffix: str) -> Named:
    return Named(
        record.name + suffix, record, family.link_of(record.name), family.allowed_links[record.name][0]
    )


def category_suffixes(family: Family, outcome: Outcome) -> list[str | None]:
    """What each category adds to the names of its parameters; `None` for the reference."""
    categories = outcome.categories
    if family.refcat is not None and family.refcat not in categories:
        raise DataError(f'The `refcat` "{family.refcat}" is not one of the categories {quoted(categories)}.')
    reference = (categories[0] if family.refcat is None else family.refcat) if family.has_reference else None
    others = [label for label in categories if label != reference]
    if "" in others or len(set(categories)) < len(categories):
        message = f"The categories {quoted(categories)} do not give distinct names to their parameters."
        raise DataError(message, outcome.expr.span)
    suffix_of = dict(zip(others, distinct_names(others, letters_and_digits), strict=True))
    return list(map(suffix_of.get, categories))


class Dpars(Piece):
    """A mean has a predictor unless it is fixed, and any other parameter if it has a formula."""

    def __init__(
        self,
        outcome: Outcome,
        all_named: list[Named],
        with_formula: Collection[str],
        fixed: Mapping[str, float | str],
    ) -> None:
        super().__init__(outcome.context)
        self.outcome, self.defaults = outcome, DefaultPriors(outcome)
        #: Those that all responses have in common, whose variables name no response.
        self.shared: set[str] = set()
        self.by_name = {one.name: one for one in all_named}
        self.predicted = [
            one for one in all_named if one.name in with_formula or (one.is_mean and one.name not in fixed)
        ]
        self.constants = [one for one in all_named if one not in self.predicted]
        self.fixed: dict[str, float | str] = {
            one.name: one.record.fixed for one in self.constants if one.record.fixed is not None
        }
        self.fixed |= {name: value for name, value in fixed.items() if name in self.by_name}
        for one in self.constants:
            self._check_fixed(one, fixed.get(one.name))
        joins = any(part.se_joins_sigma for part in outcome.family.each_part)
        if joins and "se" in outcome.left.additions and ("se", "sigma") not in outcome.left.flags:
            self._silence_residuals(fixed)

    def _check_fixed(self, one: Named, value: float | str | None) -> None:
        record = one.record
        if one.is_mean and self.outcome.family.layout is Layout.ORDERED:
            raise FormulaError(
                f"`{one.name}` of an ordinal family cannot be fixed.", hint=f"Write `{one.name} ~ 1`."
            )
        if isinstance(value, str):
            others = [other.name for other in self.constants if other.name not in self.fixed]
            if value not in others:
                hint = f"It can be fixed to a number{f', or to {quoted(others)}' if others else ''}."
                raise FormulaError(f"`{one.name}` cannot be fixed to `{value}`.", hint=hint)
        elif value is not None and not (
            record.lower < value < record.upper or (record.upper == 1 and value in (0, 1))
        ):
            ends = [f"above {record.lower:g}"] * math.isfinite(record.lower)
            ends += [f"below {record.upper:g}"] * math.isfinite(record.upper)
            raise FormulaError(f"`{one.name}` can be fixed only to a number {' and '.join(ends)}.")

    def _silence_residuals(self, fixed: Collection[str]) -> None:
        for one in self.by_name.values():
            if one.record.name == "sigma":
                if one in self.predicted or one.name in fixed:
                    raise FormulaError(
                        f"With `se()` there is no `{one.name}`.", hint="Write `se(..., sigma = TRUE)`."
                    )
                self.fixed[one.name] = 0

    def variable(self, name: str) -> str:
        return self.scope.of(name).variable

    def value(self, name: str, on_link_scale: Collection[str]) -> Value:
        one = self.by_name[name]
        if name in self.shared:
            return Value(name)
        if one not in self.predicted:
            is_usual = one.record.fixed is not None and self.fixed[name] == one.record.fixed
            plain = stan_number(one.record.fixed or 0) if is_usual else self.variable(name)
        else:
            plain = f"{self.variable(name)}[n]"
        # A link that joins categories is the law's to apply.
        is_joint = one.is_mean and self.outcome.family.layout is Layout.ORDERED
        return Value(plain, one.link) if is_joint or name in on_link_scale else Value(plain)

    @property
    def confined(self) -> list[Named]:
        """Those whose range depends on the predictors, so that they follow them in the model block."""
        return [one for one in self.constants if one.record.confine and one.name not in self.fixed]

    def intercept_slot(self, name: str, mean_offset: float) -> Slot:
        one = self.by_name[name]
        if one.is_mean:
            return self.defaults.mean_intercept(one.link, mean_offset, name.removeprefix("mu"))
        is_linked_shift = one.record.prior is Default.BELOW_RESPONSE and one.link.name != "identity"
        if is_linked_shift and not self.defaults.are_of_first_release:
            return self.defaults.below_response_intercept(one.link, name)
        return self.defaults.of(
            one.record.prior if one.link.name == "identity" else one.record.intercept_prior
        )

    def _address(self, name: str) -> Address:
        return self.scope.address(name)

    def slots(self) -> dict[Address, Slot]:
        return {
            self._address(one.name): self.defaults.of(one.record.prior, one.record.lower, one.record.upper)
            for one in self.constants
            if one.name not in self.fixed
        }

    def code(self, parameters: Parameters) -> Code:
        code = Code()
        for one in self.constants:
            if one.name not in self.fixed:
                name = "tmp_" * (one in self.confined) + self.variable(one.name)
                code += parameters.real(name, self._address(one.name), one.record.meaning)
        for name, value in self.fixed.items():
            text = self.variable(value) if isinstance(value, str) else stan_number(value)
            code.transformed_parameters.append(f"real {self.variable(name)} = {text};")
        return code

    def outputs(self) -> Iterator[Output]:
        for one in self.constants:
            yield scalars(self.variable(one.name), "dpar", [self.scope.reported(one.name)], FURTHER)

    def draws(self) -> list[Drawn]:
        return [Drawn(self.variable(one.name), "real") for one in self.constants]

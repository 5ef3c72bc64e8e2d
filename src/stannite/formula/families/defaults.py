"""The default priors that follow the response."""

import math
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.families.links import LINKS, Link
from stannite.formula.families.outcomes import Outcome
from stannite.formula.families.records import UNIT_SCALE, Default, Layout
from stannite.formula.priors.slots import Slot, data_slot, slot
from stannite.formula.stan.text import PriorNumber

_LEAST_SCALE: Final = 2.5
_MAD_TO_SD: Final = 1.4826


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

"""Stan text for a prior between the bounds of its parameter: its mass there, and a draw."""

from typing import NamedTuple

from stannite.formula.priors.distributions import Distribution
from stannite.formula.priors.matching import Bounds
from stannite.formula.stan.text import stan_number


class Mass(NamedTuple):
    """A log chance. Where `is_high` holds, the lower tails round to 1, and `from_above` gives it instead."""

    text: str
    is_high: str = ""
    from_above: str = ""


def call(distribution: Distribution, suffix: str, variate: str) -> str:
    if (
        distribution.name == "loglogistic" and suffix != "lpdf"
    ):  # Stan lacks its tails, which are the logistic's
        scale, shape = distribution.arguments
        return f"logistic_{suffix}(log({variate}) | log({scale}), inv({shape}))"
    given = f" | {', '.join(distribution.arguments)}" if distribution.arguments else ""
    return f"{distribution.name}_{suffix}({variate}{given})"


def cuts(distribution: Distribution, bounds: Bounds) -> tuple[str | None, str | None]:
    """Those of the bounds that cut something off."""
    return (
        stan_number(bounds.lower) if bounds.lower > distribution.lower else None,
        stan_number(bounds.upper) if bounds.upper < distribution.upper else None,
    )


def log_mass(distribution: Distribution, low: str | None, high: str | None) -> Mass | None:
    if high is None:
        return None if low is None else Mass(call(distribution, "lccdf", low))
    below_high = call(distribution, "lcdf", high)
    if low is None:
        return Mass(below_high)
    below_low = call(distribution, "lcdf", low)
    from_below = f"log_diff_exp({below_high}, {below_low})"
    if distribution.own:  # the user need not define both tails
        return Mass(from_below)
    from_above = f"log_diff_exp({call(distribution, 'lccdf', low)}, {call(distribution, 'lccdf', high)})"
    return Mass(from_below, f"{below_low} > log(0.5)", from_above)

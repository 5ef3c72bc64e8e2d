"""The distribution of one row as Stan text, and the ways to make one distribution from others.

The likelihood, the pointwise log likelihood, the mean and the random draw all come from one `Law`.
Most laws are templates of Stan text over the outcome `{y}` and the parameters `{mu}`, `{mu.log}`, ...
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from stannite.formula.families.links import Value
from stannite.formula.stan.text import block

Values = Mapping[str, Value]

# Stands for infinity among counts; twice it still fits Stan's integers.
FAR_COUNT: Final = 10**9
_PLAIN_ATTEMPTS: Final = 20

SHARED_FUNCTIONS: Final = """
// log P(a < Y <= b), from whichever tail keeps its digits
real log_between(real lcdf_a, real lcdf_b, real lccdf_a, real lccdf_b) {
  if (lcdf_a == lcdf_b && lccdf_a == lccdf_b) return negative_infinity();  // with no NaN in the gradient
  return lcdf_a < lccdf_a ? log_diff_exp(lcdf_b, lcdf_a) : log_diff_exp(lccdf_a, lccdf_b);
}
// log P(Y <= y) from log P(Y > y), with no NaN in the gradient where nothing lies below
real log_failure(real log_survival) {
  return log_survival == 0 ? negative_infinity() : log1m_exp(log_survival);
}
// the log chance of an event, where extra zeros add to it if it includes 0
real with_zeros(int includes_zero, real log_usual, real log_extra) {
  return includes_zero ? log_sum_exp(log_usual, log_extra) : log_usual;
}
"""


class UnavailableError(Exception):
    """A law lacks what was asked of it. The response turns this into an error that names the family."""

    def __init__(self, what: str, hint: str | None = None) -> None:
        super().__init__(what)
        self.what, self.hint = what, hint


def operand(text: str) -> str:
    """In parentheses, unless it is a name, a call or a product of such."""
    outermost = text
    while (stripped := re.sub(r"\([^()]*\)|\[[^][]*\]", "", outermost)) != outermost:
        outermost = stripped
    return f"({text})" if re.search(r"[-+?]", outermost) else text


class Law(ABC):
    """An interval runs from above `low` up to and including `high`; `None` is an open end."""

    discrete: bool
    #: Below every whole number that it can take.
    floor = -1

    @property
    @abstractmethod
    def functions(self) -> str:
        """Definitions of the Stan functions that its text may call."""

    @abstractmethod
    def log_density(self, y: str) -> str: ...

    @abstractmethod
    def mean(self) -> str: ...

    @abstractmethod
    def draw(self, into: str) -> list[str]:
        """Statements that assign a random draw to a real, or to a vector."""

    def log_density_of_all(self, y: str) -> str | None:
        """The sum over rows, where that is not to be had from a loop."""
        return None

    def log_cdf(self, y: str) -> str:
        raise UnavailableError("distribution function")

    def log_ccdf(self, y: str) -> str:
        raise UnavailableError("distribution function")

    def mean_between(self, low: str | None, high: str | None) -> str:
        raise UnavailableError("mean under truncation", "Average `posterior_predict` instead.")

    def log_mass(self, low: str | None, high: str | None) -> str:
        if low is None:
            return "0" if high is None else self.log_cdf(high)
        if high is None:
            return self.log_ccdf(low)
        tails = (self.log_cdf(low), self.log_cdf(high), self.log_ccdf(low), self.log_ccdf(high))
        return f"log_between({', '.join(tails)})"

    def just_below(self, y: str) -> str:
        """The lower end of an interval that includes `y`."""
        return f"({y} - 1)" if self.discrete else y

    def draw_between(self, into: str, low: str | None, high: str | None, counter: str) -> list[str]:
        """Plain draws are quick where the interval is likely, and inversion is sure where it is not."""
        inside = " && ".join([f"{into} > {low}"] * bool(low) + [f"{into} <= {high}"] * bool(high))
        return [
            *block(f"for ({counter} in 1:{_PLAIN_ATTEMPTS})", [*self.draw(into), f"if ({inside}) break;"]),
            *block(f"if (!({inside}))", self.draw_by_inversion(into, low, high)),
        ]

    def draw_by_inversion(self, into: str, low: str | None, high: str | None) -> list[str]:
        """Steps that double until they pass the quantile, then bisection."""
        if self.discrete:
            ends = [
                f"int left = {low or self.floor};",
                f"int right = {high or FAR_COUNT};",
                "int stride = 1;",
            ]
            narrowing = "while (right - 1 > left)"
            middle = "int middle = left + min(stride, (right - left) %/% 2);"
            widening = "stride = 2 * (middle - left);"
        else:
            ends = [
                f"real left = {low or 'negative_infinity()'};",
                f"real right = {high or 'positive_infinity()'};",
                "real stride = 1;",
            ]
            narrowing = "for (halving in 1:2000)"
            middle = (
                "real middle = !is_inf(left) ? left + fmin(stride, (right - left) / 2)"
                " : is_inf(right) ? 0 : right - stride;"
            )
            widening = "stride *= 2;\nif (middle <= left || middle >= right) break;"
        step = [
            middle,
            *widening.split("\n"),
            f"if ({self.log_mass('middle', high)} > log_above) left = middle;",
            "else right = middle;",
        ]
        level = f"real log_above = {self.log_mass(low, high)} - exponential_rng(1);"
        return [level, *ends, *block(narrowing, step), f"{into} = right;"]


@dataclass(frozen=True)
class _Wrapping(Law):
    base: Law

    @property
    def functions(self) -> str:
        return self.base.functions


@dataclass(frozen=True)
class Truncated(_Wrapping):
    """Both bounds are included. Its tails are asked only about values between them.

    `log_within` names a variable that holds `log_normalizer`, if there is one.
    """

    lowest: str | None
    highest: str | None
    log_within: str | None = None

    def __post_init__(self) -> None:
        vars(self).update(discrete=self.base.discrete, floor=self.base.floor)

    @property
    def _ends(self) -> tuple[str | None, str | None]:
        return self.lowest and self.base.just_below(self.lowest), self.highest

    @property
    def log_normalizer(self) -> str:
        return self.base.log_mass(*self._ends)

    def _normalized(self, log_chance: str) -> str:
        return f"{operand(log_chance)} - {self.log_within or operand(self.log_normalizer)}"

    def log_density(self, y: str) -> str:
        return self._normalized(self.base.log_density(y))

    def log_mass(self, low: str | None, high: str | None) -> str:
        return self._normalized(self.base.log_mass(low or self._ends[0], high or self.highest))

    def mean(self) -> str:
        return self.base.mean_between(*self._ends)

    def draw(self, into: str) -> list[str]:
        return self.draw_between(into, None, None, "attempt")

    def draw_between(self, into: str, low: str | None, high: str | None, counter: str) -> list[str]:
        return self.base.draw_between(into, low or self._ends[0], high or self.highest, counter)


@dataclass(frozen=True)
class WithoutZero(_Wrapping):
    """A count, given that it is not 0."""

    discrete = True

    @property
    def _log_share(self) -> str:
        return f"log1m_exp({self.base.log_density('0')})"

    def log_density(self, y: str) -> str:
        return f"{self.base.log_density(y)} - {self._log_share}"

    def _beyond_zero(self, low: str | None, high: str | None) -> tuple[str, str | None]:
        return f"max({low}, 0)" if low else "0", high and f"max({high}, 0)"

    def log_mass(self, low: str | None, high: str | None) -> str:
        return f"{self.base.log_mass(*self._beyond_zero(low, high))} - {self._log_share}"

    def mean(self) -> str:
        return f"{operand(self.base.mean())} * exp(-{self._log_share})"

    def mean_between(self, low: str | None, high: str | None) -> str:
        return self.base.mean_between(*self._beyond_zero(low, high))

    def draw(self, into: str) -> list[str]:
        return self.base.draw_between(into, "0", None, "retry")


@dataclass(frozen=True)
class WithZeros(_Wrapping):
    """0 with some `chance`, and otherwise a draw from the base, which is 0 too only if `overlaps`."""

    chance: Value
    discrete: bool
    overlaps: bool

    def _usual(self, log_chance: str) -> str:
        return f"{self.chance.log1m} + {operand(log_chance)}"

    def _event(self, includes_zero: str, log_chance: str) -> str:
        return f"with_zeros({includes_zero}, {self._usual(log_chance)}, {self.chance.log})"

    def log_density(self, y: str) -> str:
        if self.overlaps:
            return self._event(f"{y} == 0", self.base.log_density(y))
        return f"{y} == 0 ? {self.chance.log} : {self._usual(self.base.log_density(y))}"

    def log_mass(self, low: str | None, high: str | None) -> str:
        """Not from its own tails, in which the zeros would drown an interval that is unlikely."""
        includes_zero = " && ".join([f"{low} < 0"] * bool(low) + [f"{high} >= 0"] * bool(high))
        return self._event(includes_zero, self.base.log_mass(low, high))

    def just_below(self, y: str) -> str:
        return super().just_below(y) if self.discrete else f"({y} == 0 ? -1e-300 : {y})"

    def mean(self) -> str:
        return f"{self.chance.complement} * {operand(self.base.mean())}"

    def mean_between(self, low: str | None, high: str | None) -> str:
        share = f"exp({self._usual(self.base.log_mass(low, high))} - {self.log_mass(low, high)})"
        return f"{share} * {operand(self.base.mean_between(low, high))}"

    def draw(self, into: str) -> list[str]:
        return [f"if (bernoulli_rng({self.chance})) {into} = 0;", *block("else", self.base.draw(into))]


@dataclass(frozen=True)
class Mixed(Law):
    """A draw from one of `parts`, chosen with the chances in `shares`."""

    parts: Sequence[Law]
    shares: Sequence[Value]

    def __post_init__(self) -> None:
        vars(self).update(discrete=self.parts[0].discrete, floor=min(part.floor for part in self.parts))

    @property
    def functions(self) -> str:
        return "".join(part.functions for part in self.parts)

    def _log_total(self, log_chances: Sequence[str]) -> str:
        terms = [
            f"{share.log} + {operand(text)}" for share, text in zip(self.shares, log_chances, strict=True)
        ]
        return f"log_sum_exp({', '.join(terms)})" if len(terms) == 2 else f"log_sum_exp([{', '.join(terms)}])"

    def log_density(self, y: str) -> str:
        return self._log_total([part.log_density(y) for part in self.parts])

    def log_mass(self, low: str | None, high: str | None) -> str:
        return self._log_total([part.log_mass(low, high) for part in self.parts])

    def mean(self) -> str:
        pairs = zip(self.shares, self.parts, strict=True)
        return " + ".join(f"{share} * {operand(part.mean())}" for share, part in pairs)

    def draw(self, into: str) -> list[str]:
        choice = f"int chosen = categorical_rng([{', '.join(map(str, self.shares))}]');"
        branches = [
            block(f"if (chosen == {k})", part.draw(into)) for k, part in enumerate(self.parts, start=1)
        ]
        return [choice, *(line for branch in branches for line in branch)]


@dataclass(frozen=True, slots=True)
class Templates:
    """Called with the values of a row, it gives that row's law.

    `link_densities` replace `density` for some links of the mean. A law that has no `draw` but starts above
    `origin` is drawn by inversion. The mean under truncation comes from one of two facts:

    - `size_biased`, the distribution with density in proportion to (y − origin) f(y);
    - `stein_kernel`, which is E[Y − E Y; Y > y] / f(y).
    """

    density: str
    log_cdf: str | None = None
    log_ccdf: str | None = None
    draw: str | None = None
    mean: str | None = "{mu}"
    discrete: bool = False
    link_densities: Mapping[str, str] = field(default_factory=dict)
    size_biased: "Templates | None" = None
    origin: str | None = None
    stein_kernel: str | None = None
    functions: str = ""
    hints: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, values: Values) -> Law:
        return Filled(self, values)


def stan(
    name: str, arguments: str, outcome: str = "{y}", *, discrete: bool = False, **others: Any
) -> Templates:
    """The distribution that Stan's functions `name_lpdf`, `name_lcdf`, `name_lccdf` and `name_rng` describe."""
    suffixes = ("lpmf" if discrete else "lpdf", "lcdf", "lccdf")
    density, log_cdf, log_ccdf = (f"{name}_{suffix}({outcome} | {arguments})" for suffix in suffixes)
    return replace(
        Templates(density, log_cdf, log_ccdf, f"{name}_rng({arguments})", discrete=discrete), **others
    )


class Filled(Law):
    def __init__(self, templates: Templates, values: Values) -> None:
        self.templates, self.values, self.discrete = templates, values, templates.discrete

    def _fill(self, template: str | None, y: str = "", what: str = "distribution function") -> str:
        if template is None:
            raise UnavailableError(what, self.templates.hints.get(what))
        return template.format_map({**self.values, "y": Value(y)})

    @property
    def functions(self) -> str:
        return self.templates.functions

    def log_density(self, y: str) -> str:
        link = self.values["mu"].link.name
        return self._fill(self.templates.link_densities.get(link, self.templates.density), y)

    def log_cdf(self, y: str) -> str:
        return self._fill(self.templates.log_cdf, y)

    def log_ccdf(self, y: str) -> str:
        return self._fill(self.templates.log_ccdf, y)

    def mean(self) -> str:
        return self._fill(self.templates.mean, what="mean")

    def draw(self, into: str) -> list[str]:
        if self.templates.draw is None and self.templates.origin:
            return self.draw_by_inversion(into, self._fill(self.templates.origin), None)
        return [f"{into} = {self._fill(self.templates.draw, what='random draw')};"]

    def mean_between(self, low: str | None, high: str | None) -> str:
        log_mass = operand(self.log_mass(low, high))
        if self.templates.size_biased:
            ratio = f"exp({self.templates.size_biased(self.values).log_mass(low, high)} - {log_mass})"
            if self.templates.origin is None:
                return f"{operand(self.mean())} * {ratio}"
            origin = operand(self._fill(self.templates.origin))
            return f"{origin} + ({self.mean()} - {origin}) * {ratio}"
        if self.templates.stein_kernel is None:
            return super().mean_between(low, high)

        def excess(y: str) -> str:
            kernel = operand(self._fill(self.templates.stein_kernel, y))
            return f"(is_inf({y}) ? 0 : {kernel} * exp({self.log_density(y)} - {log_mass}))"

        return self.mean() + (f" + {excess(low)}" if low else "") + (f" - {excess(high)}" if high else "")

"""A distribution as templates of Stan text over the outcome `{y}` and the parameters `{mu}`, `{mu.log}`, ..."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from stannite.formula.families.laws import Law, UnavailableError, Values, operand
from stannite.formula.families.links import Value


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

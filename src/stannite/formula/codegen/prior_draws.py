"""Generated quantities that draw from each proper prior, for `sample_prior="yes"`."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stannite.formula.families.laws import Law, Truncated, UnavailableError
from stannite.formula.priors.distributions import Distribution
from stannite.formula.priors.matching import MatchedPrior
from stannite.formula.priors.parameters import Declared, call, cuts, log_mass
from stannite.formula.stan.outputs import Output, array, scalars
from stannite.formula.stan.text import block, stan_number


@dataclass(frozen=True)
class _PriorLaw(Law):
    distribution: Distribution
    discrete = False

    @property
    def functions(self) -> str:
        return ""

    def log_density(self, y: str) -> str:
        return call(self.distribution, "lpdf", y)

    def mean(self) -> str:
        raise UnavailableError("mean")

    def draw(self, into: str) -> list[str]:
        return [f"{into} = {self.distribution.name}_rng({', '.join(self.distribution.arguments)});"]

    def log_mass(self, low: str | None, high: str | None) -> str:
        mass = log_mass(self.distribution, low, high)
        assert mass is not None
        return f"({mass.is_high} ? {mass.from_above} : {mass.text})" if mass.is_high else mass.text


class _Draw(NamedTuple):
    """`stands_for` are the reported scalars that have this prior; if `is_array`, one for each element."""

    name: str
    prior: MatchedPrior
    stands_for: Sequence[str]
    is_array: bool = False


def prior_draws(
    declared: Sequence[Declared], outputs: Sequence[Output]
) -> tuple[list[str], list[Output], dict[str, str]]:
    """The lines, their outputs, and for each reported scalar the name of the draws of its prior."""
    lines: list[str] = []
    drawn: dict[str, Output] = {}
    prior_of: dict[str, str] = {}
    for one in declared:
        for draw in _draws(one, _reported_elements(one, outputs)):
            name, variable = f"prior_{draw.name}", f"prior_draw_{len(drawn) + 1}"
            name += f"__{len(drawn) + 1}" if name in drawn else ""
            if draw.is_array:
                drawn[name] = array(variable, "prior", name, [len(draw.stands_for)])
                prior_of |= zip(draw.stands_for, drawn[name].names, strict=True)
            else:
                drawn[name] = scalars(variable, "prior", [name])
                prior_of |= dict.fromkeys(draw.stands_for, name)
            lines += _statements(variable, one, draw)
    return lines, list(drawn.values()), prior_of


def _reported_elements(declared: Declared, outputs: Sequence[Output]) -> list[str]:
    """In the order of the variable's elements."""
    variable = declared.variable
    if declared.shape == "correlation":
        # `L_1` is reported through `cor_1`, and `Lrescor` through `Rescor`.
        variable = re.sub(r"^L(?=_)", "cor", variable).removeprefix("L")
    by_position: dict[int, str] = {}
    for output in outputs:
        if (
            output.variable.lower() == variable.lower()
            if declared.shape == "correlation"
            else output.variable == variable
        ):
            by_position |= dict(zip(output.positions, output.scalar_names, strict=True))
            for one in output.arrays:
                by_position |= dict(zip(one.positions.ravel(order="F").tolist(), one.names, strict=True))
    return [by_position[position] for position in sorted(by_position)]


def _draws(declared: Declared, reported: Sequence[str]) -> Iterator[_Draw]:
    """As in brms, parameters that share a prior share its draws, named after their class."""
    address, prior = declared.addresses[0], declared.priors[0]
    if len(set(declared.priors)) > 1:
        each = zip(reported, declared.priors, strict=False)
        yield from (
            _Draw(re.sub(r"\[(.*)\]", r"__\1", name), one, [name]) for name, one in each if _can_draw(one)
        )
    elif _can_draw(prior) and prior.distribution:
        if declared.shape == "simplex" or prior.distribution.is_joint:
            stem = reported[0].partition("[")[0] if reported and "[" in reported[0] else declared.variable
            yield from [_Draw(stem, prior, reported, is_array=True)] * bool(reported)
        elif address.group:
            yield _Draw(f"{address.class_}_{address.group}", prior, reported)
        elif declared.shape == "correlation":
            yield _Draw(address.class_, prior, reported)
        else:
            is_alone = declared.shape == "real" and len(reported) == 1
            yield _Draw(reported[0] if is_alone else declared.variable, prior, reported)


def _can_draw(prior: MatchedPrior) -> bool:
    """A prior that reads other variables may be conditional on their posterior, or be for a vector."""
    given = prior.distribution
    if given is None or given.own or given.name == "constant":
        return False
    return given.name == "dirichlet" or not given.variables


def _statements(variable: str, declared: Declared, draw: _Draw) -> list[str]:
    distribution, bounds = draw.prior
    assert distribution is not None
    if declared.shape == "correlation":
        return [f"real {variable} = lkj_corr_rng({declared.size}, {distribution.arguments[0]})[1, 2];"]
    law, (low, high) = _PriorLaw(distribution), cuts(distribution, bounds)
    declaration = f"vector[{declared.size}] {variable}" if draw.is_array else f"real {variable}"
    if draw.is_array or not (low or high):
        return law.draw(declaration)
    # The search for a quantile must stay where the distribution function is defined.
    ends = (
        (-math.pi, math.pi) if distribution.name == "von_mises" else (distribution.lower, distribution.upper)
    )
    bottom, top = (stan_number(end) if math.isfinite(end) else None for end in ends)
    return [f"{declaration};", *block("", Truncated(law, low or bottom, high or top).draw(variable))]

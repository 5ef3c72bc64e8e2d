"""Match the user's priors to a model's parameters: the most specific address wins."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stannite.errors import FormulaError
from stannite.formula.default_priors import PRIOR_DATA_MEANINGS, Address, Slot
from stannite.formula.factors import did_you_mean
from stannite.formula.priors import Distribution, Prior, parse_distribution
from stannite.notices import warn


class Bounds(NamedTuple):
    lower: float
    upper: float


class MatchedPrior(NamedTuple):
    distribution: Distribution | None
    bounds: Bounds


@dataclass(frozen=True, slots=True)
class MatchedPriors:
    slots: Mapping[Address, Slot]
    stated: Mapping[Address, Prior]

    @property
    def parameters(self) -> list[Address]:
        """The most specific addresses, which each stand for one parameter."""
        general = {wider for address in self.slots for wider in _generalizations(address) if wider != address}
        return [address for address in self.slots if address not in general]

    @property
    def data_names(self) -> list[str]:
        """The data that the default priors still in force read."""
        distributions = filter(None, (self.at(address).distribution for address in self.parameters))
        arguments = {argument for distribution in distributions for argument in distribution.arguments}
        return [name for name in PRIOR_DATA_MEANINGS if name in arguments]

    def at(self, address: Address) -> MatchedPrior:
        stated = [self.stated[general] for general in _generalizations(address) if general in self.stated]
        class_address = Address(address.class_, address.dpar)
        default = self.slots[class_address]
        bounds = Bounds(
            next((prior.lb for prior in stated if prior.lb is not None), default.lower),
            next((prior.ub for prior in stated if prior.ub is not None), math.inf),
        )
        # Empty text is flat for a whole class; at a narrower address it defers to the class.
        text = next((prior.text for prior in stated if prior.text), "")
        is_default = not text and class_address not in self.stated
        return MatchedPrior(default.distribution if is_default else parse_distribution(text), bounds)


def match_priors(
    slots: Mapping[Address, Slot], given: Prior | Sequence[Prior] | None, require_proper: bool
) -> MatchedPriors:
    stated: dict[Address, Prior] = {}
    for prior in _as_list(given):
        address = Address(prior.class_, prior.dpar, prior.group, prior.coef)
        if address not in slots or prior.resp or prior.nlpar:
            raise _unmatched(prior, slots)
        if address in stated:
            raise FormulaError(f"{stated[address]} and {prior} are for the same parameters.")
        _check_kind(prior, slots[Address(prior.class_, prior.dpar)])
        stated[address] = prior
    matched = MatchedPriors(slots, stated)
    notices: dict[str, None] = {}
    for address in matched.parameters:
        notices |= dict.fromkeys(_check_support(address, matched.at(address), require_proper))
    for notice in notices:
        warn(notice)
    return matched


def _generalizations(address: Address) -> Iterator[Address]:
    yield from dict.fromkeys([address, address._replace(coef=""), address._replace(coef="", group="")])


def _as_list(given: object) -> list[Prior]:
    if isinstance(given, list | tuple):
        return [prior for item in given for prior in _as_list(item)]
    if not isinstance(given, Prior | None):
        hint = 'Write `prior("normal(0, 1)", class_="b")`, or a list of such priors.'
        raise FormulaError(f"Expected a prior, not {type(given).__name__}.", hint=hint)
    return [] if given is None else [given]


def _check_kind(prior: Prior, default: Slot) -> None:
    distribution = parse_distribution(prior.text)
    if distribution and (distribution.name == "lkj") != (prior.class_ == "cor"):
        raise FormulaError(f'{prior} does not fit: class "cor" takes `lkj`, and no other class does.')
    if prior.class_ == "cor" and (prior.lb is not None or prior.ub is not None):
        raise FormulaError(f"{prior} has a bound, which correlations cannot take.")
    if prior.lb is not None and prior.lb < min(default.lower, 0):
        raise FormulaError(f"{prior} allows negative values, which `{prior.class_}` cannot take.")


def _check_support(address: Address, prior: MatchedPrior, require_proper: bool) -> Iterator[str]:
    distribution, (lower, upper) = prior
    if lower >= upper:
        raise FormulaError(f"The bounds of {_describe(address)} leave no values: {lower:g} to {upper:g}.")
    if distribution is None:
        if require_proper and math.isinf(upper - lower) and address.class_ != "cor":
            raise FormulaError(
                f'`sample_prior="only"` needs proper priors, but that of {_describe(address)} is flat.',
                hint=f'State one, such as `prior("normal(0, 1)", class_="{address.class_}")`.',
            )
    elif distribution.lower >= upper or distribution.upper <= lower:
        raise FormulaError(
            f"The `{distribution.name}` prior of {_describe(address)} lies outside its bounds."
        )
    elif distribution.lower > lower or distribution.upper < upper:
        ends = {"lb": distribution.lower, "ub": distribution.upper}
        wanted = " and ".join(f"`{name}={end:g}`" for name, end in ends.items() if math.isfinite(end))
        yield (
            f'The `{distribution.name}` prior on class "{address.class_}" rules out values that the '
            f"parameter can take, which hinders sampling. Bound the class with {wanted}."
        )


def _describe(address: Address) -> str:
    return ", ".join(f'{name.rstrip("_")} "{value}"' for name, value in address._asdict().items() if value)


def _unmatched(prior: Prior, slots: Mapping[Address, Slot], shown: int = 20) -> FormulaError:
    coefs_of: dict[Address, list[str]] = {}
    for address in slots:
        coefs_of.setdefault(address._replace(coef=""), []).extend([f"`{address.coef}`"] * bool(address.coef))
    lines = [
        f"\n  {_describe(address)}"
        + (f": coef {', '.join(coefs[:shown])}" if coefs else "")
        + (", ..." if len(coefs) > shown else "")
        for address, coefs in coefs_of.items()
    ]
    known = [address.coef for address in slots if address.coef]
    advice = did_you_mean(prior.coef, known) if prior.coef and prior.coef not in known else ""
    if prior.coef in known and prior.class_ == "sd" and not prior.group:
        advice = "A prior for one standard deviation needs `group` as well as `coef`. "
    message = f"{prior} matches no parameter of the model."
    return FormulaError(message, hint=f"{advice}These can take a prior:{''.join(lines)}")

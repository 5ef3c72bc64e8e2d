"""What can take a prior in a model, and its default."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from stannite.formula.priors.distributions import Distribution, parse_distribution
from stannite.formula.stan.text import Address, PriorNumber, stan_number

Shape = Literal["number", "correlation", "simplex"]


@dataclass(frozen=True, slots=True)
class Slot:
    """A default prior; an empty one is inherited, or else flat. `text` shows the values of `numbers`."""

    text: str = ""
    distribution: Distribution | None = None
    lower: float = -math.inf
    upper: float = math.inf
    shape: Shape = "number"
    numbers: tuple[PriorNumber, ...] = ()


Slots = Mapping[Address, Slot]


def slot(text: str = "", lower: float = -math.inf, upper: float = math.inf, shape: Shape = "number") -> Slot:
    return Slot(text, parse_distribution(text), lower, upper, shape)


def data_slot(name: str, *arguments: float, lower: float = -math.inf, upper: float = math.inf) -> Slot:
    """A default such as `student_t(3, 0, scale)`, in which any number may be a `PriorNumber`."""
    numbers = tuple(given for given in (*arguments, lower, upper) if isinstance(given, PriorNumber))
    text = f"{name}({', '.join(f'{given:.15g}' for given in arguments)})"
    parsed = parse_distribution(f"{name}({', '.join(map(float.__repr__, map(float, arguments)))})")
    assert parsed is not None
    distribution = Distribution(name, tuple(map(stan_number, arguments)), parsed.lower, parsed.upper)
    return Slot(text, distribution, lower, upper, numbers=numbers)

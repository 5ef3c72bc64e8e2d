"""Checks of the arguments that the calls after a fit have in common."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from stannite.support import arguments
from stannite.support.errors import DataError
from stannite.support.wording import did_you_mean

if TYPE_CHECKING:
    from stannite.results import Fit

one_of = partial(arguments.one_of, error=DataError)
whole_number = partial(arguments.whole_number, most=math.inf, error=DataError)


def probability(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise DataError(f"`{name}` must be a number between 0 and 1, not {value!r}.")
    return float(value)


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def seed_of(fit: "Fit", seed: object) -> int:
    """By default the fit's, so that a repeated call gives the same result."""
    return (fit.info.seed or 0) if seed is None else whole_number("seed", seed, least=0)


def random_numbers(fit: "Fit", seed: object) -> np.random.Generator:
    return np.random.default_rng(seed_of(fit, seed))


def refuse_others(call: str, given: Mapping[str, object], known: Iterable[str]) -> None:
    allowed = list(known)
    for name in given:
        if name not in allowed:
            hint = (
                did_you_mean(name, allowed).strip()
                or "docs/coming-from-brms.md lists what differs from brms."
            )
            raise DataError(f"The argument `{name}` is not supported in `{call}`.", hint=hint)

"""Checks on the arguments of an algorithm."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from stannite.errors import SamplingError


def invalid(name: str, wanted: str, found: object) -> SamplingError:
    return SamplingError(f"`{name}` must be {wanted}, but it is {found!r}.")


def is_number(value: object) -> bool:
    if isinstance(value, bool):
        return False
    return isinstance(value, Integral) or (isinstance(value, Real) and math.isfinite(value))


def whole_number(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if not (is_number(value) and value == int(value) and value >= least):
        raise invalid(name, f"a whole number of {least} or more", value)
    if value > most:
        raise invalid(name, f"at most {most}", value)
    return int(value)


def positive_number(name: str, value: Any, *, or_zero: bool = False) -> float:
    if not (is_number(value) and (value > 0 or (or_zero and value == 0))):
        raise invalid(name, "a number of 0 or more" if or_zero else "a positive number", value)
    return float(value)


def switch(name: str, value: Any) -> bool:
    if not (isinstance(value, Integral | np.bool_) and value in (True, False)):
        raise invalid(name, "True or False", value)
    return bool(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    """In any letter case."""
    if not (isinstance(value, str) and value.lower() in choices):
        raise invalid(name, "one of " + ", ".join(f'"{choice}"' for choice in choices), value)
    return value.lower()

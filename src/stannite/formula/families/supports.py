"""The values that a response or an addition term may take."""

import math
from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True, slots=True)
class Support:
    description: str
    lower: float = -math.inf
    upper: float = math.inf
    excluded: tuple[float, ...] = ()
    integer: bool = False


REAL: Final = Support("a number")
POSITIVE: Final = Support("greater than 0", lower=0, excluded=(0,))
NON_NEGATIVE: Final = Support("0 or greater", lower=0)
PROPORTION: Final = Support("strictly between 0 and 1", lower=0, upper=1, excluded=(0, 1))
PROPORTION_OR_ZERO: Final = Support("0 or greater, and less than 1", lower=0, upper=1, excluded=(1,))
UNIT_INTERVAL: Final = Support("from 0 to 1", lower=0, upper=1)
ANGLE: Final = Support("an angle from -pi to pi", lower=-math.pi, upper=math.pi)
WHOLE: Final = Support("a whole number of at most 2147483647 in size", integer=True)
COUNT: Final = Support("a whole number from 0 to 2147483647", lower=0, integer=True)
POSITIVE_COUNT: Final = Support("a whole number from 1 on", lower=1, integer=True)
BINARY: Final = Support("one of two values, such as 0 and 1", lower=0, upper=1, integer=True)

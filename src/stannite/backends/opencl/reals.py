"""The three forms of a real number on a device: how each is emitted, and how the host fills and reads it."""

import math
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from importlib import resources
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stannite.backends.devices import Precision

_OPERATORS: Final = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "truncate": "convert_long_sat({})",
}
_FLOAT: Final = np.finfo(np.float32)


class Real(StrEnum):
    """Each is named as its type in a kernel."""

    DOUBLE = "double"
    SINGLE = "float"
    PAIR = "pair"  # see pairs.cl

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype({Real.DOUBLE: np.float64, Real.SINGLE: np.float32, Real.PAIR: np.complex64}[self])

    def literal(self, value: float) -> str:
        if self is Real.DOUBLE:
            return _literal(value, "", "(double)")
        # A bound such as 1e-300 or 1e300 must stay positive and finite.
        if value and math.isfinite(value):
            value = math.copysign(min(max(abs(value), float(_FLOAT.tiny)), float(_FLOAT.max)), value)
        parts = [_literal(part, "f", "") for part in self.packed([value]).view(np.float32).tolist()]
        return parts[0] if self is Real.SINGLE else f"pair_of({', '.join(parts)})"

    def converted(self, text: str, source: "Real") -> str:
        if source is self:
            return text
        return f"pair_from({text})" if self is Real.PAIR else f"{text}.high"

    def operation(self, name: str, operands: Sequence[str]) -> str:
        """One of the IR's basic operations on reals, or a function of the math library."""
        listed = ", ".join(operands)
        if self is Real.PAIR:
            return f"pair_{name}({listed})"
        forms = _OPERATORS | {
            "to_real": f"({self}){{}}",
            "to_bits": "as_long({})",
            "from_bits": "as_double({})",
        }
        if self is Real.SINGLE:
            forms |= {"to_bits": "pair_to_bits(pair_from({}))", "from_bits": "pair_from_bits({}).high"}
        return forms[name].format(*operands) if name in forms else f"{name}({listed})"

    def packed(self, values: ArrayLike) -> NDArray[Any]:
        """As the device holds them."""
        wide = np.ascontiguousarray(values, np.float64)
        if self is Real.DOUBLE:
            return wide
        with np.errstate(all="ignore"):
            high = wide.astype(np.float32)
            if self is Real.SINGLE:
                return high
            low = np.where(np.isfinite(high), wide - high, 0).astype(np.float32)
        return np.stack([high, low], axis=-1).view(np.complex64)[..., 0]

    def unpacked(self, held: NDArray[Any]) -> NDArray[np.float64]:
        return (
            np.add(held.real, held.imag, dtype=np.float64)
            if self is Real.PAIR
            else held.astype(np.float64, copy=False)
        )


def _literal(value: float, suffix: str, cast: str) -> str:
    if math.isfinite(value):
        return f"({value.hex()}{suffix})"
    return f"({'-' * (value < 0)}{cast}{'NAN' if math.isnan(value) else 'INFINITY'})"


def wide_for(precision: Precision) -> Real:
    """The form of sums, of the sampler's state, and of all else but rows."""
    return Real.DOUBLE if precision is Precision.DOUBLE else Real.PAIR


def rows_for(precision: Precision) -> Real:
    return Real.SINGLE if precision is Precision.SINGLE else wide_for(precision)


@cache
def preamble(wide: Real) -> str:
    if wide is Real.DOUBLE:
        return "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    return resources.files(__package__).joinpath("pairs.cl").read_text("ascii")

"""Joins complex values, which a fit holds as two real variables: `z.real` and `z.imag`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def whole_names(names: Iterable[str]) -> list[str]:
    """With the two parts of each complex variable as one name."""
    known = list(names)
    imaginary = {name.removesuffix(".imag") for name in known if name.endswith(".imag")}
    stems = imaginary & {name.removesuffix(".real") for name in known if name.endswith(".real")}
    whole = {f"{stem}.{part}": stem for stem in stems for part in ("real", "imag")}
    return list(dict.fromkeys(whole.get(name, name) for name in known))


def joined(variables: Mapping[str, NDArray[Any]], name: str) -> NDArray[Any]:
    """The values for one of `whole_names`."""
    if name in variables:
        return variables[name]
    # Not `real + 1j * imag`, which spreads an infinity in one part to the other as NaN.
    values = variables[f"{name}.real"].astype(np.complex128)
    values.imag = variables[f"{name}.imag"]
    return values

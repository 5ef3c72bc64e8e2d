"""Puts tuples and complex values together again from their leaves.

A fit holds a tuple `t` as the variables `t.1`, `t.2` and so on, an array of tuples as a tuple of arrays, and a
complex `z` as `z.real` and `z.imag`. `OuterAxes` tells for such a leaf how many of its axes come before each dot of
its name: `t[i].2[j]` has one.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

OuterAxes: TypeAlias = Mapping[str, Sequence[int]]
_Leaf: TypeAlias = tuple[list[str], list[int], NDArray[Any]]  # slots and outer axes that are left, and values


def nest(leaves: Mapping[str, NDArray[Any]], outer_axes: OuterAxes) -> dict[str, Any]:
    """The values of one draw, as Stan's JSON holds them."""
    grouped: dict[str, list[_Leaf]] = {}
    for name, values in leaves.items():
        stem, *slots = name.split(".") if name in outer_axes else [name]
        grouped.setdefault(stem, []).append((slots, list(outer_axes.get(name, ())), values))
    return {stem: _nest(parts) for stem, parts in grouped.items()}


def _nest(leaves: list[_Leaf]) -> Any:
    slots, axes, values = leaves[0]
    if not slots:
        return np.asarray(values).tolist()
    if axes[0]:
        return [
            _nest([(slots, [count - 1 for count in axes], values[index]) for slots, axes, values in leaves])
            for index in range(len(values))
        ]
    by_slot: dict[str, list[_Leaf]] = {}
    for slots, axes, values in leaves:
        by_slot.setdefault(slots[0], []).append((slots[1:], axes[1:], values))
    if "real" in by_slot:
        return np.stack([by_slot[part][0][2] for part in ("real", "imag")], axis=-1).tolist()
    return {slot: _nest(parts) for slot, parts in by_slot.items()}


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

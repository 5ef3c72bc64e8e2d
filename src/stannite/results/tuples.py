"""Puts the leaves of tuples together again.

A fit holds a tuple `t` as the variables `t.1`, `t.2` and so on, and an array of tuples as a tuple of arrays.
`OuterAxes` tells for such a leaf how many of its axes come before each dot of its name: `t[i].2[j]` has one.
"""

from collections.abc import Mapping, Sequence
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

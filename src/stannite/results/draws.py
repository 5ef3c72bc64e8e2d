"""Named arrays of draws, and the names of the scalars in them.

A fit holds a tuple `t` as the variables `t.1`, `t.2` and so on, an array of tuples as a tuple of arrays, and a
complex `z` as `z.real` and `z.imag`. `OuterAxes` tells for such a leaf how many of its axes come before each dot of
its name: `t[i].2[j]` has one.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stannite.support.errors import DataError
from stannite.support.wording import did_you_mean

LOG_DENSITY: Final = "lp__"

# Small enough to stay in the processor's cache while it is transposed.
_BLOCK_VALUES: Final = 2**19
# Each draw of a large model is on a page of its own, and the processor remembers few of those.
_GATHERED_DRAWS: Final = 256

Labels = tuple[tuple[str, ...], ...]
OuterAxes: TypeAlias = Mapping[str, Sequence[int]]
_Leaf: TypeAlias = tuple[list[str], list[int], NDArray[Any]]  # slots and outer axes that are left, and values


@dataclass(frozen=True, eq=False)
class Variable:
    """`values` is `(chains, draws, *dims)`; `labels`, if any, name the places along each of `dims`.

    Scalars are numbered with the first index running fastest, as CmdStan and brms list them.
    """

    name: str
    values: NDArray[Any]
    labels: Labels = ()

    @property
    def dims(self) -> tuple[int, ...]:
        return self.values.shape[2:]

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @cached_property
    def axis_labels(self) -> Labels:
        return self.labels or tuple(tuple(map(str, range(1, size + 1))) for size in self.dims)

    def whole(self) -> "Scalars":
        return Scalars(self, np.arange(self.size))


class Scalars(NamedTuple):
    """Some of the scalars of one variable."""

    variable: Variable
    positions: NDArray[np.intp]

    def names(self) -> list[str]:
        if not self.variable.dims:
            return [self.variable.name] * len(self.positions)
        axes = zip(self.variable.axis_labels, self._indices(), strict=True)
        labelled = [[labels[place] for place in places.tolist()] for labels, places in axes]
        return [f"{self.variable.name}[{','.join(index)}]" for index in zip(*labelled, strict=True)]

    def values(self) -> NDArray[Any]:
        """A copy, as `(scalars, chains, draws)`."""
        index: tuple[Any, ...] = (..., *self._indices()) if self.variable.dims else (..., np.newaxis)
        source = self.variable.values
        values = np.empty((len(self.positions), *source.shape[:2]), source.dtype)
        chains = max(_GATHERED_DRAWS // max(source.shape[1], 1), 1)
        for chain, draw in product(range(0, len(source), chains), range(0, source.shape[1], _GATHERED_DRAWS)):
            piece = slice(chain, chain + chains), slice(draw, draw + _GATHERED_DRAWS)
            values[:, *piece] = source[piece][index].transpose(2, 0, 1)
        return values

    def labels(self) -> list[NDArray[np.object_]]:
        """Each scalar's label on each axis."""
        axes = zip(self.variable.axis_labels, self._indices(), strict=True) if self.variable.dims else ()
        return [np.array(labels, dtype=object)[places] for labels, places in axes]

    def blocks(self) -> Iterator["Scalars"]:
        """Pieces whose values are cheap to copy."""
        length = max(1, _BLOCK_VALUES // max(1, math.prod(self.variable.values.shape[:2])))
        for start in range(0, len(self.positions), length):
            yield Scalars(self.variable, self.positions[start : start + length])

    def _indices(self) -> tuple[NDArray[np.intp], ...]:
        if not len(self.positions):
            return (self.positions,) * len(self.variable.dims)
        return np.unravel_index(self.positions, self.variable.dims, order="F")


def names_of(selection: Sequence[Scalars]) -> list[str]:
    return [name for scalars in selection for name in scalars.names()]


def scalars_of(variables: Mapping[str, NDArray[Any]]) -> dict[str, float]:
    """The first draw of the first chain."""
    wholes = [Variable(name, values).whole() for name, values in variables.items()]
    return {
        name: float(value)
        for scalars in wholes
        for name, value in zip(scalars.names(), scalars.values()[:, 0, 0], strict=True)
    }


def shape_of(*groups: Mapping[str, NDArray[Any]]) -> tuple[int, int]:
    """The numbers of chains and of draws."""
    return next(values.shape[:2] for group in groups for values in group.values())


def select(
    variables: Mapping[str, Variable], wanted: str | Iterable[str] | None, regex: bool = False
) -> list[Scalars]:
    """The scalars that go by names such as `beta` or `beta[2]`, or by patterns, each once, in the order asked for."""
    if wanted is None:
        return [variable.whole() for variable in variables.values() if variable.size]
    finder = _Finder(variables)
    selection = []
    taken: dict[str, NDArray[np.bool_]] = {}
    for name in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
        for variable, positions in finder.matching(name) if regex else finder.find(name):
            if variable.name not in taken:
                taken[variable.name] = np.zeros(variable.size, dtype=bool)
            fresh = positions[~taken[variable.name][positions]]
            taken[variable.name][fresh] = True
            if len(fresh):
                selection.append(Scalars(variable, fresh))
    return selection


def no_such_variable(name: object, known: Sequence[str]) -> DataError:
    suggestion = did_you_mean(str(name), known)
    if set(str(name)) & set("^$*|"):
        suggestion = "Names are not patterns, unless you pass `regex=True`. "
    return DataError(f"The fit has no variable `{name}`.", hint=f"{suggestion}It has {_listed(known)}.")


def _listed(known: Iterable[str], most: int = 20) -> str:
    names = [f"`{name}`" for name in known]
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)


class _Finder:
    """Spells out the scalars of a variable only when one of them is asked for."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self._positions: dict[str, dict[str, int]] = {}

    def find(self, name: object) -> list[Scalars]:
        if not isinstance(name, str):
            raise DataError(f"A variable's name is text, not {name!r}.")
        if name in self._variables:
            return [self._variables[name].whole()]
        if variable := self._variables.get(name.partition("[")[0]):
            return [self._element(variable, name)]
        tuple_slots = [slot.whole() for key, slot in self._variables.items() if key.startswith(f"{name}.")]
        if not tuple_slots:
            raise no_such_variable(name, list(self._variables))
        return tuple_slots

    def matching(self, pattern: Any) -> list[Scalars]:
        """A pattern may match anywhere in the name of a whole variable or of a scalar."""
        try:
            search = re.compile(pattern).search
        except (re.error, TypeError) as error:
            raise DataError(f"{pattern!r} is not a regular expression: {error}.") from None
        found = [
            variable.whole()
            if search(name)
            else Scalars(variable, np.flatnonzero([bool(search(each)) for each in variable.whole().names()]))
            for name, variable in self._variables.items()
        ]
        if not any(len(scalars.positions) for scalars in found):
            raise DataError(
                f"No variable matches {pattern!r}.", hint=f"The fit has {_listed(self._variables)}."
            )
        return found

    def _element(self, variable: Variable, name: str) -> Scalars:
        if variable.name not in self._positions:
            self._positions[variable.name] = {key: at for at, key in enumerate(variable.whole().names())}
        positions = self._positions[variable.name]
        position = positions.get(name, positions.get(name.replace(" ", "")))
        if position is None:
            names = list(positions)
            extent = (
                f"runs from `{names[0]}` to `{names[-1]}`" if variable.dims and names else "has no elements"
            )
            raise DataError(f"The fit has no variable `{name}`.", hint=f"`{variable.name}` {extent}.")
        return Scalars(variable, np.array([position]))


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

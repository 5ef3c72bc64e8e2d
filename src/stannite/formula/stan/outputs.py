"""brms's names for the variables of a generated program, the way back from them, and the layout of a summary."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

Labels = tuple[tuple[str, ...], ...]

COEFFICIENTS: Final = "Regression Coefficients"
MULTILEVEL: Final = "Multilevel Hyperparameters"
FURTHER: Final = "Further Distributional Parameters"
_SECTION_ORDER: Final = (
    "Smoothing Spline Hyperparameters",
    "Gaussian Process Hyperparameters",
    "Correlation Structures",
    MULTILEVEL,
    COEFFICIENTS,
    "Monotonic Simplex Parameters",
    FURTHER,
    "Residual Correlations",
)
# The order of brms's draws. A kind that is not here comes with the distributional parameters.
_KIND_ORDER: Final = """b_Intercept b bs bcs bsp ar ma sderr lagsar errorsar car rhocar sdcar cosy cortime sd
    cor df sds sdgp lscale dpar hs R2D2 sdb Intercept rescor delta simo r s zgp rcar sbhaz Ymi Yl meanme sdme
    corme Xme other prior lprior""".split()  # noqa: SIM905
Arrays = Mapping[str, NDArray[Any]]
Dims = Mapping[str, Sequence[int]]


@dataclass(frozen=True, slots=True)
class EffectTable:
    """Group effects, reported as `name[level,coefficient]`."""

    name: str
    levels: tuple[str, ...]
    coefficients: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class ReportedArray:
    """Reported as `name[1]` and so on, or with a label for each place on each axis."""

    name: str
    positions: NDArray[np.intp]
    labels: Labels = ()

    @property
    def names(self) -> list[str]:
        axes = self.labels or [[str(place + 1) for place in range(size)] for size in self.positions.shape]
        return [f"{self.name}[{','.join(index[::-1])}]" for index in itertools.product(*axes[::-1])]


@dataclass(frozen=True, slots=True, eq=False)
class Output:
    """What is reported of one Stan variable. Positions count its elements in C order.

    `scalar_names[i]` is the element `positions[i]`. A variable of group effects has a row for each level,
    and holds `tables` side by side. `kind` is brms's class, which orders the draws. A summary shows `rows`,
    from reported name to label, under the title `section`. A `latent` one is kept only on request.
    One that lists no names is reported whole, under its own. Of a correlation matrix, only the upper
    triangle is reported.
    """

    variable: str
    kind: str
    scalar_names: tuple[str, ...] = ()
    positions: Sequence[int] = ()
    tables: tuple[EffectTable, ...] = ()
    arrays: tuple[ReportedArray, ...] = ()
    section: str = ""
    rows: Mapping[str, str] = field(default_factory=dict)
    group: tuple[str, int] | None = None
    latent: bool = False
    is_correlation: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """Spelled on demand, since there may be a million group effects."""
        effects = (
            f"{table.name}[{level},{coefficient}]"
            for table in self.tables
            for coefficient in table.coefficients
            for level in table.levels
        )
        elements = (name for array in self.arrays for name in array.names)
        return (self.variable,) if self.is_whole else (*self.scalar_names, *elements, *effects)

    @property
    def reported_variables(self) -> list[str]:
        return [self.variable] if self.is_whole else [*self.scalar_names, *(one.name for one in self.arrays)]

    @property
    def is_whole(self) -> bool:
        return bool(self.variable) and not (self.scalar_names or self.arrays or self.tables)


def scalars(
    variable: str, kind: str, names: Sequence[str], section: str = "", labels: Sequence[str] | None = None
) -> Output:
    """A real or a vector with a name for each element. Coefficients are labelled without their class."""
    rows = dict(zip(names, labels or _labels(names, section), strict=True)) if section else {}
    return Output(
        variable if names else "", kind, tuple(names), range(len(names)), section=section, rows=rows
    )


def array(
    variable: str, kind: str, name: str, shape: Sequence[int], section: str = "", labels: Labels = ()
) -> Output:
    """A whole variable, reported as `name[1]` and so on."""
    whole = ReportedArray(name, np.arange(np.prod(shape, dtype=int)).reshape(shape), labels)
    rows = dict(zip(whole.names, _labels(whole.names, section), strict=True)) if section else {}
    return Output(variable, kind, arrays=(whole,), section=section, rows=rows)


def _labels(names: Sequence[str], section: str) -> Sequence[str]:
    return [name.partition("_")[2] for name in names] if section == COEFFICIENTS else names


def correlations(
    variable: str,
    kind: str,
    stem: str,
    labels: Sequence[str],
    section: str,
    group: tuple[str, int] | None = None,
) -> Output:
    """The upper triangle of a correlation matrix, as `stem__first__second`."""
    pairs = [(first, second) for second in range(len(labels)) for first in range(second)]
    rows = {f"{stem}__{labels[i]}__{labels[j]}": f"{kind}({labels[i]},{labels[j]})" for i, j in pairs}
    positions = [first * len(labels) + second for first, second in pairs]
    whole = Output(variable if rows else "", kind, tuple(rows), positions, is_correlation=True)
    return replace(whole, section=section, rows=rows, group=group)


def in_order(outputs: Iterable[Output]) -> tuple[Output, ...]:
    def rank(output: Output) -> int:
        return _KIND_ORDER.index(output.kind if output.kind in _KIND_ORDER else "dpar")

    return tuple(sorted((output for output in outputs if output.variable), key=rank))


@dataclass(frozen=True, slots=True)
class Section:
    """One table of a summary. `rows` maps a reported name, such as `b_x` or `simo_mox1[2]`, to its label."""

    title: str
    rows: dict[str, str]
    group: str | None = None
    level_count: int | None = None


@dataclass(frozen=True, slots=True)
class Outline:
    """What a printed summary says apart from its numbers."""

    family: str
    links: dict[str, str]
    formulas: tuple[str, ...]
    nobs: int
    sections: tuple[Section, ...]
    reference_levels: dict[str, str]


def sections_of(outputs: Iterable[Output]) -> tuple[Section, ...]:
    merged: dict[object, Section] = {}
    for output in outputs:
        if output.rows:
            empty = Section(output.section, {}, *(output.group or ()))
            merged.setdefault((output.section, output.group), empty).rows.update(output.rows)
    rank = {title: place for place, title in enumerate(_SECTION_ORDER)}
    return tuple(sorted(merged.values(), key=lambda section: rank.get(section.title, len(rank))))


@dataclass(frozen=True, slots=True)
class GroupSummary:
    """The reported names that describe one grouping factor.

    `effects` maps each coefficient, labelled as in `FormulaModel.coefficients`, to the reported table
    and the column that hold it. `sds` and `correlations` use the same labels, which under `by` end in
    `:` and the level.
    """

    name: str
    levels: tuple[str, ...]
    effects: dict[str, tuple[str, str]]
    sds: dict[str, str]
    correlations: dict[tuple[str, str], str]


def reported_variables(outputs: Sequence[Output], stan_draws: Arrays) -> tuple[Arrays, dict[str, Labels]]:
    """Both sides are `(chains, draws, *dims)`."""
    pieces = defaultdict(list)
    labels: dict[str, Labels] = {}
    for output in outputs:
        draws = stan_draws[output.variable]
        if output.is_whole:
            pieces[output.variable].append(draws)
        for name, position in _scalars(output):
            pieces[name].append(_elements(draws, position))
        for array in output.arrays:
            pieces[array.name].append(_elements(draws, array.positions))
            if array.labels:
                labels[array.name] = array.labels
        for table, columns in _tables(output):
            pieces[table.name].append(draws.reshape(*draws.shape[:2], len(table.levels), -1)[..., columns])
            _, earlier_coefficients = labels.get(table.name, ((), ()))
            labels[table.name] = (table.levels, earlier_coefficients + table.coefficients)
    return {name: _side_by_side(parts) for name, parts in pieces.items()}, labels


def _elements(draws: NDArray[Any], positions: int | NDArray[np.intp]) -> NDArray[Any]:
    """A matrix lies by columns, so to flatten it would copy it."""
    dims = draws.shape[2:] or (1,)
    index: tuple[Any, ...] = (..., *np.unravel_index(positions, dims))
    return np.asanyarray(draws.reshape(*draws.shape[:2], *dims)[index])


def _side_by_side(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The effects of consecutive terms mostly follow each other in the draws, and then need no copy."""
    first = parts[0]
    if len(parts) == 1:
        return first
    widths = [part.shape[-1] for part in parts]
    strides = (*first.strides[:-1], first.shape[-2] * first.strides[-2])
    follow = (
        part.base is first.base
        and part.ctypes.data == first.ctypes.data + start * strides[-1]
        and part.strides[: None if width > 1 else -1] == strides[: None if width > 1 else -1]
        for part, start, width in zip(parts, itertools.accumulate([0, *widths]), widths, strict=False)
    )
    if first.base is None or not all(follow):
        return np.concatenate(parts, -1)
    return np.lib.stride_tricks.as_strided(first, (*first.shape[:-1], sum(widths)), strides, subok=True)


def stan_variables(outputs: Sequence[Output], dims: Dims, reported: Arrays) -> Arrays:
    """Both sides are `(draws, *dims)`."""
    draw_count = len(next(iter(reported.values())))
    columns_used: Counter[str] = Counter()
    restored: dict[str, NDArray[np.float64]] = {}
    for output in outputs:
        if output.is_whole:
            restored[output.variable] = reported[output.variable]
            continue
        if output.variable not in restored:
            restored[output.variable] = np.full((draw_count, *dims[output.variable]), np.nan)
        flat = restored[output.variable].reshape(draw_count, math.prod(dims[output.variable]))
        for array in output.arrays:
            flat[:, array.positions] = reported[array.name]
        for name, position in _scalars(output):
            flat[:, position] = reported[name]
        if output.is_correlation:
            above = np.triu(restored[output.variable], k=1)
            restored[output.variable][:] = above + above.swapaxes(-1, -2) + np.eye(above.shape[-1])
        for table, columns in _tables(output):
            start = columns_used[table.name]
            columns_used[table.name] += len(table.coefficients)
            flat.reshape(draw_count, len(table.levels), -1)[..., columns] = reported[table.name][
                ..., start : columns_used[table.name]
            ]
    return restored


def _scalars(output: Output) -> Iterator[tuple[str, int]]:
    return ((name, output.positions[place]) for place, name in enumerate(output.scalar_names))


def _tables(output: Output) -> Iterator[tuple[EffectTable, slice]]:
    start = 0
    for table in output.tables:
        yield table, slice(start, start + len(table.coefficients))
        start += len(table.coefficients)

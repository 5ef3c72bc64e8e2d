"""brms's names for the variables of a generated program, and the layout of a summary."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stannite.formula.spec import GroupBlock, ModelSpec, Predictor


@dataclass(frozen=True, slots=True)
class EffectTable:
    """Group effects, reported as `name[level,coefficient]`."""

    name: str
    levels: tuple[str, ...]
    coefficients: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Output:
    """Scalars of one Stan variable: `names[i]` is its element `positions[i]`, counted in C order.

    A variable of group effects has a row for each level, and holds `tables` side by side.
    """

    variable: str
    scalar_names: tuple[str, ...]
    positions: NDArray[np.intp]
    tables: tuple[EffectTable, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Spelled on demand, since there may be a million group effects."""
        return self.scalar_names + tuple(
            f"{table.name}[{level},{coefficient}]"
            for table in self.tables
            for coefficient in table.coefficients
            for level in table.levels
        )


@dataclass(frozen=True, slots=True)
class Section:
    """One table of a summary. `rows` maps a reported name to its label, as `b_x` to `x`."""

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


def list_outputs(spec: ModelSpec) -> tuple[Output, ...]:
    centered = [predictor for predictor in spec.predictors if predictor.design.intercept]
    outputs = [
        *(_scalar(f"b{predictor.suffix}_Intercept") for predictor in centered),
        *(_vector(f"b{predictor.suffix}", _slope_names(predictor)) for predictor in spec.predictors),
        *(_vector(f"sd_{block.number}", tuple(_sd_rows(block))) for block in spec.blocks),
        *(_correlations(block) for block in spec.blocks),
        *(_scalar(dpar.name) for dpar in spec.constant_dpars),
        *(_scalar(f"Intercept{predictor.suffix}") for predictor in centered),
        *(_group_effects(block) for block in spec.blocks),
        _scalar("lprior"),
    ]
    return tuple(output for output in outputs if len(output.positions))


def outline_of(spec: ModelSpec, nobs: int) -> Outline:
    predicted = {predictor.dpar: predictor.link.name for predictor in spec.predictors}
    return Outline(
        family=spec.family.name,
        links=predicted | {dpar.name: "identity" for dpar in spec.constant_dpars},
        formulas=spec.formula.parts,
        nobs=nobs,
        sections=tuple(section for section in _sections(spec) if section.rows),
        reference_levels={
            variable: level for design in spec.designs for variable, level in design.reference_levels.items()
        },
    )


def _sections(spec: ModelSpec) -> Iterator[Section]:
    for grouping in spec.groupings:
        blocks = [block for block in spec.blocks if block.grouping is grouping]
        rows = {name: label for block in blocks for name, label in _sd_rows(block).items()}
        rows |= {name: label for block in blocks for name, label in _correlation_rows(block).items()}
        yield Section("Multilevel Hyperparameters", rows, grouping.name, len(grouping.levels))
    names = [f"b{predictor.suffix}_Intercept" for predictor in spec.predictors if predictor.design.intercept]
    names += [name for predictor in spec.predictors for name in _slope_names(predictor)]
    yield Section("Regression Coefficients", {name: name.removeprefix("b_") for name in names})
    yield Section("Further Distributional Parameters", {dpar.name: dpar.name for dpar in spec.constant_dpars})


def _scalar(name: str) -> Output:
    return _vector(name, (name,))


def _vector(variable: str, names: tuple[str, ...]) -> Output:
    return Output(variable, names, np.arange(len(names)))


def _slope_names(predictor: Predictor) -> tuple[str, ...]:
    return tuple(f"b{predictor.suffix}_{name}" for name in predictor.design.column_names)


def _sd_rows(block: GroupBlock) -> dict[str, str]:
    return {f"sd_{block.grouping.name}__{name}": f"sd({name})" for name in block.coefficient_labels}


def _pairs(block: GroupBlock) -> list[tuple[int, int]]:
    return [(first, second) for second in range(block.size) for first in range(second) if block.correlated]


def _correlation_rows(block: GroupBlock) -> dict[str, str]:
    labels = block.coefficient_labels
    pairs = [(labels[first], labels[second]) for first, second in _pairs(block)]
    return {
        f"cor_{block.grouping.name}__{first}__{second}": f"cor({first},{second})" for first, second in pairs
    }


def _correlations(block: GroupBlock) -> Output:
    positions = np.array([first * block.size + second for first, second in _pairs(block)], dtype=np.intp)
    return Output(f"cor_{block.number}", tuple(_correlation_rows(block)), positions)


def _group_effects(block: GroupBlock) -> Output:
    levels = _level_labels(block.grouping.levels)
    stem = f"r_{block.grouping.name}"
    tables = tuple(
        EffectTable(f"{stem}_{part.suffix}" if part.suffix else stem, levels, part.design.coefficient_names)
        for part in block.parts
    )
    positions = np.arange(len(levels) * block.size).reshape(len(levels), block.size).T.ravel()
    return Output(f"r_{block.number}", (), positions, tables)


def _level_labels(levels: tuple[str, ...]) -> tuple[str, ...]:
    """brms writes white space as a dot; we do too, unless two levels would then share a name."""
    white_space = re.compile(r"[ \t\r\n]")
    if not white_space.search("".join(levels)):
        return levels
    dotted = tuple(white_space.sub(".", level) for level in levels)
    return dotted if len(set(dotted)) == len(levels) else levels

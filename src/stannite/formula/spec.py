"""The frozen description of a model: its formula and family, and what the training data taught."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Final

from stannite.errors import DataError, FormulaError, Label
from stannite.formula.design import Design, Encoding, plan_design
from stannite.formula.factors import Levels, collation_key
from stannite.formula.families import Dpar, Family, Link, family
from stannite.formula.formulas import Formula, ParsedFormula, parse_formula
from stannite.formula.groupings import Grouping
from stannite.formula.syntax import Expr
from stannite.formula.terms import GroupTerm

_FORMAT_VERSION: Final = 1


@dataclass(frozen=True, slots=True)
class Learned:
    """All that depends on the training data, keyed by column name or by an expression's text."""

    table_columns: tuple[str, ...]
    column_levels: Mapping[str, Levels]
    constants: Mapping[str, tuple[float, ...]]
    encodings: Mapping[str, Encoding]
    group_levels: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, slots=True)
class _ForDpar:
    dpar: str

    @property
    def suffix(self) -> str:
        """As in `b_sigma`; the names for the mean are bare."""
        return "" if self.dpar == "mu" else f"_{self.dpar}"


@dataclass(frozen=True, slots=True)
class Predictor(_ForDpar):
    """The population-level part of the linear predictor of one distributional parameter."""

    link: Link
    design: Design
    offsets: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class GroupEffects(_ForDpar):
    """The coefficients of one group term, which follow `start` others in their block."""

    design: Design
    start: int


@dataclass(frozen=True, slots=True)
class GroupBlock:
    """Group effects with one joint prior: those of one term, or of terms that share an id."""

    number: int
    grouping: Grouping
    correlated: bool
    parts: tuple[GroupEffects, ...]

    @property
    def coefficient_labels(self) -> list[str]:
        return [
            name if part.dpar == "mu" else f"{part.dpar}_{name}"
            for part in self.parts
            for name in part.design.coefficient_names
        ]

    @property
    def size(self) -> int:
        return sum(len(part.design.coefficient_names) for part in self.parts)

    @property
    def stan_type(self) -> str:
        count = self.grouping.count_name
        return f"vector[{count}]" if self.size == 1 else f"matrix[{count}, {self.size}]"

    def data_name(self, part: GroupEffects) -> str:
        stem = "level" if part.design.is_indicator else "Z"
        return f"{stem}_{self.number}" + (f"_{self.parts.index(part) + 1}" if len(self.parts) > 1 else "")


@dataclass(frozen=True, slots=True, eq=False)
class ModelSpec:
    formula: Formula
    family: Family
    learned: Learned
    response: Expr
    additions: Mapping[str, Expr]
    predictors: tuple[Predictor, ...]
    constant_dpars: tuple[Dpar, ...]
    groupings: tuple[Grouping, ...]
    blocks: tuple[GroupBlock, ...]

    @property
    def quantities(self) -> list[str]:
        """The Stan variables, besides the response, that a family's templates may name."""
        predicted = (predictor.dpar for predictor in self.predictors)
        return [*predicted, *(dpar.name for dpar in self.constant_dpars), *self.additions]

    def group_effects(self, predictor: Predictor) -> list[tuple[GroupBlock, GroupEffects]]:
        return [(block, part) for block in self.blocks for part in block.parts if part.dpar == predictor.dpar]

    @property
    def designs(self) -> Iterator[Design]:
        for predictor in self.predictors:
            yield predictor.design
            yield from (part.design for _, part in self.group_effects(predictor))

    @property
    def predictor_expressions(self) -> list[Expr]:
        offsets = (offset for predictor in self.predictors for offset in predictor.offsets)
        return [*(variable for design in self.designs for variable in design.variables), *offsets]

    @property
    def grouping_columns(self) -> list[str]:
        return [name for grouping in self.groupings for name in grouping.columns]

    def restricted_to(self, template: str) -> "ModelSpec":
        """Only what one of the family's templates needs, so that new data may lack the rest."""
        needed = {name for name in self.quantities if f"{{{name}}}" in template}
        blocks = tuple(block for block in self.blocks if any(part.dpar in needed for part in block.parts))
        return replace(
            self,
            additions={name: expr for name, expr in self.additions.items() if name in needed},
            predictors=tuple(predictor for predictor in self.predictors if predictor.dpar in needed),
            constant_dpars=tuple(dpar for dpar in self.constant_dpars if dpar.name in needed),
            groupings=tuple(dict.fromkeys(block.grouping for block in blocks)),
            blocks=blocks,
        )

    def to_json(self) -> str:
        return json.dumps(
            {
                "version": _FORMAT_VERSION,
                "formula": self.formula.parts,
                "family": self.family.name,
                "links": {
                    f"link_{dpar}": self.family.link_of(dpar).name for dpar in self.family.allowed_links
                },
                "learned": asdict(self.learned),
            }
        )

    @staticmethod
    def from_json(text: str) -> "ModelSpec":
        saved = json.loads(text)
        if saved["version"] != _FORMAT_VERSION:
            raise DataError(
                f"This model was saved in format {saved['version']}, which this version cannot read."
            )
        lessons = saved["learned"]
        learned = Learned(
            table_columns=tuple(lessons["table_columns"]),
            column_levels={name: _levels(value) for name, value in lessons["column_levels"].items()},
            constants={name: tuple(value) for name, value in lessons["constants"].items()},
            encodings={
                name: value if isinstance(value, int) else _levels(value)
                for name, value in lessons["encodings"].items()
            },
            group_levels={name: tuple(value) for name, value in lessons["group_levels"].items()},
        )
        formula, record = Formula(tuple(saved["formula"])), family(saved["family"], **saved["links"])
        return assemble(formula, parse_formula(formula, record, learned.table_columns), record, learned)


def _levels(saved: dict) -> Levels:
    return Levels(tuple(saved["labels"]), saved["ordered"])


def assemble(formula: Formula, parsed: ParsedFormula, family: Family, learned: Learned) -> ModelSpec:
    predictors = tuple(
        Predictor(dpar, family.link_of(dpar), plan_design(side.population, learned.encodings), side.offsets)
        for dpar, side in parsed.right_sides.items()
    )
    _refuse_shared_names(predictors)
    terms = [(dpar, term) for dpar, side in parsed.right_sides.items() for term in side.groups]
    terms.sort(key=lambda pair: collation_key(":".join(pair[1].columns)))
    groupings = {
        columns: Grouping(number, columns, learned.group_levels[":".join(columns)])
        for number, columns in enumerate(dict.fromkeys(term.columns for _, term in terms), start=1)
    }
    return ModelSpec(
        formula=formula,
        family=family,
        learned=learned,
        response=parsed.response,
        additions=parsed.additions,
        predictors=predictors,
        constant_dpars=tuple(dpar for dpar in family.auxiliary if dpar.name not in parsed.right_sides),
        groupings=tuple(groupings.values()),
        blocks=_blocks(terms, groupings, learned.encodings),
    )


def _refuse_shared_names(predictors: tuple[Predictor, ...]) -> None:
    owner_of: dict[str, str] = {}
    for predictor in predictors:
        for coefficient in predictor.design.coefficient_names:
            name = f"b{predictor.suffix}_{coefficient}"
            if owner_of.setdefault(name, predictor.dpar) != predictor.dpar:
                message = (
                    f"The formulas for `{owner_of[name]}` and `{predictor.dpar}` both give the name `{name}`."
                )
                raise FormulaError(message, hint="Rename a column.")


def _blocks(
    terms: list[tuple[str, GroupTerm]],
    groupings: Mapping[tuple[str, ...], Grouping],
    encodings: Mapping[str, Encoding],
) -> tuple[GroupBlock, ...]:
    parts_of: dict[object, list[GroupEffects]] = {}
    first_term_of: dict[object, GroupTerm] = {}
    source_of: dict[object, GroupTerm] = {}
    for place, (dpar, term) in enumerate(terms):
        design = plan_design(term.effects, encodings)
        for name in design.coefficient_names:
            earlier = source_of.setdefault((term.columns, name if dpar == "mu" else f"{dpar}_{name}"), term)
            if earlier is not term:
                raise FormulaError(
                    f"`{name}` varies over `{':'.join(term.columns)}` twice.",
                    term.span,
                    "A group term has an intercept unless it starts with `0 +`.",
                    (Label(earlier.span, "and here"),),
                )
        key = place if term.shared_id is None else term.shared_id
        first = first_term_of.setdefault(key, term)
        if (first.columns, first.correlated) != (term.columns, term.correlated):
            message = f"The terms with the id `{term.shared_id}` must have the same grouping factor and bar."
            raise FormulaError(message, term.span, labels=(Label(first.span, "and here"),))
        parts = parts_of.setdefault(key, [])
        parts.append(GroupEffects(dpar, design, sum(len(part.design.coefficient_names) for part in parts)))
    blocks = (
        GroupBlock(number, groupings[term.columns], term.correlated, tuple(parts_of[key]))
        for number, (key, term) in enumerate(first_term_of.items(), start=1)
    )
    return tuple(replace(block, correlated=block.correlated and block.size > 1) for block in blocks)

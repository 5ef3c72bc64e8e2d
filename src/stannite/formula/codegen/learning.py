"""From a recipe and a table to the components of a model."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from stannite.formula.codegen.assembly import ModelSpec, assemble
from stannite.formula.codegen.specification import Recipe
from stannite.formula.codegen.training import TrainingTable, read_training_table, training_rows
from stannite.formula.syntax.expressions import Call, Expr, Name, column_names, show
from stannite.formula.terms.parsing import Linear, ParsedResponse, parse_responses
from stannite.formula.terms.smooths import SMOOTHS, warn_of_unused_knots
from stannite.tables.columns import Column
from stannite.tables.factors import Factor, Levels
from stannite.tables.numerals import question_text
from stannite.tables.table import open_table


def train(
    recipe: Recipe, data: object, declared: Mapping[str, Levels], lessons: Mapping[str, Any]
) -> ModelSpec:
    """Check the formulas against the table, and learn from it what `lessons` do not yet hold."""
    # A file's ids are read as text, so they must be known before it is opened.
    ids = column_names(
        name for one in parse_responses(recipe.with_families, ["."]) for name in one.reads.labels
    )
    source = open_table(data, text_columns=[*ids, *declared])
    parsed = parse_responses(recipe.with_families, source.names)
    for side in (side for response in parsed for side in response.sides):
        for name in side.terms.subtracted if isinstance(side, Linear) else ():
            source.require(name.name, name.span)
    sides = (side for response in parsed for side in response.sides)
    warn_of_unused_knots(recipe.knots, (term for side in sides for term in side.special.get(SMOOTHS, ())))
    own: dict[str, Any] = copy.deepcopy(dict(lessons)) | {"table columns": source.names}
    training = read_training_table(source, parsed, declared, own.pop("declarations", {}))
    spec = spec_on(training, recipe, own)
    _question_text(parsed, training.table.columns)
    return spec


def _question_text(parsed: Sequence[ParsedResponse], columns: Mapping[str, Column]) -> None:
    values = [expr for response in parsed for expr in _taken_as_they_are(response)]
    for name, span in column_names(values).items():
        if (
            isinstance(column := columns[name], Factor)
            and column.declaration is None
            and column.numbers is None
        ):
            question_text(name, column.levels, np.bincount(column.codes + 1)[1:], span)


def _taken_as_they_are(response: ParsedResponse) -> list[Expr]:
    """The response and the predictors that no function converts, so that their type alone decides what they mean."""
    found: list[Expr] = [one for one in [response.left.response] if isinstance(one, Name)]
    for side in response.sides:
        if isinstance(side, Linear):
            special = [expr for products in side.special.values() for product in products for expr in product]
            in_cs = (
                expr
                for call in special
                if isinstance(call, Call) and call.function == "cs"
                for expr in call.positional
            )
            by = (
                expr
                for call in special
                if isinstance(call, Call)
                for name, expr in call.named
                if name == "by"
            )
            found += (expr for expr in by if isinstance(expr, Name))
            found += [*side.bare_columns, *in_cs, *(expr for expr in special if isinstance(expr, Name))]
        else:
            found += side.covariates
    return found


def spec_on(training: TrainingTable, recipe: Recipe, lessons: dict[str, Any]) -> ModelSpec:
    parsed = parse_responses(recipe.with_families, lessons["table columns"])
    subsets: Collection[Any] = dict.fromkeys(response.left.subset for response in parsed)
    rows = {}
    for subset in subsets:
        ranges = lessons.setdefault("ranges", {}).setdefault(show(subset) if subset else "", {})
        rows[subset] = training_rows(training, subset, recipe.data2, recipe.drop_unused_levels, ranges)
    return assemble(parsed, [rows[response.left.subset] for response in parsed], training, recipe, lessons)

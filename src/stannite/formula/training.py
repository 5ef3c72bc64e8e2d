"""Learn a model's levels, centres and bases from the training table."""

from collections.abc import Sequence

from stannite.errors import FormulaError
from stannite.formula.design import learn_encoding, refuse_spoiled_numbers
from stannite.formula.evaluation import Learner
from stannite.formula.factors import Factor, Levels
from stannite.formula.families import Family, as_family
from stannite.formula.formulas import Formula, ParsedFormula, bf, grouping_columns, parse_formula
from stannite.formula.groupings import group_factor
from stannite.formula.spec import Learned, ModelSpec, assemble
from stannite.formula.standata import StanData, predictor_data, response_data
from stannite.formula.syntax import Expr, column_names, show
from stannite.formula.table import DeclaredLevels, declared_factors, open_table, read_training_rows
from stannite.formula.terms import is_reserved_intercept


def train(
    formula: str | Formula,
    data: object,
    family: str | Family | None,
    factors: DeclaredLevels | None,
    ordered: Sequence[str] | None,
) -> tuple[ModelSpec, StanData]:
    formula, family, declared = bf(formula), as_family(family), declared_factors(factors, ordered)
    source = open_table(data, text_columns=[*grouping_columns(formula), *declared])
    parsed = parse_formula(formula, family, source.names)
    for name in (name for side in parsed.right_sides.values() for name in side.subtracted):
        source.require(name.name, name.span)
    variables = _design_variables(parsed)
    offsets = [offset for side in parsed.right_sides.values() for offset in side.offsets]
    terms = [term for side in parsed.right_sides.values() for term in side.groups]
    mentions = column_names([parsed.response, *parsed.additions.values(), *variables, *offsets])
    group_mentions = {name: term.span for term in terms for name in term.columns if name not in mentions}
    table = read_training_rows(source, mentions | group_mentions, declared)

    learner = Learner(table, constants={})
    encodings = {show(expr): learn_encoding(expr, learner) for expr in variables}
    for expr in variables:
        if show(expr) not in declared:
            refuse_spoiled_numbers(expr, encodings[show(expr)])
    for expr in [parsed.response, *parsed.additions.values(), *offsets]:
        learner.variable(expr)
    groups = {
        ":".join(names): group_factor(names, table) for names in dict.fromkeys(t.columns for t in terms)
    }
    learned = Learned(
        table_columns=source.names,
        column_levels={
            name: Levels(column.levels, column.ordered)
            for name in mentions
            if isinstance(column := table.columns[name], Factor) and column.numbers is None
        },
        constants=dict(learner.constants),
        encodings=encodings,
        group_levels={name: factor.levels for name, factor in groups.items()},
    )
    spec = assemble(formula, parsed, family, learned)
    if not (spec.blocks or spec.constant_dpars or any(design.coefficient_names for design in spec.designs)):
        raise FormulaError(
            f"The model `{formula}` has no parameters.", hint="Add an intercept or a predictor."
        )

    standata = {"N": table.row_count} | response_data(spec, learner) | predictor_data(spec, learner)
    for grouping in spec.groupings:
        standata[grouping.count_name] = len(grouping.levels)
        standata[grouping.index_name] = groups[grouping.name].codes + 1
    return spec, standata


def _design_variables(parsed: ParsedFormula) -> list[Expr]:
    term_lists = [
        terms
        for side in parsed.right_sides.values()
        for terms in (side.population, *(group.effects for group in side.groups))
    ]
    variables = dict.fromkeys(expr for terms in term_lists for product in terms.products for expr in product)
    if parsed.response in variables:
        mention = next(expr for expr in variables if expr == parsed.response)
        raise FormulaError(f"The response `{show(mention)}` cannot also be a predictor.", mention.span)
    return [expr for expr in variables if not is_reserved_intercept(expr)]

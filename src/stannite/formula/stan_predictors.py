"""Stan text for linear predictors and their data, shared by the model and by prediction."""

from typing import Final

from stannite.formula.families import ADDITION_SUPPORT
from stannite.formula.spec import GroupBlock, GroupEffects, ModelSpec, Predictor
from stannite.formula.stan_text import block, commented, row_declaration
from stannite.formula.syntax import show

_LINE_WIDTH: Final = 90


def predictor_declarations(spec: ModelSpec) -> dict[str, str]:
    """The lines of the data block, other than the response's, by the name that each declares."""
    lines = {"N": commented("int<lower=1> N;", "rows")}
    for name, expr in spec.additions.items():
        lines[name] = commented(row_declaration(name, ADDITION_SUPPORT[name]), show(expr))
    for predictor in spec.predictors:
        count, matrix, offsets = (stem + predictor.suffix for stem in ("K", "X", "offsets"))
        if predictor.design.terms:
            lines[count] = f"int<lower=1> {count};"
            lines[matrix] = commented(f"matrix[N, {count}] {matrix};", f"predictors of {predictor.dpar}")
        if predictor.offsets:
            lines[offsets] = commented(f"vector[N] {offsets};", " + ".join(map(show, predictor.offsets)))
    for grouping in spec.groupings:
        count, index = grouping.count_name, grouping.index_name
        lines[count] = commented(f"int<lower=1> {count};", f"levels of {grouping.name}")
        lines[index] = f"array[N] int<lower=1, upper={count}> {index};"
    for predictor in spec.predictors:
        for effects, part in spec.group_effects(predictor):
            if part.design.terms:
                lines[effects.data_name(part)] = _slope_declaration(effects, part)
    return lines


def _slope_declaration(effects: GroupBlock, part: GroupEffects) -> str:
    width = len(part.design.column_names)
    if part.design.is_indicator:
        stan_type = f"array[N] int<lower=1, upper={width}>"
    else:
        stan_type = "vector[N]" if width == 1 else f"matrix[N, {width}]"
    terms = ", ".join(":".join(show(variable.expr) for variable in term) for term in part.design.terms)
    return commented(f"{stan_type} {effects.data_name(part)};", f"{terms}, by {effects.grouping.name}")


def linear_predictor(spec: ModelSpec, predictor: Predictor, centered: bool, apply_link: bool) -> list[str]:
    """Declare and fill the vector that is named after the predictor's parameter."""
    name, suffix, design = predictor.dpar, predictor.suffix, predictor.design
    intercept = f"Intercept{suffix}" if centered else f"b{suffix}_Intercept"
    matrix = f"Xc{suffix}" if centered and design.intercept else f"X{suffix}"
    vectors = [f"{matrix} * b{suffix}"] * bool(design.terms) + [f"offsets{suffix}"] * bool(predictor.offsets)
    if vectors:
        start = " + ".join([intercept] * design.intercept + vectors)
    else:
        start = f"rep_vector({intercept if design.intercept else 0}, N)"
    summands = [
        text for effects, part in spec.group_effects(predictor) for text in _row_effects(effects, part)
    ]
    lines = [f"vector[N] {name} = {start};", *block("for (n in 1:N)", _accumulate(f"{name}[n]", summands))]
    if apply_link and (inverse := predictor.link.inverse.format(name)) != name:
        lines.append(f"{name} = {inverse};")
    return lines


def _row_effects(effects: GroupBlock, part: GroupEffects) -> list[str]:
    def effect(column: int | str) -> str:
        return (
            f"r_{effects.number}[{effects.grouping.index_name}[n]{f', {column}' if effects.size > 1 else ''}]"
        )

    data, width = effects.data_name(part), len(part.design.column_names)
    if part.design.is_indicator:
        return [effect(f"{part.start} + {data}[n]" if part.start else f"{data}[n]")]
    values = [f"{data}[n]"] if width == 1 else [f"{data}[n, {column + 1}]" for column in range(width)]
    factors = [""] * part.design.intercept + [f" * {value}" for value in values]
    return [effect(column) + factor for column, factor in enumerate(factors, start=part.start + 1)]


def _accumulate(target: str, summands: list[str]) -> list[str]:
    if not summands:
        return []
    if len(one_line := f"{target} += {' + '.join(summands)};") <= _LINE_WIDTH:
        return [one_line]
    lines = [f"{target} += {summands[0]}", *(f"{' ' * len(target)}  + {summand}" for summand in summands[1:])]
    return [*lines[:-1], f"{lines[-1]};"]

"""`re_formula`: which group terms a prediction includes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from stannite.formula.syntax.algebra import expand_right_side
from stannite.formula.syntax.expressions import Binary, Unary, parse, show
from stannite.formula.terms.groups.effects import GroupEffects
from stannite.formula.terms.groups.parsing import GroupTerm, group_terms
from stannite.formula.terms.predictors import Predictor
from stannite.support.errors import FormulaError, Source


def with_chosen_groups(predictors: Sequence[Predictor], re_formula: object) -> Sequence[Predictor]:
    """`None` keeps all the group terms. A formula keeps those that it lists, in every predictor."""
    if re_formula is None:
        return predictors
    wanted = _listed_terms(re_formula)
    present = [term.term for one in predictors for term in one.terms if isinstance(term, GroupEffects)]
    for term in wanted:
        _require(term, [other for other in present if other.grouping.name == term.grouping.name])

    def chosen(term: GroupEffects) -> GroupEffects:
        return term.keeping([one.effects for one in wanted if one.grouping.name == term.term.grouping.name])

    return [
        replace(
            one, terms=tuple(chosen(term) if isinstance(term, GroupEffects) else term for term in one.terms)
        )
        for one in predictors
    ]


def _listed_terms(re_formula: object) -> list[GroupTerm]:
    is_missing = (isinstance(re_formula, float) and math.isnan(re_formula)) or str(re_formula) in (
        "NA",
        "<NA>",
    )
    if is_missing or re_formula is False:
        return []
    if not isinstance(re_formula, str):
        hint = 'Give None for all group terms, "NA" for none, or a formula such as "~ (1 | g)".'
        raise FormulaError(f"`re_formula` cannot be {re_formula!r}.", hint=hint)
    expr = parse(Source("re_formula", re_formula))
    if isinstance(expr, Unary | Binary) and expr.operator == "~":
        expr = expr.operand if isinstance(expr, Unary) else expr.right
    side = expand_right_side(expr, dot=())
    if side.population.products or side.offsets:
        raise FormulaError("`re_formula` lists only group terms.", expr.span, 'Write it as "~ (1 | g)".')
    return [term for bar in side.bars for term in group_terms(bar, dot=())]


def _require(term: GroupTerm, present: Sequence[GroupTerm]) -> None:
    """An intercept that the model lacks may just be implied, as in `(x | g)` for `(0 + x | g)`."""
    products = {frozenset(product) for other in present for product in other.effects.products}
    absent = [":".join(map(show, one)) for one in term.effects.products if frozenset(one) not in products]
    if not term.effects.products and not any(other.effects.intercept for other in present):
        absent = ["Intercept"]
    if absent:
        raise FormulaError(
            f"In this model, `{absent[0]}` does not vary over `{term.grouping.name}`.", term.span
        )

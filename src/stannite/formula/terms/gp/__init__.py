"""`gp`: Gaussian processes, exact unless `k` is given."""

from collections.abc import Sequence
from typing import Final

from stannite.formula.components import Reads
from stannite.formula.syntax.expressions import Expr
from stannite.formula.terms.context import Arguments, Context, SpecialKind, lone_call, refuse_twins
from stannite.formula.terms.gp.approximate import ApproximateProcess
from stannite.formula.terms.gp.exact import ExactProcess
from stannite.formula.terms.gp.process import ProcessTerm


def _arguments(product: tuple[Expr, ...]) -> Arguments:
    options = ("by", "k", "cov", "iso", "gr", "cmc", "scale", "c")
    arguments = Arguments.after_variables(lone_call(product, ["gp"]), options)
    if "c" in arguments.given and "k" not in arguments.given:
        raise arguments.error("c", "is for approximate processes, which need `k`")
    return arguments


def _reads(product: tuple[Expr, ...]) -> Reads:
    arguments = _arguments(product)
    return Reads([*arguments.variables, *arguments.exprs("by")])


def _build(products: Sequence[tuple[Expr, ...]], context: Context) -> Sequence[ProcessTerm]:
    terms = [
        (ApproximateProcess if "k" in arguments.given else ExactProcess)(arguments, number, context)
        for number, arguments in enumerate(map(_arguments, products), 1)
    ]
    refuse_twins((label, term.arguments.call) for term in terms for label in term.labels)
    return terms


PROCESSES: Final = SpecialKind(_reads, _build)

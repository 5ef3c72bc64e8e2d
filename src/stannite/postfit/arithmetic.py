"""A hypothesis as arithmetic on named draws. Nothing is passed to `eval`."""

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import numpy as np

from stannite.formula.syntax.expressions import (
    Binary,
    Dialect,
    Expr,
    Name,
    Number,
    Parentheses,
    RCall,
    Sum,
    Unary,
    parse,
    walk,
)
from stannite.formula.syntax.r_functions import ELEMENTWISE
from stannite.support.errors import FormulaError, Source, Span

# The names of draws hold colons and indexes, as in `b_x:z` and `r_g[a,x]`.
_DIALECT: Final = Dialect(r"[\w.:]*(?:\[[^\]]*\])?", {"**": "^", "=": "=="})
_RELATIONS: Final = ("==", "<", "<=", ">", ">=")
_OPERATORS: Final = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_HINT: Final = 'A hypothesis compares two sides, as in "x > 0" or "exp(a) = 2 * b".'
_SCIPY_FUNCTIONS: Final = {
    "inv_logit_scaled": "expit",
    "logit_scaled": "logit",
    "pnorm": "ndtr",
    "qnorm": "ndtri",
}


class Statement(NamedTuple):
    """The left side less the right stands in `relation` to zero."""

    text: str
    relation: str
    comparison: Binary

    @property
    def names(self) -> dict[str, Span]:
        return {node.name: node.span for node in walk(self.comparison) if isinstance(node, Name)}

    def difference(self, draws: Mapping[str, Any]) -> Any:
        return _value(self.comparison.left, draws) - _value(self.comparison.right, draws)


def parse_hypothesis(text: object) -> Statement:
    if not isinstance(text, str):
        raise FormulaError(f'A hypothesis is text such as "x > 0", not {text!r}.')
    try:
        expr = parse(Source("hypothesis", text), _DIALECT)
    except FormulaError as error:
        raise FormulaError(error.message, error.span, _HINT) from None
    if not (isinstance(expr, Binary) and expr.operator in _RELATIONS):
        raise FormulaError(
            "Expected `=`, `<` or `>` here.", Span(expr.span.source, len(text), len(text)), _HINT
        )
    if isinstance(expr.left, Binary) and expr.left.operator in _RELATIONS:
        raise FormulaError("Expected the end before this.", expr.right.span, _HINT)
    left, right = (
        re.sub(r"(`[^`]+`|\[[^\]]*\])|\s", r"\1", side.span.text) for side in (expr.left, expr.right)
    )
    relation = expr.operator[0]
    return Statement(f"({left}){f'-({right})' * (right != '0')} {relation} 0", relation, expr)


def _value(expr: Expr, draws: Mapping[str, Any]) -> Any:
    match expr:
        case Number():
            return expr.value
        case Name():
            return draws[expr.name]
        case Parentheses(inner=inner) | Unary(operator="+", operand=inner):
            return _value(inner, draws)
        case Unary(operator="-"):
            return -_value(expr.operand, draws)
        case Sum():
            total = _value(expr.first, draws)
            for sign, operand in expr.rest:
                total = _OPERATORS[sign](total, _value(operand, draws))
            return total
        case Binary() if expr.operator in _OPERATORS:
            return _OPERATORS[expr.operator](_value(expr.left, draws), _value(expr.right, draws))
        case RCall(positional=(argument,), named=()):
            return _function(expr.function, expr.span)(_value(argument, draws))
    raise FormulaError("Expected arithmetic, or a function of one argument, here.", expr.span, _HINT)


def _function(name: str, span: Span) -> Any:
    from scipy import special

    known = {**ELEMENTWISE, "log": np.log}
    known |= {own: getattr(special, theirs) for own, theirs in _SCIPY_FUNCTIONS.items()}
    if name not in known:
        raise FormulaError(f"A hypothesis has no function `{name}`.", span, f"It has {', '.join(known)}.")
    return known[name]

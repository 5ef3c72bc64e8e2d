"""The functions of a formula that are defined by others, which also gives them their slopes."""

from dataclasses import replace
from typing import Final

from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    Name,
    Parentheses,
    RCall,
    Sum,
    Unary,
    bind_arguments,
    parse,
)
from stannite.support.errors import Source

_COVARIANCE: Final = "sum((x - mean(x)) * (y - mean(y))) / (length(x) - 1)"
# The parameters, and the value.
DEFINITIONS: Final = {
    "identity": ("x", "x"),
    "unclass": ("x", "as.numeric(x)"),
    "julian": ("x", "as.Date(x)"),
    "sinpi": ("x", "sin(pi * x)"),
    "cospi": ("x", "cos(pi * x)"),
    "dnorm": ("x", "exp(-x^2 / 2) / sqrt(2 * pi)"),
    "lfactorial": ("x", "lgamma(x + 1)"),
    "choose": ("n k", "exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1))"),
    "is.finite": ("x", "abs(x) < Inf"),
    "is.element": ("el table", "el %in% table"),
    "if_else": ("condition true false", "ifelse(condition, true, false)"),
    "between": ("x left right", "x >= left & x <= right"),
    "cov": ("x y", _COVARIANCE),
    "cor": ("x y", f"{_COVARIANCE} / sd(x) / sd(y)"),
}


def expanded(call: RCall) -> Expr:
    """Errors in the definition's own parts point at the call."""
    parameters, value = DEFINITIONS[call.function]
    arguments, span = bind_arguments(call, tuple(parameters.split())), call.span

    def filled(expr: Expr) -> Expr:
        match expr:
            case Name(name=name) if name in arguments:
                given = arguments[name]
                # What is learned goes by the text of its call, which must therefore show how the parts bind.
                return Parentheses(given, given.span) if isinstance(given, Unary | Binary | Sum) else given
            case Parentheses():
                return Parentheses(filled(expr.inner), span)
            case Unary():
                return Unary(expr.operator, filled(expr.operand), span)
            case Binary():
                return Binary(expr.operator, filled(expr.left), filled(expr.right), span)
            case Sum():
                return Sum(filled(expr.first), tuple((sign, filled(one)) for sign, one in expr.rest), span)
            case RCall():
                return replace(expr, positional=tuple(map(filled, expr.positional)), span=span)
        return replace(expr, span=span)

    return filled(parse(Source("formula", value)))

"""R's arithmetic as Stan text, for non-linear formulas and the arguments of priors."""

import re
from collections.abc import Callable, Collection
from typing import Final

from stannite.formula.stan.text import stan_number
from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    Name,
    Number,
    Parentheses,
    RCall,
    Sum,
    Unary,
    bind_arguments,
    show,
)
from stannite.support.errors import FormulaError

_CONSTANTS: Final = {"TRUE": "1", "FALSE": "0", "pi": "pi()"}
_LOGIC: Final = {"&": "&&", "&&": "&&", "|": "||", "||": "||"} | {
    sign: sign for sign in ("==", "!=", "<", "<=", ">", ">=")
}
_R_FUNCTIONS: Final = {
    "plogis": "inv_logit",
    "qlogis": "logit",
    "ceiling": "ceil",
    "pmin": "fmin",
    "pmax": "fmax",
}


def stan_expression(
    expr: Expr, spell: Callable[[Name], str], integers: Collection[str] = (), rounds_to_even: bool = False
) -> str:
    """`spell` gives the text of a variable, and `integers` are those whose type may be `int`.

    Division is that of R, so `1 / 2` is a half. Other functions than R's keep their names, which Stan's
    library or the user's code must have.
    """

    def text(node: Expr) -> str:
        match node:
            case Number():
                return stan_number(node.value)
            case Name():
                return _CONSTANTS.get(node.name) or spell(node)
            case Parentheses():
                return f"({text(node.inner)})"
            case Unary(operator="-" | "+"):
                return node.operator + operand(node.operand)
            case Unary(operator="!"):
                return f"({operand(node.operand)} == 0)"
            case Sum():
                return text(node.first) + "".join(f" {sign} {text(part)}" for sign, part in node.rest)
            case Binary(operator="/") if _is_integer(node.left, integers) and _is_integer(
                node.right, integers
            ):
                return f"{text(node.left)} * 1.0 / {text(node.right)}"
            case Binary(operator="*" | "/"):
                return f"{text(node.left)} {node.operator} {text(node.right)}"
            case Binary(operator="^"):
                return f"{text(node.left)}^{operand(node.right)}"
            case Binary(operator=operator) if operator in _LOGIC:
                return f"{text(node.left)} {_LOGIC[operator]} {text(node.right)}"
            case RCall(function="I"):
                return f"({text(bind_arguments(node, ('x',))['x'])})"
            case RCall(function="round", positional=(value,), named=()) if rounds_to_even:
                # Stan's `round` takes a tie away from zero. This form serves vectors too.
                return f"(ceil(({operand(value)} - 0.5) / 2) + floor(({operand(value)} + 0.5) / 2))"
            case RCall(function="ifelse"):
                given = bind_arguments(node, ("test", "yes", "no"))
                return f"({operand(given['test'])} != 0 ? {text(given['yes'])} : {text(given['no'])})"
            case RCall(named=()) if re.fullmatch(r"[A-Za-z]\w*", node.function, re.ASCII):
                return f"{_R_FUNCTIONS.get(node.function, node.function)}({', '.join(map(text, node.positional))})"
        hint = "Write arithmetic, with Stan's functions and their arguments by position."
        raise FormulaError(f"`{show(node)}` has no counterpart in Stan.", node.span, hint)

    def operand(node: Expr) -> str:
        is_atom = isinstance(node, Number | Name | Parentheses | RCall)
        return text(node) if is_atom else f"({text(node)})"

    return text(expr)


def _is_integer(expr: Expr, integers: Collection[str]) -> bool:
    """Whether Stan might give it the type `int`."""
    match expr:
        case Number():
            return expr.value.is_integer()
        case Name():
            return expr.name in (*integers, "TRUE", "FALSE")
        case Parentheses(inner=inner) | Unary(operator="-" | "+", operand=inner):
            return _is_integer(inner, integers)
        case Sum():
            return all(_is_integer(part, integers) for part in (expr.first, *(rest for _, rest in expr.rest)))
        case Binary(operator="*"):
            return _is_integer(expr.left, integers) and _is_integer(expr.right, integers)
        case Binary(operator="/" | "^"):
            return False
        case RCall():
            return expr.function == "ifelse" or all(_is_integer(one, integers) for one in expr.positional)
    return True

"""Parses the text of a hypothesis into a function of named draws. Nothing is passed to `eval`."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple

import numpy as np

from stannite.errors import FormulaError, Source, Span

Expression = Callable[[Mapping[str, Any]], Any]

_TOKEN: Final = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<name>`[^`]+`|(?:[^\W\d]|\.)[\w.:]*(?:\[[^\]]*\])?)
      | (?P<sign>\*\*|[<>=]=|[-+*/^()<>=])
      | (?P<other>\S)""",
    re.VERBOSE,
)
_BINARY: Final[dict[str, tuple[int, Any]]] = {
    "+": (1, np.add),
    "-": (1, np.subtract),
    "*": (2, np.multiply),
    "/": (2, np.divide),
    "^": (4, np.power),
    "**": (4, np.power),
}
_UNARY_PRECEDENCE: Final = 3
_RELATIONS: Final = {"=": "=", "==": "=", "<": "<", "<=": "<", ">": ">", ">=": ">"}
_MOST_TOKENS: Final = 400  # keeps recursion within Python's limit
_NUMPY_FUNCTIONS: Final = (
    "abs",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "tanh",
)
_SCIPY_FUNCTIONS: Final = {
    "plogis": "expit",
    "inv_logit": "expit",
    "inv_logit_scaled": "expit",
    "qlogis": "logit",
    "logit": "logit",
    "logit_scaled": "logit",
    "pnorm": "ndtr",
    "qnorm": "ndtri",
}


class Statement(NamedTuple):
    """`difference` is the left side less the right, and stands in `relation` to zero."""

    text: str
    relation: str
    difference: Expression
    names: dict[str, Span]


class _Token(NamedTuple):
    kind: str
    text: str
    span: Span


def parse(text: object) -> Statement:
    if not isinstance(text, str):
        raise FormulaError(f'A hypothesis is text such as "x > 0", not {text!r}.')
    return _Parser(text).statement()


class _Parser:
    def __init__(self, text: str) -> None:
        source = Source("the hypothesis", text)
        self.tokens = [
            _Token(str(found.lastgroup), found[0], Span(source, *found.span()))
            for found in _TOKEN.finditer(text)
        ]
        if len(self.tokens) > _MOST_TOKENS:
            raise FormulaError("The hypothesis is too long.", hint="Compute it from `fit.draws()`.")
        self.tokens.append(_Token("end", "", Span(source, len(text), len(text))))
        self.at = 0
        self.names: dict[str, Span] = {}

    def statement(self) -> Statement:
        left, middle = self.expression(), self.at
        relation = _RELATIONS[self.expect(*_RELATIONS, what="`=`, `<` or `>`").text]
        right = self.expression()
        self.expect("", what="the end")
        first, second = (
            "".join(each.text for each in part) for part in (self.tokens[:middle], self.tokens[middle + 1 :])
        )
        text = f"({first}){f'-({second})' * (second != '0')} {relation} 0"
        return Statement(text, relation, lambda draws: left(draws) - right(draws), self.names)

    def expression(self, least: int = 1) -> Expression:
        left = self.operand()
        while (operator := _BINARY.get(self.tokens[self.at].text)) and operator[0] >= least:
            self.at += 1
            precedence, function = operator
            left = _applied(function, left, self.expression(min(precedence + 1, _UNARY_PRECEDENCE)))
        return left

    def operand(self) -> Expression:
        kind, text, span = self.tokens[self.at]
        if kind not in ("number", "name"):
            self.expect("+", "-", "(", what="a name or a number")
            if text != "(":
                return _applied(
                    np.negative if text == "-" else np.positive, self.expression(_UNARY_PRECEDENCE)
                )
            inner = self.expression()
            self.expect(")", what="`)`")
            return inner
        self.at += 1
        if kind == "number":
            return lambda _: float(text)
        if self.tokens[self.at].text == "(":
            return _applied(_function(text, span), self.operand())
        name = text.strip("`")
        self.names.setdefault(name, span)
        return lambda draws: draws[name]

    def expect(self, *texts: str, what: str) -> _Token:
        token = self.tokens[self.at]
        if token.text not in texts:
            hint = 'A hypothesis compares two sides, as in "x > 0" or "exp(a) = 2 * b".'
            raise FormulaError(f"Expected {what} here.", token.span, hint)
        self.at += 1
        return token


def _applied(function: Any, *operands: Expression) -> Expression:
    return lambda draws: function(*[operand(draws) for operand in operands])


def _function(name: str, span: Span) -> Any:
    if name in _NUMPY_FUNCTIONS:
        return getattr(np, name)
    if name not in _SCIPY_FUNCTIONS:
        known = ", ".join([*_NUMPY_FUNCTIONS, *_SCIPY_FUNCTIONS])
        raise FormulaError(f"A hypothesis has no function `{name}`.", span, f"It has {known}.")
    from scipy import special

    return getattr(special, _SCIPY_FUNCTIONS[name])

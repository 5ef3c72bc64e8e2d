"""The subset of R's expressions that formulas and priors use: tree, parser and printer."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from stannite.support.errors import FormulaError, Source, Span


@dataclass(frozen=True, slots=True)
class Name:
    name: str
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Number:
    value: float
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Text:
    value: str
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Unary:
    operator: str
    operand: "Expr"
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Binary:
    operator: str
    left: "Expr"
    right: "Expr"
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Sum:
    """A run of `+` and `-`, kept flat so that a thousand terms do not nest a thousand deep."""

    first: "Expr"
    rest: tuple[tuple[str, "Expr"], ...]
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Parentheses:
    inner: "Expr"
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class RCall:
    function: str
    positional: tuple["Expr", ...]
    named: tuple[tuple[str, "Expr"], ...]
    span: Span = field(compare=False, repr=False)
    package: str = ""  # with its `::`, which changes only the names of coefficients


Expr = Name | Number | Text | Unary | Binary | Sum | Parentheses | RCall

CONSTANTS: Final = {"TRUE": True, "FALSE": False, "pi": 3.141592653589793, "Inf": float("inf")}
MAX_NESTING: Final = 100

_SHORT_FLAGS: Final = {"T": "TRUE", "F": "FALSE"}
# Anywhere else, `T` or `F` may be a column.
_SWITCHES: Final = (
    "raw",
    "center",
    "scale",
    "ordered",
    "main",
    "autoscale",
    "broadcast",
    "na.rm",
    "intercept",
    "right",
    "include.lowest",
    "ordered_result",
    "drop",
    "simple",
    "labels",
    "decreasing",
    "abbreviate",
    "fixed",
    "ignore.case",
)
_NEVER_COLUMNS: Final = ("contr", "FUN", "exclude")

_BINARY_POWER: Final = {
    "~": 1,
    **dict.fromkeys(("|", "||"), 2),
    **dict.fromkeys(("&", "&&"), 3),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 5),
    **dict.fromkeys(("+", "-"), 6),
    **dict.fromkeys(("*", "/"), 7),
    **dict.fromkeys(("%in%", "%%", "%/%"), 8),
    ":": 9,
    "^": 11,
}
_UNARY_POWER: Final = {"~": 1, "!": 4, "+": 10, "-": 10}
_TOKEN: Final = r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
    | (?P<name>(?:(?:base|stats|splines|dplyr)::)?(?:[^\W\d]|\.){rest_of_name}|`[^`]+`)
    | (?P<text>"[^"\\]*"|'[^'\\]*')
    | (?P<symbol>%in%|%%|%/%|\*\*|\|\||&&|[=!<>]=|[-+*/^:~|&!<>=(),])
    | (?P<space>\s+)
    | (?P<stray>.)"""


class Dialect(NamedTuple):
    """`rest_of_name` is a pattern for what follows a name's first character. `synonyms` are for operators."""

    rest_of_name: str = r"[\w.]*"
    synonyms: Mapping[str, str] = {"**": "^"}


_FORMULA: Final = Dialect()


class _Token(NamedTuple):
    kind: str
    text: str
    span: Span


def parse(source: Source, dialect: Dialect = _FORMULA) -> Expr:
    parser = _Parser(_tokens(source, dialect))
    expr = parser.expression(0, depth=0)
    if parser.next.kind != "end":
        raise parser.unexpected("an operator or the end")
    return expr


def _tokens(source: Source, dialect: Dialect) -> Iterator[_Token]:
    for match in re.finditer(_TOKEN.format(rest_of_name=dialect.rest_of_name), source.text, re.VERBOSE):
        kind, text, span = match.lastgroup or "", match.group(), Span(source, *match.span())
        if kind == "stray" and text in "`\"'":
            raise FormulaError("This quote is not closed, is empty, or holds a backslash.", span)
        if kind == "stray":
            hint = "Put a column name with unusual characters in backticks, as in `price in $`."
            if text == "[":
                hint += ' For the mean of some rows, write `weighted.mean(x, group == "a")`.'
            raise FormulaError(f"The character {text!r} has no meaning in a {source.name}.", span, hint)
        if kind != "space":
            yield _Token(kind, dialect.synonyms.get(text, text), span)
    yield _Token("end", "", Span(source, len(source.text), len(source.text)))


def _between(first: Span, last: Span) -> Span:
    return Span(first.source, first.start, last.end)


class _Parser:
    def __init__(self, tokens: Iterable[_Token]) -> None:
        self._pending = list(tokens)[::-1]

    @property
    def next(self) -> _Token:
        return self._pending[-1]

    def unexpected(self, wanted: str) -> FormulaError:
        found = f"`{self.next.text}`" if self.next.text else "the end"
        hint = "Put a column name with spaces in backticks." if self.next.kind == "name" else None
        return FormulaError(f"Expected {wanted}, but found {found}.", self.next.span, hint)

    def expression(self, weakest: int, depth: int) -> Expr:
        """Parse operators that bind more tightly than `weakest`."""
        left = self._operand(depth)
        while (power := _BINARY_POWER.get(self.next.text, 0)) > weakest:
            depth += 1
            if self.next.text in ("+", "-"):
                left = self._sum(left, power, depth)
                continue
            operator = self._pending.pop().text
            right = self.expression(power - 1 if operator == "^" else power, depth)
            left = Binary(operator, left, right, _between(left.span, right.span))
        return left

    def _sum(self, first: Expr, power: int, depth: int) -> Sum:
        rest = []
        while self.next.text in ("+", "-"):
            rest.append((self._pending.pop().text, self.expression(power, depth)))
        return Sum(first, tuple(rest), _between(first.span, rest[-1][1].span))

    def _operand(self, depth: int) -> Expr:
        token = self.next
        if depth > MAX_NESTING:
            raise FormulaError(
                f"This is too long: expressions may nest at most {MAX_NESTING} deep.", token.span
            )
        if token.kind in ("symbol", "end") and token.text not in ("(", *_UNARY_POWER):
            raise self.unexpected("a name, a number or `(`")
        self._pending.pop()
        if token.kind == "number":
            return Number(float(token.text.removesuffix("L")), token.span)
        if token.kind == "text":
            return Text(token.text[1:-1], token.span)
        if token.kind == "name":
            return (
                self._call(token, depth) if self.next.text == "(" else Name(token.text.strip("`"), token.span)
            )
        if token.text == "(":
            inner = self.expression(0, depth + 1)
            return Parentheses(inner, _between(token.span, self._expect(")").span))
        operand = self.expression(_UNARY_POWER[token.text], depth + 1)
        return Unary(token.text, operand, _between(token.span, operand.span))

    def _call(self, function: _Token, depth: int) -> RCall:
        self._expect("(")
        positional: list[Expr] = []
        named: list[tuple[str, Expr]] = []
        while self.next.text != ")":
            if positional or named:
                self._expect(",", wanted="`,` or `)`")
            if self.next.kind == "name" and self._pending[-2].text == "=":
                keyword = self._pending.pop().text
                self._expect("=")
                value = self.expression(0, depth + 1)
                if keyword in _SWITCHES and value.span.text in _SHORT_FLAGS:
                    value = Name(_SHORT_FLAGS[value.span.text], value.span)
                named.append((keyword, _quoted(value) if keyword in _NEVER_COLUMNS else value))
            else:
                positional.append(self.expression(0, depth + 1))
        span = _between(function.span, self._expect(")").span)
        package, colons, name = function.text.rpartition("::")
        if name == "C":  # its contrasts are named as a function or a matrix is, and are no column
            positional[1:2] = map(_quoted, positional[1:2])
        return RCall(name, tuple(positional), tuple(named), span, package + colons)

    def _expect(self, symbol: str, wanted: str | None = None) -> _Token:
        if self.next.text != symbol:
            raise self.unexpected(wanted or f"`{symbol}`")
        return self._pending.pop()


def _quoted(expr: Expr) -> Expr:
    return Text(expr.name, expr.span) if isinstance(expr, Name) else expr


def show(expr: Expr) -> str:
    """The text that R would print, from which coefficient names are made."""
    match expr:
        case Name():
            return expr.span.text if _SHORT_FLAGS.get(expr.span.text) == expr.name else expr.name
        case Number():
            return _show_number(expr.value)
        case Text():
            return f'"{expr.value}"'
        case Unary():
            return expr.operator + show(expr.operand)
        case Binary():
            gap = "" if expr.operator in ("^", ":", "/") else " "
            return f"{show(expr.left)}{gap}{expr.operator}{gap}{show(expr.right)}"
        case Sum():
            return show(expr.first) + "".join(f" {sign} {show(operand)}" for sign, operand in expr.rest)
        case Parentheses():
            return f"({show(expr.inner)})"
        case RCall():
            arguments = [
                *map(show, expr.positional),
                *(f"{key} = {show(value)}" for key, value in expr.named),
            ]
            return f"{expr.package}{expr.function}({', '.join(arguments)})"


def _show_number(value: float) -> str:
    """R takes the shorter of fixed and scientific notation."""
    scientific = re.sub(r"\.?0*e", "e", f"{value:.14e}")
    fixed = f"{value:.15g}"
    return fixed if len(fixed) <= len(scientific) else scientific


def flag_value(expr: Expr) -> bool | None:
    """`None` unless it is `TRUE`, `FALSE`, `T` or `F`."""
    return {"TRUE": True, "FALSE": False}.get(_SHORT_FLAGS.get(text := show(expr), text))


def summands(expr: Expr) -> list[Expr]:
    if isinstance(expr, Sum) and all(sign == "+" for sign, _ in expr.rest):
        return [expr.first, *(operand for _, operand in expr.rest)]
    return [expr]


def _children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Unary(operand=child) | Parentheses(inner=child):
            return (child,)
        case Binary():
            return (expr.left, expr.right)
        case Sum():
            return (expr.first, *(operand for _, operand in expr.rest))
        case RCall():
            return (*expr.positional, *(value for _, value in expr.named))
    return ()


def walk(expr: Expr) -> Iterator[Expr]:
    yield expr
    for child in _children(expr):
        yield from walk(child)


def checked_for_gaps(expr: Expr) -> Name | None:
    """The column whose missing values a call gives a meaning."""
    match expr:
        case RCall(function="is.na" | "addNA", positional=(Name() as name,)):
            return name
        case RCall(
            function="ifelse" | "if_else",
            positional=(RCall(function="is.na") as test, *_)
            | (Unary(operator="!", operand=RCall(function="is.na") as test), *_),
        ):
            return checked_for_gaps(test)
    return None


def required_names(exprs: Iterable[Expr]) -> dict[str, Span]:
    """The columns in which the expressions cannot take a missing value."""
    names: dict[str, Span] = {}
    for expr in exprs:
        own = column_names([expr]) if isinstance(expr, Name) else required_names(_children(expr))
        if checked := checked_for_gaps(expr):
            own.pop(checked.name, None)
        names |= own
    return names


def column_names(exprs: Iterable[Expr]) -> dict[str, Span]:
    """The columns that the expressions read, each with a place that mentions it."""
    nodes = (node for expr in exprs for node in walk(expr))
    return {node.name: node.span for node in nodes if isinstance(node, Name) and node.name not in CONSTANTS}


def bind_arguments(call: RCall, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Expr]:
    """Match arguments to parameters as R does: by name first, then the rest by position."""
    parameters = (*required, *optional)
    usage = f"Here `{call.function}` takes {', '.join(f'`{name}`' for name in parameters)}."
    bound: dict[str, Expr] = {}
    for keyword, value in call.named:
        if keyword not in parameters:
            message = f"The argument `{keyword}` of `{call.function}` is not supported."
            raise FormulaError(message, value.span, usage)
        if keyword in bound:
            raise FormulaError(f"The argument `{keyword}` is given twice.", value.span)
        bound[keyword] = value
    unbound = [name for name in parameters if name not in bound]
    if len(call.positional) > len(unbound):
        raise FormulaError(f"`{call.function}` has too many arguments.", call.span, usage)
    bound |= dict(zip(unbound, call.positional, strict=False))
    if absent := [name for name in required if name not in bound]:
        raise FormulaError(f"`{call.function}` needs the argument `{absent[0]}`.", call.span, usage)
    return bound

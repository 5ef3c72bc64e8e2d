"""Statements, by recursive descent."""

from collections.abc import Callable
from typing import Final

from stannite.language import tree
from stannite.language.cursor import Cursor
from stannite.language.hints import close_name
from stannite.language.lexer import END, NAME, STRING, Token
from stannite.language.parse_declarations import (
    TYPE_WORDS,
    declarations,
    removed_arrow,
    unknown_type,
)
from stannite.language.parse_expressions import expression
from stannite.support.errors import CompileError, Span

BLOCKS: Final = (
    "functions",
    "data",
    "transformed data",
    "parameters",
    "transformed parameters",
    "model",
    "generated quantities",
)
_ASSIGNMENTS: Final = ("=", "+=", "-=", "*=", "/=", ".*=", "./=")


def closes(cursor: Cursor, opener: Token) -> bool:
    if cursor.token.kind == END or (cursor.peek().kind == "{" and cursor.token.kind in BLOCKS):
        raise CompileError("This `{` is never closed.", opener.span, "Add the missing `}`.")
    return cursor.accept("}")


def statements(cursor: Cursor) -> tuple[tree.Stmt, ...]:
    """Everything up to the `}` that matches the `{` just taken."""
    opener = cursor.previous
    found: list[tree.Stmt] = []
    while not closes(cursor, opener):
        if cursor.token.kind in TYPE_WORDS:
            found.extend(declarations(cursor))
        else:
            found.append(_statement(cursor))
    return tuple(found)


def _statement(cursor: Cursor) -> tree.Stmt:
    first = cursor.token
    if first.kind in TYPE_WORDS:
        return tree.Block(tuple(declarations(cursor)), span=cursor.span_from(first))
    if first.kind == "{" and _opens_array(cursor):
        return _expression_statement(cursor)
    cursor.descend()
    statement = _BY_FIRST_TOKEN.get(first.kind, _expression_statement)(cursor)
    cursor.ascend()
    return statement


def _opens_array(cursor: Cursor) -> bool:
    """Tells `{a, b} ~ normal(0, 1);` from a block, which holds a `;` or an empty `{}`."""
    depth = 0
    for position in range(cursor.position, len(cursor.tokens) - 1):
        kind, following = cursor.tokens[position].kind, cursor.tokens[position + 1].kind
        if kind == ";" or (kind, following) == ("{", "}"):
            return False
        depth += (kind == "{") - (kind == "}")
        if depth == 0:
            return following in ("~", "[", "^", ".^")
    return False


def _finish(cursor: Cursor, first: Token) -> Span:
    cursor.expect(";", "after the statement")
    return cursor.span_from(first)


def block(cursor: Cursor) -> tree.Stmt:
    first = cursor.advance()
    return tree.Block(statements(cursor) if first.kind == "{" else (), span=cursor.span_from(first))


def _profile(cursor: Cursor) -> tree.Stmt:
    first = cursor.advance()
    cursor.expect("(", "after `profile`")
    if not cursor.accept(STRING):
        raise cursor.unexpected("the name of the profile, in quotes")
    name = cursor.previous.text[1:-1]
    cursor.expect(")", "after the name of the profile")
    span = cursor.span_from(first)
    cursor.expect("{", "to open the profile")
    return tree.Profile(name, statements(cursor), span=span)


def _condition(cursor: Cursor) -> tuple[tree.Expr, Span]:
    first = cursor.advance()
    cursor.expect("(", f"after `{first.text}`")
    condition = expression(cursor)
    if cursor.token.kind == "=":
        raise cursor.unexpected("`)` after the condition", "Compare with `==`.")
    cursor.expect(")", "after the condition")
    return condition, cursor.span_from(first)


def _if(cursor: Cursor) -> tree.Stmt:
    # An `else if` chain is read in a loop, so that its length does not count as nesting.
    cases = []
    otherwise: tree.Stmt | None = None
    while True:
        condition, span = _condition(cursor)
        cases.append((condition, span, _statement(cursor)))
        if not cursor.accept("else"):
            break
        if cursor.token.kind != "if":
            otherwise = _statement(cursor)
            break
    for condition, span, then in reversed(cases):
        chain = otherwise = tree.If(condition, then, otherwise, span=span)
    return chain


def _while(cursor: Cursor) -> tree.Stmt:
    condition, span = _condition(cursor)
    return tree.While(condition, _statement(cursor), span=span)


def _for(cursor: Cursor) -> tree.Stmt:
    first = cursor.advance()
    cursor.expect("(", "after `for`")
    if cursor.token.kind == "int":
        raise cursor.unexpected("the loop's variable", "It takes no type: `for (n in 1:N)`.")
    variable = cursor.name("variable").text
    cursor.expect("in", "after the loop's variable")
    start = expression(cursor)
    upper = expression(cursor) if cursor.accept(":") else None
    cursor.expect(")", "after the loop's range")
    span = cursor.span_from(first)
    if upper is None:
        return tree.ForEach(variable, start, _statement(cursor), span=span)
    return tree.For(variable, start, upper, _statement(cursor), span=span)


def _jump(cursor: Cursor) -> tree.Stmt:
    first = cursor.advance()
    span = _finish(cursor, first)
    return tree.Break(span=span) if first.kind == "break" else tree.Continue(span=span)


def _return(cursor: Cursor) -> tree.Stmt:
    first = cursor.advance()
    value = None if cursor.token.kind == ";" else expression(cursor)
    return tree.Return(value, span=_finish(cursor, first))


def _message(cursor: Cursor) -> tree.Stmt:
    first = cursor.advance()
    cursor.expect("(", f"after `{first.text}`")
    items = cursor.separated(_printable, ")")
    span = _finish(cursor, first)
    if first.kind == "print":
        return tree.Print(items, span=span)
    return tree.Reject(items, span=span) if first.kind == "reject" else tree.FatalError(items, span=span)


def _printable(cursor: Cursor) -> str | tree.Expr:
    return cursor.previous.text[1:-1] if cursor.accept(STRING) else expression(cursor)


def _increment(cursor: Cursor) -> tree.Stmt:
    if cursor.token.kind == "target" and cursor.peek().kind == "(":
        return _expression_statement(cursor)
    first = cursor.advance()
    cursor.expect("+=", f"after `{first.text}`")
    node = tree.TargetIncrement if first.kind == "target" else tree.JacobianIncrement
    return node(expression(cursor), span=_finish(cursor, first))


def _expression_statement(cursor: Cursor) -> tree.Stmt:
    first, start = cursor.token, cursor.position
    if first.kind == NAME and cursor.peek().kind == NAME:
        raise unknown_type(cursor)
    left = expression(cursor)
    if cursor.token.kind in _ASSIGNMENTS:
        operator = cursor.advance().kind[:-1] or None
        return tree.Assign(left, operator, expression(cursor), span=_finish(cursor, first))
    if cursor.accept("~"):
        distribution = cursor.name("distribution").text
        cursor.expect("(", "after the name of the distribution")
        arguments = () if cursor.accept(")") else cursor.separated(expression, ")")
        truncation = _truncation(cursor) if cursor.token.text == "T" and cursor.peek().kind == "[" else None
        return tree.Tilde(left, distribution, arguments, truncation, span=_finish(cursor, first))
    if isinstance(left, tree.Call):
        return tree.CallStatement(left, span=_finish(cursor, first))
    for token in cursor.tokens[start : cursor.position]:
        if token.source.text.startswith("<-", token.start):
            raise removed_arrow(token)
    if cursor.token.kind == ";":
        raise CompileError("The value of this expression is not used.", left.span, "Assign it with `=`.")
    raise cursor.unexpected("`=` or `~` to make a statement", close_name(first.text, TYPE_WORDS))


def _truncation(cursor: Cursor) -> tree.Truncation:
    first = cursor.advance()
    cursor.advance()
    lower = None if cursor.token.kind == "," else expression(cursor)
    cursor.expect(",", "between the bounds, as in `T[0, ]`")
    upper = None if cursor.token.kind == "]" else expression(cursor)
    cursor.expect("]", "to close the truncation")
    return tree.Truncation(lower, upper, span=cursor.span_from(first))


_BY_FIRST_TOKEN: Final[dict[str, Callable[[Cursor], tree.Stmt]]] = {
    "{": block,
    ";": block,
    "profile": _profile,
    "if": _if,
    "while": _while,
    "for": _for,
    "break": _jump,
    "continue": _jump,
    "return": _return,
    "print": _message,
    "reject": _message,
    "fatal_error": _message,
    "target": _increment,
    "jacobian": _increment,
}

"""The parser's position in the tokens."""

from collections.abc import Callable
from typing import TypeVar

from stannite.language.lexer import END, NAME, RESERVED, Token
from stannite.language.limits import MAX_NESTING
from stannite.support.errors import CompileError, Span

Item = TypeVar("Item")


class Cursor:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.position = 0
        self.token = tokens[0]
        self.previous = tokens[0]
        self._nesting = 0

    def advance(self) -> Token:
        self.previous = self.token
        if self.token.kind != END:
            self.position += 1
            self.token = self.tokens[self.position]
        return self.previous

    def peek(self) -> Token:
        """The token after the current one."""
        return self.tokens[min(self.position + 1, len(self.tokens) - 1)]

    def accept(self, kind: str) -> bool:
        if self.token.kind != kind:
            return False
        self.advance()
        return True

    def expect(self, kind: str, where: str) -> Token:
        if self.token.kind == kind:
            return self.advance()
        if kind == ";":
            # The token that gives the mistake away is usually on the next line.
            raise CompileError(f"Expected `;` {where}, but found {self._found()}.", self.previous.span)
        raise self.unexpected(f"`{kind}` {where}")

    def name(self, role: str) -> Token:
        token = self.token
        if token.kind in RESERVED:
            raise CompileError(
                f"`{token.text}` is a reserved word, so it cannot name a {role}.",
                token.span,
                f"Choose another name, such as `{token.text}_`.",
            )
        if token.kind != NAME:
            raise self.unexpected(f"the name of a {role}")
        if token.text.endswith("__"):
            raise CompileError("Names that end in `__` are reserved.", token.span, "Drop one underscore.")
        return self.advance()

    def separated(self, item: Callable[["Cursor"], Item], closer: str) -> tuple[Item, ...]:
        """One or more items between commas, and then `closer`."""
        items = [item(self)]
        while self.accept(","):
            items.append(item(self))
        if not self.accept(closer):
            raise self.unexpected(f"`,` or `{closer}`")
        return tuple(items)

    def tuple_slots(self, item: Callable[["Cursor"], Item]) -> tuple[Item, ...]:
        """What follows the first slot of a tuple: `, b, c)`, or `,)` if it has no other."""
        self.expect(",", "after the first slot of a tuple")
        return () if self.accept(")") else self.separated(item, ")")

    def span_from(self, first: Token) -> Span:
        """From `first` to the last token taken."""
        last = self.previous if self.previous.source is first.source else first
        return Span(first.source, first.start, last.end)

    def descend(self) -> None:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise CompileError(
                f"The program is nested more than {MAX_NESTING} levels deep here.",
                self.token.span,
                "Move the inner part to a variable or a function.",
            )

    def ascend(self) -> None:
        self._nesting -= 1

    def unexpected(self, wanted: str, hint: str | None = None) -> CompileError:
        return CompileError(f"Expected {wanted}, but found {self._found()}.", self.token.span, hint)

    def _found(self) -> str:
        return "the end of the program" if self.token.kind == END else f"`{self.token.text}`"

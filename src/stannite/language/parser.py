"""Program blocks and functions, by recursive descent."""

from stannite.language import tree, types
from stannite.language.cursor import Cursor
from stannite.language.hints import close_name
from stannite.language.lexer import END, NAME, Token
from stannite.language.limits import MAX_FUNCTIONS
from stannite.language.parse_declarations import (
    TYPE_WORDS,
    declarations,
    unsized_type,
)
from stannite.language.parse_statements import BLOCKS, block, closes, statements
from stannite.support.errors import CompileError


def parse(tokens: list[Token]) -> tree.Program:
    cursor = Cursor(tokens)
    program = tree.Program(
        functions=_functions(cursor) if _opens(cursor, "functions") else (),
        data=_only_declarations(cursor, "data"),
        transformed_data=_statement_block(cursor, "transformed data"),
        parameters=_only_declarations(cursor, "parameters"),
        transformed_parameters=_statement_block(cursor, "transformed parameters"),
        model=_statement_block(cursor, "model"),
        generated_quantities=_statement_block(cursor, "generated quantities"),
    )
    if cursor.token.kind != END:
        raise _misplaced_block(cursor)
    return program


def _block_title(cursor: Cursor) -> str:
    word = cursor.token.text
    return f"{word} {cursor.peek().text}" if word in ("transformed", "generated") else word


def _opens(cursor: Cursor, title: str) -> bool:
    if _block_title(cursor) != title:
        return False
    for _ in title.split():
        cursor.advance()
    cursor.expect("{", f"after `{title}`")
    return True


def _misplaced_block(cursor: Cursor) -> CompileError:
    title = _block_title(cursor)
    order = f"Each block appears at most once, in this order: {', '.join(BLOCKS)}."
    if title in BLOCKS:
        return CompileError(f"The `{title}` block is repeated or out of order.", cursor.token.span, order)
    if title == "}":
        return CompileError("This `}` closes nothing.", cursor.token.span)
    return cursor.unexpected("a program block", close_name(title, BLOCKS) or order)


def _statement_block(cursor: Cursor, title: str) -> tuple[tree.Stmt, ...]:
    return statements(cursor) if _opens(cursor, title) else ()


def _only_declarations(cursor: Cursor, title: str) -> tuple[tree.Declaration, ...]:
    if not _opens(cursor, title):
        return ()
    opener = cursor.previous
    hint = f"Compute values in `transformed {title}`."
    found: list[tree.Declaration] = []
    while not closes(cursor, opener):
        if cursor.accept(";"):
            continue
        if cursor.token.kind not in TYPE_WORDS and cursor.peek().kind not in (NAME, "<", "["):
            raise cursor.unexpected(f"a declaration in the `{title}` block", hint)
        found.extend(declarations(cursor))
    for declaration in found:
        if declaration.initial is not None:
            message = f"A variable of the `{title}` block cannot be given a value in the program."
            raise CompileError(message, declaration.initial.span, hint)
    return tuple(found)


def _functions(cursor: Cursor) -> tuple[tree.Function, ...]:
    opener = cursor.previous
    found: list[tree.Function] = []
    while not closes(cursor, opener):
        result = types.VOID if cursor.accept("void") else unsized_type(cursor)
        name = cursor.name("function")
        if len(found) == MAX_FUNCTIONS:
            raise CompileError(f"A program can have at most {MAX_FUNCTIONS:,} functions.", name.span)
        cursor.expect("(", "after the name of the function")
        parameters = () if cursor.accept(")") else cursor.separated(_parameter, ")")
        if cursor.token.kind not in ("{", ";"):
            raise cursor.unexpected("`{` to open the body of the function")
        body = None if cursor.accept(";") else block(cursor)
        found.append(tree.Function(name.text, parameters, result, body, span=name.span))
    return tuple(found)


def _parameter(cursor: Cursor) -> tree.Parameter:
    data_only = cursor.accept("data")
    type_ = unsized_type(cursor)
    name = cursor.name("variable")
    return tree.Parameter(name.text, type_, data_only, span=name.span)

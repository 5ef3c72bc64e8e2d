"""Declarations with their sized types, and the unsized types of functions."""

from typing import Final, NamedTuple

from stannite.language import tree, types
from stannite.language.hints import close_name
from stannite.language.lexer import Cursor, Token
from stannite.language.limits import MAX_ARRAY_DIMS
from stannite.language.parse_expressions import arithmetic, expression
from stannite.language.tree import ConstraintKind
from stannite.language.types import Primitive, Type
from stannite.support.errors import CompileError, Span


class _Structure(NamedTuple):
    type: Primitive
    size_counts: tuple[int, ...]


_PLAIN: Final = {item.value: item for item in (*types.SCALARS, *types.VECTORS, *types.MATRICES)}
_STRUCTURED: Final = {
    "simplex": _Structure(types.VECTOR, (1,)),
    "unit_vector": _Structure(types.VECTOR, (1,)),
    "sum_to_zero_vector": _Structure(types.VECTOR, (1,)),
    "ordered": _Structure(types.VECTOR, (1,)),
    "positive_ordered": _Structure(types.VECTOR, (1,)),
    "sum_to_zero_matrix": _Structure(types.MATRIX, (2,)),
    "cholesky_factor_corr": _Structure(types.MATRIX, (1,)),
    "cholesky_factor_cov": _Structure(types.MATRIX, (1, 2)),
    "corr_matrix": _Structure(types.MATRIX, (1,)),
    "cov_matrix": _Structure(types.MATRIX, (1,)),
    "row_stochastic_matrix": _Structure(types.MATRIX, (2,)),
    "column_stochastic_matrix": _Structure(types.MATRIX, (2,)),
}
_PARTNER: Final = {"lower": "upper", "upper": "lower", "offset": "multiplier", "multiplier": "offset"}
_FOREIGN_TYPES: Final = {"double": "real", "float": "real", "bool": "int", "integer": "int", "long": "int"}

TYPE_WORDS: Final = frozenset((*_PLAIN, *_STRUCTURED, "array", "tuple"))


def declarations(cursor: Cursor) -> list[tree.Declaration]:
    """`real a, b = 1;` gives one declaration for each name."""
    first = cursor.token
    sized = _sized_type(cursor)
    type_span = cursor.span_from(first)
    found = []
    while True:
        name = cursor.name("variable")
        if cursor.token.kind == "[":
            raise _sizes_after_name(cursor, type_span, name)
        initial = expression(cursor) if cursor.accept("=") else None
        found.append(tree.Declaration(name.text, without_sizes(sized), sized, initial, span=name.span))
        if not cursor.accept(","):
            break
    if cursor.token.kind == "<" and cursor.peek().kind == "-":
        raise removed_arrow(cursor.token)
    cursor.expect(";", "after the declaration")
    return found


def without_sizes(sized: tree.SizedType) -> Type:
    if isinstance(sized, tree.SizedArray):
        return types.array_of(without_sizes(sized.element), len(sized.sizes))
    if isinstance(sized, tree.SizedTuple):
        return types.TupleType(tuple(without_sizes(element) for element in sized.elements))
    return sized.type


def removed_arrow(less_than: Token) -> CompileError:
    span = Span(less_than.source, less_than.start, less_than.end + 1)
    return CompileError("Assignment with `<-` was removed from Stan.", span, "Write `=` in its place.")


def unknown_type(cursor: Cursor) -> CompileError:
    word = cursor.token.text
    hint = f"Write `{_FOREIGN_TYPES[word]}`." if word in _FOREIGN_TYPES else close_name(word, TYPE_WORDS)
    return cursor.unexpected("a type", hint)


def _sizes_after_name(cursor: Cursor, type_span: Span, name: Token) -> CompileError:
    bracket = cursor.advance()
    cursor.separated(expression, "]")
    span = cursor.span_from(bracket)
    return CompileError(
        "Array sizes after the name were removed from Stan.",
        span,
        f"Write `array{span.text} {type_span.text} {name.text}`.",
    )


def _sized_type(cursor: Cursor) -> tree.SizedType:
    if not cursor.accept("array"):
        return _sized_element(cursor)
    bracket = cursor.expect("[", "and the sizes of the array")
    sizes = cursor.separated(expression, "]")
    _limit_dims(len(sizes), cursor.span_from(bracket))
    if cursor.token.kind == "array":
        raise cursor.unexpected("the type of the elements", "List all sizes at once: `array[M, N] real`.")
    return tree.SizedArray(sizes, _sized_element(cursor))


def _sized_element(cursor: Cursor) -> tree.SizedPrimitive | tree.SizedTuple:
    word = cursor.token.kind
    if cursor.accept("tuple"):
        cursor.descend()
        cursor.expect("(", "after `tuple`")
        elements = (_sized_type(cursor), *cursor.tuple_slots(_sized_type))
        cursor.ascend()
        return tree.SizedTuple(elements)
    if word in _PLAIN:
        cursor.advance()
        primitive = _PLAIN[word]
        constraint = _constraint(cursor)
        count = types.rank(primitive)
        sizes = _sizes(cursor, word, (count,)) if count else ()
        if not count and cursor.token.kind == "[":
            raise CompileError(f"`{word}` takes no size.", cursor.token.span, f"Write `array[N] {word}`.")
        if cursor.token.kind == "<":
            hint = f"Put the constraint before the sizes: `{word}<lower=0>[...]`." if count else None
            raise cursor.unexpected("the name of a variable", hint)
        return tree.SizedPrimitive(primitive, sizes, constraint)
    if word in _STRUCTURED:
        cursor.advance()
        structure = _STRUCTURED[word]
        sizes = _sizes(cursor, word, structure.size_counts)
        if len(sizes) < types.rank(structure.type):
            sizes *= 2
        return tree.SizedPrimitive(structure.type, sizes, tree.Constraint(ConstraintKind(word)))
    raise unknown_type(cursor)


def _sizes(cursor: Cursor, word: str, counts: tuple[int, ...]) -> tuple[tree.Expr, ...]:
    bracket = cursor.expect("[", f"and the size of the `{word}`")
    sizes = cursor.separated(expression, "]")
    if len(sizes) not in counts:
        wanted = " or ".join(map(str, counts)) + (" size" if counts == (1,) else " sizes")
        raise CompileError(f"`{word}` takes {wanted}, not {len(sizes)}.", cursor.span_from(bracket))
    return sizes


def _constraint(cursor: Cursor) -> tree.Constraint:
    if not cursor.accept("<"):
        return tree.Constraint()
    key = cursor.token.kind
    if key not in _PARTNER:
        raise cursor.unexpected(
            "`lower`, `upper`, `offset` or `multiplier`", close_name(cursor.token.text, _PARTNER)
        )
    settings = {key: _setting(cursor, key)}
    if cursor.accept(","):
        settings[_PARTNER[key]] = _setting(cursor, _PARTNER[key])
    cursor.expect(">", "to close the constraint")
    return tree.Constraint(
        ConstraintKind.BOUNDS if key in ("lower", "upper") else ConstraintKind.AFFINE, **settings
    )


def _setting(cursor: Cursor, key: str) -> tree.Expr:
    cursor.expect(key, f"as the only partner of `{_PARTNER[key]}`")
    cursor.expect("=", f"after `{key}`")
    return arithmetic(cursor)


def unsized_type(cursor: Cursor) -> Type:
    dims = _unsized_dims(cursor) if cursor.accept("array") else 0
    word = cursor.token.kind
    element: Type
    if cursor.accept("tuple"):
        cursor.descend()
        cursor.expect("(", "after `tuple`")
        element = types.TupleType((unsized_type(cursor), *cursor.tuple_slots(unsized_type)))
        cursor.ascend()
    elif word in _PLAIN:
        element = _PLAIN[cursor.advance().kind]
    elif word in _STRUCTURED:
        hint = f"Functions take and return unconstrained types: write `{_STRUCTURED[word].type}`."
        raise cursor.unexpected("a plain type", hint)
    else:
        raise unknown_type(cursor)
    bracket = cursor.token
    if bracket.kind == "[" and cursor.peek().kind in (",", "]"):
        spelling = types.array_of(element, dims + _unsized_dims(cursor))
        message = "Array brackets after the type were removed from Stan."
        raise CompileError(message, cursor.span_from(bracket), f"Write `{spelling}`.")
    if bracket.kind in ("[", "<"):
        message = "The types in a function's signature have no sizes or constraints."
        raise CompileError(message, bracket.span, f"Write just `{element}`.")
    return types.array_of(element, dims)


def _unsized_dims(cursor: Cursor) -> int:
    bracket = cursor.expect("[", "after `array`")
    dims = 1
    while cursor.accept(","):
        dims += 1
    if not cursor.accept("]"):
        raise cursor.unexpected(
            "`,` or `]`", "Arrays in a function's signature have no sizes: `array[] real`."
        )
    _limit_dims(dims, cursor.span_from(bracket))
    return dims


def _limit_dims(dims: int, span: Span) -> None:
    if dims > MAX_ARRAY_DIMS:
        raise CompileError(f"An array can have at most {MAX_ARRAY_DIMS} dimensions.", span)

"""The kinds of rule from which the signatures of built-in functions follow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Final, NamedTuple, TypeAlias

from stannite.language import types
from stannite.language.types import COMPLEX, INT, REAL, ArrayType, Primitive, TupleType, Type

Arguments: TypeAlias = tuple[Type, ...]


class Match(NamedTuple):
    result: Type
    promotions: int = 0


@dataclass(frozen=True, slots=True)
class Rule:
    """A family of signatures; `usage` describes it in an error message."""

    usage: str
    match: Callable[[Arguments], Match | None]


# Signatures that are written out

# The pseudo-types of Stan's manual, which error messages keep, and our own shorthands, which they expand.
_PSEUDO_TYPES: Final = {
    "ints": "int|int[]",
    "reals": "real|real[]|vector|row_vector",
    "vectors": "vector|row_vector|vector[]|row_vector[]",
}
_SHORTHANDS: Final = {
    "vec": "vector|row_vector",
    "complex_vec": "complex_vector|complex_row_vector",
    "sequence": "real[]|vector|row_vector",
}


@cache
def parse_type(text: str) -> Type:
    """`real[][]` is a two-dimensional array, and `matrix&vector` a tuple."""
    if "&" in text:
        return TupleType(tuple(parse_type(slot) for slot in text.split("&")))
    return types.array_of(Primitive(text.rstrip("[]")), text.count("["))


@cache
def _alternatives(text: str) -> tuple[Type, ...]:
    groups = _PSEUDO_TYPES | _SHORTHANDS
    return tuple(parse_type(name) for word in text.split("|") for name in groups.get(word, word).split("|"))


def _describe(parameter: str) -> str:
    return parameter if parameter in _PSEUDO_TYPES else " | ".join(map(str, _alternatives(parameter)))


def listed(signature: str) -> Rule:
    """A signature such as `matrix vector|row_vector -> matrix`, whose alternatives combine freely."""
    left, _, right = signature.partition("->")
    parameters, result = left.split(), parse_type(right.strip())

    def match(arguments: Arguments) -> Match | None:
        if len(arguments) != len(parameters):
            return None
        total = 0
        for argument, parameter in zip(arguments, parameters, strict=True):
            costs = (types.promotion_cost(argument, option) for option in _alternatives(parameter))
            cheapest = min((cost for cost in costs if cost is not None), default=None)
            if cheapest is None:
                return None
            total += cheapest
        return Match(result, total)

    return Rule(f"({', '.join(map(_describe, parameters))}) => {result}", match)


def random_draw(parameters: str, scalar: str) -> Rule:
    """One draw if every argument is a scalar, and otherwise an array of draws."""
    single = listed(f"{parameters} -> {scalar}")

    def match(arguments: Arguments) -> Match | None:
        found = single.match(arguments)
        if found is None or all(argument in types.SCALARS for argument in arguments):
            return found
        return Match(ArrayType(found.result), found.promotions)

    return Rule(f"{single.usage}, or an array of them", match)


def over_arrays(signature: str) -> Rule:
    """A signature that also maps over any array dimensions of its first argument."""
    inner = listed(signature)

    def match(arguments: Arguments) -> Match | None:
        found = inner.match((types.without_arrays(arguments[0]), *arguments[1:])) if arguments else None
        if found is None:
            return None
        return Match(types.array_of(found.result, types.array_dims(arguments[0])), found.promotions)

    return Rule(f"{inner.usage}, also over an array of the first argument", match)


# Elementwise functions


def _with_scalar(shape: Type, scalar: Type) -> Type:
    """The type with the dimensions of `shape` and the elements `scalar`."""
    element = types.without_arrays(shape)
    if element in types.SCALARS:
        element = scalar
    else:
        element = (types.COMPLEX_COUNTERPART if scalar is COMPLEX else types.REAL_COUNTERPART).get(
            element, element
        )
    return types.array_of(element, types.array_dims(shape))


def elementwise(arity: int, accepts: Type, gives: Type, *, shaped_by_first: bool = False) -> Rule:
    """Containers of one shape, mixed freely with scalars, give a container of that shape."""

    def match(arguments: Arguments) -> Match | None:
        scalars = [types.scalar_of(argument) for argument in arguments]
        costs = [types.promotion_cost(scalar, accepts) for scalar in scalars]
        if len(arguments) != arity or None in costs:
            return None
        shapes = {_with_scalar(argument, gives) for argument in arguments if argument not in types.SCALARS}
        if len(shapes) > 1 or (shapes and shaped_by_first and arguments[0] in types.SCALARS):
            return None
        # Stan lists the int forms of its real functions, so those take no promotion.
        promotions = 0 if accepts is REAL and gives is REAL else sum(cost or 0 for cost in costs)
        return Match(shapes.pop() if shapes else gives, promotions)

    operands = ", ".join([str(accepts)] * arity)
    return Rule(f"({operands}) => {gives}, also element by element over containers of one shape", match)


def elementwise_with_int(int_position: int) -> Rule:
    """A real and an int. Ints that go with a vector or a matrix come as an array of the same rank."""

    def match(arguments: Arguments) -> Match | None:
        if len(arguments) != 2:
            return None
        ints, reals = arguments[int_position], arguments[1 - int_position]
        if types.scalar_of(ints) is not INT or types.scalar_of(reals) not in (INT, REAL):
            return None
        if ints is not INT and types.rank(reals) not in (0, types.rank(ints)):
            return None
        shape = reals if types.rank(reals) else ints
        return Match(_with_scalar(shape, REAL), int(types.scalar_of(reals) is INT))

    operands = "int, real" if int_position == 0 else "real, int"
    return Rule(f"({operands}) => real, also element by element over containers of one shape", match)


# Functions of arrays with any element type


def same_array(extra_ints: int) -> Rule:
    def match(arguments: Arguments) -> Match | None:
        if arguments and isinstance(arguments[0], ArrayType) and arguments[1:] == (INT,) * extra_ints:
            return Match(arguments[0])
        return None

    return Rule(f"(array[] T{', int' * extra_ints}) => array[] T", match)


def measure(result: Type, *, takes_scalars: bool) -> Rule:
    def match(arguments: Arguments) -> Match | None:
        if len(arguments) != 1:
            return None
        return Match(result) if takes_scalars or types.rank(arguments[0]) else None

    return Rule(f"({'any scalar or container' if takes_scalars else 'any container'}) => {result}", match)


def _appended(arguments: Arguments) -> Match | None:
    joined = types.common_type(*arguments) if len(arguments) == 2 else None
    return Match(joined, int(arguments[0] != arguments[1])) if isinstance(joined, ArrayType) else None


def _repeated(arguments: Arguments) -> Match | None:
    sizes = arguments[1:]
    if 1 <= len(sizes) <= 3 and all(size is INT for size in sizes):
        return Match(types.array_of(arguments[0], len(sizes)))
    return None


def _flattened(arguments: Arguments) -> Match | None:
    if len(arguments) == 1 and isinstance(arguments[0], ArrayType):
        element = types.without_arrays(arguments[0])
        return Match(ArrayType(element)) if element in types.SCALARS else None
    return None


APPEND_ARRAY: Final = Rule("(array[] T, array[] T) => array[] T", _appended)
REPEAT_ARRAY: Final = Rule("(T, one to three ints) => an array of T", _repeated)
FLATTEN_ARRAY: Final = Rule("(an array of scalars T) => array[] T", _flattened)

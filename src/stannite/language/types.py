"""Stan's unsized types, and the promotions between them. `str(type)` is Stan's spelling."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Final, TypeAlias


class Primitive(Enum):
    INT = "int"
    REAL = "real"
    COMPLEX = "complex"
    VECTOR = "vector"
    ROW_VECTOR = "row_vector"
    MATRIX = "matrix"
    COMPLEX_VECTOR = "complex_vector"
    COMPLEX_ROW_VECTOR = "complex_row_vector"
    COMPLEX_MATRIX = "complex_matrix"
    VOID = "void"
    UNCHECKED = "unchecked"  # what the parser leaves; never in a checked program

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, slots=True)
class ArrayType:
    """One array dimension: `array[,] real` is `ArrayType(ArrayType(REAL))`."""

    element: Type

    def __str__(self) -> str:
        return f"array[{',' * (array_dims(self) - 1)}] {without_arrays(self)}"


@dataclass(frozen=True, slots=True)
class TupleType:
    elements: tuple[Type, ...]

    def __str__(self) -> str:
        lone_comma = "," if len(self.elements) == 1 else ""
        return f"tuple({', '.join(map(str, self.elements))}{lone_comma})"


@dataclass(frozen=True, slots=True)
class FunctionType:
    """The type of a user function that is handed to a higher-order function."""

    parameters: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parameters))}) => {self.result}"


Type: TypeAlias = Primitive | ArrayType | TupleType | FunctionType

INT: Final = Primitive.INT
REAL: Final = Primitive.REAL
COMPLEX: Final = Primitive.COMPLEX
VECTOR: Final = Primitive.VECTOR
ROW_VECTOR: Final = Primitive.ROW_VECTOR
MATRIX: Final = Primitive.MATRIX
COMPLEX_VECTOR: Final = Primitive.COMPLEX_VECTOR
COMPLEX_ROW_VECTOR: Final = Primitive.COMPLEX_ROW_VECTOR
COMPLEX_MATRIX: Final = Primitive.COMPLEX_MATRIX
VOID: Final = Primitive.VOID
UNCHECKED: Final = Primitive.UNCHECKED

SCALARS: Final = (INT, REAL, COMPLEX)
VECTORS: Final = (VECTOR, ROW_VECTOR, COMPLEX_VECTOR, COMPLEX_ROW_VECTOR)
MATRICES: Final = (MATRIX, COMPLEX_MATRIX)

COMPLEX_COUNTERPART: Final[dict[Type, Primitive]] = {
    REAL: COMPLEX,
    VECTOR: COMPLEX_VECTOR,
    ROW_VECTOR: COMPLEX_ROW_VECTOR,
    MATRIX: COMPLEX_MATRIX,
}
REAL_COUNTERPART: Final[dict[Type, Type]] = {whole: part for part, whole in COMPLEX_COUNTERPART.items()}


def array_of(element: Type, dims: int = 1) -> Type:
    for _ in range(dims):
        element = ArrayType(element)
    return element


def array_dims(type_: Type) -> int:
    dims = 0
    while isinstance(type_, ArrayType):
        type_, dims = type_.element, dims + 1
    return dims


def without_arrays(type_: Type) -> Type:
    """`array[,] vector` gives `vector`."""
    while isinstance(type_, ArrayType):
        type_ = type_.element
    return type_


def scalar_of(type_: Type) -> Type:
    """`array[,] vector` gives `real`. A tuple has no single scalar type and is left as it is."""
    element = without_arrays(type_)
    if element in (VECTOR, ROW_VECTOR, MATRIX):
        return REAL
    if element in (COMPLEX_VECTOR, COMPLEX_ROW_VECTOR, COMPLEX_MATRIX):
        return COMPLEX
    return element


def rank(type_: Type) -> int:
    """The number of indexes that reach a scalar or a tuple."""
    element = without_arrays(type_)
    return array_dims(type_) + (1 if element in VECTORS else 2 if element in MATRICES else 0)


def leaves(type_: Type) -> list[Type]:
    """The scalar type of every part of a value, through arrays and tuples."""
    scalar = scalar_of(type_)
    if isinstance(scalar, TupleType):
        return [leaf for element in scalar.elements for leaf in leaves(element)]
    return [scalar]


def promotion_cost(source: Type, target: Type) -> int | None:
    """The steps along int -> real -> complex that turn `source` into `target`, or None if none do."""
    if source is target:
        return 0
    if isinstance(source, Primitive):
        if source is INT:
            return 1 if target is REAL else 2 if target is COMPLEX else None
        return 1 if COMPLEX_COUNTERPART.get(source) is target else None
    if isinstance(source, ArrayType) and isinstance(target, ArrayType):
        return promotion_cost(source.element, target.element)
    if isinstance(source, TupleType) and isinstance(target, TupleType):
        return total_promotion_cost(source.elements, target.elements)
    return 0 if source == target else None


def total_promotion_cost(sources: tuple[Type, ...], targets: tuple[Type, ...]) -> int | None:
    if len(sources) != len(targets):
        return None
    total = 0
    for source, target in zip(sources, targets, strict=True):
        cost = promotion_cost(source, target)
        if cost is None:
            return None
        total += cost
    return total


def common_type(first: Type, second: Type) -> Type | None:
    """The least type that both promote to."""
    if isinstance(first, ArrayType) and isinstance(second, ArrayType):
        element = common_type(first.element, second.element)
        return None if element is None else ArrayType(element)
    if isinstance(first, TupleType) and isinstance(second, TupleType):
        if len(first.elements) != len(second.elements):
            return None
        joined = [common_type(*pair) for pair in zip(first.elements, second.elements, strict=True)]
        elements = tuple(element for element in joined if element is not None)
        return TupleType(elements) if len(elements) == len(joined) else None
    if promotion_cost(first, second) is not None:
        return second
    return first if promotion_cost(second, first) is not None else None

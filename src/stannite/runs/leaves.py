"""Relates the variables of a fit to the declarations of a program."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.compiler import interface
from stannite.data import read_variable
from stannite.language import tree, types
from stannite.language.tree import ConstraintKind
from stannite.results.draws import OuterAxes, nest
from stannite.runtime.transforms import Leaves

_MOST_ROUNDING: Final = 1e-4  # CmdStan long wrote six digits


def outer_axes(declarations: Iterable[tree.Declaration]) -> OuterAxes:
    def of_leaves(type_: types.Type, before: tuple[int, ...], axes: int) -> Iterator[tuple[int, ...]]:
        element, axes = types.without_arrays(type_), axes + types.array_dims(type_)
        if isinstance(element, types.TupleType):
            for slot in element.elements:
                yield from of_leaves(slot, (*before, axes), axes)
        elif types.scalar_of(element) is types.COMPLEX:
            yield from [(*before, axes + types.rank(element))] * 2
        else:
            yield before

    return {
        field.name: axes
        for declaration in declarations
        for field, axes in zip(
            interface.fields([declaration]), of_leaves(declaration.type, (), 0), strict=True
        )
        if axes
    }


def plain_data(program: tree.Program, data: Mapping[str, Any]) -> dict[str, Any]:
    """What the program declares, as arrays; tuples and complex numbers as Stan's JSON holds them."""
    leaves = {
        field.name: array for each in program.data for field, array in read_variable(each, data[each.name])
    }
    axes = outer_axes(program.data)
    nested = nest({name: leaves.pop(name) for name in axes}, axes)
    return leaves | nested


def parameters_among(program: tree.Program, variables: Leaves) -> dict[str, NDArray[Any]]:
    """Rounding in a file breaks constraints such as a sum of 1, so that much is mended."""
    kinds = {
        name: kind for each in program.parameters for name, kind in _constraints(each.name, each.sized_type)
    }
    found = {}
    for field in interface.fields(program.parameters):
        if field.name in variables:
            values = found[field.name] = np.asarray(variables[field.name])
            if field.name in kinds and values.size and values.ndim > types.rank(field.type):
                with np.errstate(all="ignore"):
                    mended = _onto_constraint(kinds[field.name], values)
                    if np.abs(mended - values).max() <= _MOST_ROUNDING * np.abs(values).max():
                        found[field.name] = mended
    return found


def _constraints(name: str, sized: tree.SizedType) -> Iterator[tuple[str, ConstraintKind]]:
    if isinstance(sized, tree.SizedTuple):
        for number, slot in enumerate(sized.elements, start=1):
            yield from _constraints(f"{name}.{number}", slot)
    elif isinstance(sized, tree.SizedArray):
        yield from _constraints(name, sized.element)
    else:
        yield name, sized.constraint.kind


def _onto_constraint(kind: ConstraintKind, values: NDArray[Any]) -> NDArray[Any]:
    match kind:
        case ConstraintKind.SIMPLEX | ConstraintKind.ROW_STOCHASTIC_MATRIX:
            return values / values.sum(axis=-1, keepdims=True)
        case ConstraintKind.COLUMN_STOCHASTIC_MATRIX:
            return values / values.sum(axis=-2, keepdims=True)
        case ConstraintKind.UNIT_VECTOR | ConstraintKind.CHOLESKY_FACTOR_CORR:
            return values / np.linalg.norm(values, axis=-1, keepdims=True)
        case ConstraintKind.SUM_TO_ZERO_VECTOR:
            return values - values.mean(axis=-1, keepdims=True)
        case ConstraintKind.SUM_TO_ZERO_MATRIX:
            centered = values - values.mean(axis=-1, keepdims=True)
            return centered - centered.mean(axis=-2, keepdims=True)
    return values

"""Choosing among the definitions of a user function, and passing arguments to the chosen one."""

from collections.abc import Sequence
from typing import NamedTuple

from stannite.language import tree, types
from stannite.language.dependence import require_data
from stannite.language.scope import Scope
from stannite.language.types import Type
from stannite.support.errors import CompileError, Label, Span


class Choice(NamedTuple):
    function: int
    promotions: int


def parameter_types(function: tree.Function) -> tuple[Type, ...]:
    return tuple(parameter.type for parameter in function.parameters)


def show_types(listed: Sequence[Type]) -> str:
    return f"({', '.join(map(str, listed))})"


def show_signature(function: tree.Function) -> str:
    shown = (f"{'data ' if item.data_only else ''}{item.type}" for item in function.parameters)
    return f"({', '.join(shown)}) => {function.result}"


def promote(expr: tree.Expr, wanted: Type) -> tree.Expr:
    """`expr` as a value of a type to which it is known to promote."""
    return expr if expr.type == wanted else tree.Promote(expr, type=wanted, span=expr.span)


def convert(expr: tree.Expr, wanted: Type, what: str, labels: tuple[Label, ...] = ()) -> tree.Expr:
    if types.promotion_cost(expr.type, wanted) is None:
        message = f"{what} must be `{wanted}`, but this is `{expr.type}`."
        raise CompileError(message, expr.span, _conversion_hint(expr.type, wanted), labels)
    return promote(expr, wanted)


def _conversion_hint(found: Type, wanted: Type) -> str | None:
    if {found, wanted} == {types.VECTOR, types.ROW_VECTOR}:
        return "Transpose it with `'`."
    if (found, wanted) == (types.REAL, types.INT):
        return "A real never becomes an int by itself. Compare it with something, or use `to_int` on data."
    if wanted in (types.VECTOR, types.ROW_VECTOR, types.MATRIX):
        if found in (types.INT, types.REAL):
            return f"Fill it with `rep_{wanted}`."
        if types.rank(found) == types.rank(wanted) and types.scalar_of(found) in (types.INT, types.REAL):
            return f"Convert it with `to_{wanted}`."
    if wanted == types.ArrayType(types.REAL) and found in (types.VECTOR, types.ROW_VECTOR):
        return "Convert it with `to_array_1d`."
    return None


def choose(candidates: Sequence[int], given: tuple[Type, ...], span: Span, scope: Scope) -> Choice | None:
    """The one candidate that takes `given` with the fewest promotions, if any takes it."""
    fitting = [
        Choice(index, cost)
        for index in candidates
        if (cost := types.total_promotion_cost(given, parameter_types(scope.functions[index]))) is not None
    ]
    if not fitting:
        return None
    best = min(fitting, key=lambda choice: choice.promotions)
    tied = [scope.functions[choice.function] for choice in fitting if choice.promotions == best.promotions]
    if len(tied) > 1:
        raise CompileError(
            f"Several definitions of `{tied[0].name}` fit the arguments {show_types(given)} equally well.",
            span,
            "Give the arguments the exact types of one definition, such as `1.0` for `1`.",
            tuple(Label(function.span, show_signature(function)) for function in tied),
        )
    return best


def pass_arguments(
    function: tree.Function, arguments: Sequence[tree.Expr], scope: Scope, skipped: int = 0
) -> tuple[tree.Expr, ...]:
    """The arguments for all but the first `skipped` parameters, promoted."""
    passed = []
    for parameter, argument in zip(function.parameters[skipped:], arguments, strict=True):
        if parameter.data_only:
            require_data(argument, f"The argument `{parameter.name}` of `{function.name}`", scope)
        passed.append(promote(argument, parameter.type))
    return tuple(passed)

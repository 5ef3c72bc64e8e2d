"""Lowers assignments."""

from stannite.compiler.lower.context import Context
from stannite.compiler.lower.expressions import Expressions, call_builtin, describe
from stannite.compiler.lower.indexing import select_axes
from stannite.compiler.lower.storage import Place, Variable, leaf_types, leaves, slot_types
from stannite.compiler.lower.syntax import targets
from stannite.language import tree
from stannite.language.walk import descendants, has_effect, variables
from stannite.library.complex.parts import is_complex
from stannite.library.complex.parts import parts as complex_parts
from stannite.library.values import Record, snapshot


def assign(expressions: Expressions, context: Context, stmt: tree.Assign) -> None:
    builder = context.builder
    target, operator, source = stmt.target, stmt.operator, stmt.value
    if operator is None and isinstance(source, tree.Binary) and _adds_to(source, target):
        operator, source = source.operator, source.right
    changed = targets(target)
    value = expressions.value(context, source)
    # With repeats in a multiple index, `x[at] += y` keeps only the last sum, so it is no accumulation.
    accumulate = operator in ("+", "-") and not _gathers(target)
    if operator == "-" and accumulate:
        value = call_builtin(context, "-", source.type, [value])
    elif operator and not accumulate:
        value = call_builtin(context, operator, target.type, [expressions.value(context, target), value])
    if accumulate and is_complex(target.type):
        value = Record(complex_parts(value))
    parts = leaves(value)
    if changed & variables(source) or (operator and not accumulate):
        parts = [snapshot(builder, leaf) for leaf in parts]
    for place, part in zip(_places(expressions, context, target), parts, strict=True):
        place.write(builder, part, place.buffer.name, accumulate=accumulate)
    context.forget(changed)
    if isinstance(target, tree.Variable) and not accumulate:
        variable = context.scope[target.name]
        assert isinstance(variable, Variable)
        context.remember(variable, value, settled=False)


def _places(expressions: Expressions, context: Context, target: tree.Expr) -> list[Place]:
    """The checker has seen to it that no index reads what is assigned."""
    match target:
        case tree.TupleLiteral(elements):
            return [place for element in elements for place in _places(expressions, context, element)]
        case tree.Projection(base, position):
            counts = [len(leaf_types(slot)) for slot in slot_types(base.type)]
            start = sum(counts[: position - 1])
            return _places(expressions, context, base)[start : start + counts[position - 1]]
        case tree.Indexed(base, indexes):
            wholes = _places(expressions, context, base)
            subscripts = expressions.subscripts(context, indexes)

            def narrow(whole: Place) -> Place:
                shape, locate = select_axes(context.builder, describe(base), whole.shape, subscripts)
                return Place(whole.buffer, shape, lambda index: whole.locate(locate(index)))

            return [narrow(whole) for whole in wholes]
    assert isinstance(target, tree.Variable)
    variable = context.scope[target.name]
    assert isinstance(variable, Variable)
    return [Place.whole(buffer) for buffer in variable.buffers]


def _gathers(target: tree.Expr) -> bool:
    while isinstance(target, tree.Indexed | tree.Projection):
        if any(isinstance(index, tree.MultiIndex) for index in getattr(target, "indexes", ())):
            return True
        target = target.base
    return False


def _adds_to(source: tree.Binary, target: tree.Expr) -> bool:
    """Whether `target = source` is an update. An index that draws a random number differs each time."""
    return (
        source.operator in ("+", "-")
        and source.left == target
        and not any(map(has_effect, descendants(target)))
    )

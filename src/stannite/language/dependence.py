"""Whether an expression can depend on parameters."""

from stannite.language import tree, types
from stannite.language.scope import Scope, Section
from stannite.language.walk import children
from stannite.support.errors import CompileError, Label

_NAMED = (tree.Variable, tree.Projection, tree.Call, tree.UserCall)


def parameter_use(expr: tree.Expr, scope: Scope) -> tree.Node | None:
    """A part of a checked expression that keeps it from counting as data."""
    if scope.section is Section.GENERATED_QUANTITIES:
        return None
    pending: list[tree.Node] = [expr]
    while pending:
        current = pending.pop()
        # In Stan a stored or returned int counts as data, though a comparison of parameters does not.
        if isinstance(current, _NAMED) and all(leaf is types.INT for leaf in types.leaves(current.type)):
            continue
        if isinstance(current, tree.Variable) and not scope.variables[current.name].is_data:
            return current
        if isinstance(current, tree.Call) and current.name == "target":
            return current
        pending.extend(reversed(children(current)))
    return None


def require_data(expr: tree.Expr, what: str, scope: Scope) -> None:
    culprit = parameter_use(expr, scope)
    if culprit is None:
        return
    labels: tuple[Label, ...] = ()
    if isinstance(culprit, tree.Variable):
        labels = (Label(scope.variables[culprit.name].span, "declared here"),)
    hint = (
        "In a function, only ints and arguments marked `data` count as data; local variables do not."
        if scope.function
        else "Compute it in `transformed data`. Real local variables elsewhere do not count as data."
    )
    message = f"{what} must be data, but `{culprit.span.text}` can depend on parameters."
    raise CompileError(message, culprit.span, hint, labels)

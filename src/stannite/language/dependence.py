"""Which variables an expression reads, and whether it can depend on parameters."""

from collections.abc import Iterator

from stannite.errors import CompileError, Label
from stannite.language import tree, types
from stannite.language.scope import Scope, Section


def index_expressions(index: tree.Index) -> tuple[tree.Expr, ...]:
    match index:
        case tree.SingleIndex(only) | tree.MultiIndex(only) | tree.FromIndex(only) | tree.UptoIndex(only):
            return (only,)
        case tree.BetweenIndex(lower, upper):
            return (lower, upper)
    return ()


def operands(expr: tree.Expr) -> tuple[tree.Expr, ...]:
    match expr:
        case tree.Unary() | tree.Promote():
            return (expr.operand,)
        case tree.Binary():
            return (expr.left, expr.right)
        case tree.Conditional():
            return (expr.condition, expr.if_true, expr.if_false)
        case tree.Call() | tree.UserCall():
            return expr.arguments
        case tree.ArrayLiteral() | tree.RowLiteral() | tree.TupleLiteral():
            return expr.elements
        case tree.Projection():
            return (expr.base,)
        case tree.Indexed():
            return (expr.base, *(part for index in expr.indexes for part in index_expressions(index)))
    return ()


def subexpressions(expr: tree.Expr) -> Iterator[tree.Expr]:
    """`expr` and everything inside it, from left to right."""
    pending = [expr]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(operands(current)))


def parameter_use(expr: tree.Expr, scope: Scope) -> tree.Expr | None:
    """A part of a checked expression that keeps it from counting as data."""
    if scope.section is Section.GENERATED_QUANTITIES:
        return None
    pending = [expr]
    while pending:
        current = pending.pop()
        # In Stan a stored or returned int counts as data, though a comparison of parameters does not.
        is_named = isinstance(current, tree.Variable | tree.Projection | tree.Call | tree.UserCall)
        if is_named and all(leaf is types.INT for leaf in types.leaves(current.type)):
            continue
        if isinstance(current, tree.Variable) and not scope.variables[current.name].is_data:
            return current
        if isinstance(current, tree.Call) and current.name == "target":
            return current
        pending.extend(reversed(operands(current)))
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

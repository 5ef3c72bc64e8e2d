"""Statements: their types, where each may stand, and whether a function is sure to return."""

from collections.abc import Sequence
from dataclasses import replace

from stannite.language import tree, types
from stannite.language.check_expressions import check_call, check_condition, check_expression, check_int
from stannite.language.check_tilde import check_tilde
from stannite.language.check_variables import check_assignment, check_declaration, split_self_reference
from stannite.language.dependence import parameter_use
from stannite.language.overloads import convert
from stannite.language.scope import Role, Scope, Section, Symbol
from stannite.language.types import INT, REAL, VOID, Type
from stannite.support.errors import CompileError, InternalError, Span


def check_statements(
    statements: Sequence[tree.Stmt], scope: Scope, *, is_global: bool
) -> tuple[tree.Stmt, ...]:
    checked: list[tree.Stmt] = []
    for statement in statements:
        if isinstance(statement, tree.Declaration):
            checked.extend(split_self_reference(check_declaration(statement, scope, is_global=is_global)))
        else:
            checked.append(check_statement(statement, scope))
    return tuple(checked)


def check_statement(statement: tree.Stmt, scope: Scope) -> tree.Stmt:
    scope.descend(statement.span)
    checked = _check(statement, scope)
    scope.ascend()
    return checked


def _check(statement: tree.Stmt, scope: Scope) -> tree.Stmt:
    span = statement.span
    match statement:
        case tree.Assign():
            return check_assignment(statement, scope)
        case tree.TargetIncrement(value):
            _require_target_access("`target +=`", span, scope)
            return tree.TargetIncrement(_summand(value, "target", scope), span=span)
        case tree.JacobianIncrement(value):
            if scope.section is not Section.TRANSFORMED_PARAMETERS and not scope.in_function("_jacobian"):
                hint = "It belongs in `transformed parameters` and functions whose names end in `_jacobian`."
                raise CompileError("`jacobian +=` cannot be used here.", span, hint)
            return tree.JacobianIncrement(_summand(value, "jacobian", scope), span=span)
        case tree.Tilde():
            _require_target_access("`~`", span, scope)
            return check_tilde(statement, scope)
        case tree.Block() | tree.Profile():
            with scope.local():
                return replace(
                    statement, statements=check_statements(statement.statements, scope, is_global=False)
                )
        case tree.If(condition, then, otherwise):
            condition, then = check_condition(condition, scope), check_statement(then, scope)
            return tree.If(condition, then, otherwise and check_statement(otherwise, scope), span=span)
        case tree.While(condition, body):
            return tree.While(check_condition(condition, scope), _loop_body(body, scope), span=span)
        case tree.For(variable, lower, upper, body):
            lower, upper = (check_int(end, "The end of a loop's range", scope) for end in (lower, upper))
            with scope.local():
                scope.declare(variable, Symbol(INT, scope.section, Role.LOOP, True, span))
                return tree.For(variable, lower, upper, _loop_body(body, scope), span=span)
        case tree.ForEach(variable, container, body):
            container = check_expression(container, scope)
            is_data = parameter_use(container, scope) is None
            with scope.local():
                scope.declare(
                    variable, Symbol(_item_type(container), scope.section, Role.LOOP, is_data, span)
                )
                return tree.ForEach(variable, container, _loop_body(body, scope), span=span)
        case tree.Break() | tree.Continue():
            if not scope.loops:
                word = "break" if isinstance(statement, tree.Break) else "continue"
                raise CompileError(f"`{word}` can only be used inside a loop.", span)
            return statement
        case tree.Return():
            return _return(statement, scope)
        case tree.Print() | tree.Reject() | tree.FatalError():
            items = (
                item if isinstance(item, str) else check_expression(item, scope) for item in statement.items
            )
            return replace(statement, items=tuple(items))
        case tree.CallStatement(tree.Call() as unchecked):
            call = check_call(unchecked, scope)
            if call.type is not VOID:
                hint = "Assign it to a variable, or add it with `target +=`."
                raise CompileError(f"The `{call.type}` that `{call.name}` returns is not used.", span, hint)
            return tree.CallStatement(call, span=span)
    raise InternalError(f"The parser does not put {type(statement).__name__} here.")


def _require_target_access(what: str, span: Span, scope: Scope) -> None:
    if scope.section is not Section.MODEL and not scope.in_function("_lp"):
        hint = "It belongs in `model` and in functions whose names end in `_lp`."
        raise CompileError(f"{what} changes the log density, which cannot be done here.", span, hint)


def _summand(value: tree.Expr, total: str, scope: Scope) -> tree.Expr:
    checked = check_expression(value, scope)
    if types.scalar_of(checked.type) not in (INT, REAL):
        raise CompileError(f"`{total} +=` takes reals, but this is `{checked.type}`.", value.span)
    return checked


def _loop_body(body: tree.Stmt, scope: Scope) -> tree.Stmt:
    scope.loops += 1
    checked = check_statement(body, scope)
    scope.loops -= 1
    return checked


def _item_type(container: tree.Expr) -> Type:
    if isinstance(container.type, types.ArrayType):
        return container.type.element
    if types.rank(container.type):
        return types.scalar_of(container.type)
    hint = f"To count up to it, write `1:{container.span.text}`." if container.type is INT else None
    message = f"A loop runs over a range, an array, a vector or a matrix, but this is `{container.type}`."
    raise CompileError(message, container.span, hint)


def _return(statement: tree.Return, scope: Scope) -> tree.Return:
    function, span = scope.function, statement.span
    if function is None:
        raise CompileError("`return` can only be used inside a function.", span)
    if statement.value is None:
        if function.result is not VOID:
            raise CompileError(f"`{function.name}` must return a value of type `{function.result}`.", span)
        return statement
    if function.result is VOID:
        raise CompileError(f"`{function.name}` is `void`, so it cannot return a value.", statement.value.span)
    value = check_expression(statement.value, scope)
    return tree.Return(convert(value, function.result, f"The result of `{function.name}`"), span=span)


def always_leaves(statement: tree.Stmt) -> bool:
    """Every path ends in `return` or an error, assuming as Stan does that each loop is entered."""
    match statement:
        case tree.Return() | tree.Reject() | tree.FatalError():
            return True
        case tree.If(_, then, otherwise):
            return otherwise is not None and always_leaves(then) and always_leaves(otherwise)
        case tree.While(tree.IntLiteral(value), body) if value != 0:
            return not _jumps(body, (tree.Break,))
        case tree.While(body=body) | tree.For(body=body) | tree.ForEach(body=body):
            return always_leaves(body)
        case tree.Block(statements=statements) | tree.Profile(statements=statements):
            for inner in statements:
                if always_leaves(inner):
                    return True
                if _jumps(inner, (tree.Break, tree.Continue)):
                    return False
    return False


def _jumps(statement: tree.Stmt | None, kinds: tuple[type, ...]) -> bool:
    """Whether it holds a jump of these kinds that acts on the loop around it."""
    match statement:
        case tree.If(_, then, otherwise):
            return _jumps(then, kinds) or _jumps(otherwise, kinds)
        case tree.Block(statements=statements) | tree.Profile(statements=statements):
            return any(_jumps(inner, kinds) for inner in statements)
    return isinstance(statement, kinds)

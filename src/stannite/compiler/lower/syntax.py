"""Questions about the typed tree that lowering asks."""

from enum import IntEnum

from stannite.language import tree
from stannite.language.walk import descendants


class Jump(IntEnum):
    """Each leaves more than the one before."""

    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


def targets(target: tree.Expr) -> set[str]:
    """The variables that an assignment to `target` changes."""
    while isinstance(target, tree.Indexed | tree.Projection):
        target = target.base
    if isinstance(target, tree.TupleLiteral):
        return {name for element in target.elements for name in targets(element)}
    assert isinstance(target, tree.Variable)
    return {target.name}


def assigned(root: object) -> set[str]:
    return {
        name for node in descendants(root) if isinstance(node, tree.Assign) for name in targets(node.target)
    }


def recursive_functions(functions: tuple[tree.Function, ...]) -> set[int]:
    callees = [
        {
            node.function
            for node in descendants(each.body)
            if isinstance(node, tree.UserCall | tree.FunctionReference)
        }
        for each in functions
    ]

    def reaches_itself(start: int) -> bool:
        reached, frontier = set[int](), callees[start]
        while frontier:
            reached |= frontier
            frontier = {callee for caller in frontier for callee in callees[caller]} - reached
        return start in reached

    return {number for number in range(len(functions)) if reaches_itself(number)}


def furthest_jump(stmt: tree.Stmt | None) -> Jump:
    """The furthest that control may jump out of a statement."""
    match stmt:
        case tree.Return():
            return Jump.RETURN
        case tree.Break():
            return Jump.BREAK
        case tree.Continue():
            return Jump.CONTINUE
        case tree.If(_, then, otherwise):
            return max(furthest_jump(then), furthest_jump(otherwise))
        case tree.Block() | tree.Profile():
            return max([furthest_jump(inner) for inner in stmt.statements], default=Jump.NONE)
        case tree.While() | tree.For() | tree.ForEach() if furthest_jump(stmt.body) is Jump.RETURN:
            return Jump.RETURN
    return Jump.NONE


def always_jumps(stmt: tree.Stmt | None) -> bool:
    match stmt:
        case tree.If(_, then, otherwise):
            return always_jumps(then) and always_jumps(otherwise)
        case tree.Block() | tree.Profile():
            return any(always_jumps(inner) for inner in stmt.statements)
    return isinstance(stmt, tree.Return | tree.Break | tree.Continue | tree.Reject | tree.FatalError)

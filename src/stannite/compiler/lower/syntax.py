"""Questions about the typed tree that lowering asks."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Final

from stannite.language import tree, types
from stannite.language.walk import descendants

# For each comparison, the way in which its left side must move to make it false.
_WAY_OUT: Final = {"<": 1, "<=": 1, ">": -1, ">=": -1}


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


def surely_ends(loop: tree.While) -> bool:
    """It does if each round steps an integer towards a limit that stays, and compares the two in order to go on."""
    if any(isinstance(node, tree.Continue) for node in descendants(loop.body)):
        return False
    body = loop.body.statements if isinstance(loop.body, tree.Block) else (loop.body,)
    changing = assigned(loop.body)
    exits = [stmt.condition for stmt in body if isinstance(stmt, tree.If) and always_jumps(stmt.then)]
    tests = [
        *_comparisons(loop.condition, "&&", 1),
        *(each for one in exits for each in _comparisons(one, "||", -1)),
    ]
    for counter, limit, way in tests:
        if isinstance(counter, tree.Variable) and _stays(limit, changing):
            steps = [_step(stmt, counter.name) for stmt in body if counter.name in assigned(stmt)]
            if steps and all(step * way > 0 for step in steps):
                return True
    return False


def _comparisons(condition: tree.Expr, joint: str, sign: int) -> Iterator[tuple[tree.Expr, tree.Expr, int]]:
    """Of integers, both ways round, among those that `joint` joins. A `sign` of -1 says that they end the loop."""
    match condition:
        case tree.Binary(operator, left, right) if operator == joint:
            yield from _comparisons(left, joint, sign)
            yield from _comparisons(right, joint, sign)
        case tree.Binary(operator, left, right) if (
            operator in _WAY_OUT and left.type is right.type is types.INT
        ):
            yield left, right, sign * _WAY_OUT[operator]
            yield right, left, -sign * _WAY_OUT[operator]


def _stays(limit: tree.Expr, changing: set[str]) -> bool:
    return not any(
        isinstance(node, tree.UserCall)
        or (isinstance(node, tree.Call) and node.name.endswith("_rng"))
        or (isinstance(node, tree.Variable) and node.name in changing)
        for node in descendants(limit)
    )


def _step(stmt: tree.Stmt, counter: str) -> int:
    """What the statement adds to the counter, or 0 if it does anything else."""
    match stmt:
        case tree.Assign(tree.Variable(), "+" | "-" as sign, tree.IntLiteral(step)):
            return step if sign == "+" else -step
        case tree.Assign(
            tree.Variable(), None, tree.Binary("+" | "-" as sign, tree.Variable(name), tree.IntLiteral(step))
        ) if name == counter:
            return step if sign == "+" else -step
    return 0

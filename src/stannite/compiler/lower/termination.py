"""Whether the text of a `while` loop shows that it ends."""

from collections.abc import Iterator
from typing import Final

from stannite.compiler.lower.syntax import always_jumps, assigned
from stannite.language import tree, types
from stannite.language.walk import descendants

# For each comparison, the way in which its left side must move to make it false.
_WAY_OUT: Final = {"<": 1, "<=": 1, ">": -1, ">=": -1}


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

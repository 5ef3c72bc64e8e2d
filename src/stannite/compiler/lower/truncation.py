"""Lowers the `T[lower, upper]` of a `~` statement."""

from stannite.compiler.lower.context import Context
from stannite.compiler.lower.expressions import Expressions, call_builtin
from stannite.compiler.lower.storage import (
    Leaf,
    leaves,
)
from stannite.ir.elementary import INFINITY
from stannite.ir.expr import Expr, select, wrap
from stannite.language import tree, types
from stannite.library.values import broadcast, common_shape, each


def truncate(
    expressions: Expressions, context: Context, stmt: tree.Tilde, truncation: tree.Truncation
) -> None:
    """Divides each observation's density by the mass between the bounds, and makes it 0 outside them."""
    calls = [truncation.lcdf_at_upper, truncation.lcdf_at_lower, truncation.lccdf_at_lower]
    evaluated = [(call, expressions.values(context, call.arguments)) for call in calls if call]
    if not evaluated:
        return
    variate = expressions.leaf(context, stmt.variate)
    lower, upper = [
        wrap(default) if bound is None else expressions.scalar(context, bound)
        for bound, default in ((truncation.lower, -INFINITY), (truncation.upper, INFINITY))
    ]
    vectorized: list[Leaf] = [variate]
    if isinstance(stmt.density, tree.Call):
        vectorized += [leaf for value in evaluated[0][1] for leaf in leaves(value)]
    with each(context.builder, common_shape(context.builder, "the arguments", vectorized)) as index:
        logs = [
            expressions.call_user(context, call.function, arguments)
            if isinstance(call, tree.UserCall)
            else call_builtin(
                context,
                call.name,
                types.REAL,
                [broadcast(leaves(value)[0], index) for value in arguments],
            )
            for call, arguments in evaluated
        ]
        mass = call_builtin(context, "log_diff_exp", types.REAL, logs) if len(logs) == 2 else logs[0]
        assert isinstance(mass, Expr)
        observed = broadcast(variate, index)
        context.increment(select((observed < lower) | (observed > upper), -INFINITY, -mass), index)

"""Lowers the `T[lower, upper]` of a `~` statement."""

from collections.abc import Callable
from functools import partial
from typing import Final

from stannite.compiler.lower.context import Context
from stannite.compiler.lower.expressions import Expressions, call_builtin
from stannite.compiler.lower.storage import Leaf, leaves
from stannite.ir.elementary import INFINITY
from stannite.ir.expr import Expr, Index, select, wrap
from stannite.language import tree, types
from stannite.library.special.logistic import log_diff_exp
from stannite.library.values import broadcast, common_shape, each

_Tail = tree.Call | tree.UserCall

# Above this, a log CDF that is written as the logarithm of a chance has lost three digits.
_NEARLY_CERTAIN: Final = -1e-3


def truncate(
    expressions: Expressions, context: Context, stmt: tree.Tilde, truncation: tree.Truncation
) -> None:
    """Divides each observation's density by the mass between the bounds, and makes it 0 outside them."""
    # The two tails at one bound take the same arguments.
    at_lower, at_upper = truncation.lccdf_at_lower, truncation.lcdf_at_upper
    arguments = {
        call.arguments: expressions.values(context, call.arguments) for call in (at_upper, at_lower) if call
    }
    variate = expressions.leaf(context, stmt.variate)
    lower, upper = [
        wrap(default) if bound is None else expressions.scalar(context, bound)
        for bound, default in ((truncation.lower, -INFINITY), (truncation.upper, INFINITY))
    ]
    vectorized: list[Leaf] = [variate]
    if isinstance(stmt.density, tree.Call):
        vectorized += [leaf for value in next(iter(arguments.values())) for leaf in leaves(value)]

    def tail(index: Index, call: _Tail | None) -> Expr:
        assert call
        values = arguments.get(call.arguments) or expressions.values(context, call.arguments)
        if isinstance(call, tree.UserCall):
            value = expressions.call_user(context, call.function, values)
        else:
            row = [broadcast(leaves(value)[0], index) for value in values]
            value = call_builtin(context, call.name, types.REAL, row)
        assert isinstance(value, Expr)
        return value

    with each(context.builder, common_shape(context.builder, "the arguments", vectorized)) as index:
        if at_lower and at_upper:
            mass = _log_mass_between(context, truncation, partial(tail, index))
        else:
            mass = tail(index, at_lower or at_upper)
        observed = broadcast(variate, index)
        context.increment(select((observed < lower) | (observed > upper), -INFINITY, -mass), index)


def _log_mass_between(
    context: Context, truncation: tree.Truncation, tail: Callable[[_Tail | None], Expr]
) -> Expr:
    """Far above the median both log CDFs round to 0, and only the upper tails tell the bounds apart."""
    below_lower, below_upper = tail(truncation.lcdf_at_lower), tail(truncation.lcdf_at_upper)
    calls = truncation.lccdf_at_lower, truncation.lccdf_at_upper
    if isinstance(calls[0], tree.UserCall):
        # A built-in distribution finds both tails at once. A user's would double the work.
        cells = [context.builder.cell(0.0, "lccdf") for _ in calls]
        with context.builder.when(below_lower > _NEARLY_CERTAIN):
            for cell, call in zip(cells, calls, strict=True):
                cell.set(tail(call))
        above_lower, above_upper = (cell.get() for cell in cells)
    else:
        above_lower, above_upper = map(tail, calls)
    is_high = above_lower < below_lower
    return log_diff_exp(select(is_high, above_lower, below_upper), select(is_high, above_upper, below_lower))

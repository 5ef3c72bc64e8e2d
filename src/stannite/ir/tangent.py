"""How an algorithm gets a derivative rule of its own, where differentiating its steps would need a tape.

The algorithm runs on `frozen` numbers. Beside it stands its linearization: code that is linear in the live
operands, with frozen coefficients. The reverse sweep transposes that code, and nothing needs its values.
"""

from collections.abc import Callable
from typing import Final

from stannite.errors import InternalError
from stannite.ir.elementary import from_bits, to_bits
from stannite.ir.expr import REAL, SELECT, Apply, Expr, Op, Operand, known, real, select


def frozen(value: Operand) -> Expr:
    """The same number with no derivative, since none passes through an integer."""
    return from_bits(to_bits(value))


# The value of the first operand, with the derivative of the second.
with_tangent: Final = Op(
    "with_tangent",
    (REAL, REAL),
    REAL,
    lambda value, _: value,
    lambda *_: (0.0, 1.0),
    expand=lambda value, _: value,
    cost=0,
)


def chain_rule(expr: Apply, slope_of: Callable[[Expr], Expr]) -> Expr:
    """A real node's slope in forward mode, from those of its operands. A constant zero meets no partial."""
    slopes = [slope_of(arg) for arg in expr.args]
    if expr.op is SELECT[REAL]:
        return select(expr.args[0], slopes[1], slopes[2])
    total = real(0)
    if all(known(slope) == 0 for slope in slopes):
        return total
    if expr.op.partials is None:
        raise InternalError(f"`{expr.op.name}` has no derivative rule")
    for slope, partial in zip(slopes, expr.op.partials(expr, *expr.args), strict=True):
        if known(slope) != 0 and partial is not None and known(real(partial)) != 0:
            total += slope * partial
    return total

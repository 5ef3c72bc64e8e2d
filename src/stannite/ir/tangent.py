"""How an algorithm gets a derivative rule of its own, where differentiating its steps would need a tape.

The algorithm runs on `frozen` numbers. Beside it stands its linearization: code that is linear in the live
operands, with frozen coefficients. The reverse sweep transposes that code, and nothing needs its values.
"""

from typing import Final

from stannite.ir.elementary import from_bits, to_bits
from stannite.ir.expr import REAL, Expr, Op, Operand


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

"""The nodes that steer differentiation. But for `tangent`, each has the value of its first operand."""

from typing import Final

from stannite.ir.expr import INT, REAL, Apply, Expr, Op


def _first(value: Expr, *_: Expr) -> Expr:
    return value


def _without_derivative(value: Expr) -> Expr | None:
    """What only served the derivative goes at once, or the code behind it would look needed."""
    return stop_gradient(value.args[0]) if isinstance(value, Apply) and value.op in TRANSPARENT else None


# The same number, with no derivative of any order.
stop_gradient: Final[Op] = Op(
    "stop_gradient", (REAL,), REAL, _first, lambda *_: (0.0,), _without_derivative, expand=_first, cost=0
)

# (value, linearization). An algorithm whose steps would need a tape runs behind `stop_gradient`. Beside it stands
# code that is linear in its operands, with constant coefficients. Only that code's first derivative is used.
custom_derivative: Final = Op(
    "custom_derivative", (REAL, REAL), REAL, _first, lambda *_: (0.0, 1.0), expand=_first, cost=0
)

# (tangent, linearization): a tangent that came from a custom derivative. The linearization's coefficients are
# constants, so a second derivative by anything that it reads would be wrong, and has no rule.
first_order: Final = Op(
    "first_order", (REAL, REAL), REAL, _first, lambda *_: (1.0, None), expand=_first, cost=0
)

# (value, velocity, direction): an input that moves along the direction of a `Jvp` around it.
seed: Final = Op("seed", (REAL, REAL, INT), REAL, _first, lambda *_: (1.0, 0.0, None), cost=0)

# (value, direction): how fast the value changes along that direction. Forward mode replaces it.
tangent: Final = Op("tangent", (REAL, INT), REAL, lambda *_: 0.0, cost=0)

# A value that may have played no part: an adjoint of zero stops here, and meets no partial derivative that is NaN.
skip_zero_adjoint: Final = Op(
    "skip_zero_adjoint", (REAL,), REAL, _first, lambda *_: (1.0,), expand=_first, cost=0
)

TRANSPARENT: Final = (stop_gradient, custom_derivative, first_order, seed, skip_zero_adjoint)


def perturbation(value: Expr) -> Expr:
    """Zero, with the derivative of `value`."""
    return custom_derivative(0.0, value)

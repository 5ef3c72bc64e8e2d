"""The random draws that the distributions build on. Each emits statements and ends for any arguments."""

import math

from stannite.ir.elementary import cos, exp, log, sqrt
from stannite.ir.expr import Expr, Operand, real, select
from stannite.library.registry import Invocation


def standard_exponential(call: Invocation) -> Expr:
    return -log(call.uniform())


def standard_normal(call: Invocation) -> Expr:
    """Box and Muller (1958)."""
    return sqrt(2 * standard_exponential(call)) * cos(2 * math.pi * call.uniform())


def _gamma_from_one_up(call: Invocation, shape: Expr) -> Expr:
    """Marsaglia and Tsang (2000), without the squeeze."""
    centre = shape - 1 / 3
    draw = call.builder.cell(0.0, "gamma")
    with call.builder.repeat() as attempt:
        normal = standard_normal(call)
        root = 1 + normal / sqrt(9 * centre)
        cube = root * root * root
        draw.set(centre * cube)
        log_acceptance = 0.5 * normal * normal + centre * (1 - cube + log(cube))
        attempt.again = (root <= 0) | (log(call.uniform()) > log_acceptance)
    return draw.get()


def _gamma_factors(call: Invocation, shape: Expr) -> tuple[Expr, Expr]:
    """A draw, and the log of the factor that brings it down to a shape below one."""
    draw = _gamma_from_one_up(call, select(shape < 1, shape + 1, shape))
    return draw, select(shape < 1, log(call.uniform()) / shape, 0.0)


def standard_gamma(call: Invocation, shape: Operand) -> Expr:
    draw, log_factor = _gamma_factors(call, real(shape))
    return draw * exp(log_factor)


def log_standard_gamma(call: Invocation, shape: Operand) -> Expr:
    """Finite where a small shape makes the draw itself underflow."""
    draw, log_factor = _gamma_factors(call, real(shape))
    return log(draw) + log_factor

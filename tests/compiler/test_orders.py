"""The two modes of differentiation compose, and an order that a rule does not have is an error."""

import math

import mpmath as mp
import numpy as np
import pytest

from stannite.backends.engine import GRADIENT, LOG_DENSITY, POSITION
from stannite.compiler.autodiff.forward import forward_mode
from stannite.compiler.pipeline import DENSITY, derivative, run_passes
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Builder, Cell
from stannite.ir.derivatives import custom_derivative, seed, stop_gradient, tangent
from stannite.ir.elementary import exp, sin
from stannite.ir.expr import ONE, REAL, ZERO
from stannite.ir.interpret import Interpreter
from stannite.ir.printer import show
from stannite.ir.program import Program
from stannite.library.algebra.dense import cholesky
from stannite.library.algebra.views import matrix
from stannite.library.special.incomplete import gamma_tails
from stannite.support.errors import CompileError

THETA = Buffer(POSITION, REAL, (ONE,), readonly=True)
LOG_GAMMA_P_SLOPE = float(mp.diff(lambda a: mp.log(mp.gammainc(a, 0, 1, regularized=True)), 4))


def forward(function):
    """The derivative of `function(builder, x)`, in the same form."""

    def slope(builder, x):
        result = builder.cell(0.0, "slope")
        with builder.jvp() as direction:
            result.set(tangent(function(builder, seed(x, 1.0, direction)), direction))
        return result.get()

    return slope


def program_of(function):
    builder = Builder()
    sink = Cell(builder, Buffer(LOG_DENSITY, REAL))
    sink.add(function(builder, load(Buffer("x", REAL, readonly=True, parent=THETA, offset=ZERO))))
    return Program(body=builder.finish(), state=(THETA, sink.buffer))


def run(program, x):
    interpreter = Interpreter.prepared(program, {POSITION: np.array([x])})
    interpreter.run(program.body)
    return interpreter.arrays


def value(function, x):
    return run(forward_mode(program_of(function)), x)[LOG_DENSITY][0]


def reverse(function, x):
    return run(run_passes(program_of(function), (*DENSITY, *derivative({}))), x)[GRADIENT][0]


def power_by_a_loop(builder, x):
    product = builder.cell(1.0, "product")
    with builder.loop(20):
        product.set(product.get() * x)
    return product.get()


@pytest.mark.parametrize(
    ("function", "x", "second", "third"),
    [
        (power_by_a_loop, 1.1, 20 * 19 * 1.1**18, 20 * 19 * 18 * 1.1**17),
        # The tangent of the square is zero here, but its own derivative is not.
        (lambda _, x: exp(x * x), 0.0, 2.0, 0.0),
        (lambda _, x: stop_gradient(x) * sin(x), 0.5, -0.5 * math.sin(0.5), -0.5 * math.cos(0.5)),
    ],
)
def test_higher_orders(function, x, second, third):
    assert reverse(forward(function), x) == pytest.approx(second, rel=1e-13)
    assert value(forward(forward(function)), x) == pytest.approx(second, rel=1e-13)
    assert reverse(forward(forward(function)), x) == pytest.approx(third, rel=1e-13)


def test_nested_directions_are_kept_apart():
    """The derivative of x + y by y is 1, so the whole is x."""

    def outer(builder, x):
        return x * forward(lambda _, y: x + y)(builder, x)

    assert value(forward(outer), 3.0) == 1


def square_by_a_rule(builder, x):
    fixed = stop_gradient(x)
    return custom_derivative(fixed * fixed, 2 * fixed * x)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (square_by_a_rule, 8.0),
        (lambda builder, x: cholesky(builder, "x", matrix(ONE, ONE, lambda *_: x))[0, 0], 0.25),
        (lambda _, x: gamma_tails(x, ONE + 0.0).lower, LOG_GAMMA_P_SLOPE),
    ],
    ids=["custom rule", "factorization", "series"],
)
def test_a_rule_of_first_order_refuses_the_second(function, slope):
    assert value(forward(function), 4.0) == pytest.approx(slope, rel=1e-12)
    assert reverse(function, 4.0) == pytest.approx(slope, rel=1e-12)
    for second in (lambda: reverse(forward(function), 4.0), lambda: value(forward(forward(function)), 4.0)):
        with pytest.raises(CompileError, match="to an order that is not supported"):
            second()


def test_the_nodes_are_printed():
    assert show(program_of(forward(square_by_a_rule)).body).splitlines()[2:4] == [
        "jvp along direction:",
        "  slope[] = tangent(custom_derivative(stop_gradient(x[]) * stop_gradient(x[]), "
        "(2.0 * stop_gradient(x[])) * seed(x[], 1.0, direction)), direction)",
    ]

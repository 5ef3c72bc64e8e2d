"""The vectorized elementary functions, as compiled, against mpmath."""

import math
from functools import partial
from itertools import product

import mpmath
import numpy as np
import pytest

from stannite.backends.cpu.lane_math import FAST_PATHS
from stannite.backends.cpu.runtime import CpuBackend
from stannite.ir import elementary
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import REAL, wrap
from stannite.ir.program import Plan

MAGNITUDES = [
    5e-324,
    1e-310,
    2.0**-1022,
    1e-200,
    1e-17,
    2.0**-53,
    1e-9,
    0.2929,
    0.3465,
    0.3466,
    0.4143,
    1 - 2.0**-53,
]
MAGNITUDES += [
    1,
    1 + 2.0**-52,
    math.sqrt(0.5),
    math.sqrt(2),
    36.8,
    700,
    708.5,
    709.78,
    709.79,
    745.1,
    745.2,
    1e4,
]
MAGNITUDES += [2.0**53, 1e300, 1.7976931348623157e308, *np.exp(np.random.default_rng(1).uniform(-6, 4, 400))]
POINTS = np.array([*MAGNITUDES, *np.negative(MAGNITUDES), 0, math.inf, -math.inf, math.nan])


def in_simd(op, *columns):
    shape, builder, stages = (wrap(len(columns[0])),), Builder(), []
    arrays = {f"column{at}": np.ascontiguousarray(values, float) for at, values in enumerate(columns)}
    results = Array(builder, Buffer("results", REAL, shape))
    with builder.stage(stages, len(columns[0])) as row:
        results[row] = op(*(load(Buffer(name, REAL, shape, readonly=True), [row]) for name in arrays))
    backend = CpuBackend()
    artifact = backend.compile(Plan((), tuple(stages), (results.buffer,)), ())
    machine = backend.load(artifact, (), arrays).machine(1, 1)
    machine.run()
    return machine.read_all("results")[0]


def units_in_the_last_place(found, function, *columns):
    with mpmath.workdps(40):
        exact = np.array([float(function(*map(mpmath.mpf, row))) for row in zip(*columns, strict=True)])
    return np.max(np.abs(found - exact) / np.spacing(np.abs(exact)))


def check(function, points):
    """`function` takes a module of mathematics, and a number."""
    found = in_simd(partial(function, elementary), points)
    with np.errstate(all="ignore"):
        rough = function(np, points)
    ordinary = np.isfinite(rough) & np.isfinite(points)
    np.testing.assert_array_equal(found[~ordinary], rough[~ordinary])
    assert units_in_the_last_place(found[ordinary], partial(function, mpmath), points[ordinary]) <= 3


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sin", "cos"])
def test_within_three_units_in_the_last_place(name):
    check(lambda m, x: getattr(m, name)(x), POINTS)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_near_the_zeros_keep_their_digits(name):
    check(lambda m, x: getattr(m, name)(x), np.unique(np.geomspace(1, 2e6, 300).round()) * (math.pi / 2))


def test_the_short_forms_inside_logistic_functions_are_as_good():
    check(lambda m, x: m.exp(-m.fabs(x)), POINTS)
    check(lambda m, x: m.log1p(m.exp(-m.fabs(x))), POINTS)


def test_powers_are_within_two_units_in_the_last_place():
    rng = np.random.default_rng(2)
    bases = np.exp(rng.uniform(-1, 1, 3000) * rng.choice([1e-9, 0.4, 3, 35], 3000))
    exponents = rng.uniform(-20, 20, 3000)
    found = in_simd(elementary.power, bases, exponents)
    assert units_in_the_last_place(found, mpmath.power, bases, exponents) <= 2


def test_powers_that_are_exact_or_at_an_edge_are_those_of_c():
    edges = [0, 1, -1, math.inf, -math.inf, math.nan]
    pairs = [
        *product([*edges, -8], [*edges, 3, -3]),
        *product(edges, [0.3, -0.3]),
        (1e300, 2.1),
        (1e-300, 2.1),
    ]
    bases, exponents = np.array(pairs, float).T
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(in_simd(elementary.power, bases, exponents), bases**exponents)
    roots = np.arange(2.0, 200)
    for degree, exponent in [(1, 5), (2, 0.5), (4, 0.75)]:
        found = in_simd(elementary.power, roots**degree, np.full(len(roots), exponent))
        np.testing.assert_array_equal(found, [int(root) ** int(degree * exponent) for root in roots])


def test_usual_operands_stay_in_lanes():
    x = np.linspace(0.1, 900, 50)
    for op, usual in FAST_PATHS.items():
        assert np.isfinite(in_simd(usual, *[x, np.full(50, 1.3)][: len(op.operands)])).all()

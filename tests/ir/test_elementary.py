"""The vectorized `exp` and `log` routines, as compiled, against mpmath."""

import math

import mpmath
import numpy as np
import pytest

from stannite.backends.cpu.runtime import CpuBackend
from stannite.ir import elementary
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import REAL, Buffer, load, wrap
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


def in_simd(op):
    shape, builder, stages = (wrap(len(POINTS)),), Builder(), []
    results = Array(builder, Buffer("results", REAL, shape))
    with builder.stage(stages, len(POINTS)) as row:
        results[row] = op(load(Buffer("points", REAL, shape, readonly=True), [row]))
    backend = CpuBackend()
    artifact = backend.compile(Plan((), tuple(stages), (results.buffer,)), ())
    machine = backend.load(artifact, (), {"points": POINTS}).machine(1, 1)
    machine.run()
    return machine.read_all("results")[0]


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_within_three_units_in_the_last_place(name):
    found = in_simd(getattr(elementary, name))
    with np.errstate(all="ignore"), mpmath.workdps(40):
        rough = getattr(np, name)(POINTS)
        ordinary = np.isfinite(rough) & np.isfinite(POINTS)
        exact = np.array([float(getattr(mpmath, name)(mpmath.mpf(point))) for point in POINTS[ordinary]])
    np.testing.assert_array_equal(found[~ordinary], rough[~ordinary])
    assert np.max(np.abs(found[ordinary] - exact) / np.spacing(np.abs(exact))) <= 3

"""Algebraic solvers and `integrate_1d` against closed forms and mpmath."""

import mpmath as mp
import numpy as np
import pytest

import stannite as st


def bind(code, data=None):
    return st.Model(code=code).bind(data, device="cpu")


def gradient_of(function, point):
    orders = np.eye(len(point), dtype=int).tolist()
    return [float(mp.diff(function, point, order)) for order in orders]


def test_roots_have_the_derivatives_of_the_implicit_function():
    target = bind("""
    functions {
      vector valley(vector x, real a, real b) { return [10 * (x[2] - b * x[1] ^ 2), a - x[1]]'; }
      vector flat(vector x, vector theta, array[] real x_r, array[] int x_i) { return atan(x - x_r[1]) - theta; }
      vector squared(vector x, real c) { return square(x) - c; }
    }
    parameters { real a; real b; real angle; real c; }
    transformed parameters {
      vector[2] bottom = solve_powell(valley, [-1.2, a]', a, b);
      // Undamped, Newton's method diverges from here; and at zero the last Jacobian is singular.
      real tangent = algebra_solver_newton(flat, [30]', [angle]', {1}, {0}, 1e-3, 1e-8, 100)[1];
      real root = abs(solve_newton_tol(squared, [0]', 1e-3, 1e-10, 50, c)[1]);
    }
    model { target += bottom[2] + tangent + root; }""")
    point = [1.5, 0.7, 0.3, 2.0]

    def exact(a, b, angle, c):
        return b * a**2 + 1 + mp.tan(angle) + mp.sqrt(c)

    value, gradient = target.log_density_gradient(point)
    assert value == pytest.approx(float(exact(*point)), rel=1e-13)
    assert gradient == pytest.approx(gradient_of(exact, point), rel=1e-12)
    assert target.log_density([1.5, 0.7, 0.3, -2.0]) == -np.inf
    with pytest.raises(st.DataError, match="above the function tolerance"):
        target.constrain([1.5, 0.7, 0.3, -2.0])


@pytest.fixture(scope="module")
def integrals():
    """`which` picks the integrand. A limit beyond 100 stands for an infinite one."""
    return st.Model(
        code="""
    functions {
      real f(real x, real xc, array[] real p, array[] real x_r, array[] int which) {
        if (which[1] == 1) return exp(normal_lpdf(x | p[1], p[2]));
        if (which[1] == 2) return x ^ (p[1] - 1) * (x > 0.5 ? xc : 1 - x) ^ (p[2] - 1);
        if (which[1] == 3) return x ^ 3 * exp(-(x / p[1]) ^ p[2]);
        if (which[1] == 4) return p[1] * cos(p[2] * x);
        return inv(x);
      }
      real limit(real x) { return x > 100 ? positive_infinity() : x < -100 ? negative_infinity() : x; }
    }
    data { int N; array[N] int which; array[2] real fixed; }
    parameters { array[2] real p; array[2] real ends; }
    transformed parameters {
      real area = integrate_1d(f, limit(is_nan(fixed[1]) ? ends[1] : fixed[1]),
                               limit(is_nan(fixed[2]) ? ends[2] : fixed[2]), p, {0.0}, which);
    }
    model { target += area; }"""
    )


FREE = np.nan


@pytest.mark.parametrize(
    ("which", "fixed", "point", "exact"),
    [
        (1, (FREE, FREE), (0.3, 1.2, -1, 2), lambda m, s, a, b: mp.ncdf(b, m, s) - mp.ncdf(a, m, s)),
        (1, (FREE, FREE), (0.3, 1.2, 1, 1), lambda m, s, a, b: mp.ncdf(b, m, s) - mp.ncdf(a, m, s)),
        (1, (FREE, 999), (0.3, 1.2, -1, 0), lambda m, s, a, b: 1 - mp.ncdf(a, m, s)),
        (1, (-999, FREE), (0.3, 1.2, 0, -2), lambda m, s, a, b: mp.ncdf(b, m, s)),
        (1, (-999, 999), (40, 2, 0, 0), lambda m, s, a, b: mp.mpf(1)),
        (2, (0, 1), (0.2, 0.3, 0, 0), lambda p, q, a, b: mp.beta(p, q)),
        (3, (0, 999), (1.5, 3, 0, 0), lambda s, k, a, b: s**4 * mp.gamma(4 / k) / k),
        (4, (FREE, FREE), (0, 30, 1, 3), lambda c, w, a, b: c * (mp.sin(w * b) - mp.sin(w * a)) / w),
    ],
    ids=["finite", "empty", "upwards", "downwards", "distant", "singular", "overflowing", "vanishing"],
)
def test_integrals_and_their_derivatives(integrals, which, fixed, point, exact):
    target = integrals.bind({"N": 1, "which": [which], "fixed": fixed}, device="cpu")
    value, gradient = target.log_density_gradient(point)
    assert value == pytest.approx(float(exact(*map(mp.mpf, point))), rel=1e-10, abs=1e-14)
    assert gradient == pytest.approx(gradient_of(exact, point), rel=1e-9, abs=1e-11)


@pytest.mark.parametrize(
    ("which", "fixed", "message"),
    [
        (5, (0, 1), "stays above the tolerance"),
        (2, (2, 3), "the integrand is nan"),
        (1, (1, 0), "must not be above the upper limit"),
        (1, (999, 999), "both limits are inf"),
    ],
)
def test_integrals_that_do_not_exist_are_rejected(integrals, which, fixed, message):
    target = integrals.bind({"N": 1, "which": [which], "fixed": fixed}, device="cpu")
    with pytest.raises(st.DataError, match=message):
        target.constrain([0.5, 0.5, 0, 0])


def test_solvers_nest():
    """The rate of an ODE holds a root, whose equation holds an integral: y' = -k y in disguise."""
    target = bind("""
    functions {
      real one(real x, real xc, array[] real p, array[] real x_r, array[] int x_i) { return p[1]; }
      vector gap(vector x, real y, real k) { return [x[1] + integrate_1d(one, 0, y, {k}, {0.0}, {0})]'; }
      vector f(real t, vector y, real k) { return solve_newton(gap, [0]', y[1], k); }
    }
    parameters { real k; }
    model { target += ode_rk45(f, [1]', 0, {2}, k)[1, 1]; }""")
    value, gradient = target.log_density_gradient([0.5])
    assert (value, *gradient) == pytest.approx((np.exp(-1), -2 * np.exp(-1)), rel=1e-5)

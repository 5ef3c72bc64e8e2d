"""Differential equations against closed forms and SciPy, in values and in gradients."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import stannite as st

WEIGHTS = np.array([[1.0, -0.5], [0.3, 2.0], [-1.2, 0.7]])

# `p` holds two rates, the initial state, the initial time and three output times.
PREDATORS = """
functions {
  vector rates(real t, vector y, real growth, vector rest) {
    return [(growth - y[2]) * y[1] + 0.2 * sin(t), (y[1] - rest[1]) * y[2]]';
  }
  array[] real packed(real t, array[] real y, array[] real theta, array[] real x_r, array[] int x_i) {
    return {(theta[1] - y[2]) * y[1] + x_r[1] * sin(t), (y[1] - theta[2]) * y[x_i[1]]};
  }
}
data { matrix[3, 2] weights; }
parameters { vector[8] p; }
transformed parameters {
  vector[2] y0 = p[3:4];
  array[3] real ts = to_array_1d(p[6:8]);
}
model {
  matrix[3, 2] path;
  for (n in 1:1) { SOLVE; for (i in 1:3) path[i] = to_row_vector(y[i]); }
  target += sum(weights .* path);
}
"""
POINT = np.array([1.1, 0.9, 2.0, 0.5, 0.25, 1.0, 3.0, 7.5])


def bind(code, data=None):
    return st.Model(code=code).bind(data, device="cpu")


def differences(function, point, step=1e-4):
    def along(unit):
        values = [function(point + k * step * unit) for k in (-2, -1, 1, 2)]
        return np.dot(values, [1, -8, 8, -1]) / (12 * step)

    return np.array([along(unit) for unit in np.eye(len(point))])


@pytest.fixture(scope="module")
def predators():
    def total(p):
        def rates(t, y):
            return (p[0] - y[1]) * y[0] + 0.2 * np.sin(t), (y[0] - p[1]) * y[1]

        path = solve_ivp(rates, (p[4], p[7]), p[2:4], "DOP853", p[5:], rtol=1e-13, atol=1e-13).y.T
        return np.sum(WEIGHTS * path)

    return total(POINT), differences(total, POINT)


@pytest.mark.parametrize(
    ("solve", "tolerance"),
    [
        ("array[3] vector[2] y = ode_rk45(rates, y0, p[5], ts, p[1], p[2:2])", 1e-4),
        ("array[3] vector[2] y = ode_ckrk_tol(rates, y0, p[5], ts, 1e-10, 1e-10, 1000, p[1], p[2:2])", 1e-8),
        ("array[3] vector[2] y = ode_bdf(rates, y0, p[5], ts, p[1], p[2:2])", 1e-8),
        (
            "array[3] vector[2] y = ode_adjoint_tol_ctl(rates, y0, p[5], ts, 1e-6, [1e-6, 1e-7]', 1e-6,"
            " [1e-6, 1e-6]', 1e-6, 1e-6, 1000, 100, 1, 2, 2, p[1], p[2:2])",
            1e-5,
        ),
        (
            "array[3, 2] real y = integrate_ode_rk45(packed, to_array_1d(y0), p[5], ts, {p[1], p[2]}, {0.2},"
            " {2}, 1e-8, 1e-8, 1e3)",
            1e-6,
        ),
    ],
    ids=["rk45", "ckrk_tol", "bdf", "adjoint", "arrays"],
)
def test_derivatives_by_parameters_states_and_times(predators, solve, tolerance):
    target = bind(PREDATORS.replace("SOLVE", solve), {"weights": WEIGHTS})
    value, gradient = target.log_density_gradient(POINT)
    assert value == pytest.approx(predators[0], rel=tolerance, abs=tolerance)
    assert gradient == pytest.approx(predators[1], rel=tolerance, abs=tolerance)


def test_a_state_at_rest_still_has_accurate_derivatives():
    target = bind("""
    functions { vector f(real t, vector y, real push) { return -y + push * cos(3 * t); } }
    parameters { vector[2] start; vector[2] push; }
    model {
      target += ode_rk45(f, start[1:1], 0, {4}, push[1])[1, 1];
      target += ode_adams(f, start[2:2], 0, {4}, push[2])[1, 1];
    }""")
    forced = (np.cos(12) + 3 * np.sin(12) - np.exp(-4)) / 10
    errors = target.log_density_gradient(np.zeros(4))[1] - [np.exp(-4), np.exp(-4), forced, forced]
    assert np.all(np.abs(errors) < [3e-6, 1e-9, 3e-6, 1e-9])


def test_stiff_kinetics_as_an_ode_and_as_a_dae():
    """Robertson's reactions, whose rates differ by nine orders of magnitude, within a few hundred steps."""
    target = bind("""
    functions {
      vector rates(real t, vector y, vector k) {
        real back = k[2] * y[2] * y[3], onward = k[3] * y[2] ^ 2;
        return [back - k[1] * y[1], k[1] * y[1] - back - onward, onward]';
      }
      vector residual(real t, vector y, vector slope, vector k) {
        return append_row((slope - rates(t, y, k))[1:2], sum(y) - 1);
      }
    }
    parameters { array[2] vector<lower=0>[3] k; }
    model {
      target += ode_bdf_tol(rates, [1, 0, 0]', 0, {1, 1e5}, 1e-8, 1e-10, 600, k[1])[2, 1];
      target += dae_tol(residual, [1, 0, 0]', [-k[2, 1], k[2, 1], 0]', 0, {1, 1e5}, 1e-8, 1e-10, 600, k[2])[2, 1];
      target += -sum(log(k[1])) - sum(log(k[2]));
    }""")

    def remaining(logs):
        k = np.exp(logs)

        def rates(t, y):
            back, onward = k[1] * y[1] * y[2], k[2] * y[1] ** 2
            return back - k[0] * y[0], k[0] * y[0] - back - onward, onward

        return solve_ivp(rates, (0, 1e5), [1, 0, 0], "LSODA", rtol=1e-12, atol=1e-16).y[0, -1]

    logs = np.log([0.04, 1e4, 3e7])
    value, gradient = target.log_density_gradient(np.tile(logs, 2))
    assert value == pytest.approx(2 * remaining(logs), rel=1e-7)
    assert gradient == pytest.approx(np.tile(differences(remaining, logs, 1e-2), 2), rel=1e-6)


def test_a_stiff_system_with_many_states_and_few_couplings(device):
    size = 30
    exchange = np.eye(size, k=1) + 50 * np.eye(size, k=-1) + 200 * np.eye(size, k=-7) - 251 * np.eye(size)
    exchange[0, 0] = -1
    target = st.Model(
        code="""
    functions { vector f(real t, vector y, tuple(real, matrix) given) { return given.1 * (given.2 * y); } }
    data { int N; matrix[N, N] exchange; }
    parameters { real speed; }
    model { target += ode_bdf(f, one_hot_vector(N, 1), 0, {2}, (speed, exchange))[1, N]; }"""
    ).bind({"N": size, "exchange": exchange}, device=device)
    final = expm(3 * exchange)[:, 0]
    value, gradient = target.log_density_gradient([1.5])
    assert (value, *gradient) == pytest.approx((final[-1], 2 * (exchange @ final)[-1]), rel=1e-8)


def test_a_trial_step_that_leaves_the_domain_does_not_reach_the_gradient():
    """A draining tank, solved for each row, with a state whose size is data and a recursive right side."""
    target = bind(
        """
    functions {
      real halved(real x, int times) { return times == 0 ? x : halved(x / 2, times - 1); }
      vector f(real t, vector y, real k) { return -halved(k, 1) * sqrt(y); }
    }
    data { int N; int D; vector[N] t; }
    parameters { real k; }
    model { for (n in 1:N) target += sum(sqrt(ode_rk45(f, rep_vector(1, D), 0, {t[n], t[n]}, k)[2])); }""",
        {"N": 2, "D": 40, "t": [1.0, 1.9]},
    )
    value, gradient = target.log_density_gradient([2.0])
    assert value == pytest.approx(40 * (2 - 2.9 / 2), rel=1e-4)
    assert gradient == pytest.approx([-40 * 2.9 / 4], rel=1e-4)


@pytest.fixture(scope="module")
def fragile():
    return st.Model(
        code="""
    functions { vector f(real t, vector y, int size) { return rep_vector(y[1] ^ 2, size); } }
    data { real y0; int T; array[T] real ts; real tolerance; int steps; int size_of_rate; }
    transformed data { array[T] vector[1] y = ode_rk45_tol(f, [y0]', 0, ts, tolerance, 1e-6, steps, size_of_rate); }
    """
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y0": np.nan}, "initial state must be finite"),
        ({"T": 0, "ts": []}, "output times must not be empty"),
        ({"ts": [0, 0.5]}, "must come after the initial time"),
        ({"ts": [0.5, 0.25]}, "must be sorted"),
        ({"tolerance": 0}, "relative tolerance must be positive"),
        ({"steps": 0}, "limit on steps must be positive"),
        ({"steps": 2}, "2 steps, the most allowed"),
        ({"size_of_rate": 0}, "result is 0, but must equal the size of the state"),
        ({"ts": [0.5, 2]}, "may not be finite there"),
    ],
)
def test_rejections_say_what_is_wrong(fragile, change, message):
    valid = {"y0": 1, "T": 2, "ts": [0.25, 0.5], "tolerance": 1e-6, "steps": 10000, "size_of_rate": 1}
    with pytest.raises(st.DataError, match=message):
        fragile.bind(valid | change, device="cpu")

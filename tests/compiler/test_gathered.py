"""Costly functions of gathered elements, which are worked out once for each element."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_gradient_is_right, assert_same

from stannite.ir.printer import show

PROGRAM = """data {{ int N; int G; int K; array[N] int g; array[N] int h; vector[N] y; vector[G] w; }}
parameters {{ real a; vector[G] u; vector[G] v; matrix[K, G] B; }} model {{ {} }}"""
TABULATED = {
    "a scale for each group": "for (n in 1:N) target += -square(y[n] * exp(u[g[n]]) - v[h[n]]);",
    "two arrays, data and a scalar": "target += dot_product(y, inv_logit(a + u[g] .* w[g] + v[g]));",
    "many classes": """for (n in 1:N) { vector[K] terms;
        for (k in 1:K) terms[k] = log1p_exp(B[k, g[n]]) * y[n];
        target += log_sum_exp(terms); }""",
    "two gathered axes": "for (n in 1:N) target += y[n] * log(2 + B[h[n], g[n]]);",
    "a branch that the parameters decide": "for (n in 1:N) if (a * y[n] > 0) target += y[n] * sin(u[g[n]]);",
    "a recurrence": "real x = 0; for (n in 1:N) { x = tanh(x + y[n] * exp(u[g[n]])); target += x; }",
}
LEFT = {
    "the element is needed too": "for (n in 1:N) target += y[n] * exp(u[g[n]]) + square(y[n] - u[g[n]]);",
    "two groupings": "for (n in 1:N) target += y[n] * exp(u[g[n]] + v[h[n]]);",
    "the loop changes the array": """vector[G] x = u;
        for (n in 1:N) { target += y[n] * sin(x[g[n]]); x[h[n]] += a; }""",
}


def case_of(model):
    rng = np.random.default_rng(0)
    g, h = rng.integers(1, 4, size=(2, 9))
    classes = 33 if "1:K" in model else 3
    data = {"N": 9, "G": 5, "K": classes, "g": g, "h": h, "y": rng.normal(size=9), "w": rng.normal(size=5)}
    case = Case(PROGRAM.format(model), data)
    return case, rng.uniform(-0.8, 0.8, case.dim), data


def has_table(case):
    return "d_table" in show(case.plan().program.body)


@pytest.mark.parametrize("name", TABULATED | LEFT)
def test_the_gradient_is_the_same(name):
    case, theta, _ = case_of((TABULATED | LEFT)[name])
    expected = assert_gradient_is_right(case, theta)
    assert has_table(case) == (name in TABULATED)
    assert_same(case.interpreted(theta, for_device=True), expected, 1e-12)


def test_an_element_that_no_row_uses_may_be_outside_the_domain(opencl_device):
    case, theta, data = case_of("for (n in 1:N) target += y[n] * log(u[g[n]]) ^ 3;")
    u, rows = theta[1:6], data["g"] - 1
    u[:] = np.resize([-1.0, 0.0], 5)
    u[rows] = 0.5 + rows / 10
    gradient = np.zeros(case.dim)
    np.add.at(gradient, 1 + rows, data["y"] * 3 * np.log(u[rows]) ** 2 / u[rows])
    assert has_table(case) and not any(stage.on_host for stage in case.plan(for_device=True).stages)
    for device in ("cpu", opencl_device):
        assert_same(case.compiled(theta, device), (data["y"] @ np.log(u[rows]) ** 3, gradient), 1e-12)

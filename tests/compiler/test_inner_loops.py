"""Loops with few or long iterations, whose inner loops a device spreads, and tables that all chains read at once."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_gradient_is_right, assert_same
from scipy.special import expit, log_expit

import stannite as st
from stannite.compiler.driver import Job
from stannite.compiler.placement import costs, decision
from stannite.compiler.staging import scans
from stannite.compiler.staging.inner_loops import Spread

PROGRAM = """data {{ int R; int T; matrix[R, T] Y; matrix[T, T] W; array[R] int g; }}
parameters {{ vector[3] a; matrix[R, T] z; vector[T] b; {} }}
model {{ {} }}"""
NESTS = {
    "a few long simplexes": (
        "array[5] simplex[T] p;",
        "for (r in 1:R) target += dot_product(Y[r], log(p[g[r]]));",
    ),
    "a few long series": (
        "",
        """for (r in 1:R) { real level = a[1];
          for (t in 1:T) { level = a[2] * level + z[r, t]; Y[r, t] ~ normal(level, exp(a[3])); } }""",
    ),
    "tastes from a small product": (
        "matrix[6, 6] M; matrix[6, R] u;",
        """matrix[6, R] taste = M * u;
          for (r in 1:R) for (t in 1:T) Y[r, t] ~ normal(Y[r, 1:6] * taste[:, r] * b[t], 1);""",
    ),
    "a softmax over many": ("", "for (r in 1:R) g[r] ~ categorical_logit(b * a[1] + (z[r] .* Y[r])');"),
    "two products of a gathered row": (
        "vector[T] c;",
        """for (r in 1:R) { real mean = a[1]; real spread = 0; real weight = a[2] * r;
          for (t in 1:T) { mean += Y[R + 1 - r, t] * b[t] * weight; spread += Y[R + 1 - r, t] * c[t]; }
          g[r] ~ normal(mean, exp(spread / T)); }""",
    ),
    "a table that lies by rows": ("", "Y[1] ~ normal(a[1] + W' * b / T, 1);"),
    "a product and a norm": (
        "",
        "for (r in 1:R) { real eta = Y[r] * b; if (g[r] > 2) eta *= a[1]; target += -eta^2 / dot_self(z[r]); }",
    ),
}


@pytest.mark.parametrize("name", NESTS)
def test_spread_inner_loops_give_the_same_gradient(monkeypatch, name):
    monkeypatch.setattr(scans, "MOST_LANES", 4)
    rng = np.random.default_rng(0)
    data = {"R": 3, "T": 34, "Y": rng.normal(size=(3, 34)), "W": rng.normal(size=(34, 34)), "g": [5, 1, 3]}
    case = Case(PROGRAM.format(*NESTS[name]), data)
    theta = rng.uniform(-0.8, 0.8, case.dim)
    expected, plain = assert_gradient_is_right(case, theta), case.plan(for_device=True)
    operations = case.compiler.survey(Job.GRADIENT)["operations"]
    spread = tuple((each["statements"][0], Spread.SCANS) for each in operations if each["inner_loops"])
    case.plans[True] = plan = case.compiler.device_plan(Job.GRADIENT, spread=spread)
    assert len(plan.stages) > len(plain.stages) and not any(stage.on_host for stage in plan.stages)
    assert_same(case.interpreted(theta, for_device=True), expected, 1e-12)


def test_a_wide_table_is_read_once_for_a_block_of_chains(monkeypatch, opencl_device):
    monkeypatch.setattr(costs, "_LONG_TASK", 100)
    monkeypatch.setattr(decision, "_LARGE_TABLE", 100_000)
    code = """data { int N; int P; matrix[N, P] X; array[N] int y; } parameters { vector[P] b; }
    model { y ~ bernoulli_logit(X * b); }"""
    rng = np.random.default_rng(0)
    x, y, thetas = rng.normal(size=(70, 301)) / 9, rng.integers(2, size=70), rng.normal(size=(6, 301))
    target = st.Model(code=code).bind({"N": 70, "P": 301, "X": x, "y": y}, device=opencl_device)
    values, gradients = target.log_density_gradient(thetas)
    np.testing.assert_allclose(values, log_expit((2 * y - 1) * (thetas @ x.T)).sum(1), rtol=1e-12)
    np.testing.assert_allclose(gradients, (y - expit(thetas @ x.T)) @ x, atol=1e-12)
    assert np.array_equal(gradients[5], target.log_density_gradient(thetas[5])[1])
    served = [each for step in target._bound.gradient.manifest["steps"] for each in step["chains"]]
    assert served.count(4) == 2  # the product and its adjoint


def test_a_short_loop_adds_to_constant_places_without_a_second_pass():
    case = Case("parameters { cholesky_factor_corr[9] L; } model { L ~ lkj_corr_cholesky(2); }")
    theta = np.random.default_rng(0).uniform(-0.8, 0.8, case.dim)
    assert_same(case.interpreted(theta, for_device=True), assert_gradient_is_right(case, theta), 1e-12)
    assert not any(stage.heavy for stage in case.plan(for_device=True).stages)

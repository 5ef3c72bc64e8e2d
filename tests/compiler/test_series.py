"""Series that a program's spelling hides are parallel tasks, and mean what the loop as written does."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_gradient_is_right, assert_same
from compiler.random_programs import random_data, random_series_program
from compiler.series_programs import COUNTERS, DISJOINT, MODELS, RESETS, SPARSE, panel, program
from scipy import sparse, stats

import stannite as st
from stannite.compiler.series.findings import Form

LENGTHS = [3, 0, 1, 4, 2, 2, 3, 1, 4]
ONE_LONG = [2, 0, 70, 1]


def sample(body, data):
    case = Case(program(body), data)
    case.compiler.constants = {}  # as for tables of more than 32 columns
    return case.inspected(), np.random.default_rng(1).uniform(-0.5, 0.5, case.dim)


def assert_right_and_resident(case, theta):
    expected = assert_gradient_is_right(case, theta)
    assert_same(case.interpreted(theta, for_device=True), expected)
    assert not any(stage.on_host for stage in case.plan(for_device=True).stages)
    return expected


@pytest.mark.parametrize("name", MODELS)
def test_series_are_parallel_on_both_devices(name):
    case, theta = sample(MODELS[name], panel(LENGTHS))
    assert_right_and_resident(case, theta)


@pytest.mark.parametrize("name", ["a vector of each subject's size", "a product by hand"])
def test_a_nest_with_one_long_row_is_flattened(name):
    case, theta = sample(MODELS[name], panel(ONE_LONG))
    assert_same(case.compiled(theta), assert_right_and_resident(case, theta))
    assert any(each.axes for each in case.findings)


@pytest.mark.parametrize("name", ["slices", "a flag"])
@pytest.mark.parametrize("lengths", [[], [0, 0]], ids=str)
def test_there_may_be_no_series_or_no_rows(name, lengths):
    case, theta = sample(MODELS[name], panel(lengths, steps=0))
    assert_same(case.compiled(theta), assert_gradient_is_right(case, theta))


def test_slices_that_overlap_are_written_in_order():
    data = panel(LENGTHS * 2)
    data["start"][[3, 12]] -= 1
    body = """vector[N] mu = e;
        for (j in 1:J) for (t in 1:len[j]) mu[start[j] + t - 1] = r[j] * t; y ~ normal(mu, s);"""
    case, theta = sample(body, data)
    assert_same(case.compiled(theta), assert_right_and_resident(case, theta))
    assert case.findings[0].series.form is Form.ADJACENT


def test_rows_that_all_affect_each_other_stay_one_loop():
    body = """vector[J] skill = r;
        for (n in 1:N) {
          real gain = a * sin(skill[id[n]] - skill[mixed[n]]);
          skill[id[n]] += gain;
          skill[mixed[n]] -= gain;
        }
        Y[:, 1] ~ normal(skill, s);"""
    case, theta = sample(body, panel(LENGTHS))
    assert_gradient_is_right(case, theta)
    assert [each.series for each in case.findings] == [None]


def test_a_reset_that_a_parameter_decides_parts_nothing():
    body = "real h = 0; for (n in 1:N) { if (first[n]) if (r[id[n]] > 0) h = a; h = sin(h + x[n]); target += h; }"
    case, theta = sample(body, panel(LENGTHS))
    assert_same(case.compiled(theta), assert_gradient_is_right(case, theta))


def test_a_trend_that_all_series_share_goes_ahead_of_them():
    body = """vector[J] h = r; real trend = 0;
        for (t in 1:T) { trend = b * trend + a; h = sin(h) + trend; Z[t] ~ normal(h, s); }"""
    case, theta = sample(body, panel(LENGTHS))
    assert_gradient_is_right(case, theta)
    assert not any(stage.on_host for stage in case.plan(for_device=True).stages)


@pytest.mark.parametrize("seed", [1, 5, 6])
def test_random_positions_and_resets_agree(seed):
    case = Case(random_series_program(seed), random_data(seed, {"N": 21, "K": 2, "G": 5, "H": 3})).inspected()
    theta = np.random.default_rng(seed).uniform(-1, 1, case.dim)
    assert_same(case.compiled(theta), assert_right_and_resident(case, theta))


def test_series_that_meet_at_each_step_are_not_interchanged():
    body = "vector[J] h = r; for (t in 1:T) { h = sin(h) + b * mean(h); Z[t] ~ normal(h, s); }"
    case, theta = sample(body, panel(LENGTHS))
    assert_same(case.compiled(theta), assert_gradient_is_right(case, theta))


def test_long_series_whose_steps_compose_are_left_to_a_scan():
    body = "real h; for (n in 1:N) { if (first[n]) h = a; h = b * h + x[n]; y[n] ~ normal(h, s); }"
    case, _ = sample(body, panel([260] * 4))
    assert any(stage.cooperative for stage in case.plan(for_device=True).stages)


def test_a_position_that_runs_off_the_data_is_an_error_in_the_data():
    data = panel(LENGTHS)
    data["len"][-1] += 1
    with pytest.raises(st.DataError, match="segment"):
        st.Model(code=program(COUNTERS["a running position"])).bind(data, device="cpu")


def test_compiled_code_is_not_reused_for_data_that_link_other_rows():
    model = st.Model(code=program(RESETS["a flag"]))
    for lengths in (LENGTHS, [20, 0, 0, 0, 0, 0, 0, 0, 0], LENGTHS[::-1]):
        data = panel(lengths)
        theta = np.random.default_rng(2).uniform(-1, 1, 3 + data["J"] + data["N"])
        b, r, means = theta[1], theta[3:], []
        for n, (is_first, subject) in enumerate(zip(data["first"], data["id"], strict=True)):
            means.append(r[subject - 1] if is_first else np.sin(b * means[-1] + data["x"][n - 1]))
        expected = stats.norm.logpdf(data["y"], means, np.exp(theta[2])).sum() + theta[2]
        assert model.bind(data, device="cpu").log_density(theta) == pytest.approx(expected)


def test_a_sparse_product_and_its_adjoint_on_a_device(opencl_device):
    data = panel([*LENGTHS * 30, 300])
    target = st.Model(code=program(SPARSE["the built-in product"])).bind(data, device=opencl_device)
    theta = np.append(np.zeros(3 + data["J"]), np.random.default_rng(2).normal(size=data["N"]))
    matrix = sparse.csr_array((data["x"], data["column"] - 1, data["edge"] - 1), shape=(data["J"], data["N"]))
    residuals = data["Y"][:, 0] - matrix @ theta[-data["N"] :]
    np.testing.assert_allclose(
        target.log_density_gradient(theta)[1][-data["N"] :], matrix.T @ residuals, atol=1e-9
    )
    assert target.host_statements == []


@pytest.mark.parametrize(
    "body", [DISJOINT["a recurrence from each start"], RESETS["a value for each subject and arm"]]
)
def test_many_series_on_a_device_and_on_threads(body, opencl_device):
    data = panel(LENGTHS * 20)
    case, theta = sample(body, data)
    expected = Case(program(body), data).compiled(theta)
    assert_same(case.compiled(theta, threads=(1, 3)), expected)
    assert_same(case.compiled(theta, opencl_device), expected)

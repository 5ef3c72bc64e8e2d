"""Small programs with known answers, on each device. Numbers are from mpmath."""

import numpy as np
import pytest

import stannite as st

NO_ROWS = """
data { int M; matrix[M, 2] W; array[M] int k; }
parameters { vector[2] g; }
model { target += normal_lpdf(g | 0, 1) + poisson_log_lpmf(k | W * g); }"""


def test_a_few_large_groups(device):
    code = """
    data { int N; int K; array[N] int hit; array[N] int depot; }
    parameters { vector[K] u; }
    model { target += bernoulli_logit_lpmf(hit | u[depot]); }"""
    row = np.arange(120_000)
    data = {"N": len(row), "K": 4, "hit": (row % 5 == 0).astype(int), "depot": 1 + row % 4}
    value, gradient = st.Model(code=code).bind(data, device=device).log_density_gradient([-1, 0, 0.5, 2])
    assert value == pytest.approx(-114222.41589904, rel=1e-9)
    assert gradient == pytest.approx([-2068.2426410999, -9000, -12673.779936056, -20423.912339336], rel=1e-9)


def test_gradient_keeps_its_sign_far_out_on_the_logit_scale(device):
    code = """
    parameters { real a; real c; real a_glm; real c_glm; }
    model {
      target += bernoulli_logit_lpmf(1 | a) + bernoulli_logit_lpmf(0 | c);
      target += bernoulli_logit_glm_lpmf({1} | [[0]], a_glm, [1]') + bernoulli_logit_glm_lpmf({0} | [[0]], c_glm, [1]');
    }"""
    value, gradient = st.Model(code=code).bind(device=device).log_density_gradient([27, -27, 27, -27])
    assert value == pytest.approx(2 * -3.7590576330746e-12, rel=1e-9, abs=0)
    assert gradient == pytest.approx(1.8795288165356e-12 * np.array([1, -1, 1, -1]), rel=1e-9, abs=0)


@pytest.mark.parametrize("empty", [np.empty((0, 2)), []], ids=["array", "list"])
def test_no_rows(device, empty):
    target = st.Model(code=NO_ROWS).bind({"M": 0, "W": empty, "k": []}, device=device)
    value, gradient = target.log_density_gradient([0.5, -2])
    assert value == pytest.approx(-3.9628770664093, rel=1e-9)
    assert gradient == pytest.approx([-0.5, 2], rel=1e-9)


def test_no_rows_leave_the_prior(device):
    fit = st.Model(code=NO_ROWS).sample(
        {"M": 0, "W": [], "k": []},
        device=device,
        chains=2,
        seed=1,
        progress=False,
        iter_warmup=150,
        iter_sampling=600,
    )
    draws = np.reshape(fit.variable("g"), (-1, 2))
    assert draws.mean(axis=0) == pytest.approx([0, 0], abs=0.15)
    assert draws.std(axis=0) == pytest.approx([1, 1], abs=0.15)


def test_missing_rows_are_named_with_both_shapes(device):
    with pytest.raises(st.DataError, match=r"`W`.*\(3, 2\).*\(0, 2\)"):
        st.Model(code=NO_ROWS).bind({"M": 3, "W": np.empty((0, 2)), "k": [1, 2, 3]}, device=device)

"""Devices without doubles, or with slow ones."""

import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from backends.pretending import BUILT_IN, DATA_CENTER, GAMING, pretend
from scipy.special import digamma
from scipy.stats import dirichlet_multinomial

import stannite as st
from stannite.compiler.interface import DATA
from stannite.runtime import accuracy
from stannite.runtime.evaluation import Evaluations

N = 20_000
RNG = np.random.default_rng(3)
GROUPED = st.Model(
    code="""
    data { int N; int J; matrix[N, 2] X; array[N] int g; array[N] int y; }
    parameters { vector[2] b; real<lower=0> tau; real<lower=0> shape; vector[J] z; }
    model { z ~ std_normal(); tau ~ gamma(2, 2); y ~ neg_binomial_2_log(X * b + tau * z[g], shape); }
    """
)
COUNTS = {"N": N, "J": 7, "X": RNG.normal(size=(N, 2)), "g": RNG.integers(1, 8, N), "y": RNG.poisson(2, N)}
LINE = st.Model(
    code="""
    data { int N; vector[N] x; vector[N] y; }
    parameters { real a; real b; }
    model { target += normal_lpdf(y | a + b * x, 1); }
    """
)


def relative_error(target, model, data, theta):
    found, exact = (
        np.hstack(each.log_density_gradient(theta)) for each in (target, model.bind(data, device="cpu"))
    )
    return abs(found[0] / exact[0] - 1), np.abs(found - exact)[1:].max() / np.abs(exact[1:]).max()


def test_rows_are_single_and_their_sums_lose_nothing(opencl_device):
    target = GROUPED.bind(COUNTS, device=opencl_device, precision="single")
    assert target.precision == "single"
    assert not re.search(r"\bdouble|fp64|\dp[-+]\d+\)", target._bound.gradient.usual.source)
    errors = relative_error(target, GROUPED, COUNTS, np.linspace(-0.5, 0.5, 11))
    assert all(1e-13 < error < 3e-7 for error in errors)


def test_a_sum_of_a_million_equal_terms_is_compensated(opencl_device):
    data = {"N": 10**6, "x": np.arange(1e6), "y": np.full(10**6, 1.25)}
    _, gradient = LINE.bind(data, device=opencl_device, precision="single").log_density_gradient(
        [2.0**-19, 0]
    )
    assert gradient[0] == pytest.approx(10**6 * (1.25 - 2.0**-19), rel=1e-12)


def test_counts_too_large_for_a_float(opencl_device):
    code = """
    parameters { real eta; real lphi; }
    model { target += neg_binomial_2_lpmf(40000001 | exp(eta), exp(lphi)); }
    """
    found = st.Model(code=code).bind(device=opencl_device, precision="single").log_density_gradient([17.5, 6])
    np.testing.assert_allclose(
        np.hstack(found), [-15.427433357112, 1.7749426022522, 0.49630837777021], atol=1e-6
    )


def test_such_counts_in_the_data_move_the_rows_to_pairs(opencl_device):
    data = COUNTS | {"N": 3, "X": np.ones((3, 2)), "g": [1, 2, 3], "y": [40_000_001, 5, 123_456]}
    with pytest.warns(st.StanniteWarning, match="`y` has integers beyond.*paired single precision instead"):
        target = GROUPED.bind(data, device=opencl_device, precision="single")
    assert max(relative_error(target, GROUPED, data, np.linspace(-0.5, 0.5, 11))) < 1e-11


def test_a_small_shape_beside_a_large_count(opencl_device):
    code = """
    data { array[3] int y; } parameters { vector<lower=0>[3] a; }
    model { target += dirichlet_multinomial_lpmf(y | a); }
    """
    counts, shapes = np.array([100_000, 2_000_000, 5]), np.array([0.5, 3.0, 20.0])
    target = st.Model(code=code).bind({"y": counts}, device=opencl_device, precision="single")
    value, gradient = target.log_density_gradient(np.log(shapes))
    slopes = digamma(counts + shapes) - digamma(shapes) - digamma(sum(counts + shapes)) + digamma(sum(shapes))
    assert value == pytest.approx(
        dirichlet_multinomial.logpmf(counts, shapes, sum(counts)) + np.log(30), abs=1e-4
    )
    np.testing.assert_allclose(gradient, slopes * shapes + 1, atol=1e-6)


def test_a_count_of_rows_beyond_a_floats_integers_is_no_reason_to_refuse():
    rows = 20_000_000
    arrays = {DATA.format("N"): np.array([rows]), DATA.format("x"): np.broadcast_to(0.0, rows)}
    assert accuracy.inexact_integers(arrays) is None


def doubt_about_a_normal(draws, noise, settled=False):
    """The narrow log density is off by `noise`, up and down in turn."""

    def exact(points):
        return Evaluations(-0.5 * (points**2).sum(axis=1), -points)

    def narrow(points):
        values, gradients = exact(points)
        return Evaluations(values + noise * (-1) ** np.arange(len(points)), gradients)

    return accuracy.doubt_at_draws(SimpleNamespace(evaluate=narrow), exact, draws, settled=settled)


def test_noise_far_out_in_warmup_counts_only_if_it_holds_the_chain_back():
    climbing = np.linspace(20_000, 19_000, 12)[:, np.newaxis]  # by 1.8 million a draw
    assert doubt_about_a_normal(climbing, noise=1e4) is None
    assert "energy" in doubt_about_a_normal(climbing, noise=1e4, settled=True)
    assert "energy" in doubt_about_a_normal(20_000 + np.linspace(0, 1, 12)[:, np.newaxis], noise=1e4)
    arrived = np.random.default_rng(1).normal(size=(12, 10_000))
    assert "energy" in doubt_about_a_normal(arrived, noise=0.2)


def test_a_posterior_that_an_overflow_cuts_short_is_refused(opencl_device):
    """The posterior is normal(88, 1), and a float ends at exp(88.7). All the draws are below, and exact."""
    model = st.Model(code="parameters { real x; } model { x ~ normal(87, 1); target += log1p(exp(x)); }")
    with (
        pytest.raises(st.DeviceError, match="overflows beside the draws"),
        warnings.catch_warnings(action="ignore"),
    ):
        model.sample(device=opencl_device, precision="single", seed=1, progress=False)


def test_dense_algebra_in_single_precision(opencl_device):
    model = st.Model(
        code="""
        data { int N; array[N] real x; matrix[N, N] Y; }
        parameters { real a; matrix[N, N] Z; }
        model {
          matrix[N, N] K = add_diag(gp_exp_quad_cov(x, exp(a), 1.0), 1);
          Y[1] ~ multi_normal(Z[1], K);
          to_vector(Y) ~ normal(to_vector(K * Z), 30);
        }
        """
    )
    data = {"N": 40, "x": np.arange(40.0), "Y": RNG.normal(size=(40, 40))}
    target = model.bind(data, device=opencl_device, precision="single")
    assert target.precision == "single" and target.host_statements == []
    assert all(1e-13 < error < 1e-5 for error in relative_error(target, model, data, RNG.normal(size=1601)))


def test_a_stage_on_the_host_takes_and_gives_narrow_numbers(opencl_device):
    model = st.Model(
        code="""
        data { int N; vector[N] x; } parameters { real r; }
        model { vector[N] v = sin(r * x); for (n in 2:N) v[n] += sin(v[n - 1]) / 2; x ~ normal(v, 1); }
        """
    )
    data = {"N": 50, "x": RNG.normal(size=50)}
    assert (
        max(relative_error(model.bind(data, device=opencl_device, precision="single"), model, data, [0.3]))
        < 1e-6
    )


@pytest.mark.parametrize(
    ("speeds", "precision", "reason"),
    [
        (BUILT_IN, "single", "has no double"),
        (GAMING, "single", "is slow in double"),
        (DATA_CENTER, "double", None),
    ],
)
def test_auto_takes_single_precision_only_where_it_pays_and_says_so(
    monkeypatch, opencl_device, recwarn, speeds, precision, reason
):
    pretend(monkeypatch, opencl_device, speeds)
    data = {name: np.tile(value.T, 25).T if np.ndim(value) else value for name, value in COUNTS.items()} | {
        "N": 25 * N
    }
    data["X"] = RNG.normal(size=data["X"].shape)  # rows that repeat would be deduplicated
    target = GROUPED.bind(data)
    assert (target.device, target.precision) == (opencl_device, precision)
    assert [reason in str(each.message) for each in recwarn] == [True] * (reason is not None)


def test_a_fit_has_the_exact_posterior_and_tells_its_precision(opencl_device):
    x = RNG.normal(size=500)
    y = 1 + x + RNG.normal(size=500)
    fit = LINE.sample(
        {"N": 500, "x": x, "y": y}, device=opencl_device, precision="single", seed=1, progress=False
    )
    assert fit.info.precision == "single" and "single precision" in str(fit)
    design = np.column_stack([np.ones(500), x])
    covariance = np.linalg.inv(design.T @ design)
    summary = fit.summary(["a", "b"])
    assert (abs(summary["mean"] - covariance @ design.T @ y) < 4 * summary["mcse_mean"]).all()
    assert (abs(summary["sd"] - np.sqrt(np.diag(covariance))) < 4 * summary["mcse_sd"]).all()

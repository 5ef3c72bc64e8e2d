"""Optimizers and approximations where the log density is far from a parabola."""

import numpy as np
import pytest
from scipy import stats

import stannite as st
from stannite.inference.optimize.maximize import Point
from stannite.inference.variational.diagnostics import smoothed_weights
from stannite.inference.variational.pathfinder import local_normal

OPTIMIZERS = ["lbfgs", "bfgs", "newton"]


@pytest.mark.parametrize("algorithm", OPTIMIZERS)
def test_a_curved_valley_is_followed_to_its_end(model, algorithm):
    rosenbrock = model("parameters { real a; real b; } model { target += -100 * (b - a^2)^2 - (1 - a)^2; }")
    mode = rosenbrock.optimize(algorithm=algorithm, inits={"a": -1.2, "b": 1})
    assert mode.optimized_params_np == pytest.approx([0, 1, 1], abs=1e-3)
    assert mode.column_names == ("lp__", "a", "b")
    assert mode.info.gradient_evaluations < 200
    for _ in range(5):
        mode = rosenbrock.optimize(algorithm=algorithm, inits=mode, tol_grad=0)
    assert mode.info.gradient_evaluations < 100


@pytest.mark.parametrize("algorithm", OPTIMIZERS)
def test_a_steep_start_does_not_end_the_climb_early(model, algorithm):
    code = """
    data { vector[30] y; } parameters { real mu; real<lower=0> sigma; } model { y ~ normal(mu, sigma); }
    """
    y = np.random.default_rng(0).normal(1500, 50, 30)
    for seed in range(20):
        mode = model(code).optimize({"y": y}, algorithm=algorithm, seed=seed)
        assert mode.stan_variables() == pytest.approx({"mu": y.mean(), "sigma": y.std()}, abs=0.05)


@pytest.mark.parametrize("algorithm", OPTIMIZERS)
def test_a_step_backs_away_from_rejections(model, algorithm):
    undeclared_bound = model("parameters { real x; } model { x ~ gamma(3, 100); }")
    mode = undeclared_bound.optimize(algorithm=algorithm, inits={"x": 5})
    assert mode.stan_variable("x") == pytest.approx(0.02, rel=1e-3)


@pytest.mark.parametrize("algorithm", OPTIMIZERS)
@pytest.mark.parametrize("term", ["x", "-log(abs(x))"])
def test_a_density_with_no_top_is_never_called_converged(model, algorithm, term):
    with pytest.raises(st.SamplingError, match="no highest point"):
        model(f"parameters {{ real x; }} model {{ target += {term}; }}").optimize(algorithm=algorithm, seed=1)


@pytest.mark.parametrize(("jacobian", "mode"), [(False, 2), (True, 3)])
def test_every_kind_of_jacobian_is_switched_together(model, jacobian, mode):
    code = """
    functions { real positive_jacobian(real x) { jacobian += x; return exp(x); } }
    parameters { vector[3] free; simplex[2] shares; }
    transformed parameters {
      vector[3] rate = [exp(free[1]), positive_jacobian(free[2]), lower_bound_jacobian(free[3], 0)]';
      jacobian += free[1];
    }
    model { rate ~ gamma(3, 1); shares ~ dirichlet([3, 2]'); }
    """
    found = model(code).optimize(jacobian=jacobian, seed=1)
    assert found.stan_variable("rate") == pytest.approx(mode, rel=1e-3)
    assert found.stan_variable("shares")[0] == pytest.approx(mode / (2 * mode - 1), rel=1e-3)


def test_laplace_refuses_a_ridge(model):
    with pytest.raises(st.SamplingError, match="does not curve downwards"):
        model("parameters { real a; real b; } model { a + b ~ normal(1, 1); }").laplace_sample(seed=1)


def test_draws_that_the_model_rejects_are_left_out_and_counted(model):
    with pytest.warns(st.StanniteWarning) as caught:
        fit = model("parameters { real x; } model { x ~ gamma(3, 100); }").laplace_sample(seed=1)
    kept = fit.stan_variable("x")
    assert kept.min() > 0
    assert len(kept) == pytest.approx(1000 * stats.norm.cdf(np.sqrt(2)), abs=30)
    assert f"rejected {1000 - len(kept)} of 1,000" in str(caught[0].message)


def test_a_poor_approximation_is_told_by_its_weights(model):
    with pytest.warns(st.StanniteWarning, match="Pareto k"):
        model("parameters { vector[20] x; } model { x ~ cauchy(0, 1); }").laplace_sample(seed=1)


def test_importance_resampling_recovers_a_skewed_posterior(model):
    fit = model("parameters { real<lower=0> x; } model { x ~ gamma(5, 1); }").pathfinder(draws=8000, seed=1)
    assert np.log(fit.variable("x")).mean() == pytest.approx(stats.loggamma(5).mean(), abs=0.025)


def test_weights_follow_the_ratios_and_report_their_tail():
    log_ratios = np.random.default_rng(1).exponential(0.4, 20_000)
    weights, pareto_k = smoothed_weights(log_ratios)
    assert pareto_k == pytest.approx(0.4, abs=0.12)
    assert weights.argmax() == log_ratios.argmax()
    assert smoothed_weights(np.full(100, -3.0))[1] is None
    assert smoothed_weights(-1e4 * np.arange(100.0))[1] > 1
    assert all(abs(smoothed_weights(log_ratios[:count])[1]) < 1 for count in range(25, 31))


@pytest.mark.parametrize("dim", [2, 9])
def test_a_path_s_normal_has_the_covariance_of_dense_bfgs(dim):
    rng = np.random.default_rng(1)
    root, diagonal = rng.normal(size=(dim, dim)), rng.uniform(0.5, 2, dim)
    pairs = [(step, (root @ root.T + np.eye(dim)) @ step) for step in rng.normal(size=(3, dim))]
    precision = np.diag(1 / diagonal)
    for step, fall in pairs:
        predicted = precision @ step
        precision += np.outer(fall, fall) / (fall @ step) - np.outer(predicted, predicted) / (
            step @ predicted
        )
    point = Point(rng.normal(size=dim), 0.0, rng.normal(size=dim))
    covariance = np.linalg.inv(precision)
    points, lp = local_normal(point, diagonal, pairs).draws(rng.normal(size=(20, dim)))
    expected = stats.multivariate_normal(point.position + covariance @ point.gradient, covariance)
    assert lp == pytest.approx(expected.logpdf(points))


def test_laplace_reaches_the_mode_along_a_ridge_where_lbfgs_stops(model):
    """With flat priors, the coefficients' mode and curvature are those of least squares."""
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(5000), rng.normal(2015, 6, 5000), rng.normal(5e4, 2e4, 5000)])
    y = design @ [-1590, 0.8, 0] + rng.normal(size=5000)
    regression = model("""
        data { matrix[5000, 3] X; vector[5000] y; }
        parameters { vector[3] b; real<lower=0> sigma; }
        model { y ~ normal(X * b, sigma); }
    """)
    draws = regression.laplace_sample({"X": design, "y": y}, seed=1).stan_variable("b")
    inverse = np.linalg.pinv(design)
    scores = (draws - inverse @ y) / np.linalg.norm(inverse, axis=1)
    np.testing.assert_allclose([scores.mean(axis=0), scores.std(axis=0) - 1], 0, atol=0.15)

"""`gp`."""

import numpy as np
import pytest
from formula.responses.at_a_point import Point
from formula.special.sample_rows import scattered
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import pdist

import stannite as st
from stannite.formula.terms.gp.kernels import diameter

SMOOTHNESS = {"exponential": 0.5, "matern32": 1.5, "matern52": 2.5}


def correlation(kernel, first, second, lscale):
    distance = np.abs(np.subtract.outer(first, second)) / lscale
    if kernel == "exp_quad":
        return np.exp(-0.5 * distance**2)
    nu = SMOOTHNESS[kernel]
    scaled = np.sqrt(2 * nu) * np.maximum(distance, 1e-30)
    return 2 ** (1 - nu) / special.gamma(nu) * scaled**nu * special.kv(nu, scaled)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("gp(x)", {"gpx": "1.649139, 0.080229"}),
        ("gp(w, k = 5)", {"gpw": "11.830309, 5.315674"}),
        (
            "gp(x, z, iso = FALSE, scale = FALSE)",
            {"gpxzx": "1.649139, 0.785216", "gpxzz": "1.494197, 0.152215"},
        ),
        ("gp(v, by = f)", {f"gpvf{level}": "5.557997, 1.556199" for level in "abc"}),
    ],
)
def test_the_default_prior_of_the_length_scale_is_that_of_brms(term, expected):
    priors = st.default_prior(f"y ~ {term}", scattered())
    own = priors[(priors["class"] == "lscale") & (priors.coef != "")]
    assert dict(zip(own.coef, own.prior, strict=True)) == {k: f"inv_gamma({v})" for k, v in expected.items()}


@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_the_diameter_is_the_greatest_distance(dimension):
    points = np.random.default_rng(1).exponential(size=(1500, dimension))
    assert_allclose(diameter(points), pdist(points).max())


@pytest.mark.parametrize("kernel", ["exp_quad", *SMOOTHNESS])
def test_an_exact_process_and_its_values_at_new_points(kernel):
    table, known, wanted = scattered(), np.array([0, 1.5, 4, 7.5, 12]) / 12, np.array([5, 5.5, 14]) / 12
    values = {
        "Intercept": 0.3,
        "sdgp_1": [1.5],
        "lscale_1": [0.2],
        "zgp_1": [0.5, -1, 0.2, 1, -0.4],
        "sigma": 0.7,
    }
    point = Point(f'y ~ gp(v, cov = "{kernel}")', table, "gaussian", values)
    among_known = correlation(kernel, known, known, 0.2)
    latent = 1.5 * np.linalg.cholesky(among_known) @ values["zgp_1"]
    rows = stats.norm.logpdf(table.y, 0.3 + latent[table.w], 0.7)
    assert_allclose(point.likelihood, rows.sum() + stats.norm.logpdf(values["zgp_1"]).sum())

    prediction = point.model.prediction({"v": [4, *(12 * wanted)]})
    repeated = {name: np.repeat(np.asarray(value)[None], 1000, axis=0) for name, value in point.at.items()}
    drawn = prediction.parameters(repeated, np.random.default_rng(1))["gp_1"][
        :, prediction.data()["Jgp_1_1"] - 1
    ]
    weights = np.linalg.solve(among_known, correlation(kernel, known, wanted, 0.2)).T
    covariance = 1.5**2 * (correlation(kernel, wanted, wanted, 0.2) - weights @ among_known @ weights.T)
    standard = np.linalg.solve(np.linalg.cholesky(covariance), (drawn[:, 1:] - weights @ latent).T)
    assert_allclose(drawn[:, 0], latent[2])
    assert_allclose(standard.mean(axis=1), 0, atol=0.13)
    assert_allclose(np.cov(standard), np.eye(3), atol=0.17)


def test_without_cell_means_the_levels_differ_from_a_shared_process():
    table = scattered(15)
    point = Point('y ~ gp(x, by = f, cmc = FALSE, cov = "exponential")', table, "gaussian")
    at, mean, start = point.at, np.full(15, point.at["Intercept"]), 0
    for process, members in enumerate([np.arange(15), np.arange(1, 15, 3), np.arange(2, 15, 3)]):
        x = table.x.to_numpy()[members] / np.ptp(table.x[members])
        root = np.linalg.cholesky(correlation("exponential", x, x, at["lscale_1"][process]))
        mean[members] += at["sdgp_1"][process] * root @ at["zgp_1"][start : start + len(x)]
        start += len(x)
    assert_allclose(point.predict("epred", table[::-1]), mean[::-1])
    assert {"sdgp_gpxfIntercept", "lscale_gpxfb", "zgp_gpxfc[5]"} <= set(point.model.names)


@pytest.mark.parametrize(
    ("kernel", "tolerance"), [("exp_quad", 1e-6), ("matern52", 1e-3), ("exponential", 0.1)]
)
def test_many_sines_give_the_covariance_of_the_exact_process(kernel, tolerance):
    model = st.formula.build(f'y ~ 0 + gp(x, k = 100, c = 1.5, cov = "{kernel}")', scattered())
    prediction = model.prediction()
    target = st.Model(code=prediction.stancode).bind(prediction.data(), device="cpu")
    each_sine = {"sdgp_1": np.ones((100, 1)), "lscale_1": np.full((100, 1), 0.2), "zgp_1": np.eye(100)}
    columns = target.constrain(target.unconstrain(each_sine))["prediction"]
    x = scattered().x.to_numpy() / np.ptp(scattered().x)
    assert_allclose(columns.T @ columns, correlation(kernel, x, x, 0.2), atol=tolerance)


def test_an_approximate_process_keeps_the_training_scale_of_each_level():
    table = scattered()
    point = Point("y ~ gp(x, z, by = f, k = 3, iso = FALSE)", table, "gaussian")
    assert_allclose(point.predict("epred", table.iloc[[7, 2]]), point.predict("epred")[[7, 2]])

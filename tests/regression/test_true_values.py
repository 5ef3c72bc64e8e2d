"""Latent values of new rows: noisy predictors, and processes at many points."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stannite as st
from stannite.formula.syntax import deferred
from stannite.formula.terms.gp.kernels import draw_at
from stannite.postfit import blocks

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=8000), "error": 0.7})
ROWS["y"] = ROWS["x"] + RNG.normal(size=len(ROWS))
FORMULAS = {
    "me": "y ~ me(x, error)",
    "mi": st.bf("y ~ mi(x)") + st.bf("x | mi(error) ~ 1") + st.set_rescor(False),
}


@pytest.fixture(scope="module", params=FORMULAS)
def fit(request, brm):
    return brm(FORMULAS[request.param], ROWS[:40], chains=1, iter=400)


def test_true_values_are_drawn_for_one_block_of_rows_at_a_time(fit, monkeypatch):
    options = {"resp": fit._model.responses[0].name}
    at_once = fit.posterior_epred(ROWS, **options)
    same = fit.posterior_epred(ROWS.iloc[[0] * 600], draw_ids=[0], **options)
    assert len(np.unique(same)) == same.size
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 2**17)
    monkeypatch.setattr(blocks, "_PIECE_VALUES", 2**14)
    monkeypatch.setattr(deferred, "_MOST_VALUES_KEPT", 0)
    fit.avg_predictions(ROWS[:700], **options)
    tracemalloc.start()
    averaged = fit.avg_predictions(ROWS, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < at_once.nbytes / 2
    assert_allclose(averaged.draws[:, 0], at_once.mean(axis=1))
    assert_allclose(fit.fitted(ROWS, **options)["Estimate"], at_once.mean(axis=0))


def test_an_effect_is_that_of_the_true_value(fit):
    coefficient = fit.draws().filter(like="bsp_").to_numpy()
    for call in (fit.avg_slopes, fit.avg_comparisons):
        assert_allclose(call("x", resp=fit._model.responses[0].name).draws, coefficient)


def test_a_smooth_process_needs_no_matrix_of_all_its_new_points():
    known, wanted = np.array([[0.0], [1.0]]), np.linspace(0.2, 0.8, 5000)[:, None]

    def drawn(noise):
        return draw_at(wanted, known, np.zeros(2), "exp_quad", 1.0, np.array([0.3]), noise)

    tracemalloc.start()
    drawn(np.zeros(5000))
    assert tracemalloc.get_traced_memory()[1] < 5000**2
    tracemalloc.stop()
    paths = np.array([drawn(noise)[[0, 2500]] for noise in np.random.default_rng(1).normal(size=(200, 5000))])
    points = np.vstack([wanted[[0, 2500]], known])
    prior = np.exp(-0.5 * ((points - points.T) / 0.3) ** 2)
    expected = prior[:2, :2] - prior[:2, 2:] @ np.linalg.solve(prior[2:, 2:], prior[2:, :2])
    assert_allclose(paths.T @ paths / len(paths), expected, rtol=0.25)

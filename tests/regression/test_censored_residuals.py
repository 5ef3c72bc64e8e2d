"""Residuals and R² where the response is known only to lie in a range."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats


@pytest.fixture(scope="module")
def assays():
    """Over half lie outside the instrument's range or in its blind spot. The true values are kept in `true`."""
    rng, count = np.random.default_rng(5), 1500
    x, lab = rng.normal(size=count), np.arange(count) % 10
    true = x + np.linspace(-1.5, 1.5, 10)[lab] + rng.normal(size=count)
    ranges = [true <= -1.5, (true > -0.5) & (true <= 0), true > 0.7]
    y, kind = np.select(ranges, [-1.5, -0.5, 0.7], true), np.select(ranges, [-1, 2, 1], 0)
    return pd.DataFrame({"x": x, "lab": lab, "true": true, "y": y, "kind": kind, "end": 0.0})


@pytest.fixture(scope="module")
def fit(brm, assays):
    return brm("y | cens(kind, end) ~ x + (1 | lab)", assays, chains=1, iter=600)


@pytest.mark.parametrize("re_formula", [None, "NA"])
def test_a_censored_value_is_a_truncated_normal_under_the_whole_model(fit, assays, re_formula):
    residuals = fit.residuals(method="posterior_epred", re_formula=re_formula, summary=False)
    drawn = residuals + fit.posterior_epred(re_formula=re_formula)
    y, kind = assays["y"].to_numpy(), assays["kind"].to_numpy()
    assert_allclose(drawn[:, kind == 0] - y[kind == 0], 0, atol=1e-12)
    mu, sigma = fit.posterior_epred(), fit.stan_variable("sigma")[:, np.newaxis]
    for code, low, high in (-1, -np.inf, -1.5), (2, -0.5, 0), (1, 0.7, np.inf):
        means = mu[:, kind == code]
        law = stats.truncnorm((low - means) / sigma, (high - means) / sigma, means, sigma)
        assert stats.kstest(law.cdf(drawn[:, kind == code]).ravel(), "uniform").pvalue > 1e-3


def test_the_explained_share_is_that_of_the_true_values(fit, assays):
    design = np.column_stack([assays["x"], pd.get_dummies(assays["lab"])]).astype(float)
    unexplained = np.linalg.lstsq(design, assays["true"])[1][0] / len(assays)
    share = 1 - unexplained / np.var(assays["true"])
    for found in fit.bayes_R2(), fit.bayes_R2(assays[::2]), fit.loo_R2():
        assert found["Estimate"].item() == pytest.approx(share, abs=0.03)


def test_residuals_of_a_right_model_are_centered_and_have_its_spread(fit):
    residuals = fit.residuals(type="pearson", summary=False)
    assert residuals.mean() == pytest.approx(0, abs=0.02)
    assert residuals.var() == pytest.approx(2, abs=0.1)

"""A pooled fit predicts each draw with the constants of the table that it came from."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import stannite as st

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

BRIEF = {"chains": 1, "iter": 60, "seed": 1, "device": "cpu", "progress": False}
RNG = np.random.default_rng(5)
WHOLE = pd.DataFrame({"x": RNG.normal(size=12), "y": RNG.normal(size=12)})
TABLES = [WHOLE.assign(x=WHOLE.x + shift * (WHOLE.index < 5)) for shift in (0, 2, 5)]


def test_scales_follow_each_table(tmp_path):
    st.brm_multiple("y ~ scale(x)", TABLES, **BRIEF).save(tmp_path / "pooled.nc")
    fit = st.load(tmp_path / "pooled.nc")
    draws = {name: values.to_numpy()[:, None] for name, values in fit.draws().items()}
    centers, scales = np.repeat([[one.x.mean(), one.x.std()] for one in TABLES], 30, axis=0).T[..., None]

    def mean(x):
        return draws["b_Intercept"] + draws["b_scalex"] * (np.asarray(x) - centers) / scales

    assert_allclose(fit.posterior_epred({"x": [0, 3]}), mean([0, 3]))
    assert_allclose(fit.posterior_epred({"x": [0, 3]}, draw_ids=[80, 2, 81]), mean([0, 3])[[80, 2, 81]])
    assert_allclose(fit.posterior_epred({"x": [0, 3]}, by=[]), mean([1.5]))
    assert_allclose(fit.log_lik(), stats.norm.logpdf(WHOLE.y, mean(WHOLE.x), draws["sigma"]))
    shown = fit.conditional_effects(resolution=3)["x"]
    assert_allclose(shown.estimate__, np.median(mean(shown.x), axis=0))


def test_an_exact_process_has_each_table_s_own_points():
    fit = st.brm_multiple("y ~ gp(x)", TABLES[:2], **BRIEF)
    own = fit.stan_variable("b_Intercept")[:, None] + fit.stan_variable("gp_1")
    assert_allclose(fit.posterior_epred(TABLES[0])[:30], own[:30])
    assert_allclose(fit.posterior_epred(TABLES[1])[30:], own[30:])


def test_coefficients_of_one_name_must_have_one_meaning():
    tables = [WHOLE.assign(soil=[reference, "loam"] * 6) for reference in ("chalk", "clay")]
    with pytest.raises(st.DataError, match="give `soil` different levels"):
        st.brm_multiple("y ~ soil", tables, **BRIEF)

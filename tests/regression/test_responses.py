"""The calls after a fit, for responses other than one column of numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import stannite as st

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

GRADES = ["poor", "fair", "good"]


@pytest.fixture(scope="module")
def table(fields):
    rng = np.random.default_rng(7)
    return fields.assign(
        grade=pd.qcut(fields["crop"], 3, GRADES),
        straw=fields["rain"] + rng.normal(size=80),
        dry=np.arange(80) % 4 > 0,
    )


@pytest.fixture(scope="module")
def grade_fit(brm, table):
    return brm("grade ~ rain + (1 | farm)", table, "cumulative")


@pytest.fixture(scope="module")
def pair_fit(brm, table):
    return brm(st.mvbf("crop ~ soil", "straw ~ rain", rescor=False), table)


def test_categories_are_summarized_and_averaged_one_by_one(grade_fit, table, device):
    chances = grade_fit.posterior_epred(device=device)
    assert chances.shape == (500, 80, 3)
    assert_allclose(grade_fit.fitted()["fair"]["Estimate"], chances[..., 1].mean(axis=0))
    averages = grade_fit.posterior_epred(by=table["soil"], device=device)
    assert_allclose(averages["loam", "good"], chances[:, table["soil"] == "loam", 2].mean(axis=1))
    shares = grade_fit.predict(device=device)
    assert list(shares) == [f"P(Y = {grade})" for grade in GRADES]
    assert_allclose(shares, chances.mean(axis=0), atol=0.1)
    with pytest.raises(st.DataError, match="no meaning for the categories"):
        grade_fit.residuals()


def test_a_levels_intercept_lowers_its_thresholds(grade_fit):
    own, draws = grade_fit.coef()["farm"], grade_fit.draws()
    assert list(own.columns.unique(0)) == ["Intercept[1]", "Intercept[2]", "rain"]
    expected = (draws["b_Intercept[2]"] - draws["r_farm[b,Intercept]"]).mean()
    assert own["Intercept[2]"].loc["b", "Estimate"] == pytest.approx(expected)


def test_conditional_effects_show_each_category(grade_fit):
    draws = grade_fit.draws()
    table = grade_fit.conditional_effects(categorical=True, robust=False, resolution=3)["rain:cats__"]
    lowest = [
        special.expit(draws["b_Intercept[1]"] - draws["b_rain"] * rain).mean()
        for rain in table["rain"].unique()
    ]
    assert_allclose(table.loc[table["cats__"] == "poor", "estimate__"], lowest)
    with pytest.warns(st.StanniteWarning, match="categorical=True"):
        scores = grade_fit.conditional_effects(robust=False, resolution=3)["rain"]
    assert_allclose(scores["estimate__"], table["estimate__"].to_numpy().reshape(3, 3) @ [1, 2, 3])


def test_several_responses_stand_side_by_side(pair_fit, table):
    draws = pair_fit.draws()
    mean = draws[["b_straw_Intercept", "b_straw_rain"]].to_numpy() @ [np.ones(80), table["rain"]]
    assert_allclose(pair_fit.posterior_epred()[..., 1], mean)
    assert_allclose(
        pair_fit.residuals(method="posterior_epred")["straw"]["Estimate"], table["straw"] - mean.mean(axis=0)
    )
    each = pair_fit.log_lik(combine=False)
    assert_allclose(each[..., 1], stats.norm.logpdf(table["straw"], mean, draws[["sigma_straw"]]))
    assert_allclose(each.sum(axis=-1), pair_fit.log_lik())
    assert list(pair_fit.bayes_R2().index) == ["R2crop", "R2straw"]
    assert list(pair_fit.VarCorr()["residual__"]["sd"].index) == ["crop", "straw"]
    assert list(pair_fit.conditional_effects(resolution=2)) == ["crop.soil", "straw.rain"]


def test_a_subset_has_its_own_rows(brm, table):
    fit = brm(st.mvbf("crop ~ soil", "straw | subset(dry) ~ rain", rescor=False), table)
    kfold, loo = fit.kfold(4, resp="straw", iter=300), fit.loo(resp="straw")
    assert len(loo.pointwise) == 60
    assert np.corrcoef(kfold.pointwise, loo.pointwise)[0, 1] > 0.9
    loam = (table["soil"] == "loam")[table["dry"]]
    assert_allclose(
        fit.posterior_epred(resp="straw", by="soil")["loam"],
        fit.posterior_epred(resp="straw")[:, loam].mean(axis=1),
    )


def test_loo_scores_the_rows_that_have_a_response(brm, table):
    fit = brm("straw | mi() ~ rain", table.assign(straw=table["straw"].where(table["dry"])))
    assert_allclose(fit.loo().pointwise, fit.loo(fit.data.dropna()).pointwise)
    assert len(fit.loo(fit.data.dropna()).pointwise) == 60
    assert 0 < fit.bayes_R2().loc["R2", "Estimate"] < 1

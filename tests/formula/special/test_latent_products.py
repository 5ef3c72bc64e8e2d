"""`mo`, `me`, `mi` and `cs`."""

import numpy as np
import pandas as pd
import pytest
from formula.responses.at_a_point import Point
from formula.special.sample_rows import scattered
from numpy.testing import assert_allclose
from scipy import special, stats

import stannite as st
from stannite.formula import build


def monotonic(simplex, steps):
    return len(simplex) * np.array([sum(simplex[:step]) for step in steps])


def test_each_column_of_a_monotonic_interaction_has_its_own_simplex():
    table = scattered().assign(dose=lambda table: table.w + 3)
    point = Point("y ~ mo(dose) + mo(dose):f", table, "gaussian")
    at, masks = point.at, [1, table.f == "b", table.f == "c"]
    parts = (at["bsp"][k] * monotonic(at[f"simo_{k + 1}"], table.w) * mask for k, mask in enumerate(masks))
    point.assert_log_lik(stats.norm.logpdf(table.y, at["Intercept"] + sum(parts), at["sigma"]))
    assert {"bsp_modose", "bsp_modose:fc", "simo_modose1[4]", "simo_modose:fb1[1]"} <= set(point.model.names)
    with pytest.raises(st.DataError, match="from 3 to 7"):
        point.model.prediction({"dose": [8], "f": ["a"]})


def test_an_id_shares_a_simplex_and_so_does_a_group_term():
    table = scattered().assign(o=lambda table: pd.Categorical(table.f, ["c", "a", "b"], ordered=True))
    formula = "y ~ mo(o, id = 'shape') + mo(o, id = 'shape'):z + (0 + mo(o, id = 'shape') | w)"
    point = Point(
        formula, table, "gaussian", prior=st.prior("dirichlet(c(2, 3))", class_="simo", coef="shape")
    )
    at = point.at
    slope = at["bsp"][0] + at["bsp"][1] * table.z + at["r_1"][table.w]
    assert_allclose(
        point.predict("epred"), at["Intercept"] + slope * monotonic(at["simo_1"], table.o.cat.codes)
    )
    assert "dirichlet_lpdf(simo_1 | [2, 3]')" in point.model.stancode
    assert "simo_2" not in at


def test_true_values_are_correlated_and_shared_between_formulas():
    table = scattered(12)
    point = Point(
        st.bf("y ~ me(x, 0.5) + I(me(z, w + 1)^2 / x + 1)", "sigma ~ me(x, 0.5)"), table[1:], "gaussian"
    )
    at, table = point.at, table[1:]
    standard = np.array([at["zme_1_1"], at["zme_1_2"]])
    x, z = at["meanme_1"][:, None] + at["sdme_1"][:, None] * (at["Lme_1"] @ standard)
    mean = at["Intercept"] + at["bsp"][0] * x + at["bsp"][1] * (z**2 / table.x + 1)
    rows = stats.norm.logpdf(table.y, mean, np.exp(at["Intercept_sigma"] + at["bsp_sigma"][0] * x))
    measured = stats.norm.logpdf(table.x, x, 0.5) + stats.norm.logpdf(table.z, z, table.w + 1)
    assert_allclose(point.likelihood, rows.sum() + measured.sum() + stats.norm.logpdf(standard).sum())
    assert_allclose(point.predict("log_lik"), rows)
    assert {"meanme_mex", "sdme_mez", "corme__mex__mez", "Xme_mez[11]"} <= set(point.model.names)


def test_new_rows_draw_one_true_value_for_each_group():
    model = build("y ~ me(v, 0.5, gr = w)", scattered())
    assert "Xme_mev[4]" in model.names
    prediction = model.prediction({"v": [2, 30, 2], "w": [7, 8, 7]})
    draws = dict.fromkeys(["b_Intercept", "bsp", "sigma"], np.zeros(2000))
    draws |= {"meanme_1": np.full((2000, 1), 10.0), "sdme_1": np.ones((2000, 1))}
    true = prediction.parameters(draws, np.random.default_rng(1))["Xme_1_1"]
    assert prediction.data()["Jme_1"].tolist() == [1, 2, 1]
    assert_allclose([true.mean(axis=0), true.std(axis=0)], [[3.6, 26], [0.2**0.5] * 2], atol=0.04)


def test_an_imputed_predictor_finds_its_row_by_index():
    table = scattered(8).assign(id=list("hgfedcba"), source=list("eehfghhf"), first=np.arange(8) < 4)
    table.loc[2, "z"] = np.nan
    formula = st.mvbf("y ~ mi(z, idx = source)", "z | mi() + index(id) + subset(first) ~ 1", rescor=False)
    point = Point(formula, table, "gaussian")
    z = table.z.fillna(point.at["Ymi_z"][0]).to_numpy()[[3, 3, 0, 2, 1, 0, 0, 2]]
    mean = point.at["Intercept_y"] + point.at["bsp_y"][0] * z
    assert_allclose(point.predict("epred", resp="y"), mean)
    new = {"id": list("pqr"), "first": [False, True, True], "z": [10, 20, 30], "source": list("rqr")}
    mean = point.at["Intercept_y"] + point.at["bsp_y"][0] * np.array([30, 20, 30])
    assert_allclose(point.predict("epred", new, resp="y"), mean)


def test_category_specific_effects_move_each_threshold_by_itself():
    table = scattered().assign(grade=lambda table: table.w % 3 + 1)
    point = Point("grade ~ cs(x + z) + (cs(1) || f)", table, "sratio")
    at, groups = point.at, table.f.map("abc".index)
    shifts = table[["x", "z"]].to_numpy() @ at["bcs"].reshape(2, 2) + at["r_1"][groups]
    first, second = special.expit(at["b_Intercept"] - shifts).T
    assert_allclose(point.predict("epred").T, [first, (1 - first) * second, (1 - first) * (1 - second)])
    assert {"bcs_x[2]", "bcs_z[1]", "sd_f__Intercept[2]"} <= set(point.model.names)


def test_two_measured_predictors_are_jointly_normal():
    table = scattered(12)
    point = Point("y ~ me(x, 0.5) * me(z, 0.2)", table, "gaussian")
    at = point.at
    first, second, sds = at["Xme_1_1"], at["Xme_1_2"], at["sdme_1"]
    covariance = at["Corme_1"] * np.outer(sds, sds)
    true = stats.multivariate_normal(at["meanme_1"], covariance).logpdf(np.column_stack([first, second]))
    # The program's parameters are the true values after whitening.
    jacobian = np.linalg.slogdet(covariance)[1] / 2
    measured = stats.norm.logpdf(table["x"], first, 0.5) + stats.norm.logpdf(table["z"], second, 0.2)
    mean = at["b_Intercept"] + at["bsp"] @ [first, second, first * second]
    response = stats.norm.logpdf(table["y"], mean, at["sigma"])
    assert point.likelihood == pytest.approx(np.sum(true + jacobian + measured + response))

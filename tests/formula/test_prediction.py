import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from stannite.formula import FormulaModel, bf, build, family
from stannite.support.errors import DataError, StanniteWarning

ANGLES = {"lift": np.sin(np.arange(9)), "angle": np.arange(1, 10)}


def test_the_program_takes_draws_as_unconstrained_parameters(table):
    assert build("positive ~ x + (1 | g)", table, "lognormal").prediction().stancode == (
        """\
data {
  int<lower=1> N;  // rows
  int<lower=1> K;
  matrix[N, K] X;  // predictors of mu
  int<lower=1> N_group_1;  // levels of g
  array[N] int<lower=1, upper=N_group_1> group_1;
}
parameters {
  real b_Intercept;
  vector[K] b;
  vector[N_group_1] r_1;
  real sigma;
}
generated quantities {
  vector[N] prediction;
  {
    vector[N] mu = b_Intercept + X * b;
    for (n in 1:N) {
      mu[n] += r_1[group_1[n]];
    }
    for (n in 1:N) {
      prediction[n] = exp(mu[n] + square(sigma) / 2);
    }
  }
}
"""
    )


def test_poly_and_scale_keep_their_training_basis():
    model = build("lift ~ poly(angle, 2) + scale(angle) + I(angle - mean(angle))", ANGLES)
    expected = [7 / np.sqrt(60), (49 - 20 / 3) / np.sqrt(308), 7 / np.sqrt(7.5), 7]
    assert_allclose(model.prediction({"angle": [12]}).data()["X"], [expected], rtol=1e-13)
    assert_array_equal(model.prediction({"angle": [8, 1]}).data()["X"], model.standata["X"][[7, 0]])


@pytest.mark.parametrize(
    "term",
    [
        "a * b",
        "factor(g)",
        "ordered(g)",
        "relevel(a, 'r')",
        "as.numeric(factor(a))",
        "I(a == 'r')",
        "I(x > 0)",
        "I(factor(g) == 8)",
    ],
)
def test_one_row_is_coded_as_it_was_in_training(table, term):
    model = build(f"y ~ {term}", table)
    assert_array_equal(model.prediction(table.iloc[[10]]).data()["X"], model.standata["X"][[10]])


def test_rows_come_in_blocks(table):
    prediction = build("y ~ x + (1 | g)", table).prediction()
    block = prediction.data(slice(40, 60))
    assert (prediction.row_count, block["N"], block["N_group_1"]) == (48, 8, 4)
    assert_array_equal(block["X"][:, 0], table.x[40:])


def test_new_data_need_only_what_the_prediction_uses(table):
    assert build(bf("y | weights(z) ~ 1", "sigma ~ x + (1 | g)"), table).prediction({"k": [1, 2]}).data() == {
        "N": 2
    }
    binomial = build("count | trials(g) ~ x", table, "binomial")
    assert "inv_logit" not in binomial.prediction({"x": [0]}, "linpred").stancode
    assert_array_equal(binomial.prediction({"x": [0], "g": [3]}).data()["trials"], [3])
    with pytest.raises(DataError, match="no column `g`"):
        binomial.prediction({"x": [0]})


def test_a_new_level_of_a_predictor_is_always_an_error():
    model = build("crop ~ soil + (1 | farm)", {"crop": [1, 2], "soil": ["clay", "loam"], "farm": [1, 2]})
    with pytest.raises(DataError, match='`soil` holds "peat", but its levels are "clay", "loam"'):
        model.prediction({"soil": ["peat"], "farm": [1]}, allow_new_levels=True)
    with pytest.raises(DataError, match=r'`farm` has levels .*"3"'):
        model.prediction({"soil": ["clay"], "farm": [3]})
    with pytest.raises(DataError, match="`soil` is missing in row 2"):
        model.prediction({"soil": ["clay", None], "farm": [1, 1]})
    for farm in ({"farm": [3]}, {"farm": [np.nan]}, {}):
        assert model.prediction({"soil": ["clay"]} | farm, allow_new_levels=True).row_count == 1


def test_each_new_group_borrows_the_effects_of_one_fitted_group():
    clubs = np.arange(40)
    model = build("score ~ (1 | club) + (0 + x | club)", {"score": clubs, "x": clubs, "club": clubs})
    prediction = model.prediction({"club": ["p", "q", "p", "7"], "x": [0] * 4}, allow_new_levels=True)
    effects = np.tile(clubs.astype(float), (4000, 1))
    draws = {"b_Intercept": np.zeros(4000), "r_1": effects, "r_2": -effects}
    values = prediction.parameters(draws, np.random.default_rng(1))
    p, q, p_again, known = values["r_1"][:, prediction.data()["group_1"] - 1].T
    assert_array_equal(p, p_again)
    assert_array_equal(known, 7)
    assert_array_equal(values["r_2"], -values["r_1"])
    assert set(p) == set(clubs)
    assert np.mean(p != q) > 0.9
    assert abs(np.corrcoef(p, q)[0, 1]) < 0.2


@pytest.mark.parametrize(("written", "fitted"), [(7, "007"), (7.0, "007"), ("North ", "north")])
def test_a_fitted_group_in_another_spelling_does_not_pass_for_a_new_one(written, fitted):
    model = build("y ~ (1 | site)", {"y": [1, 2, 4], "site": ["007", "010", "north"]})
    with pytest.raises(DataError, match=f'means the fitted "{fitted}"'):
        model.prediction({"site": [written]}).data()
    with pytest.warns(StanniteWarning, match=f'means the fitted "{fitted}"'):
        model.prediction({"site": [written]}, allow_new_levels=True).data()


def test_a_saved_spec_predicts_without_the_training_table(table):
    formula = bf("positive ~ . + poly(z, 2) + scale(x) + (a | b:g)", "sigma ~ ordered(g)")
    model = build(formula, table[["positive", "a", "b", "g", "x", "z"]], family("lognormal", "inverse"))
    description, arrays = model.to_saved()
    loaded = FormulaModel.from_saved(json.loads(json.dumps(description)), arrays)
    rows = pd.concat([table.tail(2), table.head(1)])
    assert_equal(loaded.standata, model.standata)
    assert (loaded.names, loaded.outline) == (model.names, model.outline)
    assert loaded.prediction(rows).stancode == model.prediction(rows).stancode
    assert_equal(loaded.prediction(rows).data(), model.prediction(rows).data())

"""Predictions, comparisons, slopes and marginal means against sums by hand."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import stannite as st
from stannite.postfit.effects import scenarios

ARMS = ["control", "drug", "high"]


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "arm": rng.choice(ARMS, 40),
            "age": rng.uniform(1, 3, 40),
            "male": rng.binomial(1, 0.3, 40),
            "site": rng.choice(list("abc"), 40),
            "cured": rng.integers(2, size=40),
        },
        index=range(100, 140),
    )


@pytest.fixture(scope="module")
def fit(brm, patients):
    """Any draws will do, so these are the starting points."""
    formula = "cured ~ arm * age + male + (1 | site)"
    return brm(formula, patients, "bernoulli", algorithm="fixed_param", chains=12, iter=1, warmup=0, init=0.7)


@pytest.fixture(scope="module")
def chance(fit):
    draws = fit.draws().assign(**{"b_armcontrol": 0.0, "b_armcontrol:age": 0.0})

    def of(table, with_sites=True):
        each = [
            draws["b_Intercept"]
            + draws[f"b_arm{row.arm}"]
            + (draws["b_age"] + draws[f"b_arm{row.arm}:age"]) * row.age
            + draws["b_male"] * row.male
            + (draws[f"r_site[{row.site},Intercept]"] if with_sites else 0)
            for row in table.itertuples()
        ]
        return expit(np.column_stack(each))

    return of


def test_predictions_are_labelled_and_summarized(fit, patients, chance):
    found, right = fit.predictions(prob=0.8), chance(patients)
    assert_allclose(found.draws, right)
    assert found.table["rowid"].tolist() == patients.index.tolist()
    quantiles = np.quantile(right, [0.5, 0.1, 0.9], axis=0).T
    assert_allclose(found.table[["estimate", "conf_low", "conf_high"]], quantiles)


def test_every_row_is_predicted_at_each_level(fit, patients, chance):
    found = fit.avg_predictions(variables="arm")
    assert found.table["arm"].tolist() == ARMS
    assert_allclose(found.draws.T, [chance(patients.assign(arm=arm)).mean(axis=1) for arm in ARMS])


def test_a_weighted_comparison_in_groups(fit, patients, chance):
    found = fit.avg_comparisons("arm", by="site", weights="age")
    assert found.table["contrast"].tolist() == ["drug - control", "high - control"] * 3
    for row, draws in zip(found.table.itertuples(), found.draws.T, strict=True):
        rows = patients[patients["site"] == row.site]
        gaps = chance(rows.assign(arm=row.contrast.split()[0])) - chance(rows.assign(arm="control"))
        assert_allclose(draws, np.average(gaps, 1, rows["age"]))


@pytest.mark.parametrize(
    ("comparison", "function"),
    [
        ("ratio", np.divide),
        ("lnratioavg", lambda high, low: np.log(high) - np.log(low)),
        ("lnor", lambda high, low: logit(high) - logit(low)),
        ("lift", lambda high, low: (high - low) / low),
        (np.hypot, np.hypot),
    ],
)
def test_an_average_compares_the_means(fit, patients, chance, comparison, function):
    high, low = (chance(patients.assign(male=value)).mean(axis=1) for value in (1, 0))
    assert_allclose(fit.avg_comparisons("male", comparison=comparison).draws[:, 0], function(high, low))


@pytest.mark.parametrize(
    ("given", "sides"),
    [
        (None, lambda age: (age, age + 1)),
        (-0.5, lambda age: (age, age - 0.5)),
        ([1, 2.5], lambda age: (1, 2.5)),
        ("2sd", lambda age: (age.mean() - age.std(), age.mean() + age.std())),
        ("iqr", lambda age: np.quantile(age, [0.25, 0.75])),
    ],
)
def test_the_steps_of_a_number(fit, patients, chance, given, sides):
    low, high = (chance(patients.assign(age=side)) for side in sides(patients["age"]))
    assert_allclose(fit.comparisons({"age": given}).draws, high - low)


def test_slopes_and_elasticities(fit, patients, chance):
    p = chance(patients)
    slope = (logit(chance(patients.assign(age=1))) - logit(chance(patients.assign(age=0)))) * p * (1 - p)
    found = fit.avg_slopes()
    assert found.table["contrast"].tolist() == ["drug - control", "high - control", "dY/dX", "1 - 0"]
    assert_allclose(found.draws[:, 2], slope.mean(axis=1))
    assert_allclose(fit.slopes("age", slope="eyex").draws, slope * patients["age"].to_numpy() / p)


def test_many_rows_are_averaged_in_parts_and_once_each(fit, patients, chance, monkeypatch):
    monkeypatch.setattr(scenarios, "_VALUES_IN_A_PART", 1)
    monkeypatch.setattr(scenarios, "_LEAST_ROWS_IN_A_PART", 1500)
    places = np.random.default_rng(0).integers(40, size=4000)
    many, gaps = patients.iloc[places], chance(patients.assign(male=1)) - chance(patients.assign(male=0))
    weights = np.linspace(0, 1, 4000)
    assert_allclose(
        fit.avg_comparisons("male", many, weights=weights).draws[:, 0],
        np.average(gaps[:, places], 1, weights),
    )
    with pytest.raises(st.DataError, match="row 4000 "):
        fit.avg_comparisons("male", many.assign(age=np.where(weights == 1, np.nan, 2)))


def test_the_draws_of_many_rows_wait_until_they_are_asked_for(fit, monkeypatch):
    kept = fit.comparisons("arm")
    monkeypatch.setattr(scenarios, "_VALUES_TO_KEEP", 0)
    lazy = fit.comparisons("arm")
    pd.testing.assert_frame_equal(lazy.table, kept.table)
    assert_allclose(lazy.hypothesis("b43 > 0").samples["H1"], kept.draws[:, 42])
    assert_allclose(pickle.loads(pickle.dumps(lazy)).draws, kept.draws)


def test_a_grid_has_typical_values(fit, patients):
    grid = fit.datagrid(arm=["high", "drug"], male=lambda column: [column.min(), column.max()])
    assert grid[["arm", "male"]].to_numpy().tolist() == [["high", 0], ["high", 1], ["drug", 0], ["drug", 1]]
    assert set(grid["site"]) == {patients["site"].mode()[0]}
    assert_allclose(grid["age"], patients["age"].mean())
    assert (len(fit.datagrid("balanced")), len(fit.datagrid("counterfactual", male=[0, 1]))) == (6, 80)


def test_marginal_means_and_their_contrasts(fit, patients, chance):
    cells = pd.DataFrame([(arm, male) for arm in ARMS for male in (0, 1)], columns=["arm", "male"])
    linear = logit(chance(cells.assign(age=patients["age"].mean()), with_sites=False)).reshape(-1, 3, 2)
    means, share = linear.mean(axis=2), patients["male"].mean()
    assert_allclose(fit.emmeans("arm").draws, means)
    assert_allclose(fit.emmeans("arm", weights="proportional").draws, linear @ [1 - share, share])
    on_response = fit.emmeans("arm", type="response")
    assert_allclose(on_response.draws, expit(means))
    ratios = on_response.contrast("pairwise")
    assert ratios.table["contrast"].tolist() == ["control / drug", "control / high", "drug / high"]
    assert_allclose(ratios.draws, np.exp(means[:, [0, 0, 1]] - means[:, [1, 2, 2]]))
    within = fit.emmeans("arm", by="male").contrast({"trend": [-1, 0, 1]})
    assert within.table["male"].tolist() == [0, 1]
    assert_allclose(within.draws, linear[:, 2] - linear[:, 0])


def test_a_shortest_interval_is_the_shortest(fit):
    found = fit.avg_predictions(prob=0.5, hpd=True)
    ordered = np.sort(found.draws[:, 0])
    assert_allclose(found.table["conf_high"] - found.table["conf_low"], min(ordered[6:] - ordered[:-6]))


def test_hypotheses_name_rows_by_place_or_label(fit):
    found = fit.avg_comparisons("arm")
    tested = found.hypothesis("`high - control` > b1")
    assert_allclose(tested.samples["H1"], found.draws[:, 1] - found.draws[:, 0])
    with pytest.raises(st.FormulaError, match="names 2 rows"):
        found.hypothesis("arm > 0")


def test_pictures_show_the_table(fit):
    _, axes = plt.subplots(1, 2)
    curves = fit.predictions(fit.datagrid(age=[1, 2, 3, 4], male=[0, 1]))
    assert curves.plot(ax=axes[0]) is axes[0].figure
    assert_allclose(axes[0].lines[1].get_ydata(), curves.table["estimate"][1::2])
    intervals = fit.avg_predictions(by="site")
    intervals.plot(ax=axes[1])
    assert_allclose(axes[1].lines[0].get_xdata(), intervals.table["estimate"])
    assert [label.get_text() for label in axes[1].get_yticklabels()] == ["a", "b", "c"]
    plt.close("all")


def test_summaries_and_new_responses_in_groups(fit, patients, chance):
    right = pd.DataFrame(chance(patients).T).groupby(patients["site"].to_numpy()).mean()
    assert_allclose(fit.fitted(by="site")["Estimate"], right.mean(axis=1))
    many = patients.iloc[np.arange(20_000) % 40]
    assert_allclose(fit.posterior_predict(many, by="site"), right.T, atol=0.03)


def test_categories_have_a_row_each(brm, patients):
    fit = brm("site ~ age", patients, "categorical", algorithm="fixed_param", iter=1, warmup=0, init=0.7)
    found, right = fit.avg_predictions(by="age"), fit.posterior_epred(patients.sort_values("age"))
    assert found.table["group"].tolist() == ["a", "b", "c"] * 40
    assert_allclose(found.draws, right.reshape(2, -1))
    shares = fit.posterior_predict({"age": np.full(20_000, patients["age"].min())}, by=[])
    assert_allclose(shares[["a", "b", "c"]], right[:, 0], atol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.avg_comparisons("cured"), "variables"),
        (lambda fit: fit.avg_comparisons({"arm": ["control", "dose"]}), "dose"),
        (lambda fit: fit.avg_comparisons({"age": [1, 2, 3]}), "between two values"),
        (lambda fit: fit.comparisons("age", comparison="ratioavg"), "comparison"),
        (lambda fit: fit.avg_slopes("arm", slope="eyex"), "no elasticity"),
        (lambda fit: fit.avg_slopes("age", type="prediction"), "no slope"),
        (lambda fit: fit.avg_predictions(times=[1]), "go together"),
        (lambda fit: fit.avg_predictions(type="survival", times=[1]), "not a time"),
        (lambda fit: fit.avg_predictions(wts="age"), "wts"),
        (lambda fit: fit.emmeans("arm").contrast({"short": [1, -1]}), "3 rows"),
    ],
)
def test_mistakes_are_named(fit, call, message):
    with pytest.raises(st.StanniteError, match=message):
        call(fit)


def test_crossed_predictors_change_together(field_fit, fields, field_mean):
    found = field_fit.avg_comparisons({"soil": "pairwise", "rain": 2}, cross=True)
    both = field_mean(fields.assign(soil="loam", rain=fields["rain"] + 2))
    assert_allclose(found.draws[:, 0], (both - field_mean(fields.assign(soil="clay"))).mean(axis=1))
    assert found.table[["term", "contrast"]].to_numpy().tolist() == [["soil, rain", "loam - clay, +2"]]

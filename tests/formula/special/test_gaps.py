"""Steps of a series that have no row, against dense normal densities."""

import numpy as np
import pandas as pd
import pytest
from formula.responses.at_a_point import Point, bound
from formula.special.test_autocorrelation import TABLE, given_earlier
from numpy.testing import assert_allclose
from scipy import stats

import stannite as st
from stannite.formula import FormulaModel, build

VALUES = {"Intercept": 1, "ar": [0.8], "sigma": 0.5}


@pytest.mark.parametrize(
    ("term", "sigma_varies"), [("ar(t, g)", False), ("arma(t, g, p = 3, q = 1)", True), ("ma(t, g)", False)]
)
def test_the_residual_of_a_skipped_step_is_integrated_out(term, sigma_varies):
    point = Point(st.bf(f"y ~ x + {term}", *["sigma ~ x"] * sigma_varies), TABLE, "gaussian")
    at, mean = point.at, point.linear(TABLE.x)
    sigma = np.exp(point.linear(TABLE.x, "_sigma")) if sigma_varies else at["sigma"]
    shift, sd = given_earlier(TABLE.y.to_numpy() - mean, at.get("ar", []), at.get("ma", []), sigma)
    point.assert_log_lik(stats.norm.logpdf(TABLE.y, mean + shift, sd))


@pytest.mark.parametrize("cov", [False, True])
@pytest.mark.parametrize("ar", [-0.7, 0.0])
def test_a_dropped_row_keeps_its_place(ar, cov):
    y = np.array([0.3, 1.5, np.nan, np.nan, -1, 0.4])
    with pytest.warns(st.StanniteWarning, match="Dropped 2"):
        formula, values = f"y ~ ar(t, cov = {str(cov).upper()})", {"Intercept": 0, "ar": [ar], "sigma": 1}
        point = Point(formula, {"y": y, "t": np.arange(6)}, "gaussian", values)
    variances = [1 / (1 - ar**2) if cov else 1, 1, 1 + ar**2 + ar**4, 1]
    each = stats.norm.logpdf([0.3, 1.5, -1, 0.4], [0, 0.3 * ar, 1.5 * ar**3, -ar], np.sqrt(variances))
    assert_allclose(point.likelihood, each.sum())
    assert np.isfinite(point.gradient).all()


def test_only_an_invertible_moving_average_has_a_density():
    model = build("y ~ ma(t, g, q = 3)", TABLE)
    target = bound(model.stancode, model.standata)
    for ma in np.random.default_rng(1).uniform(-1.2, 1.2, (40, 3)):
        density = target.log_density(target.unconstrain({"Intercept": 0, "ma": ma, "sigma": 1}))
        assert np.isfinite(density) == (np.abs(np.roots([1, *ma])) < 1).all()


def test_correlated_responses_are_widened_too():
    formula = st.mvbf("y ~ ar(t, g)", "x ~ 1", rescor=True)
    point = Point(formula, TABLE, "gaussian")
    at = point.at
    shift, sd = given_earlier(TABLE.y.to_numpy() - at["Intercept_y"], at["ar_y"], [], at["sigma_y"])
    assert_allclose(point.predict("log_lik").sum(), point.likelihood)
    assert_allclose(
        point.predict("log_lik", resp="y"), stats.norm.logpdf(TABLE.y, at["Intercept_y"] + shift, sd)
    )
    plain = stats.norm.logpdf(TABLE.y, at["Intercept_y"], at["sigma_y"])
    assert_allclose(point.predict("log_lik", resp="y", incl_autocor=False), plain)


@pytest.mark.parametrize("term", ["ar(t)", "ar(t, cov = TRUE)"])
def test_a_forecast_goes_as_many_steps_as_its_time_says(term):
    point = Point(f"y ~ {term}", {"y": [0, 1, 3.0], "t": [10, 20, 30]}, "gaussian", VALUES)
    law = stats.norm(1 + 2 * 0.8**3, 0.5 * np.sqrt(1 + 0.8**2 + 0.8**4))
    assert stats.kstest(point.predict("predict", {"t": [60]}, draws=1500)[:, 0], law.cdf).pvalue > 0.001


def test_a_truncated_forecast_is_the_one_that_is_carried_on():
    point = Point("y | trunc(lb = 0) ~ ar(t)", {"y": [1, 2, 0.1], "t": [1, 2, 3]}, "gaussian", VALUES)
    first, second = point.predict("predict", {"t": [4, 5]}, draws=1500).T
    for drawn, mean in ((first, 1 - 0.8 * 0.9), (second, 1 + 0.8 * (first - 1))):
        assert (
            stats.kstest(stats.truncnorm.cdf(drawn, -mean / 0.5, np.inf, mean, 0.5), "uniform").pvalue > 0.001
        )


def test_a_forecast_of_correlated_student_responses_has_their_degrees_of_freedom():
    point = Point(st.mvbf("y ~ ar(t, g)", "x ~ 1", rescor=True), TABLE, "student")
    at = point.at
    second = point.predict("epred", {"g": "new", "t": [1, 2]}, resp="y", draws=3000)[:, 1]
    shocks = (second - at["Intercept_y"]) / (at["ar_y"] * at["sigma_y"])
    assert stats.kstest(shocks, stats.t(at["nu"]).cdf).pvalue > 0.001


def test_a_series_that_overflows_spoils_no_other():
    point = Point("y ~ ar(t, g)", TABLE, "gaussian", VALUES | {"ar": [3]})
    future = {"g": ["p"] * 800 + ["q"], "t": [*range(800), 0]}
    assert point.predict("epred", future)[-1] == 1


MONTHS = pd.date_range("2022-11-01", periods=30, freq="MS")


@pytest.mark.parametrize(
    "times",
    [
        np.arange(30) / 4,
        MONTHS,
        MONTHS.strftime("%Y-%m"),
        MONTHS.year * 100 + MONTHS.month,
        pd.period_range("2020Q3", periods=30, freq="Q").astype(str),
        pd.date_range("2020-11-02", periods=30, freq="7D").strftime("%G-W%V"),
        pd.date_range("2024-02-15", periods=30).strftime("%Y%m%d").astype(int),
        pd.date_range("2024-03-20", periods=30, tz="Europe/Paris"),
        pd.bdate_range("2024-01-01", periods=30),
        pd.date_range("2024-01-01 08:00", periods=30, freq="15min").strftime("%H:%M"),
        pd.Categorical.from_codes(
            np.arange(30), [f"visit {30 - place}" for place in range(30)], ordered=True
        ),
    ],
)
def test_each_kind_of_time_has_its_own_step(times):
    table = pd.DataFrame({"y": np.sin(np.arange(30)), "t": times}).drop([4, 5, 20])
    model = FormulaModel.from_saved(*build("y ~ ar(t)", table).to_saved())
    assert model.standata["Nskipped"].tolist() == [{3: 2, 19: 1}.get(row, 0) for row in table.index] + [0]


@pytest.mark.parametrize(
    ("term", "table", "message"),
    [
        ("ar(t)", {"y": [1, 0, 2, 1], "t": [0, 2, 5, 13]}, "uneven"),
        ("ma()", {"y": [1, np.nan, 2, 1]}, "become neighbours"),
    ],
)
def test_steps_that_cannot_be_counted_are_told(term, table, message):
    with pytest.warns(st.StanniteWarning) as caught:
        assert "Nskipped" not in st.make_standata(f"y ~ {term}", table)
    assert sum(message in str(each.message) for each in caught) == 1

"""Rows share no noise between calls, and no failure within one. Conditional effects hold addition terms still."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stannite as st

RNG = np.random.default_rng(3)
COUNTS = pd.DataFrame({"x": RNG.normal(size=60), "t": np.arange(60)})
COUNTS["y"] = RNG.poisson(np.exp(1 + 0.5 * COUNTS.x))


def noise(fit, rows, **options):
    options |= {"allow_new_levels": True}
    return (fit.posterior_predict(rows, **options) - fit.posterior_epred(rows, **options)).ravel()


def test_calls_on_other_levels_rows_draws_and_fits_share_no_noise(brm, field_fit, fields):
    row, other_fit = fields[:1], brm("crop ~ rain * soil + (rain | farm)", fields[1:])
    noises = [
        *(noise(field_fit, row.assign(farm=farm)) for farm in ("a", "b", "new", "newer")),
        noise(field_fit, row.set_axis(["another row"])),
        noise(field_fit, row, draw_ids=np.arange(500)[::-1]),
        noise(other_fit, row),
    ]
    assert np.abs(np.corrcoef(noises) - np.eye(len(noises))).max() < 0.2
    new = [
        fit.posterior_epred(row.assign(farm="new"), True, sample_new_levels="gaussian")
        for fit in (field_fit, other_fit)
    ]
    assert abs(np.corrcoef(np.hstack(new).T)[0, 1]) < 0.2
    assert_array_equal(field_fit.posterior_predict(), field_fit.posterior_predict(field_fit.data))


@pytest.fixture(scope="module")
def count_fit(brm):
    return brm("y ~ x", COUNTS, "poisson", iter=200)


def test_a_rejected_row_or_draw_spoils_no_other(count_fit, device):
    draws, x = count_fit.draws(), np.zeros(40)
    x[[7, 33]] = 900, (30 * np.log(2) - 1) / draws.b_x.median()
    too_large = draws.b_Intercept.to_numpy()[:, None] + np.outer(draws.b_x, x) >= 30 * np.log(2)
    with pytest.warns(st.StanniteWarning, match=r"in rows 8, 34 \(counting from 1\).*poisson"):
        drawn = count_fit.posterior_predict({"x": x}, device=device)
    assert 0 < too_large[:, 33].mean() < 1
    assert_array_equal(np.isnan(drawn), too_large)
    assert_allclose(drawn[:, x == 0].mean(), np.exp(draws.b_Intercept).mean(), rtol=0.03)
    with pytest.raises(st.DataError, match="cannot be computed"):
        count_fit.posterior_predict({"x": [900]}, device=device)


def test_an_infinite_row_counts_in_its_own_group_alone(count_fit):
    with pytest.warns(st.StanniteWarning, match="in rows 2, 3 "):
        means = count_fit.posterior_epred({"x": [0, 9e3, 9e3]}, by=["a", "a", "b"], weights=[1, 0, 1])
    assert_allclose(means["a"], np.exp(count_fit.draws().b_Intercept))
    assert np.isinf(means["b"]).all()


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + ar(t)", "poisson"), (st.bf("y ~ ar(t)", "sigma ~ offset(x)"), "gaussian")],
)
def test_rows_of_a_series_fail_alone(brm, formula, family):
    fit = brm(formula, COUNTS, family, iter=100)
    with pytest.warns(st.StanniteWarning, match="in row 2 "):
        drawn = fit.posterior_predict({"x": [0, 900, 0], "t": [1, 2, 3], "y": [1, 2, 3]})
    assert np.isnan(drawn).any(axis=0).tolist() == [False, True, False]


def test_conditional_effects_hold_the_trials_and_not_their_columns(brm):
    table = COUNTS.assign(miss=1 + COUNTS.t % 7)
    fit = brm("y | trials(y + miss) ~ x + miss", table, "binomial", iter=100)
    draws = fit.draws()

    def chance(x, miss):
        return np.median(1 / (1 + np.exp(-(draws.b_Intercept + draws.b_x * x + draws.b_miss * miss))))

    shown = fit.conditional_effects(resolution=2)
    assert_allclose(
        shown["x"].estimate__, [chance(x, table.miss.mean()) for x in table.x.agg(["min", "max"])]
    )
    assert_allclose(shown["miss"].estimate__, [chance(table.x.mean(), miss) for miss in (1, 7)])
    points = shown.plot(points=True).axes[0].collections
    assert any(
        np.allclose(one.get_offsets()[:, 1].max(), (table.y / (table.y + table.miss)).max()) for one in points
    )
    ten = fit.conditional_effects("x", {"y": 6, "miss": 4}, resolution=2)["x"]
    assert_allclose(ten.estimate__[0], 10 * chance(table.x.min(), 4))


def test_conditional_effects_hold_an_exposure_that_is_a_predictor_too(brm):
    table = COUNTS.assign(days=1 + COUNTS.t % 4, lost=(COUNTS.t % 5 == 0).astype(int))
    fit = brm("y | rate(days^2) + cens(lost) ~ days + lost", table, "poisson", iter=100)
    draws, shown = fit.draws(), fit.conditional_effects("days", resolution=2)["days"]
    rates = [
        np.median(np.exp(draws.b_Intercept + draws.b_days * days + draws.b_lost * 0.2)) for days in (1, 4)
    ]
    assert_allclose(shown.estimate__, np.multiply(rates, 7.5))


def test_the_curve_of_a_level_ends_with_its_box(brm):
    fit = brm("x ~ gp(t, by = half, k = 4)", COUNTS.assign(half=np.where(COUNTS.t < 30, "a", "b")), iter=40)
    ends = fit.conditional_effects("t:half", resolution=60)["t:half"].groupby("half").t.agg(["min", "max"])
    assert ends.to_numpy().tolist() == [[0, 50], [9, 59]]


def test_quantities_for_other_data_share_no_noise(field_fit):
    model = st.Model(
        code="data { real x; } parameters { real sigma; } generated quantities { real y = normal_rng(x, 1); }"
    )
    one, again, other = (model.generate_quantities({"x": x}, field_fit, seed=1) for x in (0, 0, 1))
    assert one.info.seed == 1
    assert_array_equal(one.stan_variable("y"), again.stan_variable("y"))
    assert abs(np.corrcoef(one.stan_variable("y"), other.stan_variable("y"))[0, 1]) < 0.2

"""Features that are tested apart elsewhere, together and through a whole fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import stannite as st

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

# Any draws will do, since the expected values follow from them.
BRIEF = {"chains": 1, "iter": 30, "warmup": 20, "init": 0.3, "control": {"max_treedepth": 2}}


@pytest.fixture(scope="module")
def table():
    rng, i = np.random.default_rng(0), np.arange(24)
    return pd.DataFrame(
        {
            "y": rng.normal(size=24),
            "x": rng.normal(size=24),
            "z": rng.uniform(1, 2, 24),
            "g": i // 3,
            "t": i % 3 + 1,
            "f": np.array(["a", "b"])[i % 2],
            "rare": np.where(i == 0, 4, i % 3 + 1),
            "time": np.where(i == 0, 0.1, 5 + i / 10),
        }
    )


def test_a_fit_restores_the_whole_correlation_matrix_of_times(brm, table):
    fit = brm("y ~ 1 + unstr(t, g)", table, **BRIEF)
    draw = fit.draws().iloc[-1]
    a, b, c = (draw[f"cortime__{pair}"] for pair in ("1__2", "1__3", "2__3"))
    covariance, y = draw["sigma"] ** 2 * np.array([[1, a, b], [a, 1, c], [b, c, 1]]), table["y"][:3]
    residuals = y.to_numpy() - draw["b_Intercept"]
    given_the_others = stats.multivariate_normal(cov=covariance).logpdf(
        residuals
    ) - stats.multivariate_normal(cov=covariance[1:, 1:]).logpdf(residuals[1:])
    assert fit.log_lik()[-1, 0] == pytest.approx(given_the_others)
    assert np.isfinite(fit.posterior_predict()).all()


def test_category_specific_group_effects_stand_alone_and_can_be_left_out(brm, table):
    fit = brm("t ~ x + (cs(z) | g)", table, "sratio", **BRIEF)
    draw, row = fit.draws().iloc[-1], table.iloc[4]
    gap = draw["b_Intercept[1]"] - draw["b_x"] * row.x
    own = draw["r_g[1,Intercept[1]]"] + draw["r_g[1,z[1]]"] * row.z
    assert fit.posterior_epred()[-1, 4, 0] == pytest.approx(special.expit(gap - own))
    assert fit.posterior_epred(table[["x"]], re_formula="NA")[-1, 4, 0] == pytest.approx(special.expit(gap))
    first_threshold = fit.coef(summary=False)["g"][-1, 1, 0]
    assert first_threshold == pytest.approx(draw["b_Intercept[1]"] - draw["r_g[1,Intercept[1]]"])
    assert list(fit.conditional_effects(categorical=True, resolution=2)) == ["x:cats__"]


def test_a_column_of_a_file_stays_a_number_although_it_is_also_an_id(brm, table, tmp_path):
    table.assign(t=[f"{time}.0" for time in table["t"]]).to_csv(tmp_path / "rows.csv", index=False)
    fit = brm("y ~ t + (1 | t) + (1 | g)", tmp_path / "rows.csv", **BRIEF)
    assert list(fit.update("~ . + g").fixef().index) == ["Intercept", "t", "g"]
    assert fit.conditional_effects(resolution=3)["t"]["t"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ factor(rare) + mo(rare)", "gaussian"),
        ("rare ~ 1", "categorical"),
        ("rare | thres(gr = f) ~ 1", "cumulative"),
        ("time ~ 1", "cox"),
    ],
)
def test_a_fold_can_predict_values_that_it_lacks(brm, table, formula, family):
    fit = brm(formula, table, family, **BRIEF)
    result = fit.kfold(K=2, save_fits=True)
    assert np.isfinite(result.pointwise).all()
    assert all(list(fold.draws()) == list(fit.draws()) for fold in result.fits)


def test_a_fold_keeps_the_place_of_a_category_nobody_chose(brm, table):
    grades = pd.Categorical(np.array(list("ABD"))[table["t"] - 1], list("ABCD"), ordered=True)
    fit = brm("grade | thres(3) ~ 1", table.assign(grade=grades), "cumulative", **BRIEF)
    assert set(fit.kfold(K=2, save_fits=True).fits[0].standata()["Y"]) == {1, 2, 4}


def test_a_fold_takes_its_part_of_a_matrix_over_the_rows(brm, table):
    variances = table["z"].to_numpy()
    fit = brm("y ~ 1 + fcor(V)", table, data2={"V": np.diag(variances)}, **BRIEF)
    result = fit.kfold(folds=table["f"], save_fits=True)
    draws = result.fits[0].draws()
    densities = stats.norm.pdf(table["y"][2], draws["b_Intercept"], draws["sigma"] * np.sqrt(variances[2]))
    assert result.pointwise[2] == pytest.approx(np.log(densities.mean()))


def test_rows_without_a_response_are_not_scored(brm, table):
    fit = brm("y | mi() ~ 1", table.assign(y=table["y"].mask(table.index == 5)), **BRIEF | {"iter": 50})
    for result in (fit.loo(), fit.waic(), fit.kfold(2)):
        assert list(result.pointwise.index) == [row for row in range(24) if row != 5]
        assert np.isfinite(result.elpd)


def test_a_new_time_within_the_non_decision_time_has_no_chance(brm, table):
    fit = brm(st.bf("z | dec(t > 1) ~ 1", ndt=0.5), table, "wiener", **BRIEF)
    log_lik = fit.log_lik({"z": [0.4, 0.6], "t": [1, 2]})
    assert (log_lik[:, 0] == -np.inf).all()
    assert np.isfinite(log_lik[:, 1]).all()


def test_smooths_by_themselves_add_up_to_the_predictor(brm, table):
    fit = brm(st.bf("y ~ s(x, k = 4) + s(z, by = f, k = 3)", "sigma ~ s(time, k = 3)"), table, **BRIEF)
    parts = fit.posterior_smooths("s(x,k=4)", table[["x"]]) + fit.posterior_smooths("s(z, by = f, k = 3)")
    np.testing.assert_allclose(parts + fit.stan_variable("b_Intercept")[:, None], fit.posterior_linpred())
    curves = fit.conditional_smooths(resolution=3)
    assert list(curves) == ["mu: s(x, k = 4)", "mu: s(z, by = f, k = 3)", "sigma: s(time, k = 3)"]
    curve = curves["sigma: s(time, k = 3)"]
    whole = fit.posterior_linpred(curve, dpar="sigma") - fit.stan_variable("b_sigma_Intercept")[:, None]
    np.testing.assert_allclose(curve["estimate__"], np.median(whole, axis=0))
    assert len(curves.plot().axes) == 3
    with pytest.raises(st.FormulaError, match="`smooth` must be one of"):
        fit.posterior_smooths("s(time, k = 3)")


def test_a_noisy_predictor_is_drawn_given_its_measurement_and_its_own_law(brm, table):
    formula = st.mvbf("y ~ mi(z)", st.bf("z | mi(0.5) ~ 1", family="lognormal"), rescor=False)
    fit = brm(formula, table, **BRIEF)
    means = fit.posterior_epred({"z": np.full(1000, 0.5)}, resp="y")
    true = (means - fit.stan_variable("b_y_Intercept")[:, None]) / fit.stan_variable("bsp_y_miz")[:, None]
    grid, ranks = np.linspace(0, 5, 50_000), []
    for values, mu, sigma in zip(true, *map(fit.stan_variable, ("b_z_Intercept", "sigma_z")), strict=True):
        mass = np.cumsum(stats.lognorm.pdf(grid, sigma, scale=np.exp(mu)) * stats.norm.pdf(0.5, grid, 0.5))
        ranks += list(np.interp(values, grid, mass / mass[-1]))
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    with pytest.warns(st.StanniteWarning, match="true values of `z` were not kept"):
        fit.posterior_epred(resp="y")


@pytest.mark.parametrize("term", ["s(x, k = 4)", "gp(x, k = 3)"])
def test_pooled_draws_keep_their_meaning_although_the_tables_differ(term):
    """The second table's rows alone would give another basis, and its draws another curve."""
    tables = [{"x": x, "y": np.sin(x)} for x in (np.linspace(0, 3, 12), np.linspace(0.5, 3, 12) ** 2 / 3)]
    prior = st.prior("constant(0.05)", class_="sigma")
    settings = {"chains": 1, "iter": 300, "seed": 1, "device": "cpu", "progress": False}
    fit = st.brm_multiple(f"y ~ {term}", tables, prior=prior, **settings)
    first, second = fit.posterior_epred({"x": [0.5, 1.5, 2.5]}).reshape(2, -1, 3).mean(axis=1)
    np.testing.assert_allclose(first, second, atol=0.04)


def test_one_part_of_a_mixture_may_have_trials(brm, table):
    fit = brm("t | trials(4) ~ 1", table, st.mixture("poisson", "binomial"), **BRIEF)
    draw = fit.draws().iloc[-1]
    means = np.exp(draw["b_mu1_Intercept"]), 4 * special.expit(draw["b_mu2_Intercept"])
    assert fit.posterior_epred()[-1, 0] == pytest.approx(draw[["theta1", "theta2"]] @ means)


@pytest.mark.parametrize(("own", "other"), [("", ""), ("| subset(g > 1)", "+ subset(g < 2)")])
def test_the_effect_of_a_predictor_from_other_rows_spans_their_values(brm, table, own, other):
    formula = st.mvbf(f"y {own} ~ mi(z, idx = source)", f"z | mi() + index(id) {other} ~ 1", rescor=False)
    fit = brm(formula, table.assign(id=table.index, source=table.index % 6), **BRIEF)
    effect = fit.conditional_effects("z", resp="y", resolution=3, robust=False)["z"]
    np.testing.assert_allclose(effect["z"], np.linspace(table["z"][:6].min(), table["z"][:6].max(), 3))
    level, slope = fit.draws()[["b_y_Intercept", "bsp_y_mizidxEQsource"]].mean()
    np.testing.assert_allclose(effect["estimate__"], level + slope * effect["z"])


def test_an_effect_leaves_out_values_beyond_the_subset(brm, table):
    fit = brm("y | subset(abs(x) > 0.5) ~ x", table, **BRIEF)
    assert (fit.conditional_effects(resolution=20)["x"]["x"].abs() > 0.5).all()


def test_the_summary_shows_the_order_of_categories_and_draws_from_the_prior(brm, table):
    grades = pd.Categorical.from_codes(table["t"] - 1, ["low", "fair", "high"], ordered=True)
    shown = str(brm("grade ~ 1", table.assign(grade=grades), "cumulative", sample_prior="only", **BRIEF))
    assert "Order of grade: low < fair < high" in shown
    assert "24 observations, left out of these draws from the prior" in shown
    assert "Order" not in str(brm("t ~ 1", table, "cumulative", **BRIEF))


def test_a_fold_predicts_a_location_that_it_lacks_from_the_neighbours(brm, table):
    chain = np.eye(8, k=1) + np.eye(8, k=-1)
    fit = brm("y ~ car(M, gr = place)", table.assign(place=table["g"] + 1), data2={"M": chain}, **BRIEF)
    result = fit.kfold(folds=table["g"] == 2, save_fits=True)
    without = result.fits[1]
    assert without.standata()["Nedges"] == 7
    draws = without.draws()
    densities = stats.norm.pdf(table["y"][6], draws["b_Intercept"] + draws["rcar[3]"], draws["sigma"])
    assert result.pointwise[6] == pytest.approx(np.log(densities.mean()))


@pytest.mark.parametrize("criterion", ["loo", "waic"])
def test_a_criterion_says_that_a_prior_cannot_be_validated(criterion):
    fit = st.brm("y ~ 1", {"y": [1, 2, 40]}, sample_prior="only", chains=1, progress=False, device="cpu")
    with pytest.warns(st.StanniteWarning) as shown:
        getattr(fit, criterion)()
    assert ["from the prior alone" in str(each.message) for each in shown] == [True]

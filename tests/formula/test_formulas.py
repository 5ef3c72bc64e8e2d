"""Several responses, non-linear formulas, and the options of `bf`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import stats

from stannite.formula import FormulaModel, bf, build, default_prior, lf, mvbf, nlf, prior, set_rescor, stanvar
from stannite.support.errors import DataError, FormulaError, StanniteWarning

THREE = ["y", "z", "share"]


def correlation_of(draw):
    matrix = np.eye(3)
    for first, second in [(0, 1), (0, 2), (1, 2)]:
        matrix[first, second] = matrix[second, first] = draw[f"rescor__{THREE[first]}__{THREE[second]}"]
    return matrix


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_correlated_residuals_are_multivariate(table, at, family):
    formula = bf("mvbind(y, z, share) | weights(positive) ~ 0", "sigma ~ 0 + x")
    priors = prior("normal(0, 1)", dpar="sigma", resp=THREE)
    point, without = (at(formula, table, family, priors, sample_prior=choice) for choice in ("no", "only"))
    draw = point.reported()

    def expected(columns):
        places = [THREE.index(name) for name in columns]
        scales = np.exp(np.outer(table.x, [draw[f"b_sigma_{name}_x"] for name in columns]))
        shape = correlation_of(draw)[np.ix_(places, places)]
        law = (
            stats.multivariate_t(shape=shape, df=draw["nu"])
            if family == "student"
            else stats.multivariate_normal(cov=shape)
        )
        return table.positive * (law.logpdf(table[columns] / scales) - np.log(scales).sum(axis=1))

    assert point.log_density - without.log_density == pytest.approx(expected(THREE).sum())
    assert_allclose(point.predict(kind="log_lik"), expected(THREE))
    assert_allclose(point.predict(kind="log_lik", resp=["share", "y"]), expected(["share", "y"]))


def test_new_responses_have_the_fitted_correlation(table, at):
    point = at("mvbind(y, z, share) ~ 1", table)
    draw, drawn = point.reported(), point.predict({"row": range(20_000)}, "predict")
    assert_allclose(np.corrcoef(drawn.T), correlation_of(draw), atol=0.03)
    assert_allclose(drawn.std(axis=0), [draw[f"sigma_{name}"] for name in THREE], rtol=0.03)
    assert point.model.prediction(kind="predict").labels == tuple(THREE)


def test_residuals_are_correlated_by_default_only_where_they_can_be(table):
    def has_rescor(*arguments):
        return "rescor" in set(default_prior(*arguments)["class"])

    assert has_rescor(mvbf("y ~ x", "z ~ x"), table)
    assert not has_rescor(bf("y ~ x") + bf("z ~ x") + set_rescor(False), table)
    assert not has_rescor("mvbind(y, count) ~ x", table, ["gaussian", "poisson"])


def test_each_response_has_the_rows_of_its_subset(table, at):
    table = table.assign(y=table.y.where(table.b == "u"), first=table.b == "u")
    table.loc[3, "x"] = np.nan
    formula = bf("y | subset(first) ~ scale(z) + (1 | p | g)") + bf(
        "count ~ x + (1 | p | g)", family="poisson"
    )
    with pytest.warns(StanniteWarning, match="Dropped 1 of 48 rows"):
        point = at(formula, table)
    draw, kept = point.reported(), table.drop(index=3)
    rows = kept.assign(z=stats.zscore(kept.z, ddof=1)).query("first")
    mean = draw["b_y_Intercept"] + draw["b_y_scalez"] * rows.z + draw["r_g__y"][rows.g - 8, 0]
    assert [response.nobs for response in point.model.responses] == [24, 47]
    assert_array_equal(point.model.rows_of("y"), np.flatnonzero(kept["first"]))
    assert_allclose(point.predict(kind="log_lik", resp="y"), stats.norm.logpdf(rows.y, mean, draw["sigma_y"]))
    assert_allclose(point.predict(kept, resp="y"), mean)
    assert point.model.effects() == [("z",), ("x",)]
    with pytest.raises(FormulaError, match="different rows"):
        point.predict()


def test_a_nonlinear_formula_is_computed_for_each_row(table, at):
    formula = (
        bf("y ~ top * exp(-rate * z) + 1 / 2 * b", "top ~ x", nl=True)
        + nlf("rate ~ k^2")
        + nlf("sigma ~ k * z")
        + lf("k ~ 1")
    )
    point = at(formula, table)
    draw = point.reported()
    top, k = draw["b_top_Intercept"] + draw["b_top_x"] * table.x, draw["b_k_Intercept"]
    mean = top * np.exp(-(k**2) * table.z) + 0.5 * (table.b == "v")
    assert point.log_density == pytest.approx(stats.norm.logpdf(table.y, mean, np.exp(k * table.z)).sum())
    assert_allclose(point.predict(table.tail(2)), mean[-2:])
    assert_allclose(point.predict({"x": table.x}, nlpar="top"), top)
    assert_allclose(point.predict(kind="linpred", dpar="sigma"), k * table.z)
    assert_allclose(point.predict(kind="linpred", dpar="sigma", transform=True), np.exp(k * table.z))


def test_a_nonlinear_formula_may_call_the_users_function(table, at):
    repeated = stanvar(
        scode="real repeated(real a, int n) { return sum(rep_vector(a, n)); }", block="functions"
    )
    point = at(
        bf("y ~ repeated(a, count) + count / 2 + ifelse(x > 0, pi, 0)", "a ~ 1", nl=True),
        table,
        stanvars=repeated,
    )
    assert_allclose(point.predict(), (point.b_a[0] + 0.5) * table["count"] + np.pi * (table.x > 0))


def test_the_mean_may_have_a_formula_of_its_own(table):
    apart, joined = bf("y ~ 1", "k ~ z") + nlf("mu ~ k * x"), bf("y ~ k * x", "k ~ z", nl=True)
    assert (
        build(apart, table).stancode.partition("data {")[2]
        == build(joined, table).stancode.partition("data {")[2]
    )


def test_without_centering_the_intercept_is_a_coefficient(table):
    uncentered, spelled = (
        build(bf("y ~ x + a", center=False), table),
        build("y ~ 0 + Intercept + x + a", table),
    )
    assert uncentered.names == spelled.names == ["b_Intercept", "b_x", "b_aq", "b_ar", "sigma", "lprior"]
    assert_equal(uncentered.standata, spelled.standata)


def test_cell_means_can_be_turned_off(table):
    model = build(bf("y ~ 0 + a") + lf("sigma ~ 0 + a", cmc=False), table)
    assert list(model.coefficients.values()) == ["ap", "aq", "ar", "sigma_aq", "sigma_ar"]


def test_a_qr_decomposition_reports_the_usual_coefficients(table, at):
    point = at(bf("y ~ x + z", decomp="QR", sigma=2), table, prior=prior("", "Intercept"))
    draw = point.reported()
    mean = draw["b_Intercept"] + draw["b_x"] * table.x + draw["b_z"] * table.z
    assert point.log_density == pytest.approx(stats.norm.logpdf(table.y, mean, 2).sum())
    assert np.var(mean, ddof=1) == pytest.approx(np.sum(point.bQ**2))


def test_unused_columns_are_kept(table):
    assert list(build(bf("y ~ x", unused="~ a + z"), table).table) == ["y", "a", "z", "x"]


def test_a_saved_model_keeps_all_its_arguments(table):
    formula = bf("y ~ a * x", "a ~ (1 | gr(g, cov = A))", nl=True) + bf(
        "hit ~ b", family="bernoulli", center=False
    )
    kinship = table.iloc[:, :4].corr().set_axis(range(8, 12)).set_axis(range(8, 12), axis=1)
    given = {"data2": {"A": kinship}, "stanvars": stanvar([0.5], "M"), "sample_prior": "yes"}
    model = build(formula, table, prior=prior("normal(M, 1)", resp="y", nlpar="a"), **given)
    description, arrays = model.to_saved()
    loaded = FormulaModel.from_saved(json.loads(json.dumps(description)), arrays)
    for other in (loaded, build(data=loaded.table, **loaded.arguments)):
        assert (other.stancode, other.names) == (model.stancode, model.names)
        assert_equal(other.standata, model.standata)


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        (mvbf("y ~ x", "y ~ z"), FormulaError, "Two responses are called `y`"),
        (mvbf("y ~ x", rescor=True), FormulaError, "several responses"),
        (mvbf("y ~ x", bf("hit ~ x", family="bernoulli"), rescor=True), FormulaError, "all gaussian"),
        (mvbf("y | cens(hit) ~ x", "z ~ x", rescor=True), FormulaError, r"`cens\(\)`"),
        (mvbf("y | weights(hit) ~ x", "z ~ x"), FormulaError, "same `weights"),
        (mvbf("y ~ x", "z ~ x") + lf("sigma ~ x", resp="w"), FormulaError, 'no response "w"'),
        (bf("y ~ x", "mu ~ z"), FormulaError, "would not be used"),
        (bf("b ~ x", "muv ~ z", family="categorical"), FormulaError, "would not be used"),
        (bf("y ~ x + I(2 * x)", decomp="QR"), DataError, "combination of the others"),
        (bf("y ~ x", nl=True), FormulaError, "no parameters"),
        (bf("y ~ k * x", "k + j ~ 1", nl=True), FormulaError, "`j` is not a further parameter"),
        (bf("y ~ k * x", "k ~ 1", "k ~ z", nl=True), FormulaError, "two formulas"),
        (bf("y ~ sigma * x", "sigma ~ 1", nl=True), FormulaError, "cannot name `sigma`"),
        (bf("y ~ k", nl=True) + nlf("k ~ j") + nlf("j ~ k"), FormulaError, "depends on itself"),
        (bf("y ~ k", nl=True) + nlf("k ~ k * x"), FormulaError, "depends on itself"),
        (bf("y ~ k * a", "k ~ 1", nl=True), DataError, "over two levels"),
        (bf("y ~ k * (b == 'u')", "k ~ 1", nl=True), FormulaError, "no counterpart in Stan"),
        (bf("y ~ k * x + (1 | g)", "k ~ 1", nl=True), FormulaError, "belongs in the formula of a parameter"),
        (bf("y ~ k + s(x)", "k ~ 1", nl=True), FormulaError, "belongs in the formula of a parameter"),
        (bf("y ~ k * w", "k ~ 1", nl=True), DataError, "no column `w`"),
    ],
)
def test_formulas_that_do_not_fit_together_are_refused(table, formula, error, message):
    with pytest.raises(error, match=message):
        build(formula, table)


def test_survival_times_in_the_notation_of_r_get_their_translation():
    with pytest.raises(FormulaError, match=r"time \| cens\(1 - event\)"):
        build("Surv(t, died) ~ 1", {"t": [1, 2], "died": [0, 1]}, "weibull")

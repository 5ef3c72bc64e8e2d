"""Group terms beyond the plain kind, and the effects of levels that a fit has not seen."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from stannite.formula import bf, build, default_prior
from stannite.support.errors import DataError, FormulaError

LEVELS = [11, 9, 8, 10, 12]
KINSHIP = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(5), range(5))), LEVELS, LEVELS)


@pytest.fixture
def table(table):
    return table.assign(kind=np.where(table.g == 9, "odd", "usual"), h=np.roll(table.g, 7) + 1)


def test_each_kind_of_level_has_its_own_scales_and_correlation(table, at):
    point = at("y ~ (x | gr(g, by = kind))", table)
    draw = point.reported()
    for level, kind in enumerate(["kindusual", "kindodd", "kindusual", "kindusual"]):
        sds = np.array([draw[f"sd_g__Intercept:{kind}"], draw[f"sd_g__x:{kind}"]])
        cor = draw[f"cor_g__Intercept:{kind}__x:{kind}"]
        root = np.linalg.cholesky(np.outer(sds, sds) * [[1, cor], [cor, 1]])
        assert_allclose(draw["r_g"][level], root @ point.z_1[:, level])


def test_uncorrelated_effects_by_kind(table, at):
    point = at("y ~ (x || gr(g, by = kind))", table)
    draw = point.reported()
    assert_allclose(draw["r_g"][1], point.z_1[1] * [draw["sd_g__Intercept:kindodd"], draw["sd_g__x:kindodd"]])


def test_a_covariance_between_levels_is_matched_by_label(table, at):
    point = at("y ~ (1 | gr(g, cov = A))", table, data2={"A": KINSHIP[LEVELS[::-1]]})
    root = np.linalg.cholesky(KINSHIP.loc[[8, 9, 10, 11], [8, 9, 10, 11]])
    assert_allclose(point.r_1, point.sd_1 * root @ point.z_1)


def test_student_effects_share_the_stretch_of_their_level(table, at):
    point = at(bf("y ~ (1 | gr(g, dist = 'student'))", "sigma ~ (1 | gr(g, dist = 'student'))"), table)
    stretch = np.sqrt(point.reported()["df_g"] * point.udf_1)
    assert_allclose([point.r_1, point.r_2], stretch * [point.sd_1 * point.z_1, point.sd_2 * point.z_2])


def test_prior_weights_multiply_the_density_of_each_level(table, at):
    weighted, plain = at("y ~ (1 | gr(g, pw = g))", table), at("y ~ (1 | gr(g, pw = g / g))", table)
    extra = (np.arange(8, 12) - 1) @ stats.norm.logpdf(plain.z_1)
    assert weighted.log_density - plain.log_density == pytest.approx(extra)


def test_members_are_weighted_and_share_their_levels(table, at):
    point = at("y ~ 0 + (1 + mmc(x, y2) | mm(g, h, weights = cbind(z, share)))", table.assign(y2=table.hit))
    effects = point.reported()["r_mmgh"]
    assert point.model.groups[0].levels == ("8", "9", "10", "11", "12")
    first, second = effects[table.g - 8].T, effects[table.h - 8].T
    expected = table.z * (first[0] + first[1] * table.x) + table.share * (second[0] + second[1] * table.hit)
    assert_allclose(point.predict(), expected / (table.z + table.share))
    assert_allclose(point.predict(table.assign(y2=table.hit).iloc[[5]]), point.predict()[5])


def test_a_shared_id_correlates_effects_across_responses(table):
    model = build(bf("y ~ (1 | p | g)") + bf("count ~ (x | p | g)", family="poisson"), table)
    assert list(model.groups[0].correlations.values()) == [
        "cor_g__y_Intercept__count_Intercept",
        "cor_g__y_Intercept__count_x",
        "cor_g__count_Intercept__count_x",
    ]
    assert model.groups[0].effects["count_x"] == ("r_g__count", "x")


def test_re_formula_keeps_the_terms_that_it_lists(table, at):
    point = at("y ~ (x | g) + (1 | a)", table)
    draw = point.reported()
    intercepts, slopes = draw["r_g"][table.g - 8].T
    assert_allclose(point.predict({"x": [1]}, re_formula="NA"), draw["b_Intercept"])
    assert_allclose(point.predict(table[["g"]], re_formula="~ (1 | g)"), draw["b_Intercept"] + intercepts)
    assert_allclose(point.predict(re_formula="~ (0 + x | g)"), draw["b_Intercept"] + slopes * table.x)
    with pytest.raises(FormulaError, match="`z` does not vary over `g`"):
        point.predict(re_formula="~ (z | g)")
    with pytest.raises(FormulaError, match="`Intercept` does not vary over `b`"):
        point.predict(re_formula="~ (1 | b)")


def test_new_levels_may_be_drawn_from_the_fitted_normal(table, at):
    point = at("y ~ 0 + (x | g)", table)
    rows = {"g": ["new", "new", "other"], "x": [0, 1, 0]}
    first, second, other = point.predict(rows, "epred", True, sample_new_levels="gaussian", draws=20_000).T
    assert_allclose([first.std(), (second - first).std()], point.sd_1, rtol=0.03)
    assert np.corrcoef(first, second - first)[0, 1] == pytest.approx(point.cor_1[0, 1], abs=0.03)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.03


def test_new_student_levels_have_heavy_tails(table, at):
    point = at("y ~ 0 + (1 | gr(g, dist = 'student'))", table)
    effects = point.predict({"g": [0]}, "epred", True, sample_new_levels="gaussian", draws=5000)[:, 0]
    assert stats.kstest(effects / point.sd_1, stats.t(point.df_1).cdf).pvalue > 0.01


def test_a_new_level_borrows_from_levels_of_its_kind(table, at):
    point = at("y ~ 0 + (1 | gr(g, by = kind))", table)
    rows = {"kind": ["odd", "usual"]}
    odd, usual = point.predict(rows, "epred", True, draws=100).T
    assert set(odd) == {point.r_1[1]}
    assert set(usual) == set(point.r_1[[0, 2, 3]])


def test_an_old_level_stands_in_for_all_blocks_of_draws(table):
    prediction = build("y ~ (1 | g)", table).prediction(
        {"g": range(20, 40)}, "epred", True, sample_new_levels="old_levels"
    )
    draws, rng = (
        {"b_Intercept": np.zeros(3), "r_1": np.tile(np.arange(4.0), (3, 1))},
        np.random.default_rng(1),
    )
    effects = np.concatenate([prediction.parameters(draws, rng)["r_1"] for _ in range(2)])
    assert_array_equal(effects, effects[[0] * 6])
    assert len(set(effects[0])) > 1


def test_the_degrees_of_freedom_take_a_prior(table):
    frame = default_prior("y ~ (1 | gr(g, dist = 'student'))", table)
    assert frame.query("`class` == 'df'")[["prior", "group", "lb"]].to_numpy().tolist() == [
        ["gamma(2, 0.1)", "g", "1"]
    ]


@pytest.mark.parametrize(
    ("term", "error", "message"),
    [
        ("(1 | gr(g, by = a))", DataError, "one value for each level"),
        ("(1 | gr(g, pw = z))", DataError, "one value for each level"),
        ("(1 | gr(g, by = kind)) + (0 + x | g)", FormulaError, "must agree"),
        ("(1 | gr(g, dist = 'cauchy'))", FormulaError, '"gaussian" or "student"'),
        ("(1 | gr(g, bye = kind))", FormulaError, "`bye`"),
        ("(1 | p | gr(g, id = 'q'))", FormulaError, "two ids"),
        ("(1 | gr(g, cov = B))", DataError, "no matrix `B`"),
        ("(1 | gr(g, cov = bare))", DataError, "labels of its rows"),
        ("(1 | gr(a, cov = A))", DataError, 'no row for "p"'),
        ("(1 | gr(g, cov = negative))", DataError, "positive definite"),
        ("(1 | mm(g))", FormulaError, "two or more"),
        ("(1 | mm(g, h, weights = z))", FormulaError, "one column for each"),
        ("(1 | mm(g, h, weights = cbind(x, z)))", DataError, "negative"),
        ("(mmc(x, z) | g)", FormulaError, "beside an `mm`"),
        ("mmc(x, z)", FormulaError, "belongs in a group term"),
    ],
)
def test_a_group_term_that_makes_no_sense_is_refused(table, term, error, message):
    with pytest.raises(error, match=message):
        build(f"y ~ {term}", table, data2={"A": KINSHIP, "bare": np.eye(4), "negative": -KINSHIP})

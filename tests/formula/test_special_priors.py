"""Constant and shrinkage priors, draws from priors, and the user's own Stan text."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import stannite as st
from stannite.formula import bf, build, prior, stanvar
from stannite.formula.stan.text import declared_names
from stannite.support.errors import FormulaError, StanniteWarning

FLAT = [prior("", "Intercept"), prior("", "sigma")]


def test_a_constant_is_reported_but_not_sampled(table, at):
    priors = [prior("constant(1.5)", coef="x"), prior("normal(0, 2)"), prior("constant(2)", "sigma"), FLAT[0]]
    point = at("y ~ x + z", table, prior=priors)
    draw = point.reported()
    mean = draw["b_Intercept"] + 1.5 * table.x + draw["b_z"] * table.z
    assert (point.target.dim, draw["b_x"], draw["sigma"]) == (2, 1.5, 2)
    expected = stats.norm.logpdf(table.y, mean, 2).sum() + stats.norm.logpdf(draw["b_z"], 0, 2)
    assert point.log_density == pytest.approx(expected)


def test_the_regularized_horseshoe(table, at):
    point = at("y ~ x + z", table, prior=[prior("horseshoe(3, par_ratio = 0.5, scale_slab = 1.5)"), *FLAT])
    slab, raw = 1.5**2 * point.hs_slab, point.hs_global * point.hs_local
    assert_allclose(point.b, point.zb * raw * np.sqrt(slab / (slab + raw**2)))
    assert point.reported()["sdb_z"] == pytest.approx(point.b[1] / point.zb[1])
    overall = stats.halfcauchy.logpdf(point.hs_global, scale=0.5 / np.sqrt(48) * point.sigma)
    assert point.lprior == pytest.approx(overall + stats.invgamma.logpdf(point.hs_slab, 2, scale=2))


def test_r2d2_shares_its_variance_between_classes(table, at):
    priors = [prior("R2D2(0.25, 4, main = TRUE)"), prior("R2D2()", "sd"), *FLAT]
    point = at("y ~ x + z + (1 | g)", table, prior=priors)
    variance = np.sum((point.b / point.zb) ** 2) + point.sd_1**2
    assert variance / (variance + point.sigma**2) == pytest.approx(point.R2D2_R2)
    assert point.lprior == pytest.approx(stats.beta.logpdf(point.R2D2_R2, 1, 3))


def test_a_prior_may_read_the_users_variables(table, at):
    variables = (
        stanvar([0.5, -1.0], "M")
        + stanvar(scode="real<lower=0> tau;", block="parameters")
        + stanvar(scode="vector[K] doubled = 2 * b;", block="genquant")
    )
    priors = [prior("normal(M, tau / 2)", lb=-1), *FLAT]
    point = at("y ~ x + z", table, prior=priors, stanvars=variables)
    draw, law = point.reported(), stats.norm([0.5, -1], point.tau / 2)
    assert point.lprior == pytest.approx(np.sum(law.logpdf(point.b) - law.logsf(-1)))
    assert_allclose(draw["doubled"], 2 * point.b)
    stated = at("y ~ x + z", table, prior=[*priors, prior("target += -tau", check=False)], stanvars=variables)
    assert stated.log_density - point.log_density == pytest.approx(-draw["tau"])


def test_draws_from_the_priors_have_their_distributions(table):
    priors = [prior("normal(3, 1)", coef="x"), prior("normal(0, 2)", "sigma", lb=1), prior("lkj(4)", "cor")]
    options = {"chains": 1, "iter": 1100, "warmup": 100, "seed": 1, "device": "cpu", "progress": False}
    model = {"formula": "y ~ x + z + (x | g)", "data": table, "prior": priors, "sample_prior": "yes"}
    with pytest.warns(StanniteWarning):
        draws = st.brm(**model, **options, control={"max_treedepth": 1}).draws()
    laws = {
        "prior_b_x": stats.norm(3, 1),
        "prior_sigma": stats.truncnorm(0.5, np.inf, scale=2),
        "prior_cor_g": stats.beta(4, 4, loc=-1, scale=2),
    }
    for name, law in laws.items():
        assert stats.kstest(draws[name], law.cdf).pvalue > 0.001
    prior_of = build(**model).prior_of
    names = ["b_x", "b_z", "sd_g__x", "cor_g__Intercept__x"]
    assert list(map(prior_of, names)) == ["prior_b_x", None, "prior_sd_g", "prior_cor_g"]


def test_a_prior_that_is_everywhere_overridden_warns(table):
    with pytest.warns(StanniteWarning, match="is not used"):
        build("y ~ x", table, prior=prior("normal(0, 1)") + prior("normal(0, 2)", coef="x"))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (prior("horseshoe()", "sigma"), "is for the classes"),
        (prior("horseshoe()", lb=0), "without bounds"),
        (prior("horseshoe()") + prior("normal(0, 1)", coef="x"), "whole class"),
        (prior("horseshoe()") + prior("horseshoe()", "sd"), "exactly one is the main"),
        (prior("horseshoe(main = TRUE)") + prior("R2D2()", "sd"), "cannot mix"),
        (prior("R2D2(cons_D2 = c(1, 2, 3))"), "1 or 2 numbers"),
        (prior("constant(-1)", "sigma"), "outside its bounds"),
        (prior("constant(0.5)", "cor"), "whole Cholesky factor"),
        (prior("normal(0, tau)"), "no variable `tau`"),
    ],
)
def test_special_priors_that_do_not_fit_are_refused(table, priors, message):
    with pytest.raises(FormulaError, match=message):
        build(bf("y ~ x + z + (x | g)"), table, prior=priors)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": 1}, "`name`"),
        ({"x": 1, "name": "a b"}, "`name`"),
        ({"x": "one", "name": "a"}, "must be a number"),
        ({"x": 1, "name": "a", "scode": "real b;"}, "declaration of `a`"),
        ({"block": "model"}, "`scode`"),
        ({"scode": "real a;", "block": "params"}, "The blocks are"),
    ],
)
def test_a_stanvar_is_checked_at_once(arguments, message):
    with pytest.raises(FormulaError, match=message):
        stanvar(**arguments)


def test_a_stanvar_cannot_take_a_name_of_the_program(table):
    with pytest.raises(FormulaError, match="already has a variable `K`"):
        build("y ~ x", table, stanvars=stanvar(3, "K"))


def test_declarations_are_found_in_the_users_text():
    text = """array[2, size(x)] real<lower=f(1, 2)> a = g(1, 2), b;  // real c;
        for (i in 1:2) { real local = 1; } vector[K]
        d = x < 1 ? u : v; e = 2;"""
    assert declared_names([text]) == ["a", "b", "d"]


def test_a_prior_may_be_a_distribution_of_the_user(table, at):
    functions = "real wide_lpdf(real value, real scale) { return normal_lpdf(value | 1, 2 * scale); }"
    own = {"stanvars": st.stanvar(scode=functions, block="functions"), "sample_prior": "yes"}
    priors = [st.prior("wide(3)", class_=name) for name in ("Intercept", "sigma")]
    point = at("y ~ 1", table, prior=priors, **own)
    assert point.lprior == pytest.approx(stats.norm.logpdf([point.Intercept, point.sigma], 1, 6).sum())

"""Tables of parameters, and hypotheses about them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import stannite as st


@pytest.fixture(scope="module")
def draws(field_fit):
    return field_fit.draws()


def test_each_level_adds_its_effects_to_those_of_the_population(field_fit, draws):
    assert list(field_fit.fixef().index) == ["Intercept", "rain", "soilloam", "rain:soilloam"]
    assert field_fit.fixef(pars="rain").loc["rain", "Q2.5"] == pytest.approx(draws["b_rain"].quantile(0.025))
    assert field_fit.ranef()["farm"]["rain"].loc["c", "Est.Error"] == pytest.approx(
        draws["r_farm[c,rain]"].std()
    )
    own = field_fit.coef(summary=False)["farm"]
    assert own.shape == (500, 8, 4)
    assert_allclose(own[:, 2, 1], draws["b_rain"] + draws["r_farm[c,rain]"])
    assert_allclose(field_fit.coef()["farm"]["soilloam"]["Estimate"], draws["b_soilloam"].mean())


def test_covariances_follow_from_scales_and_correlations(field_fit, draws):
    parts = field_fit.VarCorr()
    covariance = draws["sd_farm__Intercept"] * draws["sd_farm__rain"] * draws["cor_farm__Intercept__rain"]
    assert_allclose(
        parts["farm"]["cov"]["rain"]["Estimate"], [covariance.mean(), (draws["sd_farm__rain"] ** 2).mean()]
    )
    assert parts["residual__"]["sd"].loc["crop", "Estimate"] == pytest.approx(draws["sigma"].mean())
    assert list(parts["residual__"]) == ["sd"]


def test_the_priors_in_use_are_listed_with_their_source(brm, fields):
    fit = brm("crop ~ rain", fields, prior=st.prior("normal(0, 3)"), iter=60)
    stated = fit.prior_summary(all=False).set_index("class")
    assert stated.loc["b", ["prior", "source"]].tolist() == ["normal(0, 3)", "user"]
    assert stated.loc["sigma", "source"] == "default"
    with pytest.raises(st.DataError, match="no group effects"):
        fit.ranef()
    with pytest.raises(st.DataError, match="sample_prior"):
        fit.prior_draws()


@pytest.mark.parametrize(
    ("text", "difference"),
    [
        ("rain - soilloam - 1 > 0", lambda rain, soil, both: rain - soil - 1),
        (
            "rain / 2 / soilloam < rain:soilloam * 3 + 1",
            lambda rain, soil, both: rain / 2 / soil - both * 3 - 1,
        ),
        ("-rain^2 = 2^-soilloam * 2^3^.5", lambda rain, soil, both: -(rain**2) - 2**-soil * 2**3**0.5),
        (
            "plogis(rain + `rain:soilloam`) >= exp(-(1e-1))",
            lambda rain, soil, both: special.expit(rain + both) - np.exp(-0.1),
        ),
    ],
)
def test_arithmetic_has_its_usual_precedence(field_fit, draws, text, difference):
    expected = difference(draws["b_rain"], draws["b_soilloam"], draws["b_rain:soilloam"])
    assert_allclose(field_fit.hypothesis(text).samples["H1"], expected)


def test_a_directed_hypothesis_has_its_posterior_odds(field_fit, draws):
    table = field_fit.hypothesis(["rain > 0.4", "soilloam = 0"]).hypothesis
    share, (directed, point) = (draws["b_rain"] > 0.4).mean(), table.to_dict("records")
    assert table["Hypothesis"].tolist() == ["(rain)-(0.4) > 0", "(soilloam) = 0"]
    assert (directed["Post.Prob"], directed["Evid.Ratio"]) == pytest.approx((share, share / (1 - share)))
    assert directed["CI.Lower"] == pytest.approx(draws["b_rain"].quantile(0.05) - 0.4)
    assert point["CI.Upper"] == pytest.approx(draws["b_soilloam"].quantile(0.975))
    assert np.isnan(point["Evid.Ratio"])
    assert point["Star"] == "*" * bool(draws["b_soilloam"].quantile(0.025) > 0)


def test_hypotheses_reach_other_classes_and_each_level(field_fit, draws):
    scales = field_fit.hypothesis({"wider": "Intercept > rain"}, class_="sd", group="farm")
    assert scales.hypothesis.loc[0, "Hypothesis"] == "wider"
    assert_allclose(scales.samples["H1"], draws["sd_farm__Intercept"] - draws["sd_farm__rain"])
    whole = field_fit.hypothesis("r_farm[b,rain] < sigma", class_=None)
    assert_allclose(whole.samples["H1"], draws["r_farm[b,rain]"] - draws["sigma"])
    levels = field_fit.hypothesis("rain > 0", scope="coef", group="farm")
    assert_array_equal(levels.hypothesis["Group"], list("abcdefgh"))
    assert_allclose(levels.samples["H3"], draws["b_rain"] + draws["r_farm[c,rain]"])


def test_the_evidence_for_a_point_is_the_bayes_factor(brm):
    """With a known sigma and normal priors, both marginal likelihoods are normal."""
    rng = np.random.default_rng(1)
    u, v = rng.normal(size=(2, 20))
    y = 0.3 * u + rng.normal(size=20)
    table, prior = pd.DataFrame({"u": u, "v": v, "y": y}), st.prior("normal(0, 1)")
    fit = brm(st.bf("y ~ 0 + u + v", sigma=1), table, prior=prior, sample_prior="yes", iter=10300, warmup=300)

    def evidence(covariance):
        return stats.multivariate_normal.pdf(y, cov=np.eye(20) + covariance)

    nested = [evidence(np.outer(v, v)), evidence(np.outer(u + v, u + v) / 2)]
    factors = np.divide(nested, evidence(np.outer(u, u) + np.outer(v, v)))
    assert_allclose(fit.hypothesis(["u = 0", "u = v"]).hypothesis["Evid.Ratio"], factors, rtol=0.12)
    assert_allclose(fit.prior_draws(["b_u", "b_v"]).cov(), np.eye(2), atol=0.04)
    assert "b" in fit.prior_draws()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rian > 0", r"(?s)no variable `b_rian`.*\^\^\^\^.*Did you mean `b_rain`"),
        ("rain", "Expected `=`, `<` or `>`"),
        ("0 < rain < 1", "Expected the end"),
        ("rain > (1", r"Expected `\)`"),
        ("1 > 0", "names no parameter"),
        ("open(rain) > 0", "no function `open`"),
        ("log(-exp(rain)) > 0", "not a number in 500 draws"),
        ("(" * 250 + "rain" + ")" * 250 + " > 0", "too long"),
    ],
    ids=range(8),
)
def test_a_faulty_hypothesis_is_explained(field_fit, text, message):
    with pytest.raises(st.StanniteError, match=message):
        field_fit.hypothesis(text)


@pytest.mark.parametrize(
    ("text", "cure"), [("b_rain > 0", "Write `rain`"), ("sigma > 1", "Pass `class_=None`")]
)
def test_a_whole_name_in_a_hypothesis_is_explained(field_fit, text, cure):
    with pytest.raises(st.FormulaError, match=cure):
        field_fit.hypothesis(text)


def test_a_function_of_brms_that_is_no_method_names_what_to_use(field_fit):
    with pytest.raises(AttributeError, match=r"(?s)`as_draws_df`.*fit\.draws\(\)"):
        field_fit.as_draws_df()
    with pytest.raises(AttributeError, match="no attribute 'fixf'"):
        field_fit.fixf()


def test_a_pattern_is_not_taken_for_a_slip(field_fit):
    with pytest.raises(st.DataError, match="not patterns"):
        field_fit.draws("^b_")

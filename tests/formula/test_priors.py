import numpy as np
import pytest

from stannite.formula import bf, default_prior, family, make_stancode, make_standata, prior
from stannite.support.errors import FormulaError, StanniteWarning


def stated_defaults(*arguments):
    frame = default_prior(*arguments)
    return {(row["class"], row["dpar"]): row["prior"] for _, row in frame.iterrows() if row["prior"]}


def squeezed(code):
    return " ".join(code.split())


def test_default_priors_list_every_address():
    data = {"y": [0.0, 10, 20, 30, 100], "x": [1, 2, 3, 4, 6], "g": list("aabbc")}
    frame = default_prior("y ~ x + (x | g)", data)
    assert list(frame.columns) == ["prior", "class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub"]
    # The median is 20, and the median absolute deviation 10 × 1.4826.
    assert frame[["prior", "class", "coef", "group", "lb"]].to_numpy().tolist() == [
        ["", "b", "", "", ""],
        ["", "b", "x", "", ""],
        ["lkj(1)", "cor", "", "", ""],
        ["", "cor", "", "g", ""],
        ["student_t(3, 20, 14.8)", "Intercept", "", "", ""],
        ["student_t(3, 0, 14.8)", "sd", "", "", "0"],
        ["", "sd", "", "g", ""],
        ["", "sd", "Intercept", "g", ""],
        ["", "sd", "x", "g", ""],
        ["student_t(3, 0, 14.8)", "sigma", "", "", "0"],
    ]


def test_defaults_follow_the_link_and_the_offset():
    data = {"y": [0, 10, 20, 30, 100], "o": [0.25] * 5}
    assert stated_defaults("y ~ offset(o)", data, "poisson") == {("Intercept", ""): "student_t(3, 2.75, 2.5)"}
    assert stated_defaults("y ~ 1", data, family("gaussian", "log")) == {
        ("Intercept", ""): "student_t(3, 3, 2.5)",
        ("sigma", ""): "student_t(3, 0, 14.8)",
    }
    assert stated_defaults(bf("y ~ 1", "nu ~ 1"), data, "student")["Intercept", "nu"] == "normal(2.7, 0.8)"


def test_the_most_specific_prior_wins(table):
    priors = [
        prior("normal(0, 1)"),
        prior("cauchy(0, 1 / 4)", coef="z"),
        prior("exponential(1)", "sd", group="g"),
        prior("gamma(2, 2)", "sd", group="g", coef="x"),
        prior("lkj(3)", "cor"),
    ]
    code = squeezed(make_stancode("y ~ a + z + (x | g) + (1 | b)", table, prior=priors))
    assert (
        "for (k in 1:2) { lprior += normal_lpdf(b[k] | 0, 1); } lprior += cauchy_lpdf(b[3] | 0, 0.25);"
        in code
    )
    assert "student_t_lpdf(sd_1 | 3, 0, prior_scale)" in code
    assert "lprior += exponential_lpdf(sd_2[1] | 1); lprior += gamma_lpdf(sd_2[2] | 2, 2);" in code
    assert "lkj_corr_cholesky_lpdf(L_2 | 3)" in code


def test_bounds_truncate_the_prior(table):
    priors = prior("normal(1, 2)", ub=0) + prior("normal(0, 3)", "sigma", lb=0.5, ub="10")
    code = squeezed(make_stancode("y ~ x + z", table, prior=priors))
    assert "vector<upper=0>[K] b;" in code
    assert "normal_lpdf(b | 1, 2) - K * normal_lcdf(0 | 1, 2);" in code
    assert "real<lower=0.5, upper=10> sigma;" in code
    assert "- log_diff_exp(normal_lcdf(10 | 0, 3), normal_lcdf(0.5 | 0, 3));" in code


def test_a_flat_prior_replaces_the_default_and_its_data(table):
    flat = [prior("", "sigma"), prior("", "Intercept")]
    assert "lprior +=" not in make_stancode("y ~ x", table, prior=flat)
    assert set(make_standata("y ~ x", table, prior=flat)) == {"N", "Y", "K", "X"}


@pytest.mark.parametrize(
    "unmatched",
    [
        prior("normal(0,1)", class_="b", coef="rian"),
        prior("normal(0,1)", class_="sd"),
        prior("normal(0,1)", class_="sigma"),
        prior("normal(0,1)", nlpar="a"),
        prior("normal(0,1)", resp="visits"),
    ],
)
def test_a_prior_that_matches_nothing_is_quoted(unmatched):
    with pytest.raises(FormulaError) as caught:
        make_stancode("visits ~ rain", {"visits": [1, 2], "rain": [0.1, 0]}, "poisson", unmatched)
    assert repr(unmatched) in caught.value.message
    assert "Intercept" in caught.value.hint
    assert "`rain`" in caught.value.hint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("normal(0, 1)); target += (1", "no meaning"),
        ("normal(0)", r"normal\(location, scale\)"),
        ("normal(0, -1)", "must be positive"),
        ("normal(0, 1 / 0)", "finite"),
        ("horseshoe(df = 0)", "must be positive"),
        ("uniform(2, 1)", "below its upper end"),
        ("3", "is a distribution"),
    ],
)
def test_prior_text_is_checked_at_once(text, message):
    with pytest.raises(FormulaError, match=message):
        prior(text)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([prior("normal(0, 1)"), prior("normal(0, 2)")], "same parameters"),
        (prior("norml(0, 1)"), "Did you mean `normal`"),
        (prior("lasso(1)"), "`lasso` is not supported"),
        (prior("lkj(2)"), "takes `lkj`"),
        (prior("normal(0, 1)", "cor"), "takes `lkj`"),
        (prior("normal(0, 1)", "sigma", lb=-1), "negative values"),
        (prior("normal(0, 1)", lb=1, ub=0), "leave no values"),
        (prior("gamma(1, 1)", ub=0), "outside its bounds"),
        (prior("normal(0, 1)", "sd", coef="x"), "needs `group`"),
        ("normal(0, 1)", "Expected a prior"),
    ],
)
def test_contradictory_priors_are_refused(table, priors, message):
    with pytest.raises(FormulaError, match=message):
        make_stancode("y ~ x + (x | g)", table, prior=priors)


def test_a_bounded_prior_on_an_unbounded_parameter_warns(table):
    with pytest.warns(StanniteWarning, match="`lb=-1` and `ub=1`"):
        make_stancode("y ~ x", table, prior=prior("uniform(-1, 1)"))


def test_sampling_only_the_prior_drops_the_likelihood_and_needs_proper_priors(table):
    assert "(Y |" not in make_stancode("y ~ x", table, prior=prior("normal(0, 1)"), sample_prior="only")
    with pytest.raises(FormulaError, match='coef "x" is flat'):
        make_stancode("y ~ x", table, sample_prior="only")


def test_infinite_bounds_are_no_bounds(table):
    unbounded = make_stancode("y ~ x", table, prior=prior("normal(0, 1)", lb=-np.inf, ub="Inf"))
    assert unbounded == make_stancode("y ~ x", table, prior=prior("normal(0, 1)"))

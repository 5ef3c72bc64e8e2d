"""What follows by rule from a distribution's record: broadcasting, checks and regression forms."""

import math

import numpy as np
import pytest
from library.staging import evaluate
from scipy import special, stats

from stannite.ir.interpret import Failure

PREDICTORS = np.array([[0.5, -1.0], [2.0, 0.3], [-0.7, 0.1]])
SLOPES = np.array([0.4, -0.9])


def test_scalars_stand_for_every_row():
    y, scale = [0.1, 2.0, -1.0], [1.0, 2.0, 3.0]
    assert evaluate("normal_lpdf", y, 1, scale) == pytest.approx(stats.norm.logpdf(y, 1, scale).sum())
    assert evaluate("normal_lupdf", 0.5, y, 2.0) == pytest.approx(stats.norm.logpdf(0.5, y, 2).sum())
    assert evaluate("normal_cdf", y, 1.0, scale) == pytest.approx(stats.norm.cdf(y, 1, scale).prod())


def test_no_rows_have_probability_one():
    assert evaluate("normal_lpdf", [], 0.0, 2.0) == 0
    assert evaluate("gamma_cdf", [], 1.0, 2.0) == 1


@pytest.mark.parametrize("predictors", [PREDICTORS, PREDICTORS[0]], ids=["matrix", "row"])
@pytest.mark.parametrize("intercept", [0.2, np.array([0.2, -0.1, 1.0])], ids=["shared", "by row"])
def test_regression_forms(predictors, intercept):
    eta, y, trials = intercept + predictors @ SLOPES, [1, 0, 1], [3, 2, 1]
    linear = predictors, intercept, SLOPES
    for name, arguments, expected in [
        ("bernoulli_logit_glm_lpmf", (y, *linear), stats.bernoulli.logpmf(y, special.expit(eta))),
        ("binomial_logit_glm_lpmf", (y, trials, *linear), stats.binom.logpmf(y, trials, special.expit(eta))),
        ("poisson_log_glm_lpmf", (y, *linear), stats.poisson.logpmf(y, np.exp(eta))),
        ("neg_binomial_2_log_glm_lpmf", (y, *linear, 2.0), stats.nbinom.logpmf(y, 2, 2 / (2 + np.exp(eta)))),
        ("normal_id_glm_lpdf", (y, *linear, 2.0), stats.norm.logpdf(y, eta, 2)),
    ]:
        assert evaluate(name, *arguments) == pytest.approx(expected.sum()), name


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("normal_lpdf", [], 0.0, -1.0), "the scale must be positive and finite, but is -1.0"),
        (("normal_lcdf", 0.0, [1.0, math.inf], 1.0), "the location must be finite, but is inf at element 2"),
        (("normal_lpdf", math.nan, 0.0, 1.0), "the outcome must be a number, but is nan"),
        (("bernoulli_lpmf", [1, 0, 2], 0.5), "the outcome must be 0 or 1, but is 2 at element 3"),
        (
            ("binomial_lpmf", [1, 4], 3, 0.5),
            "there cannot be more successes than trials, "
            "but the outcome is 4 and the number of trials is 3 at element 2",
        ),
        (
            ("uniform_rng", 1.0, 1.0),
            "the interval must not be empty, but the lower bound is 1.0 and the upper bound is 1.0",
        ),
        (("poisson_lpmf", [1, 2], [1.0]), "the arguments must have the same size, but have 2 and 1"),
        (
            ("poisson_log_glm_lpmf", [1, 2, 3], PREDICTORS, 0.0, [1.0]),
            "a row of predictors and the slopes must have the same size, but have 2 and 1",
        ),
        (
            ("poisson_log_glm_lpmf", [1, 2], PREDICTORS, 0.0, SLOPES),
            "the arguments must have the same size, but have 2 and 3",
        ),
        (
            ("poisson_rng", 2e9),
            "the Poisson rate must be below 2^30, so that a draw fits an integer, but is 2000000000.0",
        ),
        (("log1p", -2.0), "the argument must be at least -1, but is -2.0"),
        (("choose", 34, 17), "the result must be within the range of an integer, but is 2333606220.0"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(Failure) as failure:
        evaluate(*call)
    assert str(failure.value) == f"`{call[0]}`: {message}"

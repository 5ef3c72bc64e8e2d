"""Values and derivatives of scalar functions and univariate distributions, against mpmath."""

import math

import pytest
from library.distribution_reference import DISTRIBUTIONS
from library.scalar_reference import FUNCTIONS
from library.staging import evaluate, value_and_partials

from stannite.language import builtin_distributions, types
from stannite.library import lookup

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("case", FUNCTIONS + DISTRIBUTIONS, ids=lambda case: case.name)
def test_value_and_derivatives(case):
    for point in case.points:
        case.check(point, value_and_partials(case.name, *point))


def test_every_univariate_function_of_stan_exists_and_has_a_case():
    names = {name for names, _ in builtin_distributions._univariate() for name in names.split()}
    assert [name for name in names if lookup(name) is None] == []
    assert {name for name in names if not name.endswith("_rng")} <= {case.name for case in DISTRIBUTIONS}


# fmt: off
EXACT = [
    ("lgamma", 1.0, 0), ("lgamma", 2.0, 0), ("lgamma", 0.0, INF), ("lgamma", -3.0, INF), ("lgamma", INF, INF),
    ("digamma", 0.0, NAN), ("digamma", -2.0, NAN), ("trigamma", -2.0, INF),
    ("tgamma", 13.0, 479001600), ("tgamma", -2.0, NAN), ("tgamma", 200.0, INF),
    ("lbeta", 0.0, 2.0, INF), ("lbeta", INF, 2.0, -INF), ("lbeta", NAN, 2.0, NAN), ("lchoose", 4, -1, -INF),
    ("inv_logit", -INF, 0), ("inv_logit", INF, 1), ("inv_logit", NAN, NAN), ("tanh", -INF, -1),
    ("logit", 0.0, -INF), ("logit", 1.0, INF), ("logit", 1.5, NAN), ("logit", -0.1, NAN),
    ("log1m_exp", 0.0, -INF), ("log1m_exp", 0.1, NAN), ("log1m_exp", -INF, 0), ("log1p_exp", INF, INF),
    ("log_diff_exp", -INF, -INF, -INF), ("log_diff_exp", 2.0, 2.0, -INF), ("log_diff_exp", 1.0, 2.0, NAN),
    ("lmultiply", 0.0, 0.0, 0), ("lmultiply", 1.0, 0.0, -INF), ("log1p", NAN, NAN),
    ("Phi", -INF, 0), ("Phi", INF, 1), ("Phi", 0.0, 0.5), ("erf", INF, 1), ("erfc", -INF, 2),
    ("inv_Phi", 0.0, -INF), ("inv_Phi", 1.0, INF), ("inv_Phi", 0.5, 0), ("std_normal_log_qf", 0.0, INF),
    ("gamma_p", 2.0, 0.0, 0), ("gamma_q", 2.0, INF, 0), ("gamma_p", NAN, 1.0, NAN),
    ("inc_beta", 2.0, 3.0, 0.0, 0), ("inc_beta", 2.0, 3.0, 1.0, 1), ("inc_beta", 2.0, 3.0, NAN, NAN),
    ("inv_inc_beta", 2.0, 3.0, 0.0, 0), ("inv_inc_beta", 2.0, 3.0, 1.0, 1),
    ("owens_t", 0.0, INF, 0.25), ("owens_t", INF, 1.0, 0), ("owens_t", 1.0, 0.0, 0),
    ("lambert_w0", 0.0, 0), ("lambert_w0", -math.exp(-1), -1), ("lambert_wm1", 0.0, -INF),
    ("bessel_first_kind", 0, 0.0, 1), ("bessel_first_kind", 2, 0.0, 0), ("bessel_second_kind", 0, 0.0, -INF),
    ("modified_bessel_first_kind", 0, 0.0, 1), ("modified_bessel_first_kind", 1, 0.0, 0),
    ("modified_bessel_second_kind", 1, 0.0, INF), ("ldexp", 2.0**-1000, 1500, 2.0**500),
    ("round", 2.5, 3), ("round", -0.5, -1), ("round", 0.49999999999999994, 0), ("round", INF, INF),
    ("floor", -1.5, -2), ("ceil", -1.5, -1), ("trunc", -1.5, -1), ("step", 0.0, 1), ("step", -1e-9, 0),
    ("log10", 1000.0, 3), ("log2", 2.0**29, 29), ("log2", math.log(2)), ("pi", math.pi),
    ("fmax", NAN, 1.0, 1), ("fmin", 1.0, NAN, 1),
    ("normal_lcdf", INF, 0.0, 1.0, 0), ("normal_lccdf", INF, 0.0, 1.0, -INF),
    ("normal_cdf", -INF, 0.0, 1.0, 0),
    ("gamma_lccdf", 0.0, 2.0, 1.0, 0), ("lognormal_lcdf", 0.0, 0.0, 1.0, -INF),
    ("beta_lcdf", 1.0, 2.0, 3.0, 0),
    ("lognormal_lpdf", 0.0, 0.0, 1.0, -INF), ("inv_gamma_lpdf", -1.0, 2.0, 1.0, -INF),
    ("uniform_lpdf", 3.0, 0.0, 1.0, -INF), ("uniform_lcdf", 3.0, 0.0, 1.0, 0),
    ("pareto_lpdf", 0.5, 1.0, 2.0, -INF), ("weibull_lpdf", -1.0, 2.0, 1.0, -INF),
    ("weibull_lpdf", 0.0, 1.0, 1.0, 0), ("von_mises_cdf", 4.0, 0.0, 1.0, 1),
    ("bernoulli_lpmf", 1, 1.0, 0), ("bernoulli_lpmf", 1, 0.0, -INF), ("bernoulli_logit_lpmf", 1, INF, 0),
    ("binomial_lpmf", 0, 5, 0.0, 0), ("binomial_lpmf", 5, 5, 1.0, 0), ("binomial_lpmf", 0, 0, 0.3, 0),
    ("binomial_lcdf", 5, 5, 0.3, 0), ("binomial_lccdf", -1, 5, 0.3, 0), ("binomial_lcdf", 2, 5, 1.0, -INF),
    ("poisson_lpmf", 0, 0.0, 0), ("poisson_lpmf", 1, 0.0, -INF), ("poisson_log_lpmf", 0, -INF, 0),
    ("poisson_lcdf", -1, 2.0, -INF), ("poisson_lcdf", 0, 0.0, 0),
    ("beta_binomial_lpmf", 7, 5, 1.0, 1.0, -INF),
]
# fmt: on


@pytest.mark.parametrize("row", EXACT, ids=str)
def test_edges_are_exact(row):
    name, *arguments, expected = row
    assert evaluate(name, *arguments) == pytest.approx(expected, rel=0, abs=0, nan_ok=True)


@pytest.mark.parametrize(
    "row",
    [
        ("choose", 33, 16, 1166803110),
        ("choose", 3, 5, 0),
        ("choose", 0, 0, 1),
        ("rising_factorial", 3, 4, 360),
        ("falling_factorial", 6, 3, 120),
        ("abs", -4, 4),
        ("to_int", -2.9, -2),
        ("int_step", 0.0, 0),
        ("is_nan", NAN, 1),
        ("is_inf", -INF, 1),
    ],
    ids=str,
)
def test_integer_results(row):
    name, *arguments, expected = row
    found = evaluate(name, *arguments, result=types.INT)
    assert (found, type(found)) == (expected, int)

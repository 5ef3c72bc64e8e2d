"""Every univariate `_rng` function against SciPy's distribution, with a fixed seed."""

import numpy as np
import pytest
from scipy import stats

import stannite as st
from stannite.language import builtin_distributions

# fmt: off
DRAWS = {
    "std_normal_rng()": stats.norm(),
    "normal_rng(1, 2)": stats.norm(1, 2),
    "student_t_rng(2.5, 1, 2)": stats.t(2.5, 1, 2),
    "cauchy_rng(1, 2)": stats.cauchy(1, 2),
    "logistic_rng(1, 2)": stats.logistic(1, 2),
    "double_exponential_rng(1, 2)": stats.laplace(1, 2),
    "gumbel_rng(1, 2)": stats.gumbel_r(1, 2),
    "skew_normal_rng(1, 2, -3)": stats.skewnorm(-3, 1, 2),
    "exp_mod_normal_rng(1, 2, 0.25)": stats.exponnorm(2, 1, 2),
    "skew_double_exponential_rng(1, 2, 0.2)": stats.laplace_asymmetric(0.5, 1, 2.5),
    "von_mises_rng(1, 0.3)": stats.vonmises(0.3, 1),
    "von_mises_rng(0, 40)": stats.vonmises(40),
    "lognormal_rng(0, 2)": stats.lognorm(2),
    "exponential_rng(4)": stats.expon(0, 0.25),
    "gamma_rng(0.05, 4)": stats.gamma(0.05, 0, 0.25),
    "gamma_rng(1, 4)": stats.gamma(1, 0, 0.25),
    "inv_gamma_rng(30, 4)": stats.invgamma(30, 0, 4),
    "chi_square_rng(3)": stats.chi2(3),
    "inv_chi_square_rng(3)": stats.invgamma(1.5, 0, 0.5),
    "scaled_inv_chi_square_rng(3, 2)": stats.invgamma(1.5, 0, 6),
    "weibull_rng(3, 2)": stats.weibull_min(3, 0, 2),
    "frechet_rng(3, 2)": stats.invweibull(3, 0, 2),
    "loglogistic_rng(2, 3)": stats.fisk(3, 0, 2),
    "rayleigh_rng(2)": stats.rayleigh(0, 2),
    "pareto_rng(2, 3)": stats.pareto(3, 0, 2),
    "pareto_type_2_rng(1, 2, 3)": stats.lomax(3, 1, 2),
    "beta_rng(0.4, 3)": stats.beta(0.4, 3),
    "beta_proportion_rng(0.25, 8)": stats.beta(2, 6),
    "uniform_rng(-1, 3)": stats.uniform(-1, 4),
    "bernoulli_rng(0.3)": stats.bernoulli(0.3),
    "bernoulli_logit_rng(log(3))": stats.bernoulli(0.75),
    "bernoulli_logit_glm_rng([[1, 2]], [1]', [-1, log(2)]')[1]": stats.bernoulli(0.8),
    "binomial_rng(12, 0.3)": stats.binom(12, 0.3),
    "binomial_rng(21, 0.5)": stats.binom(21, 0.5),
    "binomial_rng(100000, 0.9)": stats.binom(100000, 0.9),
    "poisson_rng(9.9)": stats.poisson(9.9),
    "poisson_rng(10)": stats.poisson(10),
    "poisson_log_rng(12)": stats.poisson(np.exp(12)),
    "neg_binomial_rng(3, 0.25)": stats.nbinom(3, 0.2),
    "neg_binomial_2_rng(6, 2)": stats.nbinom(2, 0.25),
    "neg_binomial_2_log_rng(log(6), 2)": stats.nbinom(2, 0.25),
    "beta_binomial_rng(40, 2, 3)": stats.betabinom(40, 2, 3),
    "beta_neg_binomial_rng(3, 6, 4)": stats.betanbinom(3, 6, 4),
    "yule_simon_rng(3)": stats.yulesimon(3),
    "discrete_range_rng(-2, 4)": stats.randint(-2, 5),
    "hypergeometric_rng(8, 10, 15)": stats.hypergeom(25, 10, 8),
}
# fmt: on


def uniformity(draws, distribution):
    """The p-value of the probability integral transform, which is spread over each step of a discrete one."""
    values, places = np.unique(draws, return_inverse=True)
    shares = distribution.cdf(values)[places]
    if hasattr(distribution, "pmf"):
        shares -= distribution.pmf(values)[places] * np.random.default_rng(0).random(len(draws))
    return stats.kstest(shares, "uniform").pvalue


@pytest.fixture(scope="module")
def draws():
    assignments = " ".join(f"scalars[{k + 1}, n] = {call};" for k, call in enumerate(DRAWS))
    code = f"""
        data {{ int N; }}
        generated quantities {{
          array[{len(DRAWS)}, N] real scalars;
          for (n in 1:N) {{ {assignments} }}
          array[N] real vectorized = normal_rng(linspaced_vector(N, 1, N), 2);
        }}
    """
    return st.Model(code=code).bind({"N": 20_000}, device="cpu").constrain(np.empty(0), seed=1)


def test_every_univariate_rng_has_a_case():
    names = {name for name, _ in builtin_distributions._univariate() if name.endswith("_rng")}
    assert names - {call.partition("(")[0] for call in DRAWS} == set()


@pytest.mark.parametrize("call", DRAWS)
def test_draws_follow_the_distribution(draws, call):
    assert uniformity(draws["scalars"][list(DRAWS).index(call)], DRAWS[call]) > 1e-4


def test_a_container_of_arguments_gives_a_draw_for_each(draws):
    values = draws["vectorized"]
    assert uniformity(values - np.arange(1, len(values) + 1), stats.norm(0, 2)) > 1e-4

import numpy as np
import pytest
from library.operands import draws, expected
from scipy import stats
from scipy.special import expit, ndtr, softmax

_COUNT = 4000
_LEVEL = 1e-4
_MATRIX, _VECTOR = "matrix[3, 3]", "vector[3]"
_AXIS = np.array([1.0, -2.0, 0.5])

u, v, p, c = (expected(pick) for pick in (lambda u: u, lambda v: v, lambda p: p, lambda c: c))
S, W, T = (expected(pick) for pick in (lambda S: S, lambda W: W, lambda T: T))


def projected(vectors: np.ndarray) -> np.ndarray:
    return vectors @ _AXIS


def quadratic(matrices: np.ndarray) -> np.ndarray:
    return matrices @ _AXIS @ _AXIS


def gram(factors: np.ndarray) -> np.ndarray:
    return factors @ np.swapaxes(factors, -1, -2)


def intervals(cdf, location: float) -> np.ndarray:
    return np.diff([0, *cdf(c - location), 1])


_SD = np.sqrt(quadratic(S))
_STICKY = np.array([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]])
_PATHS = (p * np.exp(T[:, 0]))[:, None] * _STICKY * np.exp(T[:, 1])

# The expression: its type, a statistic of it, and the exact law of that.
CONTINUOUS = {
    "multi_normal_rng(u, S)": (_VECTOR, projected, stats.norm(projected(u), _SD)),
    "multi_normal_cholesky_rng(us, L)[2]": (_VECTOR, projected, stats.norm(projected(W[1]), _SD)),
    "multi_student_t_rng(3, v, S)": (_VECTOR, projected, stats.t(3, projected(v), _SD)),
    "dirichlet_rng([0.3, 2, 1]')": (_VECTOR, lambda x: x[:, 0], stats.beta(0.3, 3)),
    "wishart_rng(3.5, S)": (_MATRIX, quadratic, stats.chi2(3.5, scale=quadratic(S))),
    "inv_wishart_cholesky_rng(4.5, L)": (
        _MATRIX,
        lambda x: quadratic(gram(x)),
        stats.invgamma(1.25, scale=quadratic(S) / 2),
    ),
    "lkj_corr_rng(n, 0.7)": (_MATRIX, lambda x: x[:, 2, 1], stats.beta(1.2, 1.2, -1, 2)),
    "lkj_corr_cholesky_rng(3, 2)": (_MATRIX, lambda x: gram(x)[:, 1, 0], stats.beta(2.5, 2.5, -1, 2)),
}
# The expression of an integer, and the chances of 1, 2, ...
DISCRETE = {
    "categorical_rng(p)": p,
    "categorical_logit_rng([1, negative_infinity(), 0]')": softmax([1, -np.inf, 0]),
    "ordered_logistic_rng(0.5, c)": intervals(expit, 0.5),
    "ordered_probit_rng(-0.5, c)": intervals(ndtr, -0.5),
    "multinomial_rng(p, 4)[1] + 1": stats.binom.pmf(range(5), 4, p[0]),
    "multinomial_logit_rng(v, 4)[2] + 1": stats.binom.pmf(range(5), 4, softmax(v)[1]),
    "dirichlet_multinomial_rng([1, 2, 0.5]', 4)[3] + 1": stats.betabinom.pmf(range(5), 4, 0.5, 3),
    f"to_int([3, 1] * to_vector(hmm_latent_rng(T, {_STICKY.tolist()}, p))) - 3": _PATHS.ravel()
    / _PATHS.sum(),
}
_SMOOTHED = f"hmm_hidden_state_prob(T, {_STICKY.tolist()}, p)"


@pytest.fixture(scope="module")
def drawn() -> dict[str, np.ndarray]:
    kinds = {text: case[0] for text, case in CONTINUOUS.items()} | dict.fromkeys(DISCRETE, "int")
    kinds[_SMOOTHED] = "matrix[3, 2]"
    values = draws({f"x{k}": (kind, text) for k, (text, kind) in enumerate(kinds.items())}, _COUNT)
    return {text: np.asarray(values[f"x{k}"]) for k, text in enumerate(kinds)}


@pytest.mark.parametrize("expression", CONTINUOUS)
def test_continuous_draws_follow_their_law(drawn: dict[str, np.ndarray], expression: str) -> None:
    _, statistic, law = CONTINUOUS[expression]
    assert stats.kstest(statistic(drawn[expression]), law.cdf).pvalue > _LEVEL


@pytest.mark.parametrize("expression", DISCRETE)
def test_discrete_draws_follow_their_law(drawn: dict[str, np.ndarray], expression: str) -> None:
    chances = DISCRETE[expression]
    counts = np.bincount(drawn[expression].astype(int) - 1, minlength=len(chances))
    for count, chance in zip(counts, chances, strict=True):
        assert stats.binomtest(count, _COUNT, chance).pvalue > _LEVEL


def test_hidden_states_have_the_margins_of_the_paths(drawn: dict[str, np.ndarray]) -> None:
    margins = np.column_stack([_PATHS.sum(axis=1), _PATHS.sum(axis=0)]) / _PATHS.sum()
    np.testing.assert_allclose(drawn[_SMOOTHED][0], margins)

import itertools

import numpy as np
import pytest
from library.operands import Table
from numpy.linalg import cholesky, inv, matrix_power
from scipy import stats
from scipy.special import expit, log_ndtr, log_softmax, ndtr, softmax

normal = stats.multivariate_normal.logpdf


def intervals(cdf, location: float, cutpoints: np.ndarray) -> np.ndarray:
    return np.diff([0, *cdf(cutpoints - location), 1])


def ordinal(cdf, outcomes, locations, cutpoints: np.ndarray) -> float:
    pairs = zip(outcomes, locations, strict=True)
    return sum(np.log(intervals(cdf, location, cutpoints)[outcome - 1]) for outcome, location in pairs)


def correlations(covariance: np.ndarray) -> np.ndarray:
    return covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))


def lkj(matrix: np.ndarray, shape: float) -> float:
    """Of size 3, from the independent beta laws of two correlations and one partial correlation."""
    first, second = matrix[0, 1:]
    stretch = np.sqrt((1 - first**2) * (1 - second**2))
    partial = (matrix[1, 2] - first * second) / stretch
    shapes = np.array([shape + 0.5, shape + 0.5, shape])
    return stats.beta.logpdf([first, second, partial], shapes, shapes, -1, 2).sum() - np.log(stretch)


def factor_jacobian(covariance: np.ndarray) -> float:
    return 3 * np.log(2) + np.log(np.diag(cholesky(covariance))) @ [3, 2, 1]


def path_weights(log_densities: np.ndarray, transitions: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """The joint density of the observations and each path, with one axis for each time."""
    states, times = log_densities.shape
    weights = np.zeros((states,) * times)
    for path in itertools.product(range(states), repeat=times):
        moves = transitions[path[:-1], path[1:]].prod()
        weights[path] = initial[path[0]] * moves * np.exp(log_densities[path, range(times)].sum())
    return weights


def state_space(observed, design, evolution, noise, innovation, mean, covariance) -> float:
    """As one normal vector, which is linear in the first state and the innovations."""
    times = range(1, observed.shape[1] + 1)

    def effect(steps: int) -> np.ndarray:
        return design.T @ matrix_power(evolution, max(steps, 0)) * (steps >= 0)

    first = np.vstack([effect(t) for t in times])
    later = np.block([[effect(t - source) for source in times] for t in times])
    each = np.eye(len(times))
    joint = first @ covariance @ first.T + later @ np.kron(each, innovation) @ later.T + np.kron(each, noise)
    return normal(observed.ravel(order="F"), first @ mean, joint)


_SCALED = "quad_form_diag(Q, inv_sqrt(diagonal(Q)))"
_TRANSITIONS = "diag_pre_multiply(inv(exp(B) * ones_vector(n)), exp(B))"

CONTINUOUS = Table(
    {
        "multi_normal_lpdf(u | r, Q)": lambda u, r, Q: normal(u, r, Q),
        "multi_normal_lpdf(us | u + v, S)": lambda W, u, v, S: normal(W, u + v, S).sum(),
        "multi_normal_cholesky_lpdf(us | {u, v}, L)": lambda W, u, v, S: normal(W - [u, v], cov=S).sum(),
        "multi_normal_cholesky_lpdf(u | v, Q)": lambda u, v, Q: normal(u, v, np.tril(Q) @ np.tril(Q).T),
        "multi_normal_prec_lpdf(v | us, Q)": lambda v, W, Q: normal(W, v, inv(Q)).sum(),
        "multi_student_t_lpdf(us | s, v, Q)": lambda W, s, v, Q: stats.multivariate_t.logpdf(
            W, v, Q, s
        ).sum(),
        "multi_student_t_cholesky_lpdf(u | 4, v, L)": lambda u, v, S: stats.multivariate_t.logpdf(u, v, S, 4),
        "multi_gp_lpdf(W | Q, p[1:2])": lambda W, Q, p: sum(normal(W[i], cov=Q / p[i]) for i in range(2)),
        "multi_gp_cholesky_lpdf(B | L, p)": lambda B, S, p: sum(normal(B[i], cov=S / p[i]) for i in range(3)),
        "wishart_lpdf(Q | 2 + s, S)": lambda Q, s, S: stats.wishart.logpdf(Q, 2 + s, S),
        "inv_wishart_lpdf(Q | 2 + s, S)": lambda Q, s, S: stats.invwishart.logpdf(Q, 2 + s, S),
        "wishart_cholesky_lpdf(L | 5, cholesky_decompose(Q))": (
            lambda S, Q: stats.wishart.logpdf(S, 5, Q) + factor_jacobian(S)
        ),
        "inv_wishart_cholesky_lpdf(L | 5, cholesky_decompose(Q))": (
            lambda S, Q: stats.invwishart.logpdf(S, 5, Q) + factor_jacobian(S)
        ),
        f"lkj_corr_lpdf({_SCALED} | s)": lambda Q, s: lkj(correlations(Q), s),
        f"lkj_corr_cholesky_lpdf(cholesky_decompose({_SCALED}) | 1)": (
            lambda Q: lkj(correlations(Q), 1) + np.log(cholesky(correlations(Q))[1, 1])
        ),
        "lkj_cov_lpdf(Q | u, p, s)": lambda Q, u, p, s: (
            lkj(correlations(Q), s) + stats.lognorm.logpdf(np.sqrt(np.diag(Q)), p, scale=np.exp(u)).sum()
        ),
        "dirichlet_lpdf(p | exp(r))": lambda p, r: stats.dirichlet.logpdf(p, np.exp(r)),
        "dirichlet_lpdf({p, softmax(v)} | exp(us))": lambda p, v, W: (
            stats.dirichlet.logpdf(p, np.exp(W[0])) + stats.dirichlet.logpdf(softmax(v), np.exp(W[1]))
        ),
        "gaussian_dlm_obs_lpdf(W | T, B, p[1:2], S, u, Q)": (
            lambda W, T, B, p, S, u, Q: state_space(W, T, B, np.diag(p[:2]), S, u, Q)
        ),
    }
)

DISCRETE = Table(
    {
        "categorical_lpmf({1, n, 3} | p)": lambda p: np.log(p) @ [1, 0, 2],
        "categorical_logit_lpmf(n | w + 800)": lambda w: log_softmax(w)[2],
        "categorical_logit_glm_lpmf({2, n} | W, u, A)": (
            lambda W, u, A: log_softmax(W @ A + u, axis=1)[[0, 1], [1, 2]].sum()
        ),
        "categorical_logit_glm_lpmf({2, 1, 2} | r, w[1:n - 1], T)": (
            lambda r, w, T: log_softmax(r @ T + w[:2]) @ [1, 2]
        ),
        "ordered_logistic_lpmf({1, 2, n, 4, 2} | w, c)": lambda w, c: ordinal(expit, [1, 2, 3, 4, 2], w, c),
        "ordered_logistic_lpmf({2, 1} | w[1:2], {[a]', [b]'})": (
            lambda w, a, b: np.log(expit(w[0] - a) * expit(b - w[1]))
        ),
        "ordered_logistic_lpmf(2 | 900, c)": lambda c: np.log(np.exp(c[1]) - np.exp(c[0])) - 900,
        "ordered_logistic_glm_lpmf({4, 2} | W, v, c)": lambda W, v, c: ordinal(expit, [4, 2], W @ v, c),
        "ordered_probit_lpmf({1, 2, n, 4, 2} | w, c)": lambda w, c: ordinal(ndtr, [1, 2, 3, 4, 2], w, c),
        "ordered_probit_lpmf(2 | a - 50, [0, 1]')": lambda a: log_ndtr(a - 50),
        "multinomial_lpmf({2, 0, n} | p)": lambda p: stats.multinomial.logpmf([2, 0, 3], 5, p),
        "multinomial_logit_lpmf({2, 0, n} | v)": lambda v: stats.multinomial.logpmf([2, 0, 3], 5, softmax(v)),
        "dirichlet_multinomial_lpmf({2, 0, n} | exp(v))": (
            lambda v: stats.dirichlet_multinomial.logpmf([2, 0, 3], np.exp(v), 5)
        ),
        f"hmm_marginal(A - 900, {_TRANSITIONS}, p)": (
            lambda A, B, p: np.log(path_weights(A, softmax(B, axis=1), p).sum()) - 2700
        ),
    }
)


@pytest.mark.parametrize("expression", CONTINUOUS.expressions)
def test_density(expression: str) -> None:
    CONTINUOUS.check(expression)


@pytest.mark.parametrize("expression", DISCRETE.expressions)
def test_mass(expression: str) -> None:
    DISCRETE.check(expression)

"""Each constraint against a direct statement of its map, and its log Jacobian against a numerical one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from library.operands import Table
from scipy.linalg import helmert
from scipy.special import expit, logit, softmax

import stannite as st


def centred(free: np.ndarray) -> np.ndarray:
    return helmert(len(free) + 1).T @ free


def simplexes(free: np.ndarray) -> np.ndarray:
    return softmax(centred(free), axis=0)


def doubly_centred(free: np.ndarray) -> np.ndarray:
    return np.roll(centred(centred(free.reshape((2, 3), order="F")).T).T, -1, axis=(0, 1))


def correlation_factor(free: np.ndarray, places: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    factor = np.eye(4)
    factor[places] = np.tanh(free)
    for i, j in zip(*np.tril_indices(4), strict=True):
        factor[i, j] *= np.sqrt(1 - np.sum(factor[i, :j] ** 2))
    return factor


def covariance_factor(free: np.ndarray, rows: int, columns: int) -> np.ndarray:
    factor = np.zeros((rows, columns))
    factor[np.tril_indices(rows, 0, columns)] = free
    np.fill_diagonal(factor, np.exp(np.diag(factor)))
    return factor


def gram(factor: np.ndarray) -> np.ndarray:
    return factor @ factor.T


def below(matrix: np.ndarray, offset: int = 0) -> np.ndarray:
    return matrix[np.tril_indices(len(matrix), offset, matrix.shape[1])]


class Case(NamedTuple):
    count: int
    constrain: Callable[[np.ndarray], np.ndarray]
    # The coordinates that the density of the constrained value refers to.
    coordinates: Callable[[np.ndarray], np.ndarray] = np.ravel


# `n` is 4, but only at run time.
CASES = {
    "vector<lower=-1>[2]": Case(2, lambda y: np.exp(y) - 1),
    "vector<upper=n>[2]": Case(2, lambda y: 4 - np.exp(y)),
    "vector<lower=-1, upper=n>[2]": Case(2, lambda y: 5 * expit(y) - 1),
    "vector<lower=lows, upper=highs>[3]": Case(3, lambda y: np.array([np.exp(y[0]), 1 - np.exp(y[1]), y[2]])),
    "vector<offset=1, multiplier=n>[2]": Case(2, lambda y: 1 + 4 * y),
    "ordered[4]": Case(4, lambda y: np.cumsum([y[0], *np.exp(y[1:])])),
    "positive_ordered[n]": Case(4, lambda y: np.cumsum(np.exp(y))),
    "simplex[4]": Case(3, simplexes, lambda x: x[:-1]),
    "simplex[n]": Case(3, simplexes, lambda x: x[:-1]),
    "simplex[1]": Case(0, lambda y: np.ones(1), lambda x: x[:-1]),
    "simplex[n - 3]": Case(0, lambda y: np.ones(1), lambda x: x[:-1]),
    "sum_to_zero_vector[n]": Case(3, centred, lambda x: helmert(4) @ x),
    "sum_to_zero_matrix[3, n]": Case(6, doubly_centred, lambda x: (helmert(3) @ x @ helmert(4).T).ravel()),
    "column_stochastic_matrix[3, n]": Case(
        8, lambda y: simplexes(y.reshape((2, 4), order="F")), lambda x: x[:-1].ravel()
    ),
    "row_stochastic_matrix[2, n]": Case(
        6, lambda y: simplexes(y.reshape(3, 2)).T, lambda x: x[:, :-1].ravel()
    ),
    "cholesky_factor_corr[4]": Case(
        6, lambda y: correlation_factor(y, np.tril_indices(4, -1)), lambda x: below(x, -1)
    ),
    "cholesky_factor_corr[n - 3]": Case(0, lambda y: np.eye(1), lambda x: below(x, -1)),
    "corr_matrix[n]": Case(
        6, lambda y: gram(correlation_factor(y, np.triu_indices(4, 1)[::-1])), lambda x: below(x, -1)
    ),
    "cholesky_factor_cov[n, 2]": Case(7, lambda y: covariance_factor(y, 4, 2), below),
    "cov_matrix[3]": Case(6, lambda y: gram(covariance_factor(y, 3, 3)), below),
}
_ENDS = np.cumsum([0, *(case.count for case in CASES.values())])
_POINT = np.random.default_rng(2).normal(size=_ENDS[-1])
_PARTS = {declared: slice(*_ENDS[k : k + 2]) for k, declared in enumerate(CASES)}


def derivatives(function: Callable[[np.ndarray], np.ndarray], point: np.ndarray, step: float) -> np.ndarray:
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / (2 * step)


def log_density(case: Case, free: np.ndarray) -> float:
    """With the term that the model adds for each parameter."""
    slopes = derivatives(lambda y: case.coordinates(case.constrain(y)), free, 1e-5)
    flat = case.constrain(free).ravel(order="F")
    return np.linalg.slogdet(slopes.reshape(case.count, case.count))[1] + np.sin(np.cumsum(flat)).sum()


@pytest.fixture(scope="module")
def target():
    declarations = " ".join(f"{declared} x{k};" for k, declared in enumerate(CASES))
    terms = " ".join(f"target += sin(cumulative_sum(to_vector(x{k})));" for k in range(len(CASES)))
    code = f"""
        data {{ real four; vector[3] lows, highs; }}
        transformed data {{ int n = to_int(four); }}
        parameters {{ {declarations} }}
        model {{ {terms} }}
    """
    data = {"four": 4.0, "lows": [0, -np.inf, -np.inf], "highs": [np.inf, 1, np.inf]}
    return st.Model(code=code).bind(data, device="cpu")


@pytest.mark.parametrize("declared", CASES)
def test_value_and_gradient(target, declared: str) -> None:
    case, part = CASES[declared], _PARTS[declared]
    value = target.constrain(_POINT)[f"x{list(CASES).index(declared)}"]
    np.testing.assert_allclose(value, case.constrain(_POINT[part]), atol=1e-13)
    slopes = derivatives(lambda free: log_density(case, free), _POINT[part], 1e-4)
    np.testing.assert_allclose(target.log_density_gradient(_POINT)[1][part], slopes, rtol=1e-4, atol=1e-4)


def test_log_jacobians_keep_their_constants(target) -> None:
    total = sum(log_density(case, _POINT[_PARTS[declared]]) for declared, case in CASES.items())
    assert target.log_density_gradient(_POINT)[0] == pytest.approx(total, abs=1e-6)


def test_unconstrain_undoes_constrain(target) -> None:
    np.testing.assert_allclose(target.unconstrain(target.constrain(_POINT)), _POINT, atol=1e-10)


def test_jacobian_functions_and_unit_vectors_add_to_the_density() -> None:
    code = """
        parameters { unit_vector[2] direction; array[2] vector[2] free; }
        transformed parameters {
          array[2] vector[2] steps = positive_ordered_jacobian(free);
          vector[2] above = lower_bound_jacobian(free[1], 3);
          vector[2] silent = ordered_constrain(free[2]);
        }
    """
    point = np.array([3.0, 4.0, 0.1, 0.2, 0.3, 0.4])
    value, gradient = st.Model(code=code).bind({}, device="cpu").log_density_gradient(point)
    assert value == pytest.approx(-12.5 + 1.0 + 0.3)
    np.testing.assert_allclose(gradient, [-3, -4, 2, 2, 1, 1])


FUNCTIONS = Table(
    {
        "lower_upper_bound_constrain(u, v - 9, 9)": lambda u, v: v - 9 + (18 - v) * expit(u),
        "lower_upper_bound_unconstrain(p, 0, 1)": lambda p: logit(p),
        "upper_bound_constrain(a, b) + offset_multiplier_unconstrain(a, b, s)": (
            lambda a, b, s: b - np.exp(a) + (a - b) / s
        ),
        "unit_vector_constrain(w)": lambda w: w / np.linalg.norm(w),
        "simplex_constrain(us)[2]": lambda W: simplexes(W[1]),
        "stochastic_row_constrain(T)": lambda T: simplexes(T.T).T,
        "sum_to_zero_constrain(W)": lambda W: doubly_centred(W.ravel(order="F")),
        "cholesky_factor_cov_constrain(w, n, 2)": lambda w: covariance_factor(w, 3, 2),
        "cov_matrix_unconstrain(cov_matrix_constrain(v, 2))": lambda v: v,
    }
)


@pytest.mark.parametrize("expression", FUNCTIONS.expressions)
def test_constraint_as_a_function(expression: str) -> None:
    FUNCTIONS.check(expression)

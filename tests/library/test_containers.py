import numpy as np
import pytest
from library.operands import Table
from scipy.special import log_softmax, logsumexp, softmax

CONTAINERS = Table(
    {
        "{rows(T), cols(T), rows(r), cols(r), cols(w), size(T), size(us), size(a), num_elements(us)}": (
            lambda: [3, 2, 1, 3, 1, 6, 2, 1, 6]
        ),
        "dims(rep_array(T, 4))": lambda: [4, 3, 2],
        "rep_vector(a, n) + rep_row_vector(1, 3)'": lambda a: np.full(3, a + 1),
        "rep_matrix(u + v, 2) + rep_matrix(r, 2)' + rep_matrix(b, 3, 2)": (
            lambda u, v, r, b: np.tile(u + v + r + b, (2, 1)).T
        ),
        "rep_array(2 * r, 2)": lambda r: [2 * r, 2 * r],
        "rep_array(a, 2, n)": lambda a: np.full((2, 3), a),
        "zeros_vector(n) + 2 * ones_vector(3) + one_hot_vector(n, 2) + uniform_simplex(n)": (
            lambda: np.array([2, 3, 2]) + 1 / 3
        ),
        "linspaced_vector(n + 2, -1, 2)": lambda: np.linspace(-1, 2, 5),
        "linspaced_array(1, -1, 2)": lambda: [2],
        "linspaced_int_array(n + 1, 1, 8)": lambda: [1, 3, 5, 7],
        "linspaced_int_array(n + 2, 2, 3)": lambda: [2, 2, 2, 3, 3],
        "to_row_vector(T)": lambda T: T.ravel(order="F"),
        "to_array_1d(to_array_2d(T))": lambda T: T.ravel(),
        "to_array_1d(rep_array(to_array_2d(T), 2))": lambda T: np.tile(T.ravel(), 2),
        "to_matrix(T, 2, 3)": lambda T: T.reshape((2, 3), order="F"),
        "to_matrix(T, 2, 3, n - 3)": lambda T: T.ravel(order="F").reshape(2, 3),
        "to_matrix(r)": lambda r: [r],
        "head(w, 2) + tail(w, n - 1) + segment(w, n, 2)": lambda w: w[:2] + w[3:] + w[2:4],
        "reverse(us)[1] + reverse(v)": lambda W, v: W[1] + v[::-1],
        "sum(head(w, n - 3)) + sum(tail(w, n - 3))": lambda: 0,
        "block(B, 2, 1, 2, 3)": lambda B: B[1:],
        "col(T, 2) + row(W, n - 1)'": lambda T, W: T[:, 1] + W[1],
        "sub_col(B, 2, 3, 2) + sub_row(A, 1, 2, 2)'": lambda A, B: B[1:, 2] + A[0, 1:],
        "append_row(append_row(0, w), a)": lambda w, a: [0, *w, a],
        "append_row(head(w, n - 3), u)": lambda u: u,
        "append_col(r, r)": lambda r: [*r, *r],
        "append_row(W, r)": lambda W, r: [*W, r],
        "append_col(u, T)": lambda u, T: np.column_stack([u, T]),
        "append_array({1, n}, xs)": lambda u: [1, 3, *u],
        "append_array(us, {v})[3]": lambda v: v,
        "{sum(T), prod(w), mean(xs), variance(T), sd(w), norm1(w), norm2(w)}": lambda T, w, u: [
            *(T.sum(), w.prod(), u.mean(), T.var(ddof=1), w.std(ddof=1)),
            *(np.abs(w).sum(), np.linalg.norm(w)),
        ],
        "{sum({1, n}), prod({2, n}), min({4, n, 5}), max({-4, -n}), min(n, 2), max(n, 2)}": (
            lambda: [4, 6, 3, -3, 2, 3]
        ),
        "{min(w), max(A), variance([a]), sd([a, a])}": lambda w, A: [w.min(), A.max(), 0, 0],
        "{is_nan(max([1, not_a_number(), 2])), max(zeros_vector(n - 3)) == negative_infinity()}": lambda: [
            1,
            1,
        ],
        "{log_sum_exp(T + 900), log_sum_exp(a, b), log_sum_exp([a, negative_infinity()])}": (
            lambda T, a, b: [logsumexp(T + 900), np.logaddexp(a, b), a]
        ),
        "log_sum_exp(rep_vector(negative_infinity(), n)) == negative_infinity()": lambda: 1,
        "{log_mix(p[1], a - 900, b - 900), log_mix(0, 900, b), log_mix(p, v), log_mix(p, us)}": (
            lambda p, a, b, v, W: [
                logsumexp([a - 900, b - 900], b=[p[0], 1 - p[0]]),
                *(b, logsumexp(v, b=p), logsumexp(W, b=p, axis=1).sum()),
            ]
        ),
        "sqrt(exp(u - 900)) + v": lambda v: v,
        "softmax(w + 800)": lambda w: softmax(w),
        "log_softmax(w)": lambda w: log_softmax(w),
        "cumulative_sum(w)": lambda w: np.cumsum(w),
        "cumulative_sum(r)": lambda r: np.cumsum(r),
        "cumulative_sum({1, n, 5})": lambda: [1, 4, 9],
        "sort_asc(to_vector(B))": lambda B: np.sort(B.ravel()),
        "sort_desc(w)": lambda w: np.sort(w)[::-1],
        "sort_indices_asc({n, 1, 3, 0, 1})": lambda: [4, 2, 5, 1, 3],
        "sort_indices_desc(w)": lambda w: np.argsort(-w) + 1,
        "rank(w, 2)": lambda w: np.sum(w < w[1]),
        "quantile([4, 1, n, 10], {0, 0.4, 1})": lambda: np.quantile([4, 1, 3, 10], [0, 0.4, 1]),
    }
)


@pytest.mark.parametrize("expression", CONTAINERS.expressions)
def test_value_and_gradient(expression: str) -> None:
    CONTAINERS.check(expression)

import numpy as np
import pytest
from library.operands import Table
from numpy.linalg import det, eigh, inv, pinv, svd
from scipy.linalg import expm
from scipy.spatial.distance import cdist

import stannite as st


def positive_qr(matrix: np.ndarray, mode: str = "reduced") -> tuple[np.ndarray, np.ndarray]:
    basis, triangle = np.linalg.qr(matrix, mode)
    signs = np.ones(len(triangle))
    signs[: min(matrix.shape)] = np.sign(np.diag(triangle))
    return basis * signs, signs[:, None] * triangle


def matern(distance: np.ndarray, order: int) -> np.ndarray:
    scaled = np.sqrt(order) * distance
    return (1 + scaled + (order == 5) * scaled**2 / 3) * np.exp(-scaled)


PRODUCTS = Table(
    {
        "{dot_product(r, v), dot_self(w), distance(u, r), squared_distance(u, v), squared_distance(a, b)}": (
            lambda r, u, v, w, a, b: [r @ v, w @ w, np.linalg.norm(u - r), (u - v) @ (u - v), (a - b) ** 2]
        ),
        "rows_dot_product(T, W') + rows_dot_self(u)": lambda T, W, u: (T * W.T).sum(1) + u**2,
        "columns_dot_product(T, W') + columns_dot_self(T)": lambda T, W: (T * W.T + T**2).sum(0),
        "crossprod(T) + tcrossprod(W)": lambda T, W: T.T @ T + W @ W.T,
        "multiply_lower_tri_self_transpose(T)": lambda T: np.tril(T) @ np.tril(T).T,
        "diag_pre_multiply(r, T) + diag_post_multiply(W, v)'": lambda r, T, W, v: (r * T.T + W * v).T,
        "quad_form_diag(A, v) + diag_matrix(u)": lambda A, u, v: np.outer(v, v) * A + np.diag(u),
        "add_diag(T, diagonal(W)) + add_diag(T, a)": lambda T, W, a: 2 * T + np.eye(3, 2) * (np.diag(W) + a),
        "symmetrize_from_lower_tri(B)": lambda B: np.tril(B) + np.tril(B, -1).T,
        "quad_form(A, T) + quad_form_sym(Q, T)": lambda A, Q, T: T.T @ (A + Q) @ T,
        "{quad_form(B, u), trace(T), trace_dot(T, W), trace_quad_form(A, T)}": (
            lambda A, B, T, W, u: [u @ B @ u, *map(np.trace, (T, T @ W, T.T @ A @ T))]
        ),
        "trace_gen_quad_form(W * T, A, T)": lambda A, T, W: np.trace(W @ T @ T.T @ A @ T),
        "csr_matrix_times_vector(3, 5, u, {5, 1, 2}, {1, 2, 2, 4}, w)": (
            lambda u, w: [u[0] * w[4], 0, u[1:] @ w[:2]]
        ),
        "csr_to_dense_matrix(2, n, u, {3, 1, 2}, {1, 2, 4})": lambda u: [[0, 0, u[0]], [*u[1:], 0]],
        "csr_extract_w([[0, a], [0, 0], [b, s]])": lambda a, b, s: [a, b, s],
        "append_array(csr_extract_v([[0, a], [b, s]]), csr_extract([[0, a], [0, 0], [b, s]]).3)": (
            lambda: [2, 1, 2, 1, 2, 2, 4]
        ),
        "gp_exp_quad_cov(xs, s, p[1])": lambda u, s, p: s**2 * np.exp(-0.5 * ((u[:, None] - u) / p[0]) ** 2),
        "gp_exp_quad_cov(us, {u, v, p}, 2, exp(xs))": (
            lambda W, u, v, p: 4 * np.exp(-0.5 * cdist(W, [u, v, p], "sqeuclidean", w=np.exp(-2 * u)))
        ),
        "gp_exponential_cov(us, 2, s)": lambda W, s: 4 * np.exp(-cdist(W, W) / s),
        "gp_matern32_cov(xs, {a}, 1, s)": lambda u, a, s: matern(np.abs(u[:, None] - a) / s, 3),
        "gp_matern52_cov(us, 1, s)": lambda W, s: matern(cdist(W, W) / s, 5),
        "gp_periodic_cov(us, s, 2, p[2])": (
            lambda W, s, p: s**2 * np.exp(-0.5 * np.sin(np.pi * cdist(W, W) / p[1]) ** 2)
        ),
        "gp_dot_prod_cov(us, {v}, s)": lambda W, v, s: s**2 + W @ v[:, None],
    }
)

SOLVERS = Table(
    {
        "cholesky_decompose(Q)": lambda Q: np.linalg.cholesky(Q),
        "mdivide_left_tri_low(B, T)": lambda B, T: inv(np.tril(B)) @ T,
        "mdivide_right_tri_low(r, A)": lambda r, A: r @ inv(np.tril(A)),
        "mdivide_left_spd(Q, u)": lambda Q, u: inv(Q) @ u,
        "mdivide_right_spd(W, S)": lambda W, S: W @ inv(S),
        "inverse(B)": lambda B: inv(B),
        "inverse_spd(Q) + chol2inv(L)": lambda Q, S: inv(Q) + inv(S),
        "{determinant(B), determinant([[0, a], [b, 1]]), log_determinant(B), log_determinant_spd(Q)}": (
            lambda B, Q, a, b: [det(B), -a * b, np.log(abs(det(B))), np.log(det(Q))]
        ),
        "determinant([[0, 1], [0, n]])": lambda: 0,
        "matrix_power(B, n + 2) + matrix_power(B, n - 3)": lambda B: np.linalg.matrix_power(B, 5) + np.eye(3),
        "matrix_exp(3 * B)": lambda B: expm(3 * B),
        "scale_matrix_exp_multiply(a / 100, B, T)": lambda a, B, T: expm(a / 100 * B) @ T,
    }
)

# A singular vector or an eigenvector has no sign of its own, so only their even functions are compared.
DECOMPOSITIONS = Table(
    {
        "qr_thin_Q(T)": lambda T: positive_qr(T)[0],
        "qr_thin(T').2": lambda T: positive_qr(T.T)[1],
        "qr_R(T)": lambda T: positive_qr(T, "complete")[1],
        "square(qr_Q(T))": lambda T: positive_qr(T, "complete")[0] ** 2,
        "eigenvalues_sym(B + B')": lambda B: eigh(B + B.T)[0],
        "eigenvalues_sym(diag_matrix([s, s + 1, s]'))": lambda s: [s, s, s + 1],
        "square(eigendecompose_sym(Q).1)": lambda Q: eigh(Q)[1] ** 2,
        "singular_values(T')": lambda T: svd(T)[1],
        "square(svd_U(T))": lambda T: svd(T)[0][:, :2] ** 2,
        "svd(T').1 * svd_V(T')'": lambda T: svd(T.T)[0] @ svd(T.T)[2][:2],
        "generalized_inverse(T)": lambda T: pinv(T),
        "generalized_inverse(w * r)": lambda w, r: pinv(np.outer(w, r), rcond=1e-10),
    }
)


@pytest.mark.parametrize("expression", PRODUCTS.expressions)
def test_product(expression: str) -> None:
    PRODUCTS.check(expression)


@pytest.mark.parametrize("expression", SOLVERS.expressions)
def test_solver(expression: str) -> None:
    SOLVERS.check(expression)


@pytest.mark.parametrize("expression", DECOMPOSITIONS.expressions)
def test_decomposition(expression: str) -> None:
    DECOMPOSITIONS.check(expression)


def bound(code: str, size: int):
    return st.Model(code=f"data {{ int n; }} {code}").bind({"n": size}, device="cpu")


def test_normal_density_with_a_large_covariance_has_the_textbook_gradient() -> None:
    size, rng = 37, np.random.default_rng(1)
    target = bound(
        "parameters { matrix[n, n] B; vector[n] y; } model { y ~ multi_normal(zeros_vector(n), B + B'); }",
        size,
    )
    half, y = rng.normal(size=(size, size)) + size * np.eye(size), rng.normal(size=size)
    precision = inv(half + half.T)
    _, gradient = target.log_density_gradient(np.append(half.ravel(order="F"), y))
    by_half = np.outer(precision @ y, precision @ y) - precision
    np.testing.assert_allclose(gradient, np.append(by_half, -precision @ y), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("size", [0, 1, 2, 19])
@pytest.mark.parametrize("scale", [0.0, 1e-200, 1.0, 1e200])
@pytest.mark.parametrize("kind", ["full", "rank one", "diagonal", "hollow", "graded"])
def test_eigenvectors_are_orthogonal_and_rebuild_the_matrix(kind: str, scale: float, size: int) -> None:
    target = bound(
        "parameters { matrix[n, n] A; }"
        "generated quantities { matrix[n, n] Q; vector[n] roots; (Q, roots) = eigendecompose_sym(A); }",
        size,
    )
    noise, steps = np.random.default_rng(2).normal(size=(size, size)), np.arange(size)
    matrix = {
        "full": noise + noise.T,
        "rank one": np.ones((size, size)),
        "diagonal": np.diag(steps % 3),
        "hollow": np.abs(steps[:, None] - steps) == 1,
        "graded": (noise + noise.T) * 1e-9 ** (steps[:, None] + steps),
    }[kind].astype(float)
    result = target.constrain(scale * matrix.ravel())
    basis, roots = result["Q"], result["roots"]
    np.testing.assert_allclose(basis.T @ basis, np.eye(size), atol=1e-13)
    np.testing.assert_allclose(roots, scale * eigh(matrix)[0], atol=1e-13 * scale)
    np.testing.assert_allclose(basis * roots @ basis.T, scale * matrix, atol=1e-13 * scale)

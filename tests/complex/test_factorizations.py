"""The Schur and singular value decompositions, by the identities that define them."""

import numpy as np
import pytest
from complex.test_spectra import flat, ordered

import stannite as st

SCHUR = st.Model(
    code="""
data { int M; int N; }
parameters { complex_matrix[M, N] A; }
transformed parameters { tuple(complex_matrix[M, M], complex_matrix[M, M]) both = complex_schur_decompose(A); }
model { target += sum(get_imag(both.1) + get_real(both.1) + get_real(both.2) - 2 * get_imag(both.2)); }
generated quantities {
  complex_matrix[M, M] U = complex_schur_decompose_u(get_real(A));
  complex_matrix[M, M] T = complex_schur_decompose_t(get_real(A));
}"""
)
SVD = st.Model(
    code="""
data { int M; int N; }
transformed data { int K = min(M, N); }
parameters { complex_matrix[M, N] A; }
transformed parameters { tuple(complex_matrix[M, K], vector[K], complex_matrix[N, K]) thin = svd(A); }
model { target += sum(get_imag(thin.1 * (1 + 2i))) + sum(sqrt(thin.2)) + sum(get_real(thin.3 * (2 + 1i))); }
generated quantities { complex_matrix[M, K] U = svd_U(A); complex_matrix[N, K] V = svd_V(A); }"""
)


def random(rows, columns):
    return np.random.default_rng([rows, columns]).normal(size=(rows, 2 * columns)).view(complex)


def bind(model, matrix):
    return model.bind(dict(zip("MN", matrix.shape, strict=True)), device="cpu")


def assert_orthonormal(basis):
    assert basis.conj().T @ basis == pytest.approx(np.eye(basis.shape[1]), abs=1e-13)


SQUARE = {
    "empty": np.zeros((0, 0)),
    "single": np.array([[2 - 1j]]),
    "zero": np.zeros((3, 3)),
    "permutation": np.roll(np.eye(5), 1, axis=0),
    "defective": np.array([[1.0, 1], [0, 1]]),
    "falling": np.diag([3.0, 2, 1]),
    "rank two": random(6, 2) @ random(2, 6),
    "random": random(12, 12),
}
ANY_SHAPE = {**SQUARE, "tall": random(7, 3), "wide": random(3, 7), "ones": np.ones((4, 3))}


@pytest.mark.parametrize("scale", [1, 1e200])
@pytest.mark.parametrize("matrix", SQUARE.values(), ids=SQUARE)
def test_schur_form(matrix, scale):
    found = bind(SCHUR, matrix).constrain(flat(scale * matrix))
    for source, basis, scaled in (
        (matrix, found["both.1"], found["both.2"]),
        (matrix.real, found["U"], found["T"]),
    ):
        triangle = scaled / scale
        assert_orthonormal(basis)
        assert not np.tril(triangle, -1).any()
        assert basis @ triangle @ basis.conj().T == pytest.approx(source, abs=1e-12)
        assert np.diag(triangle) == pytest.approx(ordered(np.linalg.eigvals(source)), abs=1e-12)


@pytest.mark.parametrize("scale", [1, 1e200])
@pytest.mark.parametrize("matrix", ANY_SHAPE.values(), ids=ANY_SHAPE)
def test_singular_value_decomposition(matrix, scale):
    found = bind(SVD, matrix).constrain(flat(scale * matrix))
    left, values, right = found["thin.1"], found["thin.2"] / scale, found["thin.3"]
    assert_orthonormal(left)
    assert_orthonormal(right)
    assert values == pytest.approx(np.linalg.svd(matrix, compute_uv=False), abs=1e-12)
    assert left * values @ right.conj().T == pytest.approx(matrix, abs=1e-12)
    assert found["U"] * values @ found["V"].conj().T == pytest.approx(matrix, abs=1e-12)


@pytest.mark.parametrize(
    ("model", "shape"), [(SCHUR, (5, 5)), (SVD, (5, 3)), (SVD, (2, 4))], ids=["schur", "tall", "wide"]
)
def test_gradient(model, shape):
    matrix = random(*shape)
    target, point, steps = bind(model, matrix), flat(matrix), 1e-6 * np.eye(2 * matrix.size)
    slopes = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-6
    assert target.log_density_gradient(point)[1] == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "matrix", "message"),
    [(SCHUR, np.ones((2, 3)), "square"), (SVD, np.array([[1, np.inf]]), "finite")],
    ids=["oblong", "infinite"],
)
def test_rejections(model, matrix, message):
    with pytest.raises(st.DataError, match=message):
        bind(model, matrix).constrain(flat(matrix))

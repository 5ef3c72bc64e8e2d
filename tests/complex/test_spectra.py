"""Eigenvalues, eigenvectors and singular values of complex and of unsymmetric matrices, against NumPy."""

import numpy as np
import pytest

import stannite as st

MODEL = st.Model(
    code="""
data { int N; }
parameters { complex_matrix[N, N] A; }
transformed parameters {
  tuple(complex_matrix[N, N], complex_vector[N]) general = eigendecompose(A);
  tuple(complex_matrix[N, N], complex_vector[N]) hermitian = eigendecompose_sym(A + conj(A'));
}
model {
  target += sum(get_imag(general.1)) + sum(abs(general.2)) + sum(get_real(hermitian.1));
  target += get_real(hermitian.2[1]);
}
generated quantities { complex_vector[N] of_real_part = eigenvalues(get_real(A)); }"""
)
RANDOM = np.random.default_rng(3)


def flat(matrix):
    return np.ascontiguousarray(matrix.T, complex).view(float).ravel()


def ordered(values):
    return sorted(values, key=lambda value: (round(value.real, 7), value.imag))


@pytest.mark.parametrize(
    "matrix",
    [
        np.array([[2 - 1j]]),
        np.zeros((3, 3)),
        np.roll(np.eye(5), 1, axis=0),
        np.array([[1.0, 1], [0, 1]]),
        RANDOM.normal(size=(12, 24)).view(complex),
    ],
    ids=["single", "zero", "permutation", "defective", "random"],
)
def test_decompositions(matrix):
    found = MODEL.bind({"N": len(matrix)}, device="cpu").constrain(flat(matrix))
    for name, source in (("general", matrix), ("hermitian", matrix + matrix.conj().T)):
        vectors, values = found[f"{name}.1"], found[f"{name}.2"]
        assert values == pytest.approx(ordered(np.linalg.eigvals(source)), abs=1e-12)
        assert source @ vectors == pytest.approx(vectors * values, abs=1e-12)
        assert np.linalg.norm(vectors, axis=0) == pytest.approx(1)
    assert vectors.conj().T @ vectors == pytest.approx(np.eye(len(matrix)), abs=1e-12)
    assert found["of_real_part"] == pytest.approx(ordered(np.linalg.eigvals(matrix.real)), abs=1e-12)


def test_gradient():
    target, point = MODEL.bind({"N": 4}, device="cpu"), RANDOM.normal(size=32)
    steps = 1e-6 * np.eye(32)
    slopes = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-6
    assert target.log_density_gradient(point)[1] == pytest.approx(slopes, abs=1e-6)


def test_singular_values():
    code = "parameters { complex_matrix[3, 4] A; } model { target += singular_values(A)[2]; }"
    matrix = RANDOM.normal(size=(3, 8)).view(complex)
    left, values, right = np.linalg.svd(matrix)
    value, gradient = st.Model(code=code).bind(device="cpu").log_density_gradient(flat(matrix))
    assert value == pytest.approx(values[1], rel=1e-12)
    assert gradient == pytest.approx(flat(np.outer(left[:, 1], right[1])), abs=1e-12)

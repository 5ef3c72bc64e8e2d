"""Complex functions against mpmath and NumPy."""

import cmath

import mpmath as mp
import numpy as np
import pytest

import stannite as st

NAMES = "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
HOLOMORPHIC = {f"{name}(z)": getattr(mp, name) for name in NAMES.split()} | {
    "z ^ (0.5 - 2i)": lambda z: z ** (0.5 - 2j),
    "pow(2, z) - z ^ 3": lambda z: 2**z - z**3,
    "(1 + 2i) / z - z / 4": lambda z: (1 + 2j) / z - z / 4,
    "polar(abs(z), arg(z)) * norm(z) / conj(proj(z))": lambda z: z * z,
}


def bind(code, data=None):
    return st.Model(code=code).bind(data, device="cpu")


@pytest.fixture(scope="module")
def table():
    """The gradient by each function's own copy of the argument is that of its real part plus twice its other."""
    rows = "\n".join(
        f"{{ complex z = at[{number}]; values[{number}] = {text}; }}"
        for number, text in enumerate(HOLOMORPHIC, start=1)
    )
    return bind(f"""
    parameters {{ array[{len(HOLOMORPHIC)}] complex at; }}
    transformed parameters {{ complex_vector[{len(HOLOMORPHIC)}] values; {rows} }}
    model {{ target += sum(get_real(values)) + 2 * sum(get_imag(values)); }}""")


@pytest.mark.parametrize("z", [0.3 + 0.4j, -2 + 1.5j, -0.7 - 3j, 25 - 0.1j, 0.5j, 1e-7 + 2e-7j])
def test_values_and_derivatives(table, z):
    point = [z.real, z.imag] * len(HOLOMORPHIC)
    values, gradients = table.constrain(point)["values"], table.log_density_gradient(point)[1].reshape(-1, 2)
    for (text, function), value, gradient in zip(HOLOMORPHIC.items(), values, gradients, strict=True):
        with mp.workdps(40):
            exact, slope = complex(function(mp.mpc(z))), complex(mp.diff(function, mp.mpc(z)))
        assert value == pytest.approx(exact, rel=1e-13, abs=0), text
        assert complex(*gradient) == pytest.approx(slope.conjugate() * (1 + 2j), rel=1e-12, abs=1e-15), text


@pytest.mark.parametrize(
    "z", [complex(x, y) for x, y in [(-2, 0.0), (-2, -0.0), (2, -0.0), (0.0, 2), (-0.0, -2)]]
)
def test_the_sign_of_zero_picks_the_side_of_a_cut(table, z):
    values = table.constrain([z.real, z.imag] * len(HOLOMORPHIC))["values"]
    for name, value in zip(NAMES.split(), values, strict=False):
        assert value == pytest.approx(getattr(cmath, name)(z), rel=1e-14), name


CONTAINERS = [
    ("complex_matrix[3, 3]", "A * B' + 2 * A .* B - X", lambda A, B, v, X: A @ B.T + 2 * A * B - X),
    ("complex_vector[3]", "X * v + A * X[, 1] + 1i", lambda A, B, v, X: X @ v + A @ X[:, 0] + 1j),
    ("complex_matrix[3, 3]", "A / B + X ./ B", lambda A, B, v, X: A @ np.linalg.inv(B) + X / B),
    ("complex_row_vector[3]", "v' / X / 2i", lambda A, B, v, X: v @ np.linalg.inv(X) / 2j),
    ("complex", "v' * v + prod(A) + trace(B)", lambda A, B, v, X: v @ v + A.prod() + B.trace()),
    ("complex", "dot_product(v, A[1]) + dot_self(v)", lambda A, B, v, X: np.vdot(v, A[0]) + np.vdot(v, v)),
    ("complex_vector[3]", "rows_dot_product(A, B)", lambda A, B, v, X: (A * B).sum(axis=1)),
    ("complex_vector[4]", "append_row(1, cumulative_sum(v))", lambda A, B, v, X: np.r_[1, v.cumsum()]),
    ("complex_matrix[3, 4]", "append_col(X, reverse(v))", lambda A, B, v, X: np.c_[X, v[::-1]]),
    (
        "complex_matrix[3, 3]",
        "add_diag(diag_pre_multiply(v, A), 1)",
        lambda A, B, v, X: v[:, None] * A + np.eye(3),
    ),
    (
        "complex_matrix[3, 3]",
        "symmetrize_from_lower_tri(A)",
        lambda A, B, v, X: np.tril(A) + np.tril(A, -1).conj().T,
    ),
    ("complex_matrix[3, 3]", "to_complex(abs(A), 2) .^ B", lambda A, B, v, X: (abs(A) + 2j) ** B),
    ("array[2] complex", "to_array_1d(block(A, 2, 1, 1, 2))", lambda A, B, v, X: A[1, :2]),
    (
        "complex_matrix[2, 3]",
        "fft2(A[1:2]) + inv_fft2(X[2:3])",
        lambda A, B, v, X: fft2(A[:2]) + ifft2(X[1:]),
    ),
]
fft2, ifft2 = np.fft.fft2, np.fft.ifft2


def test_containers_and_their_gradient():
    declared = "".join(f"{kind} r{number} = {text};" for number, (kind, text, _) in enumerate(CONTAINERS))
    terms = "".join(f"target += abs(r{number});" for number in range(len(CONTAINERS)))
    random = np.random.default_rng(1)
    X, point = random.normal(size=(3, 3)), random.normal(size=42)
    target = bind(
        f"""data {{ int N; matrix[N, 3] X; }}
        parameters {{ complex_matrix[N, N] A, B; complex_vector[N] v; }}
        transformed parameters {{ {declared} }} model {{ {terms} }}""",
        {"N": 3, "X": X},
    )

    def exact(point):
        z = point[::2] + 1j * point[1::2]
        return [row[2](z[:9].reshape(3, 3).T, z[9:18].reshape(3, 3).T, z[18:], X) for row in CONTAINERS]

    def total(point):
        return sum(np.abs(value).sum() for value in exact(point))

    found = target.constrain(point)
    for number, value in enumerate(exact(point)):
        assert found[f"r{number}"] == pytest.approx(value, rel=1e-12), CONTAINERS[number][1]
    slopes = [(total(point + step) - total(point - step)) / 2e-6 for step in 1e-6 * np.eye(42)]
    assert target.log_density_gradient(point)[1] == pytest.approx(slopes, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("length", [0, 1, 2, 49, 97, 360])
def test_fourier_transforms_of_any_length(length):
    random = np.random.default_rng(length)
    weights, point = random.normal(size=length), random.normal(size=2 * length)
    target = bind(
        """data { int N; vector[N] weights; } parameters { complex_vector[N] z; }
        transformed parameters { complex_vector[N] spectrum = fft(z); }
        model { target += dot_product(weights, get_real(spectrum)); }
        generated quantities { complex_vector[N] back = inv_fft(spectrum); }""",
        {"N": length, "weights": weights},
    )
    found, z = target.constrain(point), point.view(complex)
    assert found["back"] == pytest.approx(z, abs=1e-12)
    if length:
        assert found["spectrum"] == pytest.approx(np.fft.fft(z), abs=1e-12)
        gradient = target.log_density_gradient(point)[1]
        assert gradient.view(complex) == pytest.approx(np.fft.fft(weights).conj(), abs=1e-12)

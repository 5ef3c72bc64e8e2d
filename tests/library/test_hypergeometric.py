"""The generalized hypergeometric series against mpmath."""

import mpmath as mp
import numpy as np
import pytest

import stannite as st

MODEL = st.Model(
    code="""
data { int P; int Q; } parameters { vector[P] a; array[Q] real b; real z; }
transformed parameters { real value = P == 3 ? hypergeometric_3F2(a, b, z) : hypergeometric_pFq(a, b, z); }
model { target += value; }"""
)


def bind(above, below):
    return MODEL.bind({"P": len(above), "Q": len(below)}, device="cpu")


@pytest.mark.parametrize(
    ("above", "below", "z"),
    [([], [], 2.0), ([0.5], [-7.5, 2], 9.0), ([1.2, 0.4, 3], [2.5, 1.1], -0.8), ([1.5, 2], [3], 0.0)],
)
def test_values_and_gradients(above, below, z):
    def exact(*point):
        return mp.hyper(point[: len(above)], point[len(above) : -1], point[-1])

    point = [*above, *below, z]
    value, gradient = bind(above, below).log_density_gradient(point)
    assert value == pytest.approx(float(exact(*point)), rel=1e-12)
    orders = np.eye(len(point), dtype=int).tolist()
    assert gradient == pytest.approx([float(mp.diff(exact, point, order)) for order in orders], rel=1e-10)


@pytest.mark.parametrize(
    ("above", "below", "z"),
    [([1, 1, 1], [2, 2], 1), ([1, 1, 1], [2, 2], -1), ([-3, 2, 5], [-3, 1.5], 7), ([-2, 2, 5], [1.5, 1], 7)],
    ids=["at one", "at minus one", "ends before a pole", "polynomial"],
)
def test_series_at_the_edge_of_convergence(above, below, z):
    value = bind(above, below).log_density([*above, *below, z])
    assert value == pytest.approx(float(mp.hyper(above, below, z)), rel=1e-10)


@pytest.mark.parametrize(
    ("above", "below", "z", "message"),
    [([1, 1], [2], 1, "does not converge"), ([1], [-2], 0.5, "infinite"), ([1, 2, 3], [4], 0, "must equal")],
)
def test_rejections(above, below, z, message):
    with pytest.raises(st.DataError, match=message):
        bind(above, below).constrain([*above, *below, z])

"""A kernel with very many divisions and special functions calls them, and gives the same numbers."""

import numpy as np
import pytest

import stannite as st


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-12), ("single", 1e-5)])
def test_many_special_functions_become_calls(precision, tolerance, opencl_device):
    shifts = np.arange(1, 71)
    terms = " + ".join(f"exp(a / (x[n] + {shift}))" for shift in shifts)
    code = f"data {{ int N; vector[N] x; }} parameters {{ real a; }} model {{ for (n in 1:N) target += {terms}; }}"
    x = np.linspace(0, 1, 50)
    target = st.Model(code=code).bind({"N": len(x), "x": x}, device=opencl_device, precision=precision)
    assert "__attribute__((noinline)) exp_" in target._bound.gradient.usual.source
    divisors = x[:, None] + shifts
    value, gradient = target.log_density_gradient([0.7])
    exact = np.exp(0.7 / divisors)
    assert (value, *gradient) == pytest.approx((exact.sum(), np.sum(exact / divisors)), rel=tolerance)

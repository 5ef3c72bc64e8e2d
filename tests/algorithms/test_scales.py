"""Uneven scales do not stop an optimizer early, and a shifted approximation does not pass in silence."""

import numpy as np
import pytest

import stannite as st
from stannite.inference.variational.diagnostics import smoothed_weights, worst_misfit

UNEVEN = """data { vector[3] m, s; } parameters { vector[3] x; }
model { x ~ normal(m, s); target += -0.5 * square(x[1] / s[1] - x[3] / s[3] + 2); }"""


@pytest.mark.parametrize("algorithm", ["lbfgs", "bfgs"])
def test_the_mode_is_found_across_twelve_powers_of_ten(algorithm):
    scales = np.array([1e-6, 1, 1e6])
    mode = st.Model(code=UNEVEN).optimize({"m": scales * [3, 4, 5], "s": scales}, seed=1, algorithm=algorithm)
    np.testing.assert_allclose(mode.stan_variable("x") / scales, [3, 4, 5], atol=1e-3)


def test_laplace_names_a_scale_that_is_off_although_pareto_k_is_small():
    # The log of a gamma(1) variable has its mode at 0, and its mean at -0.58.
    model = st.Model(
        code="parameters { real z; real<lower=0> scale; } model { z ~ std_normal(); scale ~ gamma(1, 1); }"
    )
    with pytest.warns(st.StanniteWarning):
        fits = [model.laplace_sample(seed=seed, progress=False) for seed in range(6)]
    passed = [fit for fit in fits if fit.info.pareto_k < 0.7]
    assert passed and all("`scale`" in fit.warnings[0] and "lower" in fit.warnings[0] for fit in passed)


@pytest.mark.parametrize(("shift", "is_off"), [(0.0, False), (0.1, False), (0.8, True)])
def test_weights_tell_a_shift_from_their_own_noise(shift, is_off):
    rng = np.random.default_rng(1)
    points = rng.normal(size=(1000, 300))
    misfit = worst_misfit(points, *smoothed_weights(shift * points[:, 7] + rng.normal(0, 0.7, 1000)))
    assert (misfit is not None) == is_off
    assert not is_off or misfit[:2] == (7, pytest.approx(shift, abs=0.2))

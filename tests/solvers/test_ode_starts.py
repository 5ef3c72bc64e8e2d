"""Chains start near 0 if the model solves an ODE, which may be stiff further out."""

import numpy as np
import pytest

import stannite as st

DECAY = """functions { vector decay(real t, vector y, real rate) { return -exp(rate) * y; } }
parameters { real rate; } model { 0.4 ~ normal(ode_rk45(decay, [1]', 0, {1.0}, rate)[1, 1], 1); }"""


@pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")
@pytest.mark.parametrize(("inits", "radius"), [(None, 0.5), (2, 2)])
def test_the_box_is_narrower_unless_one_is_asked_for(inits, radius):
    still = {
        "iter_warmup": 0,
        "iter_sampling": 1,
        "adapt_engaged": False,
        "step_size": 1e-9,
        "max_treedepth": 1,
    }
    fit = st.Model(code=DECAY).sample(chains=20, seed=1, inits=inits, device="cpu", progress=False, **still)
    assert 0.6 * radius < np.abs(fit.stan_variable("rate")).max() < radius


@pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")
def test_a_checkpoint_that_began_in_the_usual_box_goes_on_by_default(tmp_path):
    model = st.Model(code=DECAY)
    run = {
        "chains": 1,
        "seed": 1,
        "iter_warmup": 0,
        "adapt_engaged": False,
        "step_size": 1e-3,
        "max_treedepth": 1,
    }
    run |= {"device": "cpu", "progress": False, "checkpoint": tmp_path / "run"}
    first = model.sample(**run, iter_sampling=2, inits=2).stan_variable("rate")
    np.testing.assert_array_equal(model.sample(**run, iter_sampling=4).stan_variable("rate")[:2], first)

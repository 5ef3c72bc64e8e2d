"""Threads share the loops over parameters too, in the model and in the sampler, and no bit depends on them."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_same
from scipy.signal import lfilter

import stannite as st

WALK = """data { int T; vector[T] y; } parameters { vector[T] step; }
model {
  vector[T] level = step;
  for (t in 2:T) level[t] += 0.5 * level[t - 1];
  step ~ std_normal();
  y ~ normal(reverse(level), 1);
}"""


@pytest.mark.parametrize("length", [1, 8, 13, 9001])
def test_a_series_that_is_read_backwards(length):
    y, step = np.random.default_rng(0).normal(size=(2, length))
    residual = y[::-1] - lfilter([1], [1, -0.5], step)
    value = -(residual @ residual + step @ step) / 2 - length * np.log(2 * np.pi)
    gradient = lfilter([1], [1, -0.5], residual[::-1])[::-1] - step
    case = Case(WALK, {"T": length, "y": y})
    assert_same(case.compiled(step, threads=(1, 3)), (value, gradient), 1e-12)
    assert sum(stage.heavy for stage in case.plan().stages) > 1


def test_draws_of_many_parameters_do_not_depend_on_the_threads():
    data = {"T": 17_001, "y": np.random.default_rng(0).normal(size=17_001)}
    settings = {"iter_warmup": 0, "iter_sampling": 3, "adapt_engaged": False, "step_size": 0.01}
    settings |= {"chains": 1, "max_treedepth": 3, "seed": 1, "device": "cpu", "progress": False}
    with pytest.warns(st.StanniteWarning):
        alone, helped = (st.Model(code=WALK).sample(data, threads_per_chain=n, **settings) for n in (1, 3))
    assert np.array_equal(alone.variable("step"), helped.variable("step"))
    assert (np.ptp(alone.variable("step").reshape(3, -1), axis=0) > 0).all()

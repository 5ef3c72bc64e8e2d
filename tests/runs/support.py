"""A small model with parameters, random quantities and rejections, and a way to compare fits."""

import warnings
from functools import cache

import numpy as np

import stannite as st
from stannite.inference.nuts.sampler import Sampler
from stannite.runs import stopping

CODE = """
data { int n; vector[n] y; }
parameters { vector[3] x; real s; }
transformed parameters { real gap = x[1] - x[2]; }
model {
  x ~ std_normal();
  gap ~ normal(0, 0.1);
  s ~ normal(1, 0.4);
  y ~ normal(x[3], s);
}
generated quantities {
  real z = normal_rng(x[3], 1);
  array[2, 3] int k;
  for (i in 1:2) for (j in 1:3) k[i, j] = 10 * i + j + 100 * (z > 0);
}
"""
DATA = {"n": 3, "y": [0.5, -1.0, 0.2]}
SHORT = {"chains": 3, "seed": 5, "iter_warmup": 100, "iter_sampling": 60, "device": "cpu", "progress": False}


@cache
def model(code=CODE):
    return st.Model(code=code)


def sample(data=DATA, code=CODE, **arguments):
    with warnings.catch_warnings(action="ignore", category=st.StanniteWarning):
        return model(code).sample(data, **SHORT | arguments)


def assert_same(fit, other):
    assert not (fit.info.partial or other.info.partial)
    assert fit.draws().equals(other.draws())
    assert fit.sampler_diagnostics().equals(other.sampler_diagnostics())
    assert np.array_equal(fit.step_size, other.step_size)
    assert np.array_equal(fit.inv_metric, other.inv_metric)
    assert fit.info.gradient_evaluations == other.info.gradient_evaluations


def assert_begins(whole, part, name="z"):
    """Each chain of the partial fit is the start of one of the whole fit's."""
    draws = part.variable(name)
    assert part.info.partial and 0 < draws.size < whole.variable(name).size
    assert (draws[:, np.newaxis] == whole.variable(name)[:, : draws.shape[1]]).all(axis=2).any(axis=1).all()


def at_iteration(monkeypatch, iteration, action, which=all):
    """Calls `action(run)` whenever all the chains of an engine have come that far, with slices of a few steps."""
    serve = Sampler._serve

    def served(run, chain, *, empty):
        serve(run, chain, empty=empty)
        if not empty and which(run.tally(each).iteration >= iteration for each in range(len(run.counts))):
            action(run)

    monkeypatch.setattr("stannite.runs.scheduler.next_length", lambda *_: 11)
    monkeypatch.setattr(Sampler, "_serve", served)


def run_out_of_time_at(monkeypatch, iteration):
    reached = []
    at_iteration(monkeypatch, iteration, reached.append, any if iteration <= SHORT["iter_warmup"] else all)
    monkeypatch.setattr(stopping.Stop, "seconds_left", property(lambda _: 0 if reached else 1e6))

"""Runs the sampler on Stan programs, below the level of a fit."""

from collections import namedtuple
from functools import cache
from types import SimpleNamespace

import numpy as np

import stannite as st
from stannite import inference
from stannite.inference.initialization import initial_points
from stannite.inference.nuts.sampler import Outbox, Sampler
from stannite.inference.nuts.state import Count, Statistic
from stannite.inference.warmup.inverse_metric import as_arrays
from stannite.runs.scheduler import Scheduler

Statistics = namedtuple("Statistics", [each.name.lower() for each in Statistic])

# Independent normals, of any number and with any scales.
NORMALS = """
data { int n; vector[n] location; vector[n] spread; }
parameters { vector[n] x; }
model { x ~ normal(location, spread); }
"""


@cache
def model(code):
    return st.Model(code=code)


def density(code, data=None, device="cpu", chains=4):
    return model(code).bind(data, device=device)._bound


def sample(target, settings):
    """The unconstrained draws, with all that the chains know of themselves."""
    chains = range(settings.chains)
    table = np.empty((settings.chains, settings.kept, len(Statistic) + target.dim))

    def deliver(chain, first, rows):
        table[chain, first : first + len(rows)] = rows

    points, outbox = initial_points(target, settings), Outbox(settings.chains, target.dim, deliver, 10**6)
    sampler = Sampler(target, settings, chains, outbox)
    for chain in chains:
        sampler.start(chain, points[chain])
    Scheduler(sampler, outbox, settings.parallel_chains or 2).advance(lambda: False)
    for error in sampler.failures.values():
        raise error
    early, late = np.split(table, [settings.kept_warmup], axis=1)
    return SimpleNamespace(
        draws=late[..., len(Statistic) :],
        statistics=Statistics(*np.moveaxis(late[..., : len(Statistic)], -1, 0)),
        warmup_statistics=Statistics(*np.moveaxis(early[..., : len(Statistic)], -1, 0)),
        warmup_draws=early[..., len(Statistic) :],
        initial_points=points,
        step_sizes=np.array([sampler.step_size(chain) for chain in chains]),
        inverse_metrics=as_arrays([sampler.inverse_metric(chain) for chain in chains]),
        counts=sampler.counts,
        gradient_evaluations=sampler.counts[:, Count.GRADIENTS],
        warmup_gradient_evaluations=sampler.counts[:, Count.WARMUP_GRADIENTS],
    )


def run(code, data=None, device="cpu", **settings):
    settings = inference.Settings(**{"seed": 1, "progress": False, **settings})
    return sample(density(code, data, device, settings.chains), settings)


def normals(spread, location=0.0):
    spread = np.asarray(spread, float)
    return {"n": len(spread), "location": location + np.zeros(len(spread)), "spread": spread}

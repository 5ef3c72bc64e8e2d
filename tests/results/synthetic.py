"""Fits made from given arrays, with a sampler that behaved well unless told otherwise."""

from dataclasses import replace

import numpy as np

from stannite.results import Fit, Info

INFO = Info(
    device="opencl:0:1",
    device_name="Test card",
    precision="double",
    seed=7,
    gradient_evaluations=12345,
    divergences=0,
    seconds={"warmup": 0.25, "sampling": 0.5},
    iter_warmup=300,
    iter_sampling=500,
    thin=1,
    adapt_delta=0.8,
    max_treedepth=10,
)


def noise(*dims, seed=0, chains=4, draws=500):
    return np.random.default_rng(seed).normal(size=(chains, draws, *dims))


def autoregressive(correlation, seed=0, chains=4, draws=500):
    """Stationary, with unit variance."""
    values = noise(seed=seed, chains=chains, draws=draws)
    for draw in range(1, draws):
        values[:, draw] = correlation * values[:, draw - 1] + np.sqrt(1 - correlation**2) * values[:, draw]
    return values


def make_fit(variables, statistics=None, **info):
    chains, draws = shape = next(iter(variables.values())).shape[:2]
    healthy = {
        "lp": noise(seed=101, chains=chains, draws=draws),
        "accept_stat": np.full(shape, 0.9),
        "step_size": np.full(shape, 0.5),
        "tree_depth": np.full(shape, 3),
        "steps": np.full(shape, 7),
        "divergent": np.zeros(shape, dtype=bool),
        "energy": noise(seed=102, chains=chains, draws=draws),
    }
    return Fit(
        variables=variables,
        statistics=healthy | (statistics or {}),
        info=replace(INFO, **info),
        stancode="// ünïcode\nmodel {}",
        outputs=[f"chain {chain + 1} says\0 ñ" for chain in range(chains)],
        step_size=np.linspace(0.1, 0.4, chains),
        inv_metric=np.arange(2.0 * chains).reshape(chains, 2),
    )

"""Runs the sampler on Stan programs, below the level of a fit."""

from functools import cache

import numpy as np

import stannite as st
from stannite import inference
from stannite.sampling.density import TargetDensity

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
    return TargetDensity(model(code).bind(data, device=device), [{}] * chains, 1)


def run(code, data=None, device="cpu", **settings):
    settings = inference.Settings(**{"seed": 1, "progress": False, **settings})
    return inference.sample(density(code, data, device, settings.chains), settings)


def normals(spread, location=0.0):
    spread = np.asarray(spread, float)
    return {"n": len(spread), "location": location + np.zeros(len(spread)), "spread": spread}

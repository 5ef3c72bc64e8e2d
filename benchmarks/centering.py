"""Gradients for each effective draw of multilevel models, non-centered and in the form that the data choose.

Each figure is the geometric mean over the seeds, which give both the data and the chains. Warm-up is counted,
and the divisor is the smallest bulk ESS of the reported parameters, with the first ten effects of each term.
"""

import argparse
import re
import statistics
import time
import warnings
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

import stannite as st

# Text that names a term's `z` keeps that term non-centered.
NON_CENTERED = st.stanvar(scode="void keep(real z_1, real z_2, real z_3) { }", block="functions")
TERMS = {
    "intercept": "(1 | g)",
    "crossed": "(1 | g) + (1 | h)",
    "nested": "(1 | g) + (1 | inner)",
    "slope": "(1 + x | g)",
    "far slope": "age + (1 + age | g)",
    "uncorrelated": "(1 + x || g)",
    "four": "u + v + (1 + x + u + v | g)",
}


class Case(NamedTuple):
    """`rows` is for each level. `other_sd` is that of a slope, or of a second factor."""

    family: str
    terms: str
    levels: int
    rows: int
    sd: float
    other_sd: float = 0.3


CASES = []


def simulate(case, rng):
    """`x` varies within the levels, and `w` only between them."""
    count = case.levels * case.rows
    g = np.repeat(np.arange(case.levels), case.rows)
    x, u, v = rng.normal(size=(3, count))
    table = {"g": g, "x": x, "u": u, "v": v, "w": rng.normal(size=case.levels)[g]}
    table |= {"h": rng.integers(20, size=count), "inner": 5 * g + np.arange(count) % 5}
    table["age"] = 4 + u

    def effects(name, sd):
        return rng.normal(0, sd, table[name].max() + 1)[table[name]]

    first = effects("g", case.sd)
    mean = 0.3 + 0.4 * x + 0.3 * table["w"] + first
    if case.terms in ("crossed", "nested"):
        mean += effects("h" if case.terms == "crossed" else "inner", case.other_sd)
    for name in {"slope": "x", "uncorrelated": "x", "four": "xuv", "far slope": ["age"]}.get(case.terms, ()):
        mean += table[name] * (effects("g", case.other_sd) + case.other_sd * first)
    draw = {
        "gaussian": lambda: rng.normal(mean),
        "student": lambda: mean + rng.standard_t(3, count),
        "gamma": lambda: rng.gamma(2, np.exp(mean) / 2),
        "bernoulli": lambda: (rng.logistic(mean) > 0).astype(int),
        "cumulative": lambda: 1 + np.digitize(rng.logistic(mean), [-1, 0, 1.5]),
        "poisson": lambda: rng.poisson(np.exp(mean)),
        "negbinomial": lambda: rng.poisson(rng.gamma(1, np.exp(mean))),
    }
    return table | {"y": draw[case.family]()}


def smallest_ess(fit):
    draws = fit.draws()
    names = [name for name in draws if re.match(r"(b|sd|cor)_|sigma|shape|r_\w+\[\d,", name)]
    chains = draws[names].to_numpy().reshape(draws[".chain"].nunique(), -1, len(names))
    return float(array_stats.ess(chains, chain_axis=0, draw_axis=1).min())


def measure(case, seeds, chains, stanvars):
    """Gradients and microseconds of CPU time for each effective draw, and all the divergences."""
    family = st.family(case.family, link="log") if case.family == "gamma" else case.family
    gradients, times, divergences = [], [], 0
    for seed in range(1, seeds + 1):
        model = f"y ~ x + w + {TERMS[case.terms]}", simulate(case, np.random.default_rng(seed)), family
        started = time.process_time()
        fit = st.brm(*model, stanvars=stanvars, chains=chains, cores=1, seed=seed, device="cpu", progress=False)
        seconds, ess = time.process_time() - started, smallest_ess(fit)
        gradients.append(fit.info.gradient_evaluations / ess)
        times.append(1000 * seconds / ess)
        divergences += fit.info.divergences
    return statistics.geometric_mean(gradients), min(times), divergences


def compare(case, seeds, chains):
    plain, chosen = (measure(case, seeds, chains, stanvars) for stanvars in (NON_CENTERED, None))
    cells = [*case, *(f"{one:.0f}" for one in (plain[0], chosen[0], plain[2], chosen[2]))]
    print("|", " | ".join(map(str, cells)), f"| {plain[1]:.2f} {chosen[1]:.2f}", flush=True)

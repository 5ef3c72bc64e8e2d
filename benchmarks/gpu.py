"""stannite beside NumPyro on one GPU: the time of a gradient, and a whole fit from a cold start."""

import argparse
import json
import os
import statistics
import time
import timeit
from functools import partial

import data as workloads
import numpy as np
import timing

import stannite as st

CHAINS = 4
GROUPS = """
data { int N; int K; array[N] int hit; array[N] int depot; }
parameters { vector[K] u; }
model { target += bernoulli_logit_lpmf(hit | u[depot]); }
"""


def gradients(device):
    import numpyro_peer

    print(f"| µs for a gradient of {CHAINS} chains | stannite, in the sampler | NumPyro, alone | ratio |")
    for name in workloads.NAMES:
        data, _ = workloads.make(name)
        ours, fit = timing.leapfrog_seconds(st.Model(file=workloads.program(name)), data, device, CHAINS)
        theirs = numpyro_peer.gradient_seconds(name, data, CHAINS)
        variants = ", ".join(f"{variant} {seconds * 1e6:.0f}" for variant, seconds in theirs.items())
        print(f"| {name} | {ours * 1e6:.0f} | {variants} | {min(theirs.values()) / ours:.1f} |", flush=True)
    print(f"stannite on {fit.info.device_name}; NumPyro on {numpyro_peer.device_name()}")


def group_sizes(device, rows=120_000):
    """A few large groups should be as quick as many small ones."""
    model = st.Model(code=GROUPS)
    for groups in (4, 3000):
        data = {
            "N": rows,
            "K": groups,
            "hit": np.arange(rows) % 5 == 0,
            "depot": 1 + np.arange(rows) % groups,
        }
        target, theta = model.bind(data, device=device), np.zeros(groups)
        seconds = statistics.median(
            timeit.repeat(partial(target.log_density_gradient, theta), number=1, repeat=500)
        )
        print(f"{rows} rows in {groups} groups: {seconds * 1e6:.0f} µs for a call of log_density_gradient")


def one_fit(tool, device, seed):
    """Timed from before the tool's import to its draws, so compilation counts."""
    data, table = workloads.make("logistic")
    start = time.perf_counter()
    if tool == "numpyro":
        import numpyro_peer

        draws, setup = list(numpyro_peer.fit("logistic", data, seed).values()), None
    else:
        formula, family = workloads.FORMULAS["logistic"]
        fit = st.brm(formula, table, family=family, device=device, seed=seed, progress=False)
        draws = [fit.variable(name) for name in fit.summary().index if name.startswith("b_")]
        setup = fit.info.seconds["compilation"]
    print(
        json.dumps(
            {"seconds": time.perf_counter() - start, "setup": setup, "ess": timing.smallest_ess(draws)}
        )
    )


def fits(device, seeds):
    print("| whole fit of logistic, cold | seconds | of which set-up | smallest bulk ESS | ESS a second |")
    for seed in range(1, seeds + 1):
        rates = {}
        for tool in ("stannite", "numpyro"):
            _, run = timing.cold(__file__, "--one-fit", tool, "--device", device, "--seeds", seed)
            rates[tool] = run["ess"] / run["seconds"]
            setup = "" if run["setup"] is None else f"{run['setup']:.1f}"
            print(
                f"| {tool}, seed {seed} | {run['seconds']:.1f} | {setup} | {run['ess']:.0f} | {rates[tool]:.0f} |"
            )
        print(f"ratio {rates['stannite'] / rates['numpyro']:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--seeds", type=int, default=2, help="how many whole fits of each tool")
    parser.add_argument("--skip", action="append", default=[], choices=["fits", "gradients"])
    parser.add_argument("--one-fit", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # both tools share the device
    if options.one_fit:
        one_fit(options.one_fit, options.device, options.seeds)
    else:
        if "fits" not in options.skip:
            fits(options.device, options.seeds)
        if "gradients" not in options.skip:
            group_sizes(options.device)
            gradients(options.device)

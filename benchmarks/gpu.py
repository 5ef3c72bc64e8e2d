"""stannite beside NumPyro on one GPU: a gradient and a leapfrog step of four chains, and group sizes."""

import argparse
import os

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


def gradients(names, device):
    import numpyro_peer

    print(
        f"| µs for {CHAINS} chains | stannite's leapfrog step | its gradient | NumPyro's gradient | ratio |"
    )
    for name in names:
        model, data = st.Model(file=workloads.program(name)), workloads.make(name)[0]
        step, fit = timing.leapfrog_seconds(model, data, device, CHAINS, depth=5, seconds=0.4)
        ours = timing.gradient_seconds(
            model.bind(data, device=device, precision="double"), CHAINS, repeats=max(5, int(0.03 / step))
        )
        theirs = numpyro_peer.gradient_seconds(name, data, CHAINS, steps=20 if name in ("gp", "irt") else 100)
        variants = ", ".join(f"{variant} {seconds * 1e6:.0f}" for variant, seconds in theirs.items())
        print(
            f"| {name} | {step * 1e6:.0f} | {ours * 1e6:.0f} | {variants} | {min(theirs.values()) / ours:.1f} |",
            flush=True,
        )
    print(f"stannite on {fit.info.device_name}; NumPyro on {numpyro_peer.device_name()}")


def group_sizes(device, rows=120_000):
    """A few large groups should be as quick as many small ones."""
    for groups in (4, 3000):
        data = {
            "N": rows,
            "K": groups,
            "hit": np.arange(rows) % 5 == 0,
            "depot": 1 + np.arange(rows) % groups,
        }
        seconds = timing.gradient_seconds(st.Model(code=GROUPS).bind(data, device=device), CHAINS)
        print(f"{rows} rows in {groups} groups: {seconds * 1e6:.0f} µs for a gradient", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=workloads.NAMES)
    parser.add_argument("--device", default="gpu")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # both tools share the device
    group_sizes(options.device)
    gradients(options.names, options.device)

"""Large Stan programs from many fields on a GPU, beside hand-written JAX: a gradient and a step of four chains.

Each side of each program is compiled in a process of its own, several at once. They are timed one at a time.
"""

import argparse
import multiprocessing
import os
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import timing
from field import make_data

import stannite as st

FOLDER = Path(__file__).with_name("field")
NAMES = sorted(path.stem for path in FOLDER.glob("*.stan"))
CHAINS = 4


def ours(name, data, options, turn):
    start = time.perf_counter()
    model = st.Model(file=FOLDER / f"{name}.stan")
    target = model.bind(data, device=options.device, precision="double")
    theta = np.random.default_rng(1).uniform(-0.3, 0.3, target.dim)
    gradient = target.log_density_gradient(theta)[1]
    row = {"first": time.perf_counter() - start, "host": len(target.host_statements)}
    exact = model.bind(data, device="cpu").log_density_gradient(theta)[1]
    row |= {"error": np.abs(gradient - exact).max() / np.abs(exact).max(), "auto": model.bind(data).device}
    timing.leapfrog_seconds(model, data, options.device, CHAINS, depth=1, seconds=0)  # builds the sampler
    with turn():
        row["gradient"] = timing.gradient_seconds(target, CHAINS, repeats=2 if row["host"] else 30)
        row["step"] = timing.leapfrog_seconds(model, data, options.device, CHAINS, depth=5, seconds=0.5)[0]
        row["cpu"] = timing.leapfrog_seconds(model, data, "cpu", CHAINS, 4, seconds=0.15, all_cores=True)[0]
        row["profile"] = target.explain(profile=True) if options.profile else ""
    return row


def peer(name, data, _options, turn):
    from field import jax_peer

    timed = jax_peer.compiled(name, data, CHAINS)
    with turn():
        return {"jax": timed()}


def work(side, name, options, compiled, timing_now, results):
    waited = []

    def turn():
        waited.append(compiled.wait())
        return timing_now

    with warnings.catch_warnings(action="ignore", category=st.StanniteWarning):
        try:
            results.put((name, side(name, make_data.make(name, options.scale), options, turn)))
        except Exception as error:
            if not waited:
                turn()
            results.put((name, {"fault": repr(error)}))


def results_of(jobs, options):
    """Each job is a function and a program's name. Yields each name and result as it comes."""
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(len(jobs)), context.Lock(), context.Queue()
    for job in jobs:
        context.Process(target=work, args=(*job, options, *shared)).start()
    for _ in jobs:
        yield shared[-1].get()


def measure(names, options):
    jobs = [(side, name) for name in names for side in (ours, peer) if side is ours or name != "kalman"]
    rows = {name: {} for name in names}
    for name, row in results_of(jobs, options):
        rows[name] |= row
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--together", type=int, default=6, help="programs that are compiled at once")
    parser.add_argument("--profile", action="store_true", help="also show the time of each kernel")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # both tools share the device
    print(
        "| program | gradient, µs | JAX's | ratio | step | on the CPU | auto | first, s | host lines | error |"
    )
    ratios = []
    for start in range(0, len(options.names), options.together):
        for name, row in measure(options.names[start : start + options.together], options).items():
            if "fault" in row:
                print(f"| {name} | {row['fault']} |")
            if "profile" not in row:
                continue
            ratio = row.get("jax", np.nan) / row["gradient"]
            ratios += [ratio] * ("jax" in row)
            gradient, jax, step, cpu = (
                f"{row.get(key, np.nan) * 1e6:,.0f}" for key in ("gradient", "jax", "step", "cpu")
            )
            print(
                f"| `{name}` | {gradient} | {jax} | {ratio:.1f} | {step} | {cpu} | {row['auto']} | {row['first']:.1f} "
                f"| {row['host']} | {row['error']:.0e} |",
                *row["profile"].split("\n\nKernels")[1:],
                flush=True,
            )
    print(f"Geometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")

"""How stannite is timed, and how a cold start is arranged."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import cache

import numpy as np

import stannite as st


@cache
def _trivial_fit(device):
    model = st.Model(code="parameters { real x; } model { x ~ std_normal(); }")
    model.sample(device=device, seed=1, progress=False).summary()


def leapfrog_seconds(model, data, device, chains, depth=6, seconds=1.0, all_cores=False):
    """One leapfrog step of all chains, sampler included, and the fit that it was measured on.

    A tiny step makes every tree reach `depth`, so all chains take the same number of steps.
    """
    threads = {} if all_cores else {"parallel_chains": 1, "threads_per_chain": 1}

    def run(draws):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", st.StanniteWarning)
            fit = model.sample(
                data, chains=chains, **threads, device=device, precision="double", seed=1, inits=0.1,
                iter_warmup=0, iter_sampling=draws, adapt_engaged=False, step_size=1e-7, max_treedepth=depth,
                progress=False,
            )  # fmt: skip
        elapsed = fit.info.seconds["warmup"] + fit.info.seconds["sampling"]
        return elapsed, fit.info.gradient_evaluations / chains, fit

    # A short run is mostly overhead, so each run sizes the next, until one is long enough.
    _trivial_fit("cpu")  # a process's first fit imports libraries beside its sampler
    elapsed, steps, fit = run(draws := 1)
    while elapsed < seconds:
        draws = max(2 * draws, int(1.5 * draws * seconds / elapsed))
        elapsed, steps, fit = run(draws)
    return elapsed / steps, fit


def gradient_seconds(target, chains, repeats=200):
    """One gradient of all chains on a GPU, enqueued as the sampler does it, but with no sampler."""
    machine = target._bound.gradient.machine(chains, 1)
    machine.write_all("position", np.random.default_rng(0).uniform(-0.1, 0.1, (chains, target.dim)))

    def run():
        machine.advance((), repeats)
        machine.read_all("log_density")

    return min(timeit.repeat(run, number=1, repeat=4)) / repeats


def smallest_ess(draws):
    from arviz_stats.base import array_stats

    return min(float(np.min(array_stats.ess(np.asarray(each), chain_axis=0, draw_axis=1))) for each in draws)


def _run(script, arguments, folder):
    caches = dict.fromkeys(("STANNITE_CACHE_DIR", "CUDA_CACHE_PATH", "POCL_CACHE_DIR"), str(folder))
    command = [sys.executable, script, *map(str, arguments)]
    environment = os.environ | caches | {"PYOPENCL_NO_CACHE": "1"}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@cache
def _caches_without_models(device):
    """With what no model changes: the sampler's code, and the device's speeds."""
    folder = tempfile.TemporaryDirectory()
    _run(__file__, [device], folder.name)
    return folder


def cold(script, *arguments, device="cpu"):
    """Runs a script in a new process, with its model in no cache, and gives its last line of output as JSON.

    If that has the time at which the work `ended`, `seconds` counts from the start of the process.
    """
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_caches_without_models(device).name, folder, dirs_exist_ok=True)
        start = time.time()
        report = json.loads(_run(script, arguments, folder).splitlines()[-1])
    return report | {"seconds": report.get("ended", time.time()) - start - report.get("not_counted", 0)}


def measure_workload(name, scale, device, chains):
    """The peak of memory is the process's, so smaller workloads must come first."""
    import resource

    import data as workloads

    model, data = st.Model(file=workloads.program(name)), workloads.make(name, scale)[0]
    step, fit = leapfrog_seconds(model, data, device, chains, depth=6, seconds=0.3)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"rows": data["N"], "step": step, "setup": fit.info.seconds["compilation"], "memory": memory}


if __name__ == "__main__":
    _trivial_fit(sys.argv[1])

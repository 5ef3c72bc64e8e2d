"""Whole fits on one GPU, in effective draws a second from the start of a process, with the model in no cache.

Each runs 4 chains in double precision. NumPyro's are vectorized. Where it would take many minutes it is estimated, as
its measured gradient and nothing else, times the steps that stannite takes, and with stannite's effective draws:
under a diagonal metric for its defaults, and under our default metric for its best settings.
"""

import argparse
import json
import os
import time
import warnings
from functools import cache

import data as workloads
import numpy as np
import timing

import stannite as st

# For each workload: the iterations of warm-up, which are also the draws, and how NumPyro is measured.
PLANS = {
    "logistic": (1000, ("defaults", "best")),
    "negbin": (1000, ("defaults, estimated", "best, estimated")),
    "irt": (1000, ("defaults, estimated", "best")),
    "gp": (200, ("best",)),
    "matmul": (200, ("defaults",)),
}
_MOST_OF_A_VARIABLE = 300  # elements that are diagnosed


def one_fit(name, run, options):
    start = time.time()
    data, iterations = workloads.make(name, options.scale)[0], options.iterations or PLANS[name][0]
    report = {"not_counted": time.time() - start}
    if run in ("defaults", "best", "gradient"):
        import numpyro_peer

        if run == "gradient":
            return numpyro_peer.gradient_seconds(name, data, 4, steps=20, variants=slice(1))
        draws = numpyro_peer.fit(name, data, options.seed, iterations, best=run == "best").values()
        report["ended"] = time.time()
    else:
        model = st.Model(file=workloads.program(name))
        fit = model.sample(
            data, device=options.device, precision="double", seed=options.seed, progress=False,
            metric="diag_e" if run == "diagonal" else None, iter_warmup=iterations, iter_sampling=iterations,
        )  # fmt: skip
        report |= {"ended": time.time(), "phases": fit.info.seconds}
        report |= {"steps": fit.info.gradient_evaluations // 4, "divergences": fit.info.divergences}
        draws = [fit.variable(each.name) for each in model._program.parameters]
    tables = [np.reshape(each, (*np.shape(each)[:2], -1)) for each in draws]
    thinned = (each[..., :: -(-each.shape[-1] // _MOST_OF_A_VARIABLE)] for each in tables)
    return report | {"ess": timing.smallest_ess(thinned)}


def compare(name, options):
    flags = [f"--{flag}={getattr(options, flag)}" for flag in ("device", "seed", "scale", "iterations")]

    @cache
    def cold(run):
        return timing.cold(__file__, name, "--one-fit", run, *flags, device=options.device)

    def show(label, report):
        phases = ", ".join(
            f"{phase} {each:.1f}" for phase, each in report.get("phases", {}).items() if each > 0.05
        )
        rate = report["ess"] / report["seconds"]
        print(
            f"| {name} | {label} | {report['seconds']:.1f} | {phases} | {report.get('steps', '')} "
            f"| {report.get('divergences', '')} | {report['ess']:.0f} | {rate:.1f} "
            f"| {ours['ess'] / ours['seconds'] / rate:.1f} |",
            flush=True,
        )

    show("stannite", ours := cold("stannite"))
    for run in () if options.alone else PLANS[name][1]:
        if run.endswith("estimated"):
            like = cold("diagonal" if run.startswith("defaults") else "stannite")
            report = {
                "seconds": cold("gradient")[name] * like["steps"],
                "steps": like["steps"],
                "ess": like["ess"],
            }
        else:
            report = cold(run)
        show(f"NumPyro, {run}", report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=workloads.NAMES)
    parser.add_argument("--alone", action="store_true", help="without NumPyro")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows and the groups")
    parser.add_argument("--iterations", type=int, default=0, help="of warm-up, and as many draws")
    parser.add_argument("--one-fit", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    warnings.simplefilter("ignore", st.StanniteWarning)
    if options.one_fit:
        print(json.dumps(one_fit(*options.names, options.one_fit, options)))
        raise SystemExit
    print(
        "| workload | run | seconds | of which | steps | divergences | smallest bulk ESS | a second | ours to it |"
    )
    for name in options.names:
        compare(name, options)

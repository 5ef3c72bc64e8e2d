"""Whole fits of the large regressions in `large/cases.py`, with default settings, each in a new process.

Seconds run from the call to its return, with the model in no cache. The ESS is the smallest bulk ESS over all
variables but group effects and latent values, and over 200 of those. lme4 and GPBoost give only a point estimate.
"""

import argparse
import json
import os
import statistics
import subprocess
import threading
import time
import warnings

import numpy as np
import timing
from large import cases, point_estimates

import stannite as st

CASES = {case.__name__: case for case in cases.CASES}
APPLIES = {
    "stannite": tuple(CASES),
    "numpyro": ("lecturers", "films", "schools", "survey", "firms"),
    "lme4": point_estimates.LME4_CASES,
    "gpboost": point_estimates.GPBOOST_CASES,
}
_LATENT_VALUES = 200
_GRACE = 30  # seconds for a fit to return what it has at its limit
_COLUMNS = {
    "seconds": "{:.1f}", "ess": "{:,.0f}", "ess_a_second": "{:.1f}", "gradients_each": "{:,.0f}",
    "rhat": "{:.3f}", "divergent": "{}", "summary_seconds": "{:.1f}", "device": "{}", "note": "{}",
}  # fmt: skip


def _quality(scalars, seconds, gradients, draws):
    """`scalars` has draws as `(chains, draws)`, by names that have brackets if they are latent."""
    from arviz_stats.base import array_stats

    latent = [name for name in scalars if "[" in name]
    names = [name for name in scalars if "[" not in name] + latent[:: len(latent) // _LATENT_VALUES + 1]
    names = [name for name in names if np.ptp(scalars[name]) > 0]
    values = np.array([scalars[name] for name in names])
    ess = array_stats.ess(values, chain_axis=1, draw_axis=2)
    return {
        "seconds": seconds,
        "ess": ess.min(),
        "ess_a_second": ess.min() / seconds,
        "gradients_each": gradients / ess.min(),
        "rhat": array_stats.rhat(values, chain_axis=1, draw_axis=2).max(),
        "note": names[ess.argmin()] + f", stopped at {values[0].size:,} draws" * (values[0].size < 4 * draws),
    }


def _stannite(arguments, options):
    start = time.perf_counter()
    fit = st.brm(
        **arguments, iter=2 * options.draws, device=options.device, seed=options.seed, time_limit=options.limit,
        progress=False,
    )  # fmt: skip
    seconds = time.perf_counter() - start
    fit.summary()
    summary_seconds, draws = time.perf_counter() - start - seconds, fit.draws()
    names = [name for name in draws if not name.startswith((".", "lp", "z", "L_"))]
    values = draws[names].to_numpy().T.reshape(len(names), draws[".chain"].nunique(), -1)
    quality = _quality(
        dict(zip(names, values, strict=True)), seconds, fit.info.gradient_evaluations, options.draws
    )
    return quality | {
        "divergent": int(np.sum(fit.sampler_diagnostics()["divergent"])),
        "summary_seconds": summary_seconds,
        "device": fit.info.device,
    }


def _numpyro(name, rows, options):
    if options.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    from large import numpyro_models

    start = time.perf_counter()
    draws, divergent, gradients = numpyro_models.fit(name, rows, options.seed, options.draws)
    seconds = time.perf_counter() - start
    scalars = {
        f"{variable}[{at}]" if variable.startswith("r_") else f"{variable}.{at}": values
        for variable, each in draws.items()
        for at, values in enumerate(np.moveaxis(each.reshape(*each.shape[:2], -1), 2, 0))
    }
    device = numpyro_models.jax.devices()[0].device_kind
    return _quality(scalars, seconds, gradients, options.draws) | {"divergent": divergent, "device": device}


def _one_fit(side, name, options):
    def give_up():
        print(json.dumps({"result": {"note": f"not done in {options.limit:g} s"}}), flush=True)
        os._exit(0)

    warnings.simplefilter("ignore")
    arguments = CASES[name](np.random.default_rng(123))
    timer = threading.Timer(options.limit + _GRACE * (side in ("stannite", "lme4")), give_up)
    timer.daemon = True
    timer.start()
    if side == "stannite":
        result = _stannite(arguments, options)
    elif side == "numpyro":
        result = _numpyro(name, arguments["data"], options)
    else:
        seconds, sds = getattr(point_estimates, side)(arguments, options.limit)
        result = {
            "seconds": seconds,
            "device": "cpu",
            "note": "sds " + " ".join(f"{sd:.3g}" for sd in sds[:5]),
        }
    print(json.dumps({"result": result}))


def _table(options):
    print(
        "| Case | | Seconds | Smallest ESS | ESS a second | Gradients for each | R-hat | Divergent | Summary, s "
        "| Device | |"
    )
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: | --- | --- |")
    ours = []
    common = [
        "--device",
        options.device,
        "--seed",
        options.seed,
        "--limit",
        options.limit,
        "--draws",
        options.draws,
    ]
    for name in options.names or CASES:
        for side in (side for side in options.sides if name in APPLIES[side]):
            try:
                device = options.device if side == "stannite" else "cpu"
                result = timing.cold(__file__, name, "--child", side, *common, device=device)["result"]
            except subprocess.CalledProcessError:
                result = {"note": "failed"}
            cells = (form.format(result[key]) if key in result else "" for key, form in _COLUMNS.items())
            print(f"| `{name}` | {side} | {' | '.join(cells)} |", flush=True)
            ours += [result] * (side == "stannite" and "ess" in result)
    if ours:
        rate = statistics.geometric_mean(each["ess_a_second"] for each in ours)
        gradients = statistics.median(each["gradients_each"] for each in ours)
        print(f"\nOver {len(ours)} fits of stannite: ESS a second {rate:.0f} (geometric mean), ", end="")
        print(f"gradients for each effective draw {gradients:.0f} (median).")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--sides", nargs="+", choices=list(APPLIES), default=["stannite"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=float, default=300, help="seconds for one fit")
    parser.add_argument("--draws", type=int, default=1000, help="for each chain, after as long a warm-up")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    if options.child:
        _one_fit(options.child, *options.names, options)
    else:
        _table(options)

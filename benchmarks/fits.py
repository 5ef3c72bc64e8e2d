"""Whole fits of the large workloads on one device, as formulas and as Stan programs."""

import argparse
import time
import warnings

import data as workloads
import numpy as np

import stannite as st


def by_formula(name, scale, *, hour_as_factor=False, **options):
    formula, family = workloads.FORMULAS[name]
    table = workloads.make(name, scale)[1]
    if hour_as_factor:
        table["hour"] = np.char.mod("%02d", np.rint(table["hour"] * 7 + 11.5))
    iterations = options.pop("iterations")
    return st.brm(formula, table, family=family, warmup=iterations, iter=2 * iterations, **options)


def by_program(name, scale, iterations, **options):
    model, data = st.Model(file=workloads.program(name)), workloads.make(name, scale)[0]
    return model.sample(data, iter_warmup=iterations, iter_sampling=iterations, **options)


FITS = {
    **{f"{name}.stan": (by_program, name, {}) for name in workloads.NAMES},
    **{f"{name}-formula": (by_formula, name, {}) for name in workloads.FORMULAS},
    "negbin-formula-24-hours": (by_formula, "negbin", {"hour_as_factor": True}),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FITS), help=", ".join(FITS))
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows and the groups")
    parser.add_argument("--iterations", type=int, default=1000, help="of warm-up, and as many draws")
    options = parser.parse_args()
    warnings.simplefilter("ignore", st.StanniteWarning)
    print(
        "| fit | seconds | set-up | sampler | gradients | divergences | smallest bulk ESS | largest R-hat |"
    )
    for label in options.names:
        run, name, extra = FITS[label]
        start = time.perf_counter()
        fit = run(
            name,
            options.scale,
            iterations=options.iterations,
            device=options.device,
            seed=1,
            progress=False,
            **extra,
        )
        elapsed, info = time.perf_counter() - start, fit.info
        # Group effects are too many to diagnose here, and mix better than the parameters that govern them.
        names = [
            each
            for each in fit.draws().columns
            if not each.startswith((".", "r_", "z_", "ability", "cor_", "lp"))
        ]
        summary = fit.summary(names)
        print(
            f"| {label} | {elapsed:.1f} | {info.seconds['compilation']:.1f} "
            f"| {info.seconds['warmup'] + info.seconds['sampling']:.1f} | {info.gradient_evaluations} "
            f"| {info.divergences} | {summary['ess_bulk'].min():.0f} | {summary['rhat'].max():.2f} |",
            flush=True,
        )
    print(f"on {info.device_name}")

"""stannite beside CmdStan on the CPU: a gradient on one core, and a small fit from a cold start.

CmdStan's toolchain must be on the path, and should have built one model already, so that its precompiled header
and libraries do not count.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import data as workloads
import numpy as np
import timing

import stannite as st

EPILEPSY = Path(__file__).parents[1] / "examples" / "epilepsy.csv"
FORMULA = "count ~ zAge + zBase * Trt + (1 | patient)"


def build(cmdstan, program, *flags):
    executable = program.with_suffix("")
    subprocess.run(["make", "-C", cmdstan, *flags, executable], check=True, capture_output=True)
    return executable


def write_json(path, data):
    path.write_text(json.dumps({name: np.asarray(value).tolist() for name, value in data.items()}))
    return path


def cmdstan_gradient_seconds(executable, data_file, draws=6, depth=5):
    output = executable.with_suffix(".csv")
    sampler = (
        f"sample num_warmup=0 num_samples={draws} adapt engaged=0 algorithm=hmc engine=nuts max_depth={depth}"
    )
    arguments = [
        *sampler.split(),
        "stepsize=1e-7",
        "init=0.1",
        "data",
        f"file={data_file}",
        "output",
        f"file={output}",
    ]
    printed = subprocess.run([executable, *arguments], check=True, capture_output=True, text=True).stdout
    rows = [line.split(",", 5) for line in output.read_text().splitlines() if line[0] in "-0123456789"]
    return float(re.search(r"([\d.]+) seconds \(Sampling", printed)[1]) / sum(int(row[4]) + 1 for row in rows)


def gradients(cmdstan, folder):
    print("| one core | stannite, ms | set-up, s | CmdStan, ms | build, s | ratio |")
    for name in workloads.NAMES:
        data, program = workloads.make(name)[0], Path(shutil.copy(workloads.program(name), folder))
        start = time.perf_counter()
        executable = build(cmdstan, program, "STANCFLAGS=--O1")
        built = time.perf_counter() - start
        theirs = cmdstan_gradient_seconds(executable, write_json(folder / "data.json", data))
        _, ours = timing.cold(timing.__file__, name, 1.0, "cpu", 1)
        print(
            f"| {name} | {ours['step'] * 1e3:.2f} | {ours['setup']:.1f} | {theirs * 1e3:.1f} | {built:.0f} "
            f"| {theirs / ours['step']:.1f} |",
            flush=True,
        )


def first_fit(cmdstan, folder, program, data_file):
    """Both sides run four chains of 1000 + 1000 at once, and print a summary."""
    copy = folder / "epilepsy.stan"
    copy.write_text(program.read_text() if program else st.make_stancode(FORMULA, EPILEPSY, family="poisson"))
    data_file = data_file or write_json(
        folder / "data.json", st.make_standata(FORMULA, EPILEPSY, family="poisson")
    )
    start = time.perf_counter()
    executable = build(cmdstan, copy)
    built = time.perf_counter() - start
    outputs = [folder / f"chain{chain}.csv" for chain in range(1, 5)]
    chains = [
        subprocess.Popen(
            [
                executable,
                "sample",
                f"id={chain}",
                "random",
                "seed=1",
                "data",
                f"file={data_file}",
                "output",
                f"file={output}",
            ],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for chain, output in enumerate(outputs, start=1)
    ]
    if any(chain.wait() for chain in chains):
        sys.exit("a CmdStan chain failed")
    subprocess.run([cmdstan / "bin" / "stansummary", *outputs], check=True, capture_output=True)
    theirs = time.perf_counter() - start
    their_ess = st.read_cmdstan_csv(outputs).summary()["ess_bulk"].drop("lp__").min()
    ours, run = sorted((timing.cold(__file__, "--one-fit") for _ in range(3)), key=lambda each: each[0])[1]
    print("| epilepsy, cold | seconds | of which set-up | smallest bulk ESS |")
    print(f"| stannite, median of 3 | {ours:.2f} | {run['setup']:.2f} | {run['ess']:.0f} |")
    print(f"| CmdStan | {theirs:.1f} | {built:.1f} | {their_ess:.0f} |\nratio {theirs / ours:.1f}")


def one_fit():
    fit = st.brm(FORMULA, EPILEPSY, family="poisson", device="cpu", seed=1, progress=False)
    print(fit)
    ess = fit.summary(["b_Intercept", "b_zAge", "b_zBase", "b_Trt", "b_zBase:Trt", "sd_patient__Intercept"])[
        "ess_bulk"
    ]
    print(json.dumps({"setup": fit.info.seconds["compilation"], "ess": ess.min()}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cmdstan", type=Path, help="CmdStan's folder")
    parser.add_argument("--program", type=Path, help="brms's epilepsy program for CmdStan; ours by default")
    parser.add_argument("--data", type=Path, help="that program's data")
    parser.add_argument("--one-fit", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one_fit:
        one_fit()
    elif not options.cmdstan:
        parser.error("--cmdstan is needed")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            gradients(options.cmdstan, Path(scratch))
            first_fit(options.cmdstan, Path(scratch), options.program, options.data)

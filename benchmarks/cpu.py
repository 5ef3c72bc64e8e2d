"""stannite on the CPU: a gradient on one core beside its peers, many cores beside four, and a small first fit."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cmdstan_peer
import data as workloads
import numpy as np
import timing

import stannite as st

SEIZURES = Path(st.__file__).parent / "examples" / "seizures.csv"
FORMULA = "count ~ age + baseline * treatment + (1 | patient)"


def on_cores(count, *arguments):
    """Runs this script on that many cores, so that no library can take more."""
    cores = sorted(os.sched_getaffinity(0))[:count]
    command = [sys.executable, __file__, "--child", *arguments]
    done = subprocess.run(
        command,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    return float(done.stdout.split()[-1])


def stanli_seconds(name, data_file):
    import stanli

    model = stanli.Model(stan_file=str(workloads.program(name)), data=str(data_file))
    point = np.full(model.n_unconstrained, 0.1)
    return min(timeit.repeat(lambda: model.log_prob_grad(point), number=1, repeat=5))


def child(task, name, data_file=None):
    data = workloads.make(name)[0]
    if task == "numpyro":
        os.environ["JAX_PLATFORMS"] = "cpu"
        import numpyro_peer

        return min(numpyro_peer.gradient_seconds(name, data, 1, steps=1 if name == "gp" else 10).values())
    if task == "stanli":
        return stanli_seconds(name, data_file)
    chains = 4 if task == "four" else len(os.sched_getaffinity(0))
    model = st.Model(file=workloads.program(name))
    return timing.leapfrog_seconds(model, data, "cpu", chains, depth=4, seconds=0.5, all_cores=True)[0]


def gradients(names, cmdstan, folder):
    peers = [each for each in ("stanli", "numpyro") if find_spec(each)]
    print(f"| ms on one core, and its ratio | stannite | {' | '.join(['CmdStan'] * bool(cmdstan) + peers)} |")
    for name in names:
        data_file = cmdstan_peer.write_json(folder / "data.json", workloads.make(name)[0])
        sides = [partial(on_cores, 1, task, name, data_file) for task in ("each", *peers)]
        if cmdstan:
            program = Path(shutil.copy2(workloads.program(name), folder))
            executable, _ = cmdstan_peer.build(cmdstan, program, "STANCFLAGS=--O1")
            length = (1, 2) if name == "gp" else (3, 4)
            sides.insert(1, partial(cmdstan_peer.gradient_seconds, executable, data_file, *length))
        # A shared machine has slow spells, so the sides take turns, and each has its best of three.
        ours, *theirs = np.min([[side() for side in sides] for _ in range(3)], axis=0)
        listed = " | ".join(f"{each * 1e3:.1f} ({each / ours:.1f})" for each in theirs)
        print(f"| {name} | {ours * 1e3:.2f} | {listed} |", flush=True)


def cores(names):
    """A chain for each core needs no threads within a chain, and so shows what the machine itself gives."""
    count = len(os.sched_getaffinity(0))
    print(
        f"| ms for a step of 4 chains | 4 cores | {count} cores | ratio | that of {count} chains' throughput |"
    )
    for name in names:
        few, many = (on_cores(each, "four", name) for each in (4, count))
        apart = on_cores(count, "each", name) * 4 / count
        print(
            f"| {name} | {few * 1e3:.2f} | {many * 1e3:.2f} | {few / many:.1f} | {few / apart:.1f} |",
            flush=True,
        )


def first_fit(cmdstan, folder):
    """Both sides run four chains of 1000 + 1000 at once."""
    program = folder / "seizures.stan"
    program.write_text(st.make_stancode(FORMULA, SEIZURES, family="poisson"))
    data_file = cmdstan_peer.write_json(
        folder / "data.json", st.make_standata(FORMULA, SEIZURES, family="poisson")
    )
    executable, built = cmdstan_peer.build(cmdstan, program)
    sampled, _ = cmdstan_peer.sample(executable, data_file)
    first, whole = (
        sorted(timing.cold(__file__, "--one-fit", to)["seconds"] for _ in range(3))[1]
        for to in ("draw", "summary")
    )
    print(
        f"seizures, cold: first draw {first:.2f} s, 1/{built / first:.0f} of CmdStan's build of {built:.1f} s"
    )
    print(f"to the summary {whole:.2f} s, against {built + sampled:.1f} s to CmdStan's last draw")


def one_fit(to):
    warnings.simplefilter("ignore", st.StanniteWarning)
    length = {"warmup": 1, "iter": 2} if to == "draw" else {}
    fit = st.brm(FORMULA, SEIZURES, family="poisson", device="cpu", seed=1, progress=False, **length)
    print(fit if to == "summary" else "")
    print(json.dumps({"ended": time.time()}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=workloads.NAMES)
    parser.add_argument(
        "--cmdstan", type=Path, help="CmdStan's folder, in which a model has been built before"
    )
    parser.add_argument("--work", type=Path, help="a folder that keeps CmdStan's executables")
    parser.add_argument("--skip", action="append", default=[], choices=["gradients", "cores", "first-fit"])
    parser.add_argument("--one-fit", help=argparse.SUPPRESS)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one_fit or options.child:
        one_fit(options.one_fit) if options.one_fit else print(child(*options.child))
        raise SystemExit
    with tempfile.TemporaryDirectory() as scratch:
        if "gradients" not in options.skip:
            gradients(options.names, options.cmdstan, options.work or Path(scratch))
        if "cores" not in options.skip and len(os.sched_getaffinity(0)) > 4:
            cores([each for each in options.names if each in workloads.ROWS])
        if "first-fit" not in options.skip and options.cmdstan:
            first_fit(options.cmdstan, options.work or Path(scratch))

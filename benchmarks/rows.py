"""Draws the time of a gradient of `logistic` against its rows, for each device and peer."""

import argparse
import json
import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import cmdstan_peer
import cpu
import data as workloads
import timing

import stannite as st

SCALES = (0.001, 0.01, 0.1, 1, 10)
_MOST_FOR_JSON = 1  # the peers that read their data from such a file


def points(scale, options, folder):
    """Each side's label and seconds. A peer on the CPU is taken to have a core for each chain."""
    data, program = workloads.make("logistic", scale)[0], workloads.program("logistic")
    for device in dict.fromkeys([options.device, "cpu"]):
        model = st.Model(file=program)
        seconds, fit = timing.leapfrog_seconds(model, data, device, 4, depth=5, seconds=0.2, all_cores=True)
        yield f"stannite, {fit.info.device_name}", seconds
    if find_spec("numpyro"):
        import numpyro_peer

        seconds = numpyro_peer.gradient_seconds("logistic", data, 4, steps=100)["logistic"]
        yield f"NumPyro, {numpyro_peer.device_name()}", seconds
    if scale > _MOST_FOR_JSON:
        return
    data_file = cmdstan_peer.write_json(folder / "data.json", data)
    if options.cmdstan:
        executable, _ = cmdstan_peer.build(
            options.cmdstan, Path(shutil.copy2(program, folder)), "STANCFLAGS=--O1"
        )
        yield (
            "CmdStan, a core for each chain",
            cmdstan_peer.gradient_seconds(executable, data_file, round(2 / scale)),
        )
    if find_spec("stanli"):
        yield "stanli, a core for each chain", cpu.stanli_seconds("logistic", data_file)


def draw(lines, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.subplots()
    for label, line in lines.items():
        rows, seconds = zip(*line, strict=True)
        axes.loglog(
            rows, [each * 1e6 for each in seconds], "o-" if "stannite" in label else "s--", label=label
        )
    axes.set(
        xlabel="rows",
        ylabel="µs for four chains",
        title="A gradient of logistic; stannite's includes its sampler",
    )
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", type=Path)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--cmdstan", type=Path, help="CmdStan's folder")
    parser.add_argument("--work", type=Path, help="a folder that keeps CmdStan's executables")
    parser.add_argument("--scales", type=float, nargs="+", default=SCALES)
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for scale in options.scales:
            rows = workloads.make("logistic", scale)[0]["N"]
            for label, seconds in points(scale, options, options.work or Path(scratch)):
                found.setdefault(label, []).append((rows, seconds))
            print(
                json.dumps({label: line[-1] for label, line in found.items() if line[-1][0] == rows}),
                flush=True,
            )
    draw(found, options.plot)

"""How the time of a step and the memory of a fit grow with ten times the data, for the programs of `fields.py`.

On a GPU, four chains run. On the CPU, one chain runs on one core, and then four on all cores.
"""

import argparse
import tracemalloc

import fields
import timing
from field import make_data

import stannite as st


def megabytes(model, data, device, chains):
    """The host's peak in a fit of one draw, and what the gradient holds on a GPU. The caller's data do not count."""
    tracemalloc.start()
    timing.leapfrog_seconds(model, data, device, chains, depth=1, seconds=0)
    held = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if device != "cpu":
        gradient = model.bind(data, device=device, precision="double")._bound.gradient
        held += sum(gradient.data.arena_sizes) + 8 * chains * sum(gradient.sizes.lengths.values())
    return held / 1e6


def growth(name, data, options, turn):
    model, device = st.Model(file=fields.FOLDER / f"{name}.stan"), options.device
    sizes, chains = (make_data.make(name, options.scale / 10), data), 1 if device == "cpu" else fields.CHAINS
    for each in sizes:  # compiles
        timing.leapfrog_seconds(model, each, device, chains, depth=1, seconds=0)
    row = {"memory": [megabytes(model, each, device, chains) for each in sizes]}
    with turn():
        row["step"] = [
            timing.leapfrog_seconds(model, x, device, chains, 5, options.seconds)[0] for x in sizes
        ]
        if device == "cpu":
            together = timing.leapfrog_seconds(model, data, device, fields.CHAINS, 5, options.seconds, True)[
                0
            ]
            row["cores"] = f"{together * 1e6:,.0f} | {fields.CHAINS * row['step'][1] / together:.1f} |"
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=fields.NAMES)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--scale", type=float, default=1.0, help="of the larger data")
    parser.add_argument("--seconds", type=float, default=0.15, help="the least for each timing")
    options = parser.parse_args()
    cores = "all cores, µs | throughput over one core's |" * (options.device == "cpu")
    print("| program | step, µs | with ten times the data | ratio | MB | with ten times | ratio |", cores)
    for name, row in fields.results_of([(growth, name) for name in options.names], options):
        if "fault" in row:
            print(f"| `{name}` | {row['fault']} |")
            continue
        (short, long), (small, large) = row["step"], row["memory"]
        print(
            f"| `{name}` | {short * 1e6:,.0f} | {long * 1e6:,.0f} | {long / short:.1f} "
            f"| {small:,.1f} | {large:,.1f} | {large / small:.1f} |",
            row.get("cores", ""),
            flush=True,
        )

"""What ten times the rows and groups cost: a gradient, compilation, and the process's peak memory."""

import argparse

import data as workloads
import timing

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(
        "| workload, at 1 and 10 times its size | gradient, µs | ratio | compiling, s | memory, MB | ratio |"
    )
    for name in workloads.NAMES:
        chains = 1 if device == "cpu" else 4
        small, large = (timing.cold(timing.__file__, name, scale, device, chains)[1] for scale in (1, 10))
        print(
            f"| {name} | {small['step'] * 1e6:.0f}, {large['step'] * 1e6:.0f} | {large['step'] / small['step']:.1f} "
            f"| {small['compile']:.2f}, {large['compile']:.2f} "
            f"| {small['memory']:.0f}, {large['memory']:.0f} | {large['memory'] / small['memory']:.1f} |",
            flush=True,
        )

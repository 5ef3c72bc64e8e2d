"""What only a real GPU can show of its driver. Each check runs in a process of its own, with a time limit."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import data as workloads
import numpy as np

import stannite as st

LIMITS = {"unregistered": 14, "builds": 11, "large_state": 26, "single": 90}  # seconds


def chosen(options):
    from stannite.backends import devices

    device = devices.named(options.device)[0]
    print(f"{device.name} ({device.id})")
    return device


def unregistered(options):
    """With an empty vendors folder, and then with one that lacks only NVIDIA's file."""
    script = """if True:
        import subprocess, stannite as st
        found = st.devices()[1:]
        print("  devices:", [(each.id, each.name) for each in found])
        print("  a child's OCL_ICD_ variables:", subprocess.getoutput("env | grep ^OCL_ICD_").split())
        for each in [each for each in found if each.kind == "gpu"]:
            target = st.Model(code="parameters { real x; } model { x ~ normal(1, 2); }").bind(device=each.id)
            print("  gradient, which should be 0.25:", target.log_density_gradient([0.0])[1])
    """
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OCL_ICD_")}
    system = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    others = [each for each in system.glob("*.icd") if "nvidia" not in each.read_text()]
    for files in ([], others):
        with tempfile.TemporaryDirectory() as folder:
            for each in files:
                shutil.copy(each, folder)
            print("vendors folder:", [each.name for each in files])
            subprocess.run(
                [sys.executable, "-c", script], env=plain | {"OPENCL_VENDOR_PATH": folder}, check=True
            )


def builds(options):
    """Seconds for a new source, and for the same again, as a driver that is known to be good and as one that is not."""
    from stannite.backends.opencl import driver, guard

    context = driver.context_of(chosen(options).id)
    for label, tested in [("start-up", True), ("known good", True), ("unknown", False), ("unknown", False)]:
        guard._TESTED_PLATFORMS = (context.devices[0].platform.name,) * tested
        source = f"kernel void k{time.time_ns()}(global float* x) {{ x[0] = lgamma(x[1]); }}"
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            driver.build(context, source)
            seconds.append(time.perf_counter() - start)
        print(f"{label}: new {seconds[0]:.3f}, again {seconds[1]:.3f}")
    print(
        "built in other processes:",
        len(list(Path(os.environ["STANNITE_CACHE_DIR"]).glob("drivers/*/*.built"))),
    )


def large_state(options):
    """The last chain's state lies beyond 2 GiB, and must give the draws that the CPU gives that chain alone."""
    import pyopencl as cl

    from stannite.backends.opencl import driver, machine

    device, sizes, clear = chosen(options), [], driver.clear
    queue = cl.CommandQueue(driver.context_of(device.id))
    values = np.ones(int(2.2e9 * options.scale) // 8 * 8, np.uint8)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    clear(queue, buffer)
    cl.enqueue_copy(queue, values, buffer)
    print(f"bytes left set after clearing {values.nbytes / 2**30:.2f} GiB: {np.count_nonzero(values)}")
    assert not values.any()
    del values, buffer

    machine.clear = lambda queue, buffer: sizes.append(buffer.size) or clear(queue, buffer)
    model = st.Model(code="data { int N; } parameters { vector[N] x; } model { x ~ normal(1, 2); }")
    chains, data = 24, {"N": int(300_000 * options.scale)}
    settings = {"iter_warmup": 0, "iter_sampling": 2, "adapt_engaged": False, "step_size": 0.02, "seed": 1}
    settings |= {"metric": "diag_e", "progress": False, "max_treedepth": 10}
    with warnings.catch_warnings(action="ignore", category=st.StanniteWarning):
        fit = model.sample(data, device=device.id, precision="double", chains=chains, **settings)
        print(f"largest state array: {max(sizes) / 2**30:.2f} GiB, {fit.info.gradient_evaluations} gradients")
        alone = model.sample(data, device="cpu", chains=1, chain_ids=[chains], **settings)
    ours, expected = fit.variable("x")[-1], alone.variable("x")[0]
    error = np.abs(ours - expected).max()
    print(f"last chain: moved by {np.std(ours[1] - ours[0]):.2f}, differs from the CPU's by {error:.1e}")
    assert error < 1e-8 and (max(sizes) > 2**31 or options.scale < 1)


def single(options):
    """The `negbin` workload. Each warning is shown, since a fit that leaves single precision gives one."""
    device, model = chosen(options), st.Model(file=workloads.program("negbin"))
    data, summaries = workloads.make("negbin", options.scale)[0], []
    lengths = {"iter_warmup": options.iterations, "iter_sampling": options.iterations}
    print(
        "at random points, before any warm-up:",
        model.bind(data, device=device.id, precision="single").precision,
    )
    for precision in ("single", "double"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = model.sample(data, device=device.id, precision=precision, seed=1, progress=False, **lengths)
        effects = [f"z_{kind}[{group}]" for kind in ("level", "slope") for group in range(1, data["J"], 5)]
        info, summary = fit.info, fit.summary(["alpha", "beta", "shape", "tau", *effects])
        summaries.append(summary)
        print(
            f"asked for {precision}, ran in {info.precision} on {info.device}: {len(summary)} parameters, largest "
            f"R-hat {summary['rhat'].max():.3f}, smallest bulk ESS {summary['ess_bulk'].min():.0f}, "
            f"{info.divergences} divergences, step size {fit.sampler_diagnostics()['step_size'].mean():.3f}, "
            f"{info.seconds['warmup'] + info.seconds['sampling']:.1f} s, {len(caught)} warnings"
        )
        for each in caught:
            print("  warning:", each.message)
    narrow, wide = summaries
    gaps = (narrow["mean"] - wide["mean"]).abs() / np.hypot(narrow["mcse_mean"], wide["mcse_mean"])
    ratios = narrow["sd"] / wide["sd"]
    print(
        f"differences of means, in MCSE: largest {gaps.max():.1f} ({gaps.idxmax()}), "
        f"RMS {np.sqrt(np.mean(gaps**2)):.2f}; ratios of standard deviations {ratios.min():.2f} to {ratios.max():.2f}"
    )


def run_apart(name, options):
    flags = [f"--{flag}={getattr(options, flag)}" for flag in ("device", "scale", "iterations")]
    print(f"== {name}")
    start = time.time()
    with tempfile.TemporaryDirectory() as cache:
        try:
            status = subprocess.run(
                [sys.executable, __file__, name, "--here", *flags],
                env=os.environ | {"STANNITE_CACHE_DIR": cache, "PYTHONUNBUFFERED": "1"},
                timeout=LIMITS[name] * options.patience,
            ).returncode
        except subprocess.TimeoutExpired:
            status = "out of time"
    print(f"== {name}: {f'FAILED ({status})' if status else 'ended'} after {time.time() - start:.0f} s")
    return not status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(LIMITS))
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows, the groups and the state")
    parser.add_argument("--iterations", type=int, default=1000, help="of warm-up, and as many draws")
    parser.add_argument("--patience", type=float, default=1.0, help="a factor on the time limits")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    if options.here:
        globals()[options.names[0]](options)
    else:
        passed = [run_apart(name, options) for name in options.names]
        sys.exit(not all(passed))

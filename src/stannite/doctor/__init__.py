"""Examines this machine's devices. Only other processes touch a driver, so none can take the report down."""

import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Final

from stannite.backends.devices import CPU, Precision
from stannite.doctor import advice
from stannite.doctor.isolation import run_apart
from stannite.version import VERSION

Report = dict[str, Any]  # what JSON can hold. A part that went wrong has a "failure".

_PACKAGES: Final = ("llvmlite", "pyopencl", "numpy", "scipy")
_SETTINGS: Final = (
    "STANNITE_",
    "OCL_ICD_",
    "OPENCL_",
    "POCL_",
    "PYOPENCL_",
    "RUSTICL_",
    "CUDA_VISIBLE_DEVICES",
)


def examine(seconds: float, announce: Callable[[str], None]) -> Report:
    """Each step may take `seconds`."""

    def step(doing: str, *task: str) -> Report:
        announce(doing)
        return run_apart(task, seconds)

    cpu: Report = {"id": CPU, "name": "CPU", "kind": CPU, "has_double": True} | step(
        "Looking at the CPU", "cpu"
    )
    opencl: Report = {"platforms": []} | step("Looking for OpenCL drivers", "platforms")
    others = [device for each in opencl["platforms"] for device in each["devices"]]
    for device in (cpu, *others):
        # `precision="auto"` never leaves doubles on a processor, whose driver is slow to build pairs of floats.
        needs_single = device["kind"] == "gpu" or not device["has_double"]
        precisions = [Precision.DOUBLE] * device["has_double"] + [Precision.SINGLE] * needs_single
        device["tests"] = [
            {"precision": each}
            | step(f"Testing {device['id']} in {each} precision", "test", device["id"], each)
            for each in precisions
        ]
    has_gpu = any(device["kind"] == "gpu" for device in others)
    report: Report = {
        "system": platform.platform(),
        "versions": {"stannite": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES},
        "environment": {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)},
        "cpu": cpu,
        "opencl": opencl,
        "auto": step("Asking the cost model", "auto") if has_gpu else None,
    }
    failed = [each for each in (cpu, *others) if any("failure" in part for part in (each, *each["tests"]))]
    listing_failed = "failure" in opencl
    report["healthy"] = not (failed or listing_failed or "failure" in (report["auto"] or {}))
    report["advice"] = advice.next_steps(others, failed, listing_failed=listing_failed)
    return report

"""Examines this machine's devices. Only other processes touch a driver, so none can take the report down."""

import json
import os
import platform
import tempfile
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

from stannite.backends.devices import CPU, Precision
from stannite.backends.isolation import run_module
from stannite.doctor import advice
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


def run_apart(task: Sequence[str], seconds: float) -> dict[str, Any]:
    """What the task found. A "failure" comes with the drivers' "output" and Python's "traceback"."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        findings, stack = Path(folder, "findings"), Path(folder, "stack")
        findings.touch()
        stack.touch()
        failure, output = run_module(f"{__package__}.tasks", [findings, stack, *task], Path(folder), seconds)
        # A last line with no end was cut short.
        lines = findings.read_bytes().split(b"\n")[:-1]
        found = {name: value for line in lines for name, value in json.loads(line).items()}
        if failure:
            found.setdefault("failure", failure)
        if "failure" in found:
            found["output"] = output
            found["traceback"] = stack.read_text("utf-8", "replace")
        return found

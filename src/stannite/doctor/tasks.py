"""The doctor's steps that may touch a driver: `python -m stannite.doctor.tasks FINDINGS STACK TASK ARGUMENT...`.

A task yields its findings one by one, and each is written at once, so a later crash does not cost it.
"""

import faulthandler
import json
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

from stannite.backends import devices
from stannite.support.errors import StanniteError

Findings = Iterator[dict[str, Any]]

_TOLERANCES: Final = {"double": 1e-10, "single": 1e-4}


def cpu() -> Findings:
    from stannite.backends.cpu.processors import host

    yield asdict(devices.named(devices.CPU)[0]) | {"triple": host().triple, "lanes": host().lanes}
    yield {"features": [each[1:] for each in host().features.split(",") if each.startswith("+")]}


def platforms() -> Findings:
    import pyopencl as cl

    from stannite.backends.opencl import driver, platforms

    found, trouble = driver.discover()
    if trouble:
        yield {"failure": trouble}
    try:
        handles = platforms.platforms()
    except cl.Error:  # there is none, or `trouble` has said why
        handles = []
    yield {
        "platforms": [
            {
                "name": handle.name.strip(),
                "version": handle.version.strip(),
                "devices": [_described(each) for each in found if each.id.startswith(f"opencl:{number}:")],
            }
            for number, handle in enumerate(handles)
        ]
    }


def _described(device: Any) -> dict[str, Any]:
    handle = device.handle
    return asdict(devices.Device(*device.description)) | {
        "vendor_id": handle.vendor_id,
        "driver": handle.driver_version.strip(),
        "language": handle.opencl_c_version.strip(),
        "compute_units": handle.max_compute_units,
        "largest_buffer_bytes": handle.max_mem_alloc_size,
        "local_memory_bytes": handle.local_mem_size,
        "largest_work_group": handle.max_work_group_size,
    }


def test(device: str, precision: str) -> Findings:
    from stannite.doctor import models

    error, used = models.error_of_known_answer(device, precision)
    yield {"precision": used}
    if not error <= _TOLERANCES[precision]:
        yield {"failure": f"Its answer is wrong, by {error:.1e} of its size."}
        return
    yield {"error": error}
    yield {"step_seconds": models.leapfrog_seconds(device, precision)}


def auto() -> Findings:
    from stannite.doctor import models

    yield {"choices": models.choices_by_size()}


def main(findings_file: str, stack_file: str, task: str, *arguments: str) -> None:
    """Tracebacks have a file of their own, or they would bury what a driver printed."""
    stack = os.open(stack_file, os.O_WRONLY)  # never closed: a driver may still crash as the process ends
    faulthandler.enable(stack)
    with Path(findings_file).open("w", buffering=1, encoding="utf-8") as results:
        try:
            for findings in globals()[task](*arguments):
                print(json.dumps(findings), file=results)
        except Exception as error:
            os.write(stack, traceback.format_exc().encode())
            failure = (
                error.message if isinstance(error, StanniteError) else f"{type(error).__name__}: {error}"
            )
            print(json.dumps({"failure": failure}), file=results)


if __name__ == "__main__":
    main(*sys.argv[1:])

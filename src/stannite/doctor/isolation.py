"""Runs a task of `stannite.doctor.tasks` in a process of its own, which may crash or hang."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stannite.backends.isolation import run_module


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

"""Runs a task of `stannite.doctor.tasks` in a process of its own, which may crash or hang."""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

_OUTPUT_KEPT: Final = 4000  # characters, from the end
_SECONDS_TO_DIE: Final = 2.0  # a process inside a stuck driver may never end


def run_apart(task: Sequence[str], seconds: float) -> dict[str, Any]:
    """What the task found. A "failure" comes with the drivers' "output" and Python's "traceback"."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Drivers print what they like, and a pipe would wait for any process that they start.
        findings, stack, output = (Path(folder, name) for name in ("findings", "stack", "output"))
        findings.touch()
        stack.touch()
        command = [sys.executable, "-P", "-X", "utf8", "-m", f"{__package__}.tasks"]
        with output.open("wb") as sink:
            process = subprocess.Popen(
                [*command, findings, stack, *task], stdin=subprocess.DEVNULL, stdout=sink, stderr=sink
            )
        failure = _await(process, seconds)
        # A last line with no end was cut short.
        lines = findings.read_bytes().split(b"\n")[:-1]
        found = {name: value for line in lines for name, value in json.loads(line).items()}
        if failure:
            found.setdefault("failure", failure)
        if "failure" in found:
            found["output"] = output.read_text("utf-8", "replace")[-_OUTPUT_KEPT:]
            found["traceback"] = stack.read_text("utf-8", "replace")
        return found


def _await(process: subprocess.Popen[bytes], seconds: float) -> str | None:
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"It gave no answer in {seconds:g} s."
    finally:
        process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_DIE)
    if status < 0:
        return f"The process crashed ({signal.strsignal(-status)})."
    # Windows reports a crash as a status such as 0xc0000005.
    return f"The process crashed (status {status:{'#x' if status > 255 else 'd'}})." if status else None

"""Builds many sources at once. NVIDIA's compiler mostly takes one at a time in a process, so other processes help.

All claim the sources from one folder, the longest first. What a helper has built comes from the driver's cache
afterwards, so a helper that fails costs only time. It runs as `python -m` with that folder and the device's id.
"""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from stannite.backends.isolation import module_command, module_environment
from stannite.backends.opencl import driver
from stannite.support.cores import usable_cores

_MOST_HELPERS: Final = 3  # each has a context, which takes some of the device's memory
_LINES_FOR_A_HELPER: Final = 2500  # the driver builds about that many while one starts
_SECONDS_IF_CACHED: Final = 0.25
_POLL_SECONDS: Final = 0.01


def build_together(device_id: str, sources: Sequence[str]) -> list[Any]:
    waiting = sorted(dict.fromkeys(sources), key=len, reverse=True)
    lines = sum(each.count("\n") for each in waiting[1:])
    helpers = min(lines // _LINES_FOR_A_HELPER, _MOST_HELPERS, usable_cores() - 1)
    with (
        driver.building(driver.context_of(device_id), waiting) as build,
        ThreadPoolExecutor(usable_cores(), "stannite-build") as pool,
    ):
        first = pool.submit(build, waiting[0])
        built: dict[str, Any] = {}
        if helpers and not wait([first], _SECONDS_IF_CACHED).done:
            with suppress(OSError), _helped(device_id, waiting[1:], helpers) as folder:
                wait([first])
                built = {source: build(source) for source in _claimed(folder)}
        rest = [each for each in waiting[1:] if each not in built]
        built |= zip(rest, pool.map(build, rest), strict=True)
        built[waiting[0]] = first.result()
    return [built[each] for each in sources]


@contextmanager
def _helped(device_id: str, sources: Sequence[str], helpers: int) -> Iterator[Path]:
    """Its end waits for the helpers that are building, and not for those that are still starting."""
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        for number, source in enumerate(sources):
            (folder / f"{number:04}.cl").write_bytes(source.encode())
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        try:
            for number in range(helpers):
                command = [*module_command(__name__), name, device_id, str(number)]
                processes.append(subprocess.Popen(command, env=module_environment(), **streams))
            yield folder
            while any(
                each.poll() is None and (folder / f"{number}.busy").exists()
                for number, each in enumerate(processes)
            ):
                time.sleep(_POLL_SECONDS)
        finally:
            for each in processes:
                each.kill()
                threading.Thread(target=each.wait, name="stannite-build-end", daemon=True).start()


def _claimed(folder: Path) -> Iterator[str]:
    for path in sorted(folder.glob("*.cl")):
        try:
            path.with_suffix(".claimed").touch(exist_ok=False)
        except FileExistsError:
            continue
        yield path.read_bytes().decode()


def _help(place: str, device_id: str, number: str) -> None:
    folder, context = Path(place), driver.context_of(device_id)
    (busy := folder / f"{number}.busy").touch()
    for source in _claimed(folder):
        driver.build_here(context, source)
    busy.unlink()


if __name__ == "__main__":
    _help(*sys.argv[1:])

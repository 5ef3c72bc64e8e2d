"""The process in which a guarded build is tried: `python -m stannite.backends.opencl.trial FOLDER ID NAME SECONDS`.

It leaves an empty file in the folder for each point that it reaches.
"""

import faulthandler
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

from stannite.backends.opencl import driver, guard


def main(place: str, device_id: str, name: str, seconds: str) -> None:
    # A signal to the whole group is the parent's to act on, and must not pass for the driver's crash.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    faulthandler.dump_traceback_later(int(seconds) + 1, exit=True)  # in case the parent is gone
    if (
        driver.find(device_id).handle.name != name
    ):  # the loader's settings have changed since the parent read them
        return
    folder, context = Path(place), driver.context_of(device_id)
    source = (folder / guard.SOURCE).read_text("utf-8")
    (folder / guard.BEGUN).touch()
    with suppress(Exception):  # the parent will meet it too, and report it
        for kernel in driver.build_here(context, source).all_kernels():  # some drivers finish only now
            kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, context.devices[0])
        (folder / guard.BUILT).touch()
    (folder / guard.RETURNED).touch()


if __name__ == "__main__":
    main(*sys.argv[1:])

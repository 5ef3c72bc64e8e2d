"""Ctrl-C reaches the processes that a driver starts, too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import os, signal, sys, threading, time
from pathlib import Path
import numpy as np, pyopencl as cl
from stannite.backends.opencl import driver

def interrupt_the_linker():
    while True:
        if any(each.read_text() for each in Path("/proc/self/task").glob("*/children")):
            os.killpg(0, signal.SIGINT)
        time.sleep(0.001)

signal.signal(signal.SIGINT, lambda *_: None)
context = driver.context_of(sys.argv[1])
threading.Thread(target=interrupt_the_linker, daemon=True).start()
queue, result = cl.CommandQueue(context), np.zeros(1, np.int32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, result.nbytes)
driver.build(context, "kernel void fill(global int *x) { *x = 7; }").fill(queue, (1,), None, buffer)
cl.enqueue_copy(queue, result, buffer)
print(result)
"""


@pytest.mark.skipif(
    not any(Path("/proc/self/task").glob("*/children")), reason="needs Linux's list of children"
)
def test_ctrl_c_while_a_kernel_is_linked_does_not_abort(opencl_device, tmp_path):
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM, opencl_device],
        env=os.environ | {"POCL_CACHE_DIR": str(tmp_path), "PYOPENCL_NO_CACHE": "1"},
        start_new_session=True,  # so that the signal reaches no other process
        capture_output=True,
        text=True,
        check=False,
    )
    assert (ended.returncode, ended.stdout) == (0, "[7]\n"), ended.stderr

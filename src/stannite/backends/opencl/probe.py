"""Measures a device for the cost model, in a few tenths of a second."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
import pyopencl as cl

from stannite.backends.cpu import compile as native
from stannite.backends.opencl import driver
from stannite.backends.opencl.enqueue import ENQUEUE, Launch, launcher
from stannite.backends.speeds import DeviceSpeeds, quickest, remembered

_ARITHMETIC: Final = """
kernel void with_{0}(global float* results, int rounds) {{
  {0} a = get_global_id(0), b = a + 1, c = a + 2, d = a + 3;
  const {0} rate = 0.999f;
  for (int k = 0; k < rounds; k++) {{ a = a * rate + 1; b = b * rate + 1; c = c * rate + 1; d = d * rate + 1; }}
  results[get_global_id(0)] = a + b + c + d;
}}
"""
_FLOPS_IN_A_ROUND: Final = 8
_ITEMS_FOR_A_UNIT: Final = 2048
_LONG_ENOUGH: Final = 3e-4  # seconds, so that a launch fits in one turn on a shared device
_MOST_ROUNDS: Final = 1 << 16
_TRIES: Final = 4
_LEAST_ACCOUNTED: Final = 0.2
_LAUNCHES: Final = 100
_MOST_COPIED: Final = 1 << 27
_TRANSFERRED: Final = 1 << 22


def device_speeds(device_id: str) -> DeviceSpeeds:
    device = driver.find(device_id)
    with driver.driver_errors(device, "being measured"):
        return DeviceSpeeds(
            *remembered([device.name, device.handle.driver_version], lambda: _measure(device))
        )


def _seconds_of_a_launch(profiles: Sequence[Any], waited: float) -> float:
    """By the device's clock, which leaves out the wait for other processes that use it.

    That is, if it accounts for the time that the host `waited` for such launches. On Apple silicon it shows a
    fortieth of that, or nothing.
    """
    shortest = min(each.end - each.start for each in profiles) / 1e9
    whole = (profiles[-1].end - profiles[0].queued) / 1e9
    return float(shortest if shortest > 0 and whole > _LEAST_ACCOUNTED * waited else waited / len(profiles))


def _measure(device: driver.Found) -> DeviceSpeeds:
    context = driver.context_of(device.id)
    queue, handle = cl.CommandQueue(context), device.handle
    timed = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    source = _ARITHMETIC.format("float")
    if device.has_double:
        source += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable" + _ARITHMETIC.format("double")
    program = driver.build(context, source)
    size = min(_MOST_COPIED, handle.max_mem_alloc_size // 8)
    first, second = (cl.Buffer(context, cl.mem_flags.READ_WRITE, size) for _ in range(2))
    items = min(handle.max_compute_units * _ITEMS_FOR_A_UNIT, size // 4)

    def seconds(kernel: Any, rounds: int, items: int) -> float:
        kernel.set_args(first, np.int32(rounds))

        def run() -> list[Any]:
            events = [cl.enqueue_nd_range_kernel(timed, kernel, (items,), None) for _ in range(_TRIES)]
            timed.finish()
            return [each.profile for each in events]

        waited = quickest(run, tries=1)
        return _seconds_of_a_launch(run(), waited)

    def launch(kernel: Any) -> float:
        """As the sampler does it, from native code."""
        kernel.set_args(first, np.int32(0))
        module = native.load(native.machine_code(ENQUEUE))
        enqueue = launcher(device, module, queue, [Launch(kernel, 1, 1)])

        def run() -> None:
            enqueue(_LAUNCHES)
            queue.finish()

        return quickest(run) / _LAUNCHES

    def flops(kernel: Any) -> float:
        rounds = 16
        while (taken := seconds(kernel, rounds, items)) < _LONG_ENOUGH and rounds < _MOST_ROUNDS:
            rounds *= 4
        return _FLOPS_IN_A_ROUND * rounds * items / max(taken, 1e-9)

    host = np.zeros(min(_TRANSFERRED, size), np.uint8)
    single = cl.Kernel(program, "with_float")
    return DeviceSpeeds(
        double_flops=flops(cl.Kernel(program, "with_double")) if device.has_double else 0.0,
        single_flops=flops(single),
        memory=2 * size / quickest(lambda: cl.enqueue_copy(queue, second, first).wait()),
        bus=host.nbytes / quickest(lambda: cl.enqueue_copy(queue, host, first)),
        launch=launch(single),
        round_trip=quickest(lambda: cl.enqueue_copy(queue, host[:8], first), tries=8),
    )

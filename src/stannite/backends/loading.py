"""Finds a device's back end."""

from stannite.backends.cpu.runtime import CpuBackend
from stannite.backends.devices import CPU, Precision
from stannite.backends.machine import Backend


def backend_for(device_id: str, precision: Precision = Precision.DOUBLE) -> Backend:
    if device_id == CPU:
        return CpuBackend()
    from stannite.backends.opencl.runtime import OpenCLBackend

    return OpenCLBackend(device_id, precision)

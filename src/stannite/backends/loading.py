"""Finds a device's back end, and loads an algorithm's code on it."""

from collections.abc import Callable

from stannite.backends.cache import cached
from stannite.backends.cpu.runtime import CpuBackend
from stannite.backends.devices import CPU, Precision
from stannite.backends.machine import Arrays, Backend, Loaded
from stannite.ir.program import Plan


def backend_for(device_id: str, precision: Precision = Precision.DOUBLE) -> Backend:
    if device_id == CPU:
        return CpuBackend()
    from stannite.backends.opencl.runtime import OpenCLBackend

    return OpenCLBackend(device_id, precision)


def load_algorithm(backend: Backend, name: str, build: Callable[[], Plan], arrays: Arrays) -> Loaded:
    artifact = cached([name, backend.identity], lambda: backend.compile(build(), (), algorithm=True))
    return backend.load(artifact, (), arrays)

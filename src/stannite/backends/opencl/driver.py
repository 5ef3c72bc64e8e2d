"""The OpenCL driver: its devices, a context for each, and its failures as errors that a user can act on."""

import ctypes
import os
import re
import signal
import sqlite3
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
import pyopencl as cl

from stannite.backends.opencl.guard import guarded
from stannite.backends.opencl.platforms import NVIDIA_PLATFORM, platforms
from stannite.support.errors import DeviceError, DeviceMemoryError
from stannite.support.wording import argument

_FORKED: Final = (
    "OpenCL cannot be used in a process that was forked after it had started: "
    'start processes with `multiprocessing.get_context("spawn")`.'
)
_NO_MEMORY: Final = ("ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE")
_IEEE: Final = cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.INF_NAN
# Ubuntu 24.04's driver. It aborts on some kernels with barriers, if Clang has optimized them before its own passes.
_FRAGILE: Final = re.compile(r"PoCL 5\.0.*LLVM 1[67]")

_CreateContext: Any = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32, *[ctypes.c_void_p] * 4
)

_started: set[str] = set()
_starting = threading.Lock()  # all threads must get the same context
_building = threading.Lock()  # the filters of warnings belong to the whole process
LARGEST_SPAN: Final = (
    1 << 30
)  # bytes, of a fill or of a copy's pitch. NVIDIA's driver fails on fills of 2 GiB.


class Found(NamedTuple):
    id: str
    handle: Any

    @property
    def name(self) -> str:
        return str(self.handle.name).strip()

    @property
    def kind(self) -> str:
        """The usual device that is neither is Intel's emulator of an FPGA, which runs on the CPU."""
        both = cl.device_type.CPU | cl.device_type.GPU
        return "gpu" if self.handle.type & both == cl.device_type.GPU else "cpu"

    @property
    def lack(self) -> str | None:
        """What makes it unusable. An older driver would not fail at a call of OpenCL 1.2, but crash."""
        handle = self.handle
        needs = {
            "OpenCL 1.2": not handle.version.startswith(("OpenCL 1.0", "OpenCL 1.1")),
            "a working compiler": handle.available and handle.compiler_available,
            "little-endian memory": handle.endian_little,
            "64-bit integers": handle.profile == "FULL_PROFILE" or "cles_khr_int64" in handle.extensions,
            "IEEE rounding and infinities": handle.single_fp_config & _IEEE == _IEEE,
        }
        return next((need for need, met in needs.items() if not met), None)

    @property
    def has_double(self) -> bool:
        is_simulator = self.handle.type & cl.device_type.CPU and self.handle.type & cl.device_type.GPU
        return "cl_khr_fp64" in self.handle.extensions and (not is_simulator or _builds_doubles(self.handle))

    @property
    def memory(self) -> int:
        return int(self.handle.global_mem_size)

    @property
    def largest_buffer(self) -> int:
        return int(self.handle.max_mem_alloc_size)

    @property
    def has_faulty_groups(self) -> bool:
        """Mesa 22's device on the CPU gives wrong results for more than one work-item, and crashes in scans."""
        return self.name.startswith("llvmpipe") and bool(self.handle.driver_version.startswith("22."))

    @property
    def builds_in_parallel(self) -> bool:
        """NVIDIA's driver adds only 0.05 s for each build, and its cache serves all processes."""
        return bool(self.handle.platform.name == NVIDIA_PLATFORM)

    @property
    def largest_group(self) -> int:
        return 1 if self.has_faulty_groups else int(self.handle.max_work_item_sizes[0])

    @property
    def description(self) -> tuple[str, str, str, bool, int]:
        return self.id, self.name, self.kind, self.has_double, self.memory


@cache
def _builds_doubles(handle: Any) -> bool:
    """Oclgrind lists the extension even when its compiler is told to do without it."""
    source = "#ifdef cl_khr_fp64\nkernel void with_doubles() {}\n#endif\nkernel void always() {}"
    return "with_doubles" in build_here(cl.Context([handle]), source).kernel_names


@contextmanager
def _sheltered() -> Iterator[None]:
    """Ctrl-C reaches every process of a group, and PoCL aborts if that kills its linker.

    The threads and processes that a driver starts meanwhile inherit this mask. Python still gets the signal.
    """
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def build(context: Any, source: str) -> Any:
    with _guarded(context, source):
        return build_here(context, source)


@contextmanager
def building(context: Any, sources: Sequence[str]) -> Iterator[Callable[[str], Any]]:
    """Gives a function that builds one of those sources, which several threads may call at once."""
    with ExitStack() as stack:
        for source in sources:
            stack.enter_context(_guarded(context, source))
        with _sheltered(), _quietly():
            yield partial(_built, context)


def _guarded(context: Any, source: str) -> AbstractContextManager[None]:
    handle = context.devices[0]
    return guarded(next(each.id for each in discover()[0] if each.handle == handle), handle, source)


def build_here(context: Any, source: str) -> Any:
    """With no guard against a driver that crashes."""
    with _sheltered(), _quietly():
        return _built(context, source)


@contextmanager
def _quietly() -> Iterator[None]:
    with _building, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        yield


def _built(context: Any, source: str) -> Any:
    options = ["-w", *["-cl-opt-disable"] * bool(_FRAGILE.search(context.devices[0].platform.version))]
    try:
        return cl.Program(context, source).build(options)
    except KeyError:  # what pyopencl raises for any failure of its cache of binaries
        return cl.Program(context, source).build(options, cache_dir=False)  # type: ignore[arg-type]


@cache
def _first_process() -> int:
    """The one that started the drivers. A fork inherits this answer, but not the drivers' threads."""
    return os.getpid()


@_sheltered()
def discover() -> tuple[list[Found], str]:
    """The devices, and what went wrong in looking for them. To have no driver at all is not a fault."""
    if _first_process() != os.getpid():
        return [], _FORKED
    found: list[Found] = []
    troubles = []

    @contextmanager
    def attempt(*absent: int) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            if error.code not in absent:
                troubles.append(f"An OpenCL driver failed to list its devices: {error}.")

    def admit(device: Found) -> None:
        if device.lack:
            troubles.append(f"{device.name} ({device.id}) is left out, since it lacks {device.lack}.")
        elif device.description:  # asked for here, where a failure costs only this device
            found.append(device)

    with attempt(cl.status_code.PLATFORM_NOT_FOUND_KHR):
        for number, platform in enumerate(platforms()):
            # The second is how macOS in a virtual machine says that it has none.
            with attempt(cl.status_code.DEVICE_NOT_FOUND, cl.status_code.INVALID_VALUE):
                for at, handle in enumerate(platform.get_devices()):
                    with attempt():
                        admit(Found(f"opencl:{number}:{at}", handle))
    return found, " ".join(troubles)


def find(device_id: str) -> Found:
    found, trouble = discover()
    for each in found:
        if each.id == device_id:
            return each
    raise DeviceError(
        f"The device {device_id} is gone. {trouble}".strip(), hint=f"Use {argument('device', 'cpu')}."
    )


def _failure(device: Found, doing: str, cause: str) -> DeviceError:
    message = f"The driver of {device.name} ({device.id}) failed while {doing}:\n{cause}"
    if any(sign in cause for sign in _NO_MEMORY):
        return DeviceMemoryError(
            message, hint=f"Use fewer chains or less data, or use {argument('device', 'cpu')}."
        )
    cure = "Use fewer chains or less data" if "OUT_OF_RESOURCES" in cause else "Update the graphics driver"
    # A command that fails, or that a watchdog ends, may take the context with it.
    return DeviceError(message, hint=f"{cure} and restart Python, or use {argument('device', 'cpu')}.")


@contextmanager
def driver_errors(device: Found, doing: str) -> Iterator[None]:
    if _first_process() != os.getpid():
        raise DeviceError(_FORKED)
    try:
        yield
    except cl.Error as error:
        raise _failure(device, doing, str(error).strip()) from error
    except (OSError, sqlite3.Error) as error:
        if isinstance(error, OSError) and not error.filename:
            raise _failure(device, doing, str(error)) from error
        raise DeviceError(
            f"pyopencl cannot use its cache folder: {error}.",
            hint="Set the environment variable PYOPENCL_NO_CACHE=1.",
        ) from error


def require_success(device: Found, doing: str, status: int) -> None:
    """For the status of a call or of a command, which is negative if it failed."""
    if status < 0:
        raise _failure(device, doing, cl.status_code.to_string(status, "status %d"))  # type: ignore[operator]


@cache
def c_function(name: str) -> int | None:
    """From the OpenCL library that pyopencl is linked to."""
    bundled = Path(cl.__file__).parents[1].glob("pyopencl.libs/opencl-*.dll")
    library = ctypes.CDLL(str(next(bundled, "OpenCL.dll")) if sys.platform == "win32" else cl._cl.__file__)
    return ctypes.cast(library[name], ctypes.c_void_p).value


def context_of(device_id: str) -> Any:
    with _starting:
        return _context_of(device_id)


def start_early(device_id: str) -> None:
    """A GPU's context takes from a third of a second to several, in which the compiler can work."""

    def start() -> None:
        with suppress(DeviceError):  # whoever needs the context tries again, and reports it
            context_of(device_id)

    if device_id not in _started:
        _started.add(device_id)
        threading.Thread(target=start, name="stannite-driver").start()


@cache
@_sheltered()
def _context_of(device_id: str) -> Any:
    """Through ctypes, since pyopencl would hold the GIL meanwhile."""
    device, status = find(device_id), ctypes.c_int32()
    handle, create = ctypes.c_void_p(device.handle.int_ptr), _CreateContext(c_function("clCreateContext"))
    address = create(None, 1, ctypes.byref(handle), None, None, ctypes.byref(status))
    require_success(device, "starting", status.value)
    return cl.Context.from_int_ptr(address, retain=False)


def clear(queue: Any, buffer: Any) -> None:
    """Its size is a multiple of 4."""
    size = buffer.size
    first = min(size, LARGEST_SPAN)
    cl.enqueue_fill_buffer(queue, buffer, np.zeros(1, np.int32), 0, first)
    for start in range(first, size, first):
        cl.enqueue_copy(queue, buffer, buffer, dst_offset=start, byte_count=min(first, size - start))

"""The platforms that the OpenCL loader offers, and NVIDIA's where its library came without an `.icd` file.

Colab and CUDA containers are like that.
"""

import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Final

import pyopencl as cl

_NVIDIA_LIBRARY: Final = "libnvidia-opencl.so.1"
NVIDIA_PLATFORM: Final = "NVIDIA CUDA"
_MORE_DRIVERS: Final = "OCL_ICD_FILENAMES"  # libraries, to load beside those that `.icd` files name
_ONLY_DRIVERS: Final = "OCL_ICD_VENDORS"
_POCL_METHOD: Final = "POCL_WORK_GROUP_METHOD"

_starting = threading.Lock()


def platforms() -> list[Any]:
    """In the order of their numbers. The loader puts GPUs first, but one that we add must move no other's id."""
    with _starting:
        added = _start_loader()
    return sorted(cl.get_platforms(), key=lambda each: added and _is_nvidias(each))


def _is_nvidias(platform: Any) -> bool:
    with suppress(cl.Error):  # a broken driver must not hide the others
        return bool(platform.name == NVIDIA_PLATFORM)
    return False


@cache
def _start_loader() -> bool:
    """Whether it was told of NVIDIA's library. It reads its settings once, and passes over a missing library."""
    # When PoCL 3.1 vectorizes across work-items, idle ones can add to a team's sum. It reads this at its first launch.
    _export({_POCL_METHOD: os.environ.get(_POCL_METHOD, "loops")})
    if sys.platform != "linux":
        return False
    chosen = os.environ.get(_MORE_DRIVERS) or None  # an empty list makes ocl-icd 2.3.5 corrupt its heap
    adds = not (chosen or os.environ.get(_ONLY_DRIVERS) or _nvidia_is_registered())
    settings = {_MORE_DRIVERS: _NVIDIA_LIBRARY if adds else chosen}
    if re.search("llvmpipe|swrast|lp", os.environ.get("RUSTICL_ENABLE", "")):
        # Optimized by Mesa 25.0's device on the CPU, triangular solves crash or come out wrong.
        settings["GALLIVM_PERF"] = os.environ.get("GALLIVM_PERF", "nopt")
    with _briefly_set(settings), suppress(cl.Error):
        cl.get_platforms()
    return adds


def _nvidia_is_registered() -> bool:
    """The loader would then list it twice. Conda's loader and the wheel's each have a folder of their own."""
    system = os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors"
    for folder in (Path(system), Path(sys.prefix, "etc/OpenCL/vendors"), Path(cl.__file__).parent / ".libs"):
        for path in folder.glob("*.icd"):
            with suppress(OSError):
                if b"libnvidia-opencl" in path.read_bytes():
                    return True
    return False


@contextmanager
def _briefly_set(settings: Mapping[str, str | None]) -> Iterator[None]:
    """A child process would take them for the user's own, and number the platforms otherwise."""
    _export(settings)
    try:
        yield
    finally:
        _export({name: os.environ.get(name) for name in settings})


def _export(settings: Mapping[str, str | None]) -> None:
    """For C libraries alone: `os.environ` stays as it is."""
    for name, value in settings.items():
        if value is None:
            os.unsetenv(name)
        else:
            os.putenv(name, value)

"""What to do next, on this operating system."""

import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

_MAKERS: Final = {0x10DE: "NVIDIA", 0x1002: "AMD", 0x8086: "Intel"}  # by PCI's numbers, which OpenCL shares
_PCI_DEVICES: Final = Path("/sys/bus/pci/devices")
_DISPLAY_CLASS: Final = "0x03"
_CONDA: Final = {"Linux": "ocl-icd-system", "WSL": "ocl-icd-system", "macOS": "ocl_icd_wrapper_apple"}
_GROUPS: Final = "run `sudo usermod -aG render,video $USER`, and log in again."
_INSTALL: Final = {
    "Windows": {
        "NVIDIA": "Install the driver from nvidia.com/drivers, which includes OpenCL. The CUDA Toolkit is not needed.",
        "AMD": "Install AMD Software from amd.com/support, which includes OpenCL.",
        "Intel": "Install the graphics driver from intel.com/support or from the PC's maker, which includes OpenCL.",
    },
    "Linux": {
        "NVIDIA": "Install NVIDIA's own driver (Ubuntu: `sudo ubuntu-drivers install`; Debian: `nvidia-driver` and "
        "`nvidia-opencl-icd`) and restart. A container needs the `compute` driver capability, which brings "
        "libnvidia-opencl.so.1. If OCL_ICD_VENDORS or OCL_ICD_FILENAMES is set, unset it or list that library there.",
        "AMD": f"Install ROCm's OpenCL (`sudo amdgpu-install --usecase=opencl`), {_GROUPS} For a card that ROCm "
        "does not support, install `mesa-opencl-icd` and set RUSTICL_ENABLE=radeonsi.",
        "Intel": f"Install `intel-opencl-icd` (Fedora and Arch: `intel-compute-runtime`), {_GROUPS}",
    },
    "WSL": {
        "NVIDIA": "Run stannite in Windows itself, since the driver offers no OpenCL inside WSL.",
        "AMD": "Run stannite in Windows itself, where AMD Software includes OpenCL.",
        "Intel": "Update the graphics driver in Windows, and install `intel-opencl-icd` inside WSL.",
    },
    "macOS": {},
}


def _system() -> str:
    name = platform.system()
    if name == "Linux" and "microsoft" in platform.release().lower():
        return "WSL"
    return {"Darwin": "macOS", "Windows": "Windows"}.get(name, "Linux")


def _makers_of_cards() -> set[int]:
    """Linux lists the cards whether or not they have a driver."""
    return {
        int((each.parent / "vendor").read_bytes(), 16)
        for each in _PCI_DEVICES.glob("*/class")
        if each.read_text("ascii").startswith(_DISPLAY_CLASS)
    }


def next_steps(
    devices: Sequence[dict[str, Any]], failed: Sequence[dict[str, Any]], *, listing_failed: bool
) -> list[str]:
    """`devices` are those of OpenCL, and `failed` may include the CPU."""
    steps = [_after_failure(device) for device in failed]
    if listing_failed:
        steps.append(
            'An OpenCL driver is broken. Reinstall or remove it. Until then use device="cpu", which loads no driver.'
        )
    return steps + _missing_drivers({each["vendor_id"] for each in devices if each["kind"] == "gpu"})


def _after_failure(device: dict[str, Any]) -> str:
    report = "report it with the output of `stannite doctor --json`"
    if device["id"] == "cpu":
        return f"The CPU failed its test. Reinstall stannite, and if it still fails, {report}."
    return (
        f'{device["name"]} ({device["id"]}) failed its test, so name another device, such as device="cpu". Update '
        f"its driver, and if it still fails, {report}."
    )


def _missing_drivers(working: set[int]) -> list[str]:
    system = _system()
    present = _makers_of_cards() & set(_MAKERS) if system == "Linux" else set()
    if missing := present - working:
        steps = [
            f"OpenCL offers no GPU from {' or '.join(sorted(_MAKERS[each] for each in missing))}, yet there is one."
        ]
    elif working:
        return []
    else:
        steps, missing = ["OpenCL offers no GPU. The CPU needs no driver. If there is a GPU:"], set(_MAKERS)
    names = {_MAKERS[each] for each in missing}
    steps += [f"{maker}: {text}" for maker, text in _INSTALL[system].items() if maker in names]
    if system == "macOS":
        steps.append(
            "OpenCL is part of macOS, so update the system. A virtual machine or a container gets no GPU."
        )
    if system in _CONDA and Path(sys.prefix, "conda-meta").is_dir():
        steps.append(
            f"If conda installed pyopencl, it sees the system's drivers after `conda install {_CONDA[system]}`."
        )
    return steps

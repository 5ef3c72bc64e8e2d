"""Bayesian regression and Stan programs on any GPU, with no C++ toolchain."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Final

from stannite.errors import (
    CompileError,
    DataError,
    DeviceError,
    FormulaError,
    SamplingError,
    StanniteError,
    StanniteWarning,
)
from stannite.version import VERSION

if TYPE_CHECKING:
    from stannite.backends.devices import devices, opencl
    from stannite.formula import bf, default_prior, family, make_stancode, make_standata, prior
    from stannite.loading import load
    from stannite.model import Model
    from stannite.regression import brm, threading
    from stannite.results import Fit
    from stannite.results.csv_reading import read_cmdstan_csv

__version__ = VERSION

__all__ = [
    "CompileError",
    "DataError",
    "DeviceError",
    "Fit",
    "FormulaError",
    "Model",
    "SamplingError",
    "StanniteError",
    "StanniteWarning",
    "bf",
    "brm",
    "default_prior",
    "devices",
    "family",
    "load",
    "make_stancode",
    "make_standata",
    "opencl",
    "prior",
    "read_cmdstan_csv",
    "threading",
]

# Imported on first use, so that nobody waits for a part that they do not need.
_LAZY_EXPORTS: Final = {
    "backends.devices": ("devices", "opencl"),
    "formula": ("bf", "default_prior", "family", "make_stancode", "make_standata", "prior"),
    "loading": ("load",),
    "model": ("Model",),
    "regression": ("brm", "threading"),
    "results": ("Fit",),
    "results.csv_reading": ("read_cmdstan_csv",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_EXPORTS.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

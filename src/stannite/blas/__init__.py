"""Interchangeable matrix products, so that one test or benchmark runs against each of several libraries."""

from stannite.blas.library import available, lib

__all__ = ["available", "lib"]


def __dir__() -> list[str]:
    return __all__

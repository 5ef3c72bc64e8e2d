import pytest

from stannite.backends.opencl import runtime


@pytest.fixture(autouse=True)
def _no_earlier_builds():
    """Many of these tests change what the driver does with a source."""
    runtime._programs.cache_clear()
    yield
    runtime._programs.cache_clear()

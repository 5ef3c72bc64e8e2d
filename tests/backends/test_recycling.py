"""Large reads from a device reuse the host's memory, but never while a view of it lives."""

import numpy as np

from stannite.support.recycling import Recycler


def test_memory_comes_back_with_its_last_view():
    recycler = Recycler(2)
    view = recycler.empty(100_000, float).reshape(10, -1)[3:]
    address = view.ctypes.data
    other = recycler.empty(100_000, float)
    assert not np.shares_memory(view, other)
    del view
    assert recycler.empty(100_000, float)[30_000:].ctypes.data == address

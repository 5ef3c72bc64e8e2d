"""Clears a device's buffer of any size."""

from typing import Any, Final

import numpy as np
import pyopencl as cl

LARGEST_SPAN: Final = (
    1 << 30
)  # bytes, of a fill or of a copy's pitch. NVIDIA's driver fails on fills of 2 GiB.


def clear(queue: Any, buffer: Any) -> None:
    """Its size is a multiple of 4."""
    size = buffer.size
    first = min(size, LARGEST_SPAN)
    cl.enqueue_fill_buffer(queue, buffer, np.zeros(1, np.int32), 0, first)
    for start in range(first, size, first):
        cl.enqueue_copy(queue, buffer, buffer, dst_offset=start, byte_count=min(first, size - start))

"""Copies the data to a device, each long array in the narrowest type that holds it exactly."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeAlias

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from stannite.backends.machine import Arrays
from stannite.backends.opencl import driver
from stannite.backends.opencl.arenas import lay_out
from stannite.backends.opencl.reals import Real

Key: TypeAlias = tuple[str, Real]  # an array, and the form in which a step takes it if it holds reals

_LONG: Final = 1 << 15  # elements. A new type means a new build, which a short array is not worth.
_GLANCE: Final = 256


def _holds(narrow: type, array: NDArray[Any]) -> bool:
    """Compared as bits, which tell -0.0 from 0.0."""
    with np.errstate(all="ignore"):
        return np.array_equal(array.astype(narrow).astype(array.dtype).view(np.uint8), array.view(np.uint8))


def narrowest(array: NDArray[Any], real: Real) -> np.dtype[Any]:
    """Reals that are all 0 mostly stand in for numbers that a later binding brings, which can then use this build."""
    is_real = array.dtype.kind == "f"
    may_narrow = len(array) >= _LONG and (not is_real or array[:_GLANCE].any() or array.any())
    candidates = (np.int8, np.int16, np.float32 if is_real else np.int32) if may_narrow else ()
    for narrow in candidates:
        if _holds(narrow, array[:_GLANCE]) and _holds(narrow, array):
            return np.dtype(narrow)
    return real.dtype if is_real else array.dtype


class DeviceData:
    def __init__(self, device: driver.Found, arrays: Arrays, steps: Sequence[Mapping[str, Any]]) -> None:
        """Nothing is copied yet."""
        self.device, self.arrays = device, arrays
        wanted = [
            (key_of(arrays, name, step), "dense" in step)
            for step in steps
            for name in step.get("buffers", ())
            if name in arrays
        ]
        self.dense = {key for key, is_dense in wanted if is_dense}
        self.types = {
            key: key[1].dtype if key in self.dense else narrowest(arrays[key[0]], key[1])
            for key in dict(wanted)
        }
        self.sizes = {key: len(arrays[key[0]]) * held.itemsize for key, held in self.types.items()}
        self.places, self.arena_sizes = lay_out(self.sizes, device.largest_buffer, divisible=True)
        self.arenas: list[Any] = []

    def upload(self) -> None:
        context = driver.context_of(self.device.id)
        queue = cl.CommandQueue(context)
        self.arenas = [cl.Buffer(context, cl.mem_flags.READ_ONLY, max(size, 1)) for size in self.arena_sizes]
        for (name, real), place in self.places.items():
            held, array = self.types[name, real], self.arrays[name]
            array = array if len(array) else np.zeros(1, array.dtype)
            length = place.piece_bytes // held.itemsize or len(array)
            for arena, start in enumerate(range(0, len(array), length), place.arena):
                piece = array[start : start + length]
                stored = real.packed(piece) if held == real.dtype else piece.astype(held, copy=False)
                cl.enqueue_copy(queue, self.arenas[arena], stored, dst_offset=place.offset)
        queue.finish()


def key_of(arrays: Arrays, name: str, step: Mapping[str, Any]) -> Key:
    return name, Real(step["real"]) if arrays[name].dtype.kind == "f" else Real.DOUBLE

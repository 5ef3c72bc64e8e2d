"""The state of some chains in a device's memory, and the transfers to and from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray

from stannite.backends.opencl import driver
from stannite.backends.opencl.arenas import COMMON, lay_out
from stannite.backends.opencl.driver import LARGEST_SPAN, clear
from stannite.backends.opencl.reals import Real

if TYPE_CHECKING:
    from stannite.backends.opencl.runtime import DeviceProgram


class DeviceState:
    """An arena holds all that one chain has in it, and then the next chain's."""

    def __init__(
        self, model: DeviceProgram, chains: int, lengths: Mapping[str, int], forms: Mapping[str, Real]
    ) -> None:
        """`forms` has the buffers of reals. Short buffers keep their order, at the start of the common arena."""
        self.model, self.chains, self.lengths, self.forms = model, chains, lengths, forms
        self.types = {name: forms[name].dtype if name in forms else np.dtype(np.int64) for name in lengths}
        sizes = {name: length * self.types[name].itemsize for name, length in lengths.items()}
        self.places, self.strides = lay_out(sizes, model.device.largest_buffer // chains, divisible=False)
        for name, place in self.places.items():
            label = "the state" if place.arena == COMMON else name
            model.require_buffer(label, self.strides[place.arena] * chains)
        self.queue = cl.CommandQueue(model.context)
        # Apple's driver is known to crash on them.
        self._copies_rectangles = model.device.handle.platform.name != "Apple"
        self.arenas = [self._zeros(stride * chains) for stride in self.strides]
        self.writing: list[Any] = []  # dropping a transfer's event would wait for it

    def _zeros(self, size: int) -> Any:
        buffer = cl.Buffer(self.model.context, cl.mem_flags.READ_WRITE, size)
        clear(self.queue, buffer)
        return buffer

    def _running(self) -> Any:
        return driver.driver_errors(self.model.device, "running the kernels")

    def _transfer(self, name: str, chain: int, rows: NDArray[Any], *, to_device: bool) -> None:
        """Of the first elements of a buffer, with a row for each chain from that one on."""
        if not rows.size:
            return
        place, width = self.places[name], rows[0].nbytes
        arena, stride = self.arenas[place.arena], self.strides[place.arena]
        offset = "dst_offset" if to_device else "src_offset"
        copies: list[tuple[NDArray[Any], dict[str, Any]]]
        if len(rows) > 1 and self._copies_rectangles and stride <= LARGEST_SPAN:
            origins = {"buffer_origin": (place.offset, chain), "host_origin": (0, 0)}
            pitches = {"buffer_pitches": (stride,), "host_pitches": (width,)}
            copies = [(rows, {"region": (width, len(rows)), **origins, **pitches})]
        else:
            copies = [(row, {offset: at * stride + place.offset}) for at, row in enumerate(rows, chain)]
        with self._running():
            if to_device:
                self.writing += [
                    cl.enqueue_copy(self.queue, arena, part, is_blocking=False, **where)
                    for part, where in copies
                ]
                return
            events = [
                cl.enqueue_copy(self.queue, part, arena, is_blocking=number == len(copies), **where)
                for number, (part, where) in enumerate(copies, 1)
            ]
            # A blocking read need only report failures in its wait list, so it may return with nothing read.
            status = min(each.command_execution_status for each in events)
            driver.require_success(self.model.device, "running the kernels", status)
            self.writing.clear()

    def _packed(self, name: str, values: ArrayLike) -> NDArray[Any]:
        """A copy, as the device holds it."""
        flat = np.array(values, np.float64 if name in self.forms else np.int64).ravel()
        return self.forms[name].packed(flat) if name in self.forms else flat

    def write(self, name: str, chain: int, values: ArrayLike) -> None:
        self.write_bytes(name, chain, self._packed(name, values))

    def write_bytes(self, name: str, chain: int, held: NDArray[Any]) -> None:
        self._transfer(name, chain, held[None], to_device=True)

    def write_all(self, name: str, rows: NDArray[Any]) -> None:
        """One transfer. Chains beyond the last row repeat it."""
        rows = rows[np.minimum(np.arange(self.chains), len(rows) - 1)]
        self._transfer(name, 0, self._packed(name, rows).reshape(rows.shape), to_device=True)

    def _held(self, name: str, chain: int, chains: int, count: int | None) -> NDArray[Any]:
        rows = np.empty((chains, self.lengths[name] if count is None else count), self.types[name])
        self._transfer(name, chain, rows, to_device=False)
        return rows

    def _unpacked(self, name: str, held: NDArray[Any]) -> NDArray[Any]:
        return self.forms[name].unpacked(held) if name in self.forms else held

    def read_bytes(self, name: str, chain: int) -> NDArray[Any]:
        return self._held(name, chain, 1, None).ravel().view(np.uint8)

    def read(self, name: str, chain: int, count: int | None = None) -> NDArray[Any]:
        return self._unpacked(name, self._held(name, chain, 1, count).ravel())

    def read_all(self, name: str) -> NDArray[Any]:
        return self._unpacked(name, self._held(name, 0, self.chains, None))

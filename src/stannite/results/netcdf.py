"""Writes groups of arrays as netCDF-4, in time that is linear in their number, with a checksum after the end.

The netCDF libraries attach each variable to its dimensions by rewriting the list of all those before it. So this
writes HDF5's dimension scales itself, each list once.
"""

import io
import math
import os
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.results.files import checksum_of

# HDF5 ignores what follows its own end, and xarray recognizes no file that has anything before its start.
_TRAILER: Final = struct.Struct("<12sI")
_SIGNATURE: Final = b"stannite crc"
_PIECE_VALUES: Final = 2**20
# netCDF's own mark of a dimension that has no coordinates.
_BARE_DIMENSION: Final = "This is a netCDF dimension but not a netCDF variable.{:10}"


class Group(NamedTuple):
    """The arguments of `xarray.Dataset`. Each variable has the names of its dimensions, and its values."""

    variables: Mapping[str, tuple[tuple[str, ...], NDArray[Any]]]
    coords: Mapping[str, NDArray[Any]] = {}
    attrs: Mapping[str, Any] = {}


def write_netcdf(file: IO[bytes], groups: Mapping[str, Group]) -> None:
    """`file` is empty, and can be read too."""
    with _DeferringFile(file.fileno(), "r+", closefd=False) as sink:
        # Ctrl-C would fail a write too, but only the main thread gets it.
        with ThreadPoolExecutor(1, "stannite-save") as thread:
            try:
                thread.submit(_write_groups, sink, groups).result()
            except KeyboardInterrupt:
                sink.error = InterruptedError()
                raise
        sink.raise_error()
    length = file.seek(0, os.SEEK_END)
    trailer = _TRAILER.pack(_SIGNATURE, checksum_of(file, 0, length))
    file.write(trailer)


def matches_checksum(file: IO[bytes]) -> bool | None:
    """None if the file ends in no checksum."""
    if (length := file.seek(0, os.SEEK_END) - _TRAILER.size) < 0:
        return None
    file.seek(length)
    signature, checksum = _TRAILER.unpack(file.read(_TRAILER.size))
    return checksum == checksum_of(file, 0, length) if signature == _SIGNATURE else None


class _DeferringFile(io.FileIO):
    """HDF5 crashes when it closes a file after a failed write. So from a failure on, writes go to memory."""

    error: OSError | None = None
    _held: tuple[tuple[int, bytes], ...] = ()

    def write(self, data: Any, /) -> int:
        start, left = self.tell(), memoryview(data).cast("B")
        length = len(left)
        try:
            while left and not self.error:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        if left:
            self._held += ((start, bytes(data)),)
        return length

    def readinto(self, buffer: Any, /) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        view[:] = self.read(len(view)).ljust(len(view), b"\0")
        for place, data in self._held:
            if (first := max(start, place)) < (last := min(start + len(view), place + len(data))):
                view[first - start : last - start] = data[first - place : last - place]
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0

    def raise_error(self) -> None:
        if self.error:
            raise self.error


def _write_groups(sink: _DeferringFile, groups: Mapping[str, Group]) -> None:
    import h5py

    # netCDF needs the order of creation. It also lifts the limit of 64 kB on an attribute.
    with h5py.File(sink, "w", track_order=True) as file:
        for name, group in groups.items():
            _write_group(file if name == "/" else file.create_group(name, track_order=True), group, sink)


def _write_group(place: Any, group: Group, sink: _DeferringFile) -> None:
    import h5py

    place.attrs.update(group.attrs)
    scales: dict[str, Any] = {}
    users = defaultdict(list)
    for name, (dims, values) in group.variables.items():
        for dim, size in zip(dims, values.shape, strict=True):
            if dim not in scales:
                scales[dim] = _dimension(place, dim, size, group.coords.get(dim), sink)
        dataset = _dataset(place, name, values, sink)
        references = np.empty(len(dims), h5py.vlen_dtype(h5py.ref_dtype))
        for axis, dim in enumerate(dims):
            references[axis] = np.array([scales[dim]], h5py.ref_dtype)
            users[dim].append((dataset.ref, axis))
        dataset.attrs["DIMENSION_LIST"] = references
    entry = np.dtype([("dataset", h5py.ref_dtype), ("dimension", "<u4")], align=True)
    for dim, entries in users.items():
        place[dim].attrs["REFERENCE_LIST"] = np.array(entries, entry)


def _dimension(place: Any, name: str, size: int, coords: NDArray[Any] | None, sink: _DeferringFile) -> Any:
    if coords is None:
        scale = place.create_dataset(name, (size,), ">f4", track_order=True)
    else:
        scale = _dataset(place, name, coords, sink)
    scale.make_scale(_BARE_DIMENSION.format(size) if coords is None else name)
    return scale.ref


def _dataset(place: Any, name: str, values: NDArray[Any], sink: _DeferringFile) -> Any:
    import h5py

    kind = {"b": np.int8, "O": h5py.string_dtype()}.get(values.dtype.kind, values.dtype)
    sink.raise_error()
    whole = np.ascontiguousarray(values, kind) if values.size <= _PIECE_VALUES else None
    dataset = place.create_dataset(name, values.shape, kind, whole, track_order=True)
    if values.dtype == np.bool_:
        dataset.attrs["dtype"] = "bool"  # as xarray marks them
    for piece in _pieces(values.shape) if whole is None else ():
        dataset[piece] = np.ascontiguousarray(values[piece], kind)
        sink.raise_error()
    return dataset


def _pieces(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Draws may be a view of a file that is larger than the memory."""
    if (row := math.prod(shape[1:])) > _PIECE_VALUES:
        yield from ((first, *rest) for first in range(shape[0]) for rest in _pieces(shape[1:]))
    else:
        step = _PIECE_VALUES // row
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))

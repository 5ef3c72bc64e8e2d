"""Lays arrays out in a device's buffers.

Each buffer that a kernel takes makes its launch slower, so all arrays that fit share one, the *common arena*.
Any other has an arena of its own, or several if it exceeds the device's largest buffer.
"""

from collections.abc import Hashable, Mapping
from typing import Final, NamedTuple, TypeVar

LINE: Final = 128  # bytes: every array starts on a cache line
COMMON: Final = 0
_MOST_IN_COMMON: Final = 1 << 30  # drivers limit the pitch of a copy

_Key = TypeVar("_Key", bound=Hashable)


class Place(NamedTuple):
    arena: int
    offset: int = 0  # in bytes
    pieces: int = 1  # arenas, from that one on
    piece_bytes: int = 0  # a power of two


def lay_out(sizes: Mapping[_Key, int], room: int, *, divisible: bool) -> tuple[dict[_Key, Place], list[int]]:
    """The place of each array of so many bytes, and the size of each arena. The smallest arrays come first."""
    # A clamped load reads one element of an empty array.
    padded = {key: max(1, -(-size // LINE)) * LINE for key, size in sizes.items()}
    places, arenas = {}, [0]
    piece = 1 << max(room, LINE).bit_length() - 1
    for key in sorted(padded, key=padded.__getitem__):
        size = padded[key]
        if size == LINE or arenas[COMMON] + size <= min(room, _MOST_IN_COMMON):
            places[key] = Place(COMMON, arenas[COMMON])
            arenas[COMMON] += size
        elif size <= room or not divisible:
            places[key] = Place(len(arenas))
            arenas.append(size)
        else:
            pieces = [min(piece, size - start) for start in range(0, size, piece)]
            places[key] = Place(len(arenas), 0, len(pieces), piece)
            arenas += pieces
    return places, arenas

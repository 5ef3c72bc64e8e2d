"""Random numbers that follow from what they are for, so that a call repeats and other calls are independent of it."""

import hashlib
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stannite.arrays import Floats


def fingerprint(*parts: str | ArrayLike) -> int:
    """A seed of 128 bits that depends on all the texts and numbers."""
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        if isinstance(part, str | int):
            digest.update(ascii(part).encode())
        else:
            values = np.asarray(part)
            digest.update(f"{values.shape}{zlib.crc32(values.tobytes())}".encode())
        digest.update(b",")
    return int.from_bytes(digest.digest(), "little")


def normals_by_label(seed: int, labels: Sequence[str], draw_ids: NDArray[np.intp], size: int) -> Floats:
    """`(draws, labels, size)`. Those of a label and a draw are the same, whichever others are asked for."""
    values, shape = np.empty((len(labels), len(draw_ids), size)), (draw_ids.max() + 1, size)
    rng = np.random.Generator(np.random.PCG64(seed))
    # Setting a state is several times quicker than seeding, and there may be a million labels.
    state = rng.bit_generator.state
    for place, label in enumerate(labels):
        state["state"]["state"] = fingerprint(seed, label)
        rng.bit_generator.state = state
        values[place] = rng.standard_normal(shape)[draw_ids]
    return values.swapaxes(0, 1)

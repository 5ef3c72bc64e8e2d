"""The knots that stand in for many rows. They are the ones mgcv picks, so that large fits agree too."""

import itertools
from collections.abc import Iterator

import numpy as np

from stannite.support.arrays import Floats


def sample_knots(points: Floats, limit: int) -> Floats:
    """The distinct rows, or `limit` of them."""
    if points.shape[1] == 1:
        distinct = np.unique(points)[:, None]
    else:
        # mgcv tells rows apart, and sorts them, by their text.
        spelling = "*".join(["%.15g"] * points.shape[1]).encode()
        texts = np.fromiter(
            (spelling % tuple(row) for row in points), f"S{23 * points.shape[1]}", len(points)
        )
        distinct = points[np.unique(texts, return_index=True)[1]]
    return distinct if len(distinct) <= limit else distinct[_r_sample(len(distinct), limit)]


def _r_sample(population: int, count: int) -> list[int]:
    """R's `set.seed(1); sample(population, count)`, counting from zero."""
    chunks, moved, chosen = _r_random_chunks(), dict[int, int](), []
    for left in range(population, population - count, -1):
        bits, place = (left - 1).bit_length(), left
        while place >= left:
            place = 0
            for chunk in itertools.islice(chunks, bits // 16 + 1):
                place = (place << 16 | chunk) % (1 << bits)
        chosen.append(moved.get(place, place))
        moved[place] = moved.get(left - 1, left - 1)
    return chosen


def _r_random_chunks() -> Iterator[int]:
    """16 bits at a time from the Mersenne Twister, whose state R fills from a congruential generator."""
    seeds = list(itertools.accumulate(range(675), lambda seed, _: (69069 * seed + 1) % 2**32, initial=1))
    twister = np.random.MT19937()
    twister.state = {
        "bit_generator": "MT19937",
        "state": {"key": np.array(seeds[-624:], np.uint32), "pos": 624},
    }
    while True:
        yield int(twister.random_raw()) >> 16

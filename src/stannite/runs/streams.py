"""The random numbers of a run, apart from the sampler's own."""

from enum import IntEnum, auto

import numpy as np


class Stream(IntEnum):
    """What random numbers are for. No two purposes share any."""

    QUANTITIES = 0
    WARMUP_QUANTITIES = auto()
    CENTER_QUANTITIES = auto()
    LATER_QUANTITIES = auto()
    ELBO = auto()
    DRAWS = auto()
    RESAMPLING = auto()
    ASCENT = auto()
    CURVATURE = auto()
    STARTS = auto()


def random_stream(seed: int, stream: Stream, chain_id: int, skip: int = 0) -> np.random.Generator:
    """It starts after `skip` numbers of 64 bits."""
    return np.random.Generator(np.random.PCG64([seed, chain_id, stream]).advance(skip))

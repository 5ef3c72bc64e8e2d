"""A chain between two leapfrog steps, in plain values."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from stannite.inference.warmup.inverse_metric import InverseMetric
from stannite.support.arrays import Floats


class Tally(NamedTuple):
    """How far a chain has come. Divergences are those after warm-up; the other totals include it."""

    iteration: int = 0
    gradients: int = 0
    warmup_gradients: int = 0
    divergences: int = 0
    rejections: int = 0
    warmup_rejections: int = 0


class PortableState(NamedTuple):
    """Enough for any sampler on any device to take the chain on, though not with the same bits."""

    position: Floats
    step_size: float
    turn_delay: float
    metric: InverseMetric


class Snapshot(NamedTuple):
    """A chain whose parameters are fixed has no state, nor has one whose device is lost."""

    tally: Tally
    delivered: int  # draws, those of warm-up included
    waiting: Floats  # the draws after those, as an outbox holds them
    check_draws: Floats  # a few draws, at which rounding is checked when the run ends
    state: PortableState | None
    buffers: dict[str, NDArray[Any]]  # the sampler's own bytes, if they were asked for

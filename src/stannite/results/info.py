"""How a fit was made."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Info:
    """`device` is an id such as `"opencl:0:0"`, and `seconds` holds the wall time of each phase.

    `iter_sampling` counts each chain's iterations after warm-up, before thinning.
    """

    device: str
    device_name: str
    precision: str
    seed: int
    gradient_evaluations: int
    divergences: int
    seconds: Mapping[str, float]
    iter_warmup: int
    iter_sampling: int
    thin: int
    adapt_delta: float
    max_treedepth: int

"""What the user chooses about a run of the sampler, checked on entry. Names are CmdStanPy's."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Final

from numpy.typing import ArrayLike

from stannite.support.arguments import invalid, is_number, positive_number, switch, whole_number
from stannite.support.errors import SamplingError

_LARGEST_INTEGER: Final = 2**63 - 1
_MOST_ITERATIONS: Final = 2**31 - 1
_LONGEST_WARMUP: Final = 10**7  # its schedule is a table
_SHORTEST_SHARED_WARMUP: Final = 50  # a shorter one has no pause in which to fit a metric
_MOST_CHAINS: Final = 2**20
_DEEPEST_TREE: Final = 40


class Metric(StrEnum):
    LOW_RANK = "low_rank"  # the next, with the eigenvectors that pay for themselves
    FISHER = "diag_fisher"  # diagonal, from the variances of draws and of gradients
    VARIANCE = "diag_e"  # diagonal, from the variance of draws, in Stan's windows
    COVARIANCE = "dense_e"  # the same, with all covariances
    UNIT = "unit_e"

    @property
    def uses_gradients(self) -> bool:
        return self in (Metric.LOW_RANK, Metric.FISHER)


def seed_or_random(seed: int | None = None) -> int:
    return secrets.randbelow(2**31) if seed is None else seed


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    chains: int = 4
    # One id for each chain, or the first of consecutive ones. A chain's draws depend on the seed and its id.
    chain_ids: Sequence[int] | int = 1
    seed: int = field(default_factory=seed_or_random)
    iter_warmup: int = 1000
    iter_sampling: int = 1000
    thin: int = 1
    save_warmup: bool = False
    adapt_engaged: bool = True
    adapt_delta: float = 0.8
    max_treedepth: int = 10
    step_size: float = 1.0  # where adaptation starts
    metric: Metric = Metric.LOW_RANK  # or its name
    # Where adaptation starts: a diagonal or a matrix, or one for each chain.
    inv_metric: ArrayLike | None = None
    share_adaptation: bool = False
    superchains: int | None = None  # groups of consecutive chains that start from one point
    init_radius: float = 2.0
    parallel_chains: int | None = None  # by default, as many as there are cores
    progress: bool = True

    def __post_init__(self) -> None:
        def settle(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        for name, least, most in (
            ("chains", 1, _MOST_CHAINS),
            ("seed", 0, _LARGEST_INTEGER),
            ("iter_warmup", 0, _LONGEST_WARMUP),
            ("iter_sampling", 0, _MOST_ITERATIONS),
            ("thin", 1, _MOST_ITERATIONS),
            ("max_treedepth", 1, _DEEPEST_TREE),
        ):
            settle(name, whole_number(name, getattr(self, name), least, most))
        if self.parallel_chains is not None:
            settle("parallel_chains", whole_number("parallel_chains", self.parallel_chains, 1, _MOST_CHAINS))
        settle("chain_ids", _chain_ids(self.chain_ids, self.chains))
        settle("metric", _metric(self.metric))
        if not (is_number(self.adapt_delta) and 0 < self.adapt_delta < 1):
            raise invalid("adapt_delta", "a number strictly between 0 and 1", self.adapt_delta)
        settle("step_size", positive_number("step_size", self.step_size))
        if not (is_number(self.init_radius) and self.init_radius >= 0):
            raise invalid("inits", "a radius of 0 or more", self.init_radius)
        for name in ("save_warmup", "adapt_engaged", "share_adaptation", "progress"):
            settle(name, switch(name, getattr(self, name)))
        if self.superchains is not None:
            settle("superchains", whole_number("superchains", self.superchains, 2, _MOST_CHAINS))
            if self.chains % self.superchains:
                raise invalid("superchains", f"a divisor of the {self.chains} chains", self.superchains)
        if self.share_adaptation and not (self.adapt_engaged and self.iter_warmup >= _SHORTEST_SHARED_WARMUP):
            raise SamplingError(
                f"`share_adaptation` needs `adapt_engaged` and {_SHORTEST_SHARED_WARMUP} or more iterations of warm-up."
            )
        if self.adapt_engaged and not self.iter_warmup:
            raise SamplingError(
                "`iter_warmup` is 0, so the step size and the metric cannot be adapted.",
                hint="Allow some warm-up, or pass `adapt_engaged=False` with a `step_size`.",
            )

    @property
    def ids(self) -> tuple[int, ...]:
        assert isinstance(self.chain_ids, tuple)
        return self.chain_ids

    @property
    def starts(self) -> int:
        """How many different starting points there are."""
        return self.superchains or self.chains

    @property
    def iterations(self) -> int:
        return self.iter_warmup + self.iter_sampling

    @property
    def kept_warmup(self) -> int:
        return -(-self.iter_warmup // self.thin) if self.save_warmup else 0

    @property
    def kept(self) -> int:
        """The draws that one chain returns, those of warm-up included."""
        return self.kept_warmup + -(-self.iter_sampling // self.thin)


def _chain_ids(given: Any, chains: int) -> tuple[int, ...]:
    if not isinstance(given, Iterable):
        first = whole_number("chain_ids", given, 0, _LARGEST_INTEGER - chains)
        return tuple(range(first, first + chains))
    ids = tuple(whole_number("chain_ids", chain_id, 0, _LARGEST_INTEGER) for chain_id in given)
    if not len(ids) == len(set(ids)) == chains:
        raise invalid("chain_ids", f"{chains} different numbers, one for each chain", given)
    return ids


def _metric(name: Any) -> Metric:
    choices = ", ".join(f'"{metric}"' for metric in Metric)
    if not isinstance(name, str):
        raise SamplingError(f"`metric` must be one of {choices}.", hint="Pass numbers as `inv_metric`.")
    try:
        return Metric({"diag": "diag_e", "dense": "dense_e", "unit": "unit_e"}.get(name, name))
    except ValueError:
        raise invalid("metric", f"one of {choices}", name) from None

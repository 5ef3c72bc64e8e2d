"""The host's side of the compiled sampler: it fills the tables, starts chains and takes their draws."""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.backends.engine import HALTED, POSITION
from stannite.errors import SamplingError
from stannite.inference.chains import Rejections
from stannite.inference.density import Density
from stannite.inference.nuts import nuts_plan
from stannite.inference.schedule import warmup_schedule
from stannite.inference.settings import Metric, Settings
from stannite.inference.state import (
    BLOCK,
    COUNTS,
    OPTIONS,
    SCHEDULE,
    TARGETS,
    VALUES,
    VECTORS,
    Count,
    Failure,
    Option,
    Statistic,
)
from stannite.ir.expr import known

_CHUNK_UNIT: Final = 1024
_MOST_CHUNKS: Final = 32  # one task adds their sums
_CACHE_LINE_REALS: Final = 8
_BLOCK_REALS: Final = 2**23  # of all chains together
_SMALLEST_BLOCK: Final = 4

_FAILURES: Final = {
    Failure.STEP_UNBOUNDED: (
        "its step size grew without limit, so the posterior is improper.",
        "Give each parameter a proper prior, and check that each one is used in the model.",
    ),
    Failure.STEP_VANISHED: (
        "no step is small enough to be accepted, so the posterior is not continuous there, or is improper.",
        "Declare the bounds of each parameter, look for jumps in the density, or try other `inits`.",
    ),
}


class Status(NamedTuple):
    """How far a chain has come."""

    iteration: int
    gradients: int
    divergences: int


class Run:
    """The chains on an engine. Different chains may be served from different threads."""

    def __init__(self, density: Density, settings: Settings, points: NDArray[np.float64]) -> None:
        self.settings = settings
        self.dim = density.dim
        scales = np.sqrt(settings.inverse_metrics(self.dim))
        width = len(Statistic) + self.dim
        self.block_draws = min(
            max(_BLOCK_REALS // (width * settings.chains), _SMALLEST_BLOCK), settings.kept + 1
        )
        self.draws = _room_for_draws(settings, self.dim)
        self.statistics = _room_for_draws(settings, len(Statistic))
        self.counts = np.zeros((settings.chains, known(COUNTS.size)), np.int64)
        self._collected = [0] * settings.chains
        self.engine = density.engine("nuts", nuts_plan, self._shared_arrays(), settings.chains)
        for chain, chain_id in enumerate(settings.ids):
            self.counts[chain, Count.CHAIN_ID] = chain_id
            self.engine.write(COUNTS.name, chain, self.counts[chain])
            self.engine.write(VALUES.name, chain, np.array([settings.step_size], float))
            self.engine.write(VECTORS.name, chain, scales[chain])
            self.engine.write(POSITION, chain, points[chain])

    def _shared_arrays(self) -> dict[str, NDArray[Any]]:
        settings, schedule = self.settings, warmup_schedule(self.settings)
        chunk_size = _round_up(_round_up(self.dim, _MOST_CHUNKS) // _MOST_CHUNKS, _CHUNK_UNIT)
        options = {
            Option.DIM: self.dim,
            Option.PADDED_DIM: _round_up(self.dim, _CACHE_LINE_REALS),
            Option.CHUNK_SIZE: chunk_size,
            Option.CHUNKS: _round_up(self.dim, chunk_size) // chunk_size,
            Option.MAX_DEPTH: settings.max_treedepth,
            Option.BLOCK_DRAWS: self.block_draws,
            Option.SEED: settings.seed,
            Option.WARMUP: settings.iter_warmup,
            Option.ITERATIONS: settings.iterations,
            Option.THIN: settings.thin,
            Option.SAVE_WARMUP: settings.save_warmup,
            Option.FIRST_EVENTS: schedule.first_events,
            Option.SCALE_FROM_GRADIENTS: settings.metric is Metric.FISHER,
        }
        return {
            OPTIONS.name: np.array([options[name] for name in Option], np.int64),
            SCHEDULE.name: schedule.orders.ravel(),
            TARGETS.name: schedule.targets,
        }

    def poll(self, chain: int) -> None:
        self.counts[chain] = self.engine.read(COUNTS.name, chain)
        self._serve(chain)

    def poll_all(self, chains: list[int]) -> None:
        """One transfer, unless a block needs emptying."""
        self.counts[:] = self.engine.read_all(COUNTS.name)
        for chain in chains:
            self._serve(chain)

    def _serve(self, chain: int) -> None:
        counts = self.counts[chain]
        if counts[Count.FAILURE]:
            reason, hint = _FAILURES[Failure(counts[Count.FAILURE])]
            where = f"Chain {self.settings.ids[chain]} stopped at iteration {counts[Count.ITERATION] + 1}"
            raise SamplingError(f"{where}: {reason}", hint=hint)
        # A block is emptied at half, so that a chain seldom stands halted while the others run.
        if self.finished(chain) or 2 * counts[Count.STORED] >= self.block_draws:
            self._empty_block(chain, int(counts[Count.STORED]))

    def _empty_block(self, chain: int, stored: int) -> None:
        if not stored:
            return
        rows = self.engine.read(BLOCK.name, chain, stored * (len(Statistic) + self.dim)).reshape(stored, -1)
        place = slice(self._collected[chain], self._collected[chain] + stored)
        self.statistics[chain, place] = rows[:, : len(Statistic)]
        self.draws[chain, place] = rows[:, len(Statistic) :]
        self._collected[chain] += stored
        if not self.finished(chain):
            self.engine.write(COUNTS.name, chain, np.zeros(1, np.int64))
            self.engine.write(HALTED, chain, np.zeros(1, np.int64))

    def finished(self, chain: int) -> bool:
        return bool(self.counts[chain, Count.ITERATION] == self.settings.iterations)

    def statuses(self) -> list[Status]:
        table = self.counts[:, [Count.ITERATION, Count.GRADIENTS, Count.DIVERGENCES]]
        return [Status(*row) for row in table.tolist()]

    def rejections(self, chain: int) -> Rejections:
        counts = self.counts[chain].tolist()
        sites = tuple(site for site in counts[Count.SITES :] if site)
        return Rejections(
            total=counts[Count.REJECTIONS], in_warmup=counts[Count.WARMUP_REJECTIONS], sites=sites
        )

    def step_size(self, chain: int) -> float:
        return float(self.engine.read(VALUES.name, chain, 1)[0])

    def inverse_metric(self, chain: int) -> NDArray[np.float64]:
        return self.engine.read(VECTORS.name, chain, self.dim) ** 2


def _room_for_draws(settings: Settings, width: int) -> NDArray[np.float64]:
    try:
        return np.empty((settings.chains, settings.kept, width))
    except (MemoryError, ValueError):
        gigabytes = settings.chains * settings.kept * width * 8 / 1e9
        raise SamplingError(
            f"The draws would take {gigabytes:,.0f} GB, which is more memory than there is.",
            hint="Keep fewer, with `thin`, `iter_sampling` or `chains`.",
        ) from None


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit

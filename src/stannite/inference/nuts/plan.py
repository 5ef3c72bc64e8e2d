"""The No-U-Turn sampler and its warm-up, as a state machine that advances by one leapfrog step at a time.

It is the multinomial sampler of Betancourt (2017), with Stan's extra checks across the seam of two subtrees.
The tree is built a point at a time and without recursion, so chains never wait for each other's trees.
"""

from typing import Final

from stannite.inference.nuts.decide import decide
from stannite.inference.nuts.measure import measure, total
from stannite.inference.nuts.move import move, move_projections
from stannite.inference.nuts.state import Option, State
from stannite.inference.warmup.tuning import Tuning
from stannite.ir.builder import Builder
from stannite.ir.program import Plan, Stage

_CHUNK_UNIT: Final = 1024
_MOST_CHUNKS: Final = 128  # one team adds their sums
_CACHE_LINE_REALS: Final = 8


def nuts_plan(tuning: Tuning) -> Plan:
    """It knows nothing of the model or the settings, so a device compiles it once."""
    state = State(Builder(), tuning)
    stages: list[Stage] = []
    for add_stage in (measure, total, decide, move_projections, move):
        add_stage(state, stages)
    return Plan(prepare=(), stages=tuple(stages), state=state.buffers)


def size_options(dim: int) -> dict[Option, int]:
    chunk_size = _round_up(_round_up(dim, _MOST_CHUNKS) // _MOST_CHUNKS, _CHUNK_UNIT)
    return {
        Option.DIM: dim,
        Option.PADDED_DIM: _round_up(dim, _CACHE_LINE_REALS),
        Option.CHUNK_SIZE: chunk_size,
        Option.CHUNKS: _round_up(dim, chunk_size) // chunk_size,
    }


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit

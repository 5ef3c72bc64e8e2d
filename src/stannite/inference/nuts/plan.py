"""The No-U-Turn sampler and its warm-up, as a state machine that advances by one leapfrog step at a time.

It is the multinomial sampler of Betancourt (2017), with Stan's extra checks across the seam of two subtrees.
The tree is built a point at a time and without recursion, so chains never wait for each other's trees.
"""

from stannite.inference.nuts.decide import decide
from stannite.inference.nuts.measure import measure, total
from stannite.inference.nuts.move import move, move_projections
from stannite.inference.state import State
from stannite.inference.warmup.tuning import Tuning
from stannite.ir.builder import Builder
from stannite.ir.program import Plan, Stage


def nuts_plan(tuning: Tuning) -> Plan:
    """It knows nothing of the model or the settings, so a device compiles it once."""
    state = State(Builder(), tuning)
    stages: list[Stage] = []
    for add_stage in (measure, total, decide, move_projections, move):
        add_stage(state, stages)
    return Plan(prepare=(), stages=tuple(stages), state=state.buffers)

"""Has a plan's `prepare` work out what the host needs to know: buffer lengths and the extent of each stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final, NamedTuple

from numpy.typing import NDArray

from stannite.ir.builder import Builder
from stannite.ir.expr import REAL, maximum, real
from stannite.ir.program import Plan

SIZES: Final = "plan.sizes"


class Sizes(NamedTuple):
    lengths: dict[str, int]  # of each state buffer
    tasks: list[int]  # for each stage
    items: list[int]


def with_sizes(plan: Plan) -> Plan:
    # In reals, so that an absurd size is seen as one and does not wrap round.
    lengths = [
        math.prod((real(maximum(0, size)) for size in each.shape), start=real(1.0)) for each in plan.state
    ]
    entries = [*lengths, *(stage.tasks for stage in plan.stages), *(stage.items for stage in plan.stages)]
    builder = Builder()
    table = builder.array([len(entries)], REAL, SIZES)
    for position, entry in enumerate(entries):
        table[position] = entry
    return replace(plan, prepare=plan.prepare + builder.finish(), exports=plan.exports | {SIZES})


def read_sizes(table: NDArray[Any], state: Sequence[str]) -> Sizes:
    entries = [max(0, int(entry)) for entry in table]
    stages = (len(entries) - len(state)) // 2
    extents = entries[len(state) :]
    return Sizes(dict(zip(state, entries, strict=False)), extents[:stages], extents[stages:])

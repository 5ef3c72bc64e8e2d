"""Groups the small tasks of an algorithm's stages, so that the threads which help a chain's model can share them."""

from dataclasses import replace
from typing import Final

from stannite.ir.builder import Builder
from stannite.ir.expr import known, maximum, minimum, wrap
from stannite.ir.program import Plan, Stage
from stannite.ir.stmt import For, Let

_ITEMS_IN_A_GROUP: Final = 8192  # fewer would take about as long as handing them to another core


def in_groups(plan: Plan) -> Plan:
    stages = (stage if known(stage.loop.count) is not None else _grouped(stage) for stage in plan.stages)
    return replace(plan, stages=tuple(stages))


def _grouped(stage: Stage) -> Stage:
    builder, loop = Builder(), stage.loop
    length = maximum(wrap(_ITEMS_IN_A_GROUP) // maximum(stage.items, 1), 1)
    with (
        builder.loop((loop.count + length - 1) // length, parallel=True) as group,
        builder.loop(minimum(length, loop.count - group * length), parallel=True) as task,
    ):
        builder.append(Let(loop.index, group * length + task), *loop.body)
    (groups,) = builder.finish()
    assert isinstance(groups, For)
    return replace(stage, loop=groups, tasks=(stage.tasks + length - 1) // length, heavy=True)

"""Orders a plan's stages so that few launches run them."""

from collections.abc import Sequence

from stannite.ir.expr import Buffer
from stannite.ir.program import Stage
from stannite.ir.stmt import may_not_end


def _depends(later: Stage, earlier: Stage) -> bool:
    """Distinct views of one buffer never overlap, but a whole buffer overlaps each of its views."""

    def overlap(written: frozenset[Buffer], touched: frozenset[object]) -> bool:
        others = [other for other in touched if isinstance(other, Buffer)]
        return any(
            one is other or one is other.root or one.root is other for one in written for other in others
        )

    first, second = earlier.loop.effects, later.loop.effects
    protected = first.guards or (first.checks and may_not_end(later.loop))
    return protected or overlap(first.writes, second.touches) or overlap(second.writes, first.touches)


def batches(stages: Sequence[Stage]) -> list[list[list[int]]]:
    """Batches of levels of stage numbers. A batch is one kernel, or one stage on the host.

    The stages of a level are independent, so one launch may run them side by side. Short stages wait until after
    a pass over the data that does not need them, and so join a launch that is needed anyway.
    """
    result: list[list[list[int]]] = []
    waiting: list[int] = []
    for number, stage in enumerate(stages):
        if not (stage.heavy or stage.on_host):
            waiting.append(number)
            continue
        if any(stage.on_host or _depends(stage, stages[earlier]) for earlier in waiting):
            result.append(_levels(stages, waiting))
            waiting = []
        previous = [stages[earlier] for earlier in result[-1][0]] if result else []
        if stage.heavy and previous and all(each.heavy and not _depends(stage, each) for each in previous):
            result[-1][0].append(number)
        else:
            result.append([[number]])
    return [*result, _levels(stages, waiting)] if waiting else result


def _levels(stages: Sequence[Stage], numbers: Sequence[int]) -> list[list[int]]:
    level: dict[int, int] = {}
    for number in numbers:
        before = [level[earlier] for earlier in level if _depends(stages[number], stages[earlier])]
        level[number] = max(before, default=-1) + 1
    return [
        [number for number in numbers if level[number] == each] for each in range(max(level.values()) + 1)
    ]

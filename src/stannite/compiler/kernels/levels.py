"""Orders a plan's stages so that few launches run them."""

from collections.abc import Iterable, Iterator, Sequence

from stannite.ir.buffer import Buffer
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
    """Batches of levels of stage numbers. A batch is one kernel, one dense routine, or one stage on the host.

    The stages of a level are independent, so one launch may run them side by side. Short stages wait until after
    a pass over the data that does not need them, or go back before one that they do not need, and so join a
    launch that is needed anyway.
    """
    result: list[list[int]] = []
    waiting: list[int] = []

    def is_short(number: int) -> bool:
        return not (stages[number].heavy or stages[number].on_host or stages[number].dense)

    def depend(later: Iterable[int], earlier: Sequence[int]) -> bool:
        return any(_depends(stages[one], stages[other]) for one in later for other in earlier)

    def flush() -> None:
        last = max((at for at, batch in enumerate(result) if is_short(batch[0])), default=None)
        between = [] if last is None else [number for batch in result[last + 1 :] for number in batch]
        if last is None or any(stages[each].on_host for each in between) or depend(waiting, between):
            result.append([])
            last = -1
        result[last] += waiting
        waiting.clear()

    for number, stage in enumerate(stages):
        if is_short(number):
            waiting.append(number)
            continue
        if waiting and (stage.on_host or depend([number], waiting)):
            flush()
        previous = result[-1] if result else []
        if stage.heavy and previous and stages[previous[0]].heavy and not depend([number], previous):
            previous.append(number)
        else:
            result.append([number])
    if waiting:
        flush()
    return [_levels(stages, batch) for batch in result]


def halves(levels: list[list[int]]) -> Iterator[list[list[int]]]:
    """The earlier and the later stages of a batch."""
    numbers = [number for level in levels for number in level]
    for half in (numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]):
        yield [kept for level in levels if (kept := [number for number in level if number in half])]


def _levels(stages: Sequence[Stage], numbers: Sequence[int]) -> list[list[int]]:
    level: dict[int, int] = {}
    for number in numbers:
        before = [level[earlier] for earlier in level if _depends(stages[number], stages[earlier])]
        level[number] = max(before, default=-1) + 1
    return [
        [number for number in numbers if level[number] == each] for each in range(max(level.values()) + 1)
    ]

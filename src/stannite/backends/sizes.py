"""Has a plan's `prepare` work out what the host needs to know: buffer lengths and the extent of each stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Final, NamedTuple

from numpy.typing import NDArray

from stannite.ir.buffer import Buffer
from stannite.ir.builder import Builder
from stannite.ir.expr import REAL, Apply, Expr, Operand, maximum, nodes, real
from stannite.ir.program import Plan, Stage
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import Block, For, Repeat, Stmt

SIZES: Final = "plan.sizes"
_USUAL_ROUNDS: Final = 16  # of a loop whose length only a run would show


class Sizes(NamedTuple):
    lengths: dict[str, int]  # of each state buffer
    tasks: list[int]  # for each stage
    items: list[int]
    steps: list[int]  # of arithmetic, roughly
    # For each dense stage: where its result and each operand start in their buffers, and their sizes as stored.
    matrices: dict[int, list[tuple[int, int, int]]]


def with_sizes(plan: Plan) -> Plan:
    # In reals, so that an absurd size is seen as one and does not wrap round.
    lengths = [
        math.prod((real(maximum(0, size)) for size in each.shape), start=real(1.0)) for each in plan.state
    ]
    entries: list[Operand] = [
        len(plan.stages),
        *lengths,
        *(each.tasks for each in plan.stages),
        *(each.items for each in plan.stages),
        *(_steps(each) for each in plan.stages),
    ]
    for number, stage in enumerate(plan.stages):
        for buffer in (
            (stage.dense.result, *(each.buffer for each in stage.dense.operands)) if stage.dense else ()
        ):
            entries += [number, buffer.start, *buffer.shape]
    builder = Builder()
    table = builder.array([len(entries)], REAL, SIZES)
    for position, entry in enumerate(entries):
        table[position] = entry
    return replace(plan, prepare=plan.prepare + builder.finish(), exports=plan.exports | {SIZES})


def _steps(stage: Stage) -> Expr:
    def count(loop: Stmt) -> Operand:
        if not isinstance(loop, For):
            return _USUAL_ROUNDS if isinstance(loop, Repeat) else 1
        shared = all(
            isinstance(name, Buffer) and name.readonly and not name.parent for name in loop.count.free
        )
        return (
            stage.items
            if loop.shared
            else loop.count
            if shared and is_safe_anywhere(loop.count)
            else _USUAL_ROUNDS
        )

    def of(block: Block) -> Expr:
        found = nodes(expr for stmt in block for expr in stmt.exprs)
        own = sum(node.op.cost if isinstance(node, Apply) else 1 for node in found if node.args)
        return sum((real(count(stmt)) * of(inner) for stmt in block for inner in stmt.blocks), real(own))

    return real(stage.tasks) * of(stage.loop.body) if stage.loop.parallel else real(0)


def read_sizes(table: NDArray[Any], state: Sequence[str]) -> Sizes:
    entries = (max(0, int(entry)) for entry in table)
    stages = next(entries)
    lengths = dict(zip(state, entries, strict=False))
    tasks, items, steps = (list(islice(entries, stages)) for _ in range(3))
    sizes = Sizes(lengths, tasks, items, steps, {})
    for number in entries:
        sizes.matrices.setdefault(number, []).append((next(entries), next(entries), next(entries)))
    return sizes

"""Describes a fused program as operations on values, with the work of each, for data of any size.

An operation is a top-level loop, a dense routine, or a run of scalar statements. The gradient is part of the
program, so an adjoint is an operation like any other.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, Final, NamedTuple

from stannite.backends.launches import KernelOutline
from stannite.compiler.counts import UNKNOWN, Count, Encoder
from stannite.compiler.outline import source_lines
from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.staging.chunks import sums_of
from stannite.compiler.staging.expansion import body_for_device
from stannite.compiler.staging.frame import SharedData
from stannite.compiler.staging.inner_loops import is_spreadable
from stannite.compiler.staging.obstacles import Obstacles, needs_host
from stannite.compiler.staging.small_matrices import is_small
from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import ONE, REAL, Apply, Expr, Var, known, nodes
from stannite.ir.kernel import Kernel, KernelPlan
from stannite.ir.program import Program
from stannite.ir.stmt import Alloc, Block, Dense, For, Repeat, Stmt, Write, effects_of


def survey(program: Program) -> dict[str, Any]:
    shared, encode = SharedData(program), Encoder(program.prepare)
    body = body_for_device(program, shared)
    obstacles = Obstacles(body, shared)
    numbers: dict[Var | Buffer, int] = {}
    operations = []

    def numbered(names: set[Var | Buffer]) -> list[int]:
        return [numbers.setdefault(name, len(numbers)) for name in sorted(names, key=lambda name: name.name)]

    kept = [(at, stmt) for at, stmt in enumerate(body) if not isinstance(stmt, Alloc)]
    for alone, run in groupby(kept, key=lambda pair: pair[1] if _stands_alone(pair[1]) else None):
        places, block = zip(*run, strict=True)
        effects, defined = effects_of(block), {stmt.defines for stmt in block if stmt.defines is not None}
        operations.append(
            {
                "statements": places,
                "kind": alone.routine.name if isinstance(alone, Dense) else "loop" if alone else "scalar",
                "obstacle": alone and obstacles.to_device(alone),
                "lines": source_lines(block),
                "writes": numbered({*effects.writes, *defined}),
                "reads": numbered({*effects.uses, *effects.accumulates}),
                "over_rows": isinstance(alone, Dense)
                or (isinstance(alone, For) and alone.parallel and shared.are_read_by(alone)),
                "inner_loops": isinstance(alone, For)
                and alone.parallel
                and any(is_spreadable(each, shared) for each in alone.body),
                "groupings": _groupings(alone),
                "matrices": _matrices(alone, encode),
                "lower_only": isinstance(alone, Dense) and alone.lower_only,
                "work": list(_work(_as_run(block, obstacles), _Nest(shared, encode), None)),
            }
        )
    values = [
        {
            "name": _label(name.name),
            "size": encode(name.size if isinstance(name, Buffer) else ONE),
            "array": isinstance(name, Buffer) and _is_large(name) and "." not in name.name,
            "data": shared.holds(name),
        }
        for name in numbers
    ]
    return {"operations": operations, "values": values}


def _stands_alone(stmt: Stmt) -> bool:
    return needs_host((stmt,)) and not is_small(stmt)


def launch_plan(plan: KernelPlan) -> dict[str, Any]:
    """What `costs.count_launches` needs, for data of any size."""
    encode = Encoder(plan.prepare)
    return {
        "kernels": [
            KernelOutline.of(each, plan)._asdict() for each in plan.steps if isinstance(each, Kernel)
        ],
        "tasks": [encode(each.tasks) for each in plan.stages],
        "items": [encode(each.items) for each in plan.stages],
    }


def _as_run(block: Block, obstacles: Obstacles) -> Block:
    """A scan goes over its steps twice, in parallel."""
    return (replace(block[0], parallel=True),) * 2 if obstacles.scan(block[0]) else block  # type: ignore[call-arg]


def _label(name: str) -> str:
    last = name.rpartition(":")[2]
    return "values that the data fix" if last.isdigit() else last


def _is_large(buffer: Buffer) -> bool:
    return known(buffer.size) is None or known(buffer.size) > _LARGEST_SMALL_ARRAY


def _matrices(stmt: Stmt | None, encode: Encoder) -> list[tuple[list[Count], bool]]:
    operands = stmt.operands if isinstance(stmt, Dense) else ()
    return [([*map(encode, each.shape)], each.lower) for each in operands]


def _groupings(stmt: Stmt | None) -> tuple[int, int]:
    """How many different indexes it adds through, and how many of those come from an array."""
    scattered = sums_of(stmt).scattered if isinstance(stmt, For) and stmt.parallel else []
    indexes = {frozenset(digit for digit in each.index if known(digit) is None) for each in scattered}
    return len(indexes), sum(any(isinstance(node, Load) for node in nodes(index)) for index in indexes)


_LARGEST_SMALL_ARRAY: Final = 64


class _Nest(NamedTuple):
    """The loops around a block."""

    shared: SharedData
    encode: Encoder
    counts: tuple[Count, ...] = ()
    spread: int = 0  # how many of the outer ones a device spreads over work-items
    lanes: bool = False  # whether a CPU has SIMD lanes here

    def within(self, loop: For | Repeat, block: Block) -> "_Nest":
        parallel = isinstance(loop, For) and loop.parallel
        alone = not self.counts or all(stmt.defines is None for stmt in block)
        spreads = parallel and alone and self.spread == len(self.counts)
        count = self.encode(loop.count) if isinstance(loop, For) else [UNKNOWN]
        return _Nest(
            self.shared, self.encode, (*self.counts, count), self.spread + spreads, self.lanes or parallel
        )


def _own_statements(block: Block) -> Iterator[Stmt]:
    """Those that run once each time that the block does, counting both sides of a branch."""
    for stmt in block:
        yield stmt
        if not isinstance(stmt, For | Repeat):
            yield from _own_statements(tuple(inner for each in stmt.blocks for inner in each))


def _work(block: Block, nest: _Nest, loop: For | Repeat | None) -> Iterator[dict[str, Any]]:
    """For this block and each loop in it: steps of arithmetic, and bytes of data and of each chain's own."""
    stmts = list(_own_statements(block))
    changing = changing_in(loop) if isinstance(loop, For) else None

    def moves(node: Expr) -> bool:
        return changing is None or not changing.isdisjoint(node.free)

    found = [node for node in nodes((expr for stmt in stmts for expr in stmt.exprs), moves) if moves(node)]
    buffers = [node.buffer for node in found if isinstance(node, Load)]
    buffers += [stmt.buffer for stmt in stmts if isinstance(stmt, Write)]
    sizes = [(nest.shared.holds(each), 4 if each.narrow else 8) for each in buffers if _is_large(each)]
    yield {
        "counts": nest.counts,
        "spread": nest.spread,
        "lanes": nest.lanes,
        "steps": len(buffers)
        + sum(node.op.cost for node in found if isinstance(node, Apply) and node.kind is REAL),
        "data_bytes": sum(size for is_data, size in sizes if is_data),
        "own_bytes": sum(size for is_data, size in sizes if not is_data),
    }
    for stmt in stmts:
        if isinstance(stmt, For | Repeat):
            yield from _work(stmt.body, nest.within(stmt, block), stmt)

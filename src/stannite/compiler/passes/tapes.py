"""Gives each iteration of a parallel loop a stack of its own in place of the tape, which had put them in order.

That needs the data to bound how much an iteration saves. A loop that is replayed keeps its stack in a local array.
One with two sweeps keeps all its stacks in one buffer, in a ragged layout.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stannite.compiler.passes.exports import Exports
from stannite.compiler.passes.inspection import Inspector, sequential
from stannite.compiler.passes.ragged_layout import Layout, lay_out, times_run
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder, Cell
from stannite.ir.expr import INT, REAL, ZERO, Expr, Index, Kind, Var, convert
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, clone, flat_map
from stannite.ir.stmt import Block, For, Let, Pop, Push, Stmt, Store, walk


def split_tape(program: Program) -> Program:
    """It must follow `differentiate` at once, while each `Push` still has just one `Pop`."""
    inspector, exports = Inspector(program.body, program.state), Exports("stacks")
    changed: dict[Stmt, Block] = {}
    for forward, backward in _sweeps(program.body):
        if (
            isinstance(forward, For)
            and isinstance(backward, For)
            and _can_split(forward, backward, inspector)
        ):
            changed |= _split(forward, backward, inspector, exports)
    if not changed:
        return program
    body = tuple(new for stmt in program.body for new in changed.get(stmt, (stmt,)))
    return exports.added_to(replace(program, body=body))


def _pushes(*stmts: Stmt) -> list[Push]:
    return [each for each in walk(dict.fromkeys(stmts)) if isinstance(each, Push)]


def _sweeps(body: Block) -> Iterator[tuple[Stmt, Stmt]]:
    """Each statement that saves values, with the one that takes them back, which may be itself."""
    waiting = []
    for stmt in body:
        pushes, pops = len(_pushes(stmt)), sum(isinstance(each, Pop) for each in walk([stmt]))
        if pushes > pops:
            waiting.append(stmt)
        elif pops:
            yield (waiting.pop() if pops > pushes else stmt), stmt


def _can_split(forward: For, backward: For, inspector: Inspector) -> bool:
    def untaped(loop: For) -> For:
        return loop.with_blocks([flat_map(loop.body, lambda s: () if isinstance(s, Push | Pop) else (s,))])

    return (
        (forward.parallel or forward.taped)
        and not any(untaped(loop).effects.ordered for loop in (forward, backward))
        and inspector.is_shared(forward.count)
        and all(map(inspector.sees, _pushes(forward, backward)))
    )


def _stored_as(kind: Kind) -> Kind:
    return REAL if kind is REAL else INT


def _split(forward: For, backward: For, inspector: Inspector, exports: Exports) -> dict[Stmt, Block]:
    # A second sweep runs through the iterations backwards.
    tasks = {backward: forward.count - 1 - backward.index, forward: forward.index}
    pushes: dict[Kind, dict[Stmt, Expr]] = defaultdict(dict)
    for loop, task in tasks.items():
        for push in _pushes(loop):
            pushes[_stored_as(push.value.kind)][push] = task
    depths = {kind: times_run(forward.count, each, inspector, exports) for kind, each in pushes.items()}
    if forward is backward:
        return {forward: (_with_local_stacks(forward, depths, exports),)}

    builder = Builder()
    layouts = {kind: lay_out(depth, exports) for kind, depth in depths.items()}
    stacks = {kind: builder.array((layouts[kind].size,), kind, "stacks").buffer for kind in depths}
    heights = {kind: builder.array((forward.count,), INT, "heights") for kind in depths}
    changed: dict[Stmt, Block] = {}
    for loop in (forward, backward):
        with builder.loop(loop.count, parallel=True) as task:
            tops = {
                kind: builder.cell(0 if loop is forward else heights[kind][task], "top") for kind in depths
            }
            body = loop.body if loop is forward else clone(loop.body, {loop.index: loop.count - 1 - task})
            places = {kind: _Stack(stacks[kind], tops[kind], layouts[kind], task) for kind in depths}
            builder.append(*_Stacker(places, {forward.index: task}).block(body))
            for kind in depths if loop is forward else ():
                heights[kind][task] = tops[kind].get()
        *allocations, new = builder.finish()
        changed[loop] = (*allocations, replace(new, spans=loop.spans))  # type: ignore[call-arg]
    return changed


def _with_local_stacks(loop: For, depths: dict[Kind, Array], exports: Exports) -> For:
    builder, stacks = Builder(), {}
    for kind, depth in depths.items():
        table = exports.export(Buffer("depths", INT, (loop.count,)))
        with exports.builder.loop(loop.count) as task:
            table[task] = depth[task, 0]
        size = load(replace(table.buffer, readonly=True), (loop.index,))
        stacks[kind] = _Stack(builder.array((size,), kind, "stack").buffer, builder.cell(0, "top"))
    return loop.with_blocks([builder.finish() + _Stacker(stacks, {}).block(loop.body)])


class _Stack(NamedTuple):
    buffer: Buffer
    top: Cell
    layout: Layout | None = None
    task: Expr = ZERO

    def slot(self, height: Expr) -> Index:
        return (self.layout.position(self.task, (height,)) if self.layout else height,)


class _Stacker(Rewriter):
    def __init__(self, stacks: dict[Kind, _Stack], values: dict[Expr, Expr]) -> None:
        super().__init__(values)
        self.stacks = stacks

    def stmt(self, stmt: Stmt) -> Block:
        if not isinstance(stmt, Push | Pop):
            return super().stmt(sequential(stmt) if stmt.effects.ordered else stmt)
        kind = _stored_as(stmt.value.kind if isinstance(stmt, Push) else stmt.var.kind)
        stack, height = self.stacks[kind], Var("top", INT)
        top = stack.top.buffer
        if isinstance(stmt, Push):
            store = Store(stack.buffer, stack.slot(height), convert(self.expr(stmt.value), kind))
            return Let(height, load(top)), store, Store(top, (), height + 1)
        value = Var(stmt.var.name, kind)
        self.values[stmt.var] = convert(value, stmt.var.kind)
        taken = Let(value, load(stack.buffer, stack.slot(height - 1)))
        return Let(height, load(top)), taken, Store(top, (), height - 1)

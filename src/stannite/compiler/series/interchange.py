"""Loop interchange: where a loop over time holds a parallel loop over series, the series go outside.

What a step does once for all series, such as the recurrence of a common trend, goes ahead in a loop of its own.
"""

from dataclasses import replace

from stannite.compiler.passes.dependence import is_parallel, mark_parallel
from stannite.compiler.passes.fuse import fuse
from stannite.compiler.passes.pins import pin
from stannite.compiler.passes.propagate import propagate
from stannite.compiler.passes.prune import prune
from stannite.compiler.passes.recompute import once_if_alike
from stannite.compiler.scans.steps import carried_by
from stannite.compiler.scans.windows import MOST_ELEMENTS, with_window
from stannite.compiler.series.distribution import distribute
from stannite.compiler.series.loops import change_outermost
from stannite.compiler.series.registers import with_own_state
from stannite.compiler.staging.branches import open_branches
from stannite.compiler.staging.frame import SharedData
from stannite.ir.expr import ZERO, Var, known
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, clone, substitute
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Block, For, If, Let, Stmt, defined_in, effects_of, walk


def interchange(program: Program) -> Program:
    shared = SharedData(program)
    body = change_outermost(program.body, lambda loop: _interchanged(loop, shared, ()))
    return program if body == program.body else replace(program, body=body)


def _is_over_series(stmt: Stmt, shared: SharedData) -> bool:
    """A few series are better taken as one state, of which a scan can be made."""
    return (
        isinstance(stmt, For)
        and stmt.parallel
        and shared.decide(stmt.count)
        and (known(stmt.count) is None or known(stmt.count) > MOST_ELEMENTS)
    )


def _interchanged(loop: For, shared: SharedData, tasks: tuple[Var, ...]) -> Block | None:
    """`tasks` are the indexes of the loops that have already gone outside."""
    if loop.parallel or loop.effects.ordered or loop.effects.guards:
        return None
    carried = carried_by(loop)

    def steps_series(stmt: Stmt) -> bool:
        return _is_over_series(stmt, shared) and not stmt.effects.touches.isdisjoint(carried)

    if not any(map(steps_series, walk(loop.body))):
        return None
    loop = replace(loop, body=prune(propagate(fuse(open_branches(loop.body, shared)))))
    inner, *others = [stmt for stmt in loop.body if steps_series(stmt)] or [Stmt()]
    if others or not isinstance(inner, For) or not _can_go_last(inner, loop):
        return None
    distributed = distribute(loop, [tuple(stmt for stmt in loop.body if stmt is not inner), (inner,)], {})
    if distributed is None:
        return None
    common, (series,) = distributed.parts
    assert isinstance(series, For)
    steps = replace(loop, body=series.body)
    if not is_parallel(replace(series, body=(steps,))):
        return None
    tasks = (*tasks, series.index)
    body = _interchanged(steps, shared, tasks) or _in_registers(steps, tasks)
    ahead = clone(once_if_alike(replace(loop, body=common))) if common else ()
    outer = replace(series, body=body, spans=tuple(dict.fromkeys(loop.spans + series.spans)))
    return mark_parallel((*distributed.tables, *ahead, outer))


def _can_go_last(inner: For, loop: For) -> bool:
    """Whether all the rest of the loop, in all its iterations, can run before it."""
    at, own = loop.body.index(inner), inner.effects
    local = {stmt.defines for stmt in loop.body}
    rest, later = effects_of(loop.body[:at] + loop.body[at + 1 :]), effects_of(loop.body[at + 1 :])
    only_sums = own.accumulates - own.uses - own.stores - rest.uses - rest.stores
    return (
        local.isdisjoint(own.writes)
        and (own.writes - only_sums).isdisjoint(rest.touches)
        and (own.touches - only_sums).isdisjoint(rest.writes | later.writes)
    )


def _in_registers(steps: For, tasks: tuple[Var, ...]) -> Block:
    before, steps, after = with_own_state(steps, tasks)
    own = {stmt.defines for stmt in before}
    # With a first step, what it always reads exists. Unclamped, that is the element which the series has just set.
    first_reads = [
        substitute(stmt.value, {steps.index: ZERO})
        for stmt in steps.body
        if isinstance(stmt, Let) and stmt.value.free.isdisjoint(defined_in(steps.body))
    ]
    exact = Rewriter({speculate(each): each for each in first_reads})
    for array in carried_by(steps):
        pinned = pin(steps, [array])
        assert isinstance(pinned, For)
        if array not in own and (sliding := with_window(pinned, array)):
            before, steps, after = before + exact.block(sliding[0]), sliding[1], sliding[2] + after
    return (If(steps.count > 0, (*before, steps, *after)),)

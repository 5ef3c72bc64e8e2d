"""Rewrites two kinds of reset, so that the first row of a series touches nothing that the row before it wrote.

A reset at the end of an iteration moves to the start of the next, and a state that a selection may ignore is read
only where it does not.
"""

from dataclasses import replace
from functools import cache, reduce
from operator import or_

from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.scans.steps import carried_by
from stannite.compiler.series.links import is_irregular
from stannite.compiler.series.loops import change_outermost
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import FALSE, SELECT, TRUE, Expr, Var, convert, is_op, select
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, clone
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Alloc, Block, For, If, Let, Stmt, Store, defined_in, effects_of, walk


def expose_resets(program: Program) -> Program:
    inspector = Inspector(program.body, program.state)

    def exposed(loop: For) -> Block | None:
        if loop.parallel or loop.effects.ordered or not inspector.is_exact(loop):
            return None
        return _rotated(_with_guarded_reads(loop, inspector), inspector)

    body = change_outermost(program.body, exposed)
    return program if body == program.body else replace(program, body=body)


def _rotated(loop: For, inspector: Inspector) -> Block:
    """All statements still run in the same order."""
    carried, body = carried_by(loop), loop.body
    last = body[-1] if body else None
    if not (isinstance(last, If) and inspector.variation.is_fixed(last.condition)):
        return (loop,)
    for condition, reset, rest in (
        (last.condition, last.then, last.otherwise),
        (~last.condition, last.otherwise, last.then),
    ):
        effects = effects_of(reset)
        if effects.stores.isdisjoint(carried) or not effects.uses.isdisjoint(loop.effects.writes):
            continue
        tail = _with_inputs((If(condition, reset),), body[:-1], loop)
        if tail is not None and is_irregular(condition, loop):
            earlier = If(loop.index > 0, clone(tail, {loop.index: loop.index - 1}))
            final = If(loop.count > 0, clone(tail, {loop.index: loop.count - 1}))
            return (loop.with_blocks([(earlier, *body[:-1], If(~condition, rest))]), final)
    return (loop,)


def _with_inputs(tail: Block, before: Block, loop: For) -> Block | None:
    """Preceded by the statements that work out its local values, unless they touch what the loop writes."""
    local = defined_in(before)
    for stmt in reversed(before):
        if not (local & effects_of(tail).uses).isdisjoint({stmt.defines, *stmt.effects.writes}):
            if not stmt.effects.touches.isdisjoint(loop.effects.writes):
                return None
            tail = (stmt, *tail)
    return tail if local.isdisjoint(effects_of(tail).touches) else None


def _with_guarded_reads(loop: For, inspector: Inspector) -> For:
    carried, reader, local = carried_by(loop), Rewriter(), defined_in(loop.body)
    body: list[Stmt] = []
    for at, stmt in enumerate(loop.body):
        if isinstance(stmt, Let) and isinstance(stmt.value, Load) and stmt.value.buffer in carried:
            needed = _where_needed(stmt.var, loop.body[at + 1 :], local | inspector.variation.varying)
            if is_irregular(needed, loop):
                cell, (read,) = Buffer(stmt.var.name, stmt.var.kind), reader.stmt(stmt)
                guarded = If(speculate(needed), (read, Store(cell, (), stmt.var)))
                body += [Alloc(cell), Store(cell, (), convert(0, cell.kind)), guarded]
                reader.values[stmt.var] = load(cell)
                continue
        body += reader.stmt(stmt)
    return loop.with_blocks([tuple(body)])


def _where_needed(var: Var, block: Block, unknown: set[Var | Buffer]) -> Expr:
    """A condition on nothing `unknown` that holds wherever the value matters."""

    @cache
    def needed(expr: Expr) -> Expr:
        if var not in expr.free or expr is var:
            return TRUE if expr is var else FALSE
        if is_op(expr, SELECT[expr.kind]) and unknown.isdisjoint(expr.args[0].free):
            return select(expr.args[0], *map(needed, expr.args[1:]))
        return reduce(or_, map(needed, expr.args))

    return reduce(or_, (needed(expr) for stmt in walk(block) for expr in stmt.exprs), FALSE)

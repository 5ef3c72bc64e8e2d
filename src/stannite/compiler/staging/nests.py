"""Flattens nested parallel loops, so that a device has a task for each pair of indexes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from stannite.compiler.staging.chunks import Sums, sums_of
from stannite.compiler.staging.frame import SharedData
from stannite.ir.buffer import unflatten
from stannite.ir.expr import INT, Var, linear_form, maximum
from stannite.ir.rewrite import clone
from stannite.ir.stmt import For, Let, Stmt, Write, effects_of, walk


def flatten(loop: For, shared: SharedData) -> Iterator[tuple[For, Sums]]:
    """Loops that do in turn what this one does, each with its sums."""
    sums = sums_of(loop)

    def spreads(stmt: Stmt) -> bool:
        if not (isinstance(stmt, For) and stmt.parallel and shared.decide(stmt.count)):
            return False
        inner = sums_of(stmt)
        return not inner.scattered and set(inner.fixed) <= set(sums.fixed)

    # Iterations are independent, so the body may be cut anywhere that no local value crosses.
    parts = [tuple(run) for _, run in groupby(loop.body, key=lambda stmt: stmt if spreads(stmt) else None)]
    local = {stmt.defines for stmt in loop.body}
    if not any(map(spreads, loop.body)) or any(local & effects_of(part).touches for part in parts):
        yield loop, sums
        return
    for part in parts:
        (piece,) = clone([replace(loop, body=part)])
        assert isinstance(piece, For)
        yield _flatten(piece) if spreads(part[0]) else piece, sums_of(piece)


def _flatten(outer: For) -> For:
    (inner,) = outer.body
    assert isinstance(inner, For)
    written = [stmt.buffer.position(stmt.index) for stmt in walk(inner.body) if isinstance(stmt, Write)]
    # Neighbouring work-items should write neighbouring elements.
    order = (
        (outer, inner) if any(linear_form(at)[0].get(outer.index) == 1 for at in written) else (inner, outer)
    )
    index = Var("i", INT, maximum(outer.count, 0) * maximum(inner.count, 0))
    digits = unflatten(index, tuple(loop.count for loop in order))
    lets = [Let(loop.index, digit) for loop, digit in zip(order, digits, strict=True)]
    return For(index, (*lets, *inner.body), outer.spans + inner.spans, parallel=True)

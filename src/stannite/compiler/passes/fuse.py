"""Merges parallel loops of one length, then shrinks an array that only one loop uses to one element."""

from collections.abc import Collection
from dataclasses import replace

from stannite.compiler.passes.dependence import accesses, is_parallel
from stannite.ir.expr import Buffer, Const, Index
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Alloc, Block, Call, For, Repeat, Stmt, is_team, walk


def fuse(block: Block, exports: Collection[str] = ()) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if not (isinstance(stmt, For) and stmt.parallel and not is_team(stmt) and _merge_into(result, stmt)):
            result.append(stmt)
    return tuple(stmt.with_blocks(map(fuse, stmt.blocks)) for stmt in _contract(result, exports))


def must_follow(later: Stmt, earlier: Stmt) -> bool:
    first, second = earlier.effects, later.effects
    return (
        first.guards
        or earlier.defines in second.touches
        or (first.ordered and (second.ordered or second.checks))
        or (first.checks and (second.ordered or _may_not_end(later)))
        or not first.stores.isdisjoint(second.touches)
        or not second.stores.isdisjoint(first.touches)
        or not first.accumulates.isdisjoint(second.uses)
        or not second.accumulates.isdisjoint(first.uses)
    )


def _may_not_end(stmt: Stmt) -> bool:
    """A check may be all that keeps NaN out of a `while`."""
    return any(isinstance(inner, Repeat | Call) for inner in walk([stmt]))


def _merge_into(stmts: list[Stmt], second: For) -> bool:
    """Each statement between the two loops goes before or after the merged one, as its dependences demand."""
    for position in reversed(range(len(stmts))):
        first = stmts[position]
        if not (isinstance(first, For) and first.parallel and first.count is second.count):
            continue
        before: list[Stmt] = []
        after: list[Stmt] = []
        for stmt in stmts[position + 1 :]:
            held_back = any(must_follow(stmt, earlier) for earlier in (first, *after))
            (after if held_back else before).append(stmt)
        if first.effects.guards or is_team(first) or any(must_follow(second, stmt) for stmt in after):
            continue
        body = first.body + Rewriter({second.index: first.index}).block(second.body)
        merged = replace(first, body=body, spans=tuple(dict.fromkeys(first.spans + second.spans)))
        if is_parallel(merged):
            # The merged loop may now reach one further back.
            del stmts[position:]
            stmts.extend(before)
            if not _merge_into(stmts, merged):
                stmts.append(merged)
            stmts.extend(after)
            return True
    return False


def _contract(stmts: list[Stmt], exports: Collection[str]) -> list[Stmt]:
    for alloc in [stmt for stmt in stmts if isinstance(stmt, Alloc) and stmt.buffer.shape]:
        buffer = alloc.buffer
        users = [stmt for stmt in stmts if buffer in stmt.effects.touches]
        if (
            len(users) != 1
            or not isinstance(loop := users[0], For)
            or not loop.parallel
            or buffer.name in exports
        ):
            continue
        axes = zip(*accesses(loop.body, buffer), strict=True)
        axis = next((axis for axis, digits in enumerate(axes) if set(digits) == {loop.index}), None)
        if axis is None or buffer in loop.count.free:
            continue
        shape = buffer.shape[:axis] + buffer.shape[axis + 1 :]
        if all(isinstance(size, Const) for size in shape):
            element = replace(buffer, shape=shape)
            body = (Alloc(element), *_DropAxis(buffer, axis, element).block(loop.body))
            stmts = [
                replace(loop, body=body) if stmt is loop else stmt for stmt in stmts if stmt is not alloc
            ]
    return stmts


class _DropAxis(Rewriter):
    def __init__(self, whole: Buffer, axis: int, element: Buffer) -> None:
        super().__init__()
        self.whole, self.axis, self.element = whole, axis, element

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer is self.whole:
            return self.element, self.exprs(index[: self.axis] + index[self.axis + 1 :])
        return super().place(buffer, index)

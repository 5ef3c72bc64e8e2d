"""Does away with an array of unknown size inside a loop, if its elements are cheap: each read works its own out.

Neither the array nor its adjoints then need memory, which a work-item would have to find far away.
"""

from typing import Final

from stannite.compiler.passes.dependence import changing_in
from stannite.ir.buffer import Buffer, Load, is_in_range
from stannite.ir.expr import COSTLY, TO_REAL, Apply, Expr, Var, is_op, known, nodes, real, wrap
from stannite.ir.rewrite import Rewriter, clone, flat_map, substitute
from stannite.ir.stmt import Alloc, Block, Check, Dense, For, FunctionCall, If, Let, Stmt, Store, walk

_MOST_STEPS: Final = 48  # for one element


def recompute(block: Block) -> Block:
    def change(stmt: Stmt) -> Block:
        if not isinstance(stmt, For):
            return (stmt,)
        body = stmt.body
        for each in stmt.body:
            if isinstance(each, Alloc) and len(each.buffer.shape) == 1 and known(each.buffer.size) is None:
                body = _without(body, each.buffer)
        return (stmt.with_blocks([body]),)

    return flat_map(block, change)


def _without(block: Block, array: Buffer) -> Block:
    first, *readers = [stmt for stmt in block if array in stmt.effects.touches] or [Stmt()]
    if not (isinstance(first, For) and first.count is array.size):
        return block
    store, *others = [stmt for stmt in first.body if array in stmt.effects.touches]
    if others or not (isinstance(store, Store) and store.buffer is array and store.index == (first.index,)):
        return block
    if not (_is_cheap(store.value, first) and _only_read(readers, array)):
        return block
    block = tuple(stmt for stmt in block if stmt.defines is not array)
    at = block.index(first)
    rest = first.with_blocks([tuple(stmt for stmt in first.body if stmt is not store)])
    return (
        *block[:at],
        *once_if_alike(rest),
        *_Inliner(array, first.index, store.value).block(block[at + 1 :]),
    )


def _is_cheap(value: Expr, loop: For) -> bool:
    moving = [node for node in nodes([value]) if loop.index in node.free]
    costs = [node.op.cost if isinstance(node, Apply) else 1 for node in moving]
    alone = (changing_in(loop) - {loop.index}).isdisjoint(value.free)
    return alone and sum(costs) <= _MOST_STEPS and max(costs, default=0) < COSTLY


def _only_read(readers: list[Stmt], array: Buffer) -> bool:
    stmts = [stmt for stmt in walk(readers) if array in stmt.effects.touches]
    found = nodes(expr for stmt in stmts for expr in stmt.exprs)
    return all(
        is_in_range(node) for node in found if isinstance(node, Load) and node.buffer is array
    ) and not any(
        array in stmt.effects.writes or isinstance(stmt, Dense | FunctionCall | Let) for stmt in stmts
    )


def once_if_alike(loop: For) -> Block:
    """What is left of a loop may be checks that are the same in every iteration."""
    if all(isinstance(stmt, Check) and loop.index not in stmt.condition.free for stmt in loop.body):
        return (If(loop.count > 0, clone(loop.body, {loop.index: wrap(0)})),)
    return (loop,)


class _Counted(Rewriter):
    """The index is the same in all SIMD lanes, so it is cheaper to make it a real before an offset is added."""

    def __init__(self, index: Var) -> None:
        super().__init__()
        self.index = index

    def node(self, expr: Expr) -> Expr:
        if (
            is_op(expr, TO_REAL)
            and (offset := expr.args[0] - self.index).free
            and self.index not in offset.free
        ):
            return real(offset) + real(self.index)
        return super().node(expr)


class _Inliner(Rewriter):
    def __init__(self, array: Buffer, index: Var, value: Expr) -> None:
        super().__init__()
        self.array, self.index, self.value = array, index, _Counted(index).expr(value)

    def node(self, expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.buffer is self.array:
            return substitute(self.value, {self.index: self.expr(expr.args[0])})
        return super().node(expr)

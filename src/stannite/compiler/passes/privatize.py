"""Gives each iteration its own copy of a variable that is declared outside a loop, but only used as scratch in it.

It is done where the loop becomes parallel. A copy holds only the part of an array that its iteration writes.
"""

from dataclasses import replace
from functools import reduce

from stannite.compiler.passes.coverage import writes_before_reading
from stannite.compiler.passes.dependence import changing_in, is_owned, mark_parallel
from stannite.ir.buffer import Buffer
from stannite.ir.expr import ZERO, Expr, Index, Var, known, linear_form, maximum
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import Alloc, Block, For, Stmt, Write, walk


def privatize(program: Program) -> Program:
    body = _privatize(program.body, {})
    return program if body == program.body else replace(program, body=body)


def _privatize(block: Block, scopes: dict[Buffer, Block]) -> Block:
    """`scopes` has the block that declares each variable so far."""
    scopes = scopes | {stmt.buffer: block for stmt in block if isinstance(stmt, Alloc)}
    result = []
    for stmt in block:
        new = _with_own_scratch(stmt, scopes) if isinstance(stmt, For) and not stmt.parallel else stmt
        result.append(
            new.with_blocks([_privatize(inner, scopes if new is stmt else {}) for inner in new.blocks])
        )
    return tuple(result)


def _with_own_scratch(loop: For, scopes: dict[Buffer, Block]) -> For:
    if loop.effects.ordered:
        return loop
    effects, changing = loop.effects, changing_in(loop)
    contested = effects.stores | (effects.accumulates & effects.uses)
    scratch = [each for each in scopes if each in contested and not is_owned(loop, each, changing)]
    if not (
        scratch
        and all(each in scratch or is_owned(loop, each, changing) for each in contested)
        and all(_is_scratch(loop, each) and _is_dead(scopes[each], each, loop) for each in scratch)
    ):
        return loop
    copier = _Copier(loop, scratch)
    body = (*map(Alloc, copier.buffers.values()), *copier.block(loop.body))
    return replace(loop, body=mark_parallel(body), parallel=True)


def _is_scratch(loop: For, array: Buffer) -> bool:
    return array not in loop.count.free and writes_before_reading(loop.body, array)


def _is_dead(block: Block, array: Buffer, loop: For) -> bool:
    """Whether nothing else in the block can read what the loop leaves in the array."""

    def is_harmless(stmt: Stmt) -> bool:
        if stmt is loop or array not in stmt.effects.uses:
            return True
        if isinstance(stmt, For) and loop not in walk(stmt.body) and _is_scratch(stmt, array):
            return True
        reads = not stmt.blocks or any(array in expr.free for expr in stmt.exprs)
        return not reads and all(_is_dead(inner, array, loop) for inner in stmt.blocks)

    return all(map(is_harmless, block))


class _Copier(Rewriter):
    def __init__(self, loop: For, arrays: list[Buffer]) -> None:
        super().__init__()
        self.starts: dict[Buffer, Index] = {}
        for array in arrays:
            parts = [_written_part(loop, array, axis) for axis in range(len(array.shape))]
            self.starts[array] = tuple(start for start, _ in parts)
            self.buffers[array] = replace(array, shape=tuple(size for _, size in parts))

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        moved, index = super().place(buffer, index)
        starts = self.starts.get(buffer)
        return moved, tuple(map(Expr.__sub__, index, starts)) if starts else index


def _written_part(loop: For, array: Buffer, axis: int) -> tuple[Expr, Expr]:
    """The start and the length, on one axis, of what an iteration may write."""
    whole = ZERO, array.shape[axis]
    inner = changing_in(loop) - {loop.index}
    digits = [
        each.index[axis] for each in walk(loop.body) if isinstance(each, Write) and each.buffer is array
    ]
    lows, highs = ([*dict.fromkeys(_extreme(digit, inner, sign) for digit in digits)] for sign in (-1, 1))
    if known(whole[1]) is not None or not all(
        inner.isdisjoint(x.free) and is_safe_anywhere(x) for x in lows + highs
    ):
        return whole
    offsets = [known(low - lows[0]) for low in lows]
    start = ZERO if None in offsets else lows[0] + min(offsets)
    return start, reduce(maximum, [high + 1 - start for high in highs])


def _extreme(digit: Expr, inner: set[Var | Buffer], sign: int) -> Expr:
    """The largest or the smallest value, as the indexes of inner loops run through their ranges."""
    for term, step in linear_form(digit)[0].items():
        if isinstance(term, Var) and term in inner and term.bound is not None:
            return _extreme(
                digit + ((term.bound - 1 if step * sign > 0 else ZERO) - term) * step, inner, sign
            )
    return digit

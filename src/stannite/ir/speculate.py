"""Evaluating an expression where the program would not have: before its check, or outside its branch."""

from stannite.ir.buffer import Load, is_in_range, load
from stannite.ir.expr import Expr, Index, maximum, minimum, nodes, select
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Block


def is_safe_anywhere(expr: Expr) -> bool:
    return all(is_in_range(node) for node in nodes([expr]) if isinstance(node, Load))


def clamped(index: Index, shape: Index) -> Index:
    """In an empty buffer every digit is 0, since only the place of its first element may be touched."""
    digits = []
    for axis, (digit, size) in enumerate(zip(index, shape, strict=True)):
        last = size - 1
        for other in shape[:axis] + shape[axis + 1 :]:
            last = select(other > 0, last, 0)
        digits.append(maximum(0, minimum(digit, last)))
    return tuple(digits)


def speculate(expr: Expr) -> Expr:
    """Equal wherever `expr` is valid, and within its buffers everywhere."""
    return _Clamp().expr(expr)


def speculate_block(block: Block) -> Block:
    return _Clamp().block(block)


class _Clamp(Rewriter):
    def node(self, expr: Expr) -> Expr:
        new = super().node(expr)
        if isinstance(new, Load) and isinstance(expr, Load) and not is_in_range(new):
            return load(new.buffer, clamped(new.args, new.buffer.shape))
        return new

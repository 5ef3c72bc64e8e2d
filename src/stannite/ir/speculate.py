"""Evaluating an expression where the program would not have: before its check, or outside its branch."""

from stannite.ir.expr import Expr, Index, Load, is_in_range, load, maximum, minimum, nodes
from stannite.ir.rewrite import Rewriter


def is_safe_anywhere(expr: Expr) -> bool:
    return all(is_in_range(node) for node in nodes([expr]) if isinstance(node, Load))


def clamped(index: Index, shape: Index) -> Index:
    return tuple(maximum(0, minimum(digit, size - 1)) for digit, size in zip(index, shape, strict=True))


def speculate(expr: Expr) -> Expr:
    """Equal wherever `expr` is valid, and within its buffers everywhere."""
    return _Clamp().expr(expr)


class _Clamp(Rewriter):
    def node(self, expr: Expr) -> Expr:
        new = super().node(expr)
        if isinstance(new, Load) and isinstance(expr, Load) and not is_in_range(new):
            return load(new.buffer, clamped(new.args, new.buffer.shape))
        return new

"""Drops what served only to steer the derivatives, once they are taken or if none is wanted."""

from stannite.ir.derivatives import TRANSPARENT
from stannite.ir.expr import Apply, Expr
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Block


def drop_derivative_nodes(block: Block) -> Block:
    return _Values().block(block)


class _Values(Rewriter):
    def node(self, expr: Expr) -> Expr:
        is_transparent = isinstance(expr, Apply) and expr.op in TRANSPARENT
        return self.expr(expr.args[0]) if is_transparent else super().node(expr)

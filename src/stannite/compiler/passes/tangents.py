"""Drops what served only to steer the derivatives, once they are taken or if none is wanted."""

from stannite.ir.elementary import from_bits, to_bits
from stannite.ir.expr import Expr, is_op
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Block
from stannite.ir.tangent import with_tangent


def drop_tangents(block: Block) -> Block:
    return _Values().block(block)


class _Values(Rewriter):
    def node(self, expr: Expr) -> Expr:
        if is_op(expr, with_tangent):
            return self.expr(expr.args[0])
        if is_op(expr, from_bits) and is_op(expr.args[0], to_bits):
            return self.expr(expr.args[0].args[0])
        return super().node(expr)

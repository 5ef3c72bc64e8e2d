"""Forward-mode derivatives of a user's function, for the Jacobians and error estimates inside a solver."""

from collections.abc import Callable
from typing import Final

from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import is_finite
from stannite.ir.expr import REAL, Apply, Expr, Var, is_op, known, real, select
from stannite.ir.rewrite import Rewriter
from stannite.ir.special import formula
from stannite.ir.stmt import Alloc, Block, FunctionCall, Let, Stmt, Write, walk
from stannite.ir.tangent import chain_rule
from stannite.library.values import Tensor, each

_DIFFERENCE: Final = 2.0**-26


@formula(None)
def moving(value: Expr, velocity: Expr) -> Expr:
    """Marks an input for `value_and_rate`, which takes the mark away."""
    return value


def value_and_rate(builder: Builder, size: Expr, evaluate: Callable[[], Tensor]) -> tuple[Array, Array]:
    """A vector, and how fast it changes as its `moving` inputs do. A rate that is not finite counts as zero."""
    values, rates = builder.array([size], name="values"), builder.array([size], name="rates")
    with builder.capture() as body, builder.without_dense():
        result = evaluate()
        with builder.loop(size) as i:
            values[i] = result[i]
    if any(isinstance(stmt, FunctionCall) for stmt in walk(body)):
        # The body of a recursive function is out of reach, so a finite difference stands in.
        builder.append(*_Moved(0.0).block(body))
        builder.append(*_Moved(_DIFFERENCE, {values.buffer: rates.buffer}).block(body))
        with builder.loop(size) as i:
            rates[i] = (rates[i] - values[i]) / _DIFFERENCE
    else:
        builder.append(*_Moved(0.0).block(_Tangents({values.buffer: rates.buffer}).block(tuple(body))))
    with each(builder, [size]) as index:
        rate = rates[index]
        rates[index] = select(is_finite(rate), rate, 0.0)
    return values, rates


class _Moved(Rewriter):
    """A copy in which each marked input has gone `distance` along its way."""

    def __init__(self, distance: float, buffers: dict[Buffer, Buffer] | None = None) -> None:
        super().__init__(buffers=buffers, fresh=True)
        self.distance = distance

    def node(self, expr: Expr) -> Expr:
        if not is_op(expr, moving):
            return super().node(expr)
        value, velocity = self.exprs(expr.args)
        return value + self.distance * velocity if self.distance else value


class _Tangents:
    def __init__(self, twins: dict[Buffer, Buffer]) -> None:
        self.twins = twins  # for each buffer, the one with its tangents
        self.tangents: dict[Expr, Expr] = {}

    def block(self, block: Block) -> Block:
        return tuple([new for stmt in block for new in self._stmt(stmt)])

    def _stmt(self, stmt: Stmt) -> Block:
        match stmt:
            case Alloc(buffer) if buffer.kind is REAL:
                twin = self.twins[buffer] = Buffer(f"tangent_{buffer.name}", REAL, buffer.shape)
                return stmt, Alloc(twin)
            case Let(var, value) if known(self._of(value)) != 0:
                tangent = self.tangents[var] = Var(f"tangent_{var.name}", REAL)
                return stmt, Let(tangent, self._of(value))
            case Write(buffer, index, value) if buffer in self.twins:
                return type(stmt)(self.twins[buffer], index, self._of(value)), stmt
        return (stmt.with_blocks([self.block(inner) for inner in stmt.blocks]),)

    def _of(self, expr: Expr) -> Expr:
        if expr not in self.tangents:
            self.tangents[expr] = self._derive(expr) if expr.kind is REAL else real(0)
        return self.tangents[expr]

    def _derive(self, expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.buffer in self.twins:
            return load(self.twins[expr.buffer], expr.args)
        if not isinstance(expr, Apply):
            return real(0)
        return expr.args[1] if expr.op is moving else chain_rule(expr, self._of)

"""Moves what the data fix from a program's body to its `prepare`, which runs once.

That is checks on data, whole arrays, scalars, sums such as that of `lgamma(y + 1)`, and a table of any other
costly value for each row. `prepare` gets a copy of the body's fixed statements, with stores of what is needed.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Final

from stannite.compiler.autodiff.cleanup import drop_derivative_nodes
from stannite.compiler.passes.prune import prune
from stannite.compiler.passes.sums import summands, total
from stannite.compiler.passes.variation import Variation
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.derivatives import custom_derivative, stop_gradient
from stannite.ir.expr import FALSE, INT_DIV, INT_REM, REAL, Apply, Const, Expr, Var, is_op, nodes, real
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, clone
from stannite.ir.speculate import is_safe_anywhere, speculate
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Block,
    Check,
    Dense,
    For,
    Let,
    Repeat,
    Stmt,
    Store,
    Write,
    defined_in,
    effects_of,
    fails,
    walk,
)
from stannite.ir.table import Tables

_COSTLY: Final = 14  # a root and a division already take longer than reading their result from memory
_MOST_AXES: Final = 2


def hoist(program: Program, prefix: str) -> Program:
    """`prefix` sets the names of the new shared buffers apart."""
    hoister = _Hoister(program, prefix)
    body = prune(hoister.top_level(program.body))
    used = {name.name for name in effects_of(body).uses}
    exports = hoister.tables.names | {
        buffer.name for buffer in hoister.exported.values() if buffer.name in used
    }
    prepare = hoister.tables.allocate(Rewriter(buffers=hoister.exported).block(hoister.prepare))
    prepare = clone(prune(drop_derivative_nodes(prepare), exports))
    return replace(program, prepare=program.prepare + prepare, body=body, exports=program.exports | exports)


class _Hoister(Rewriter):
    def __init__(self, program: Program, prefix: str) -> None:
        super().__init__()
        self.variation = Variation(program.body, program.state)
        self.tables = Tables(prefix)
        self.names = (f"{prefix}:{number}" for number in count())
        self.prepare: list[Stmt] = []
        self.exported: dict[Buffer, Buffer] = {}  # a buffer of `prepare`, and the same under its shared name
        self.moved: set[Buffer] = set()
        effects = effects_of(program.body)
        self.sums = {
            buffer for buffer in effects.accumulates - effects.stores - effects.uses if not buffer.shape
        }
        inner = walk(stmt for stmt in program.body if stmt.blocks or stmt.defines in self.variation.varying)
        self.read_in_passing = {
            s.value.buffer for s in inner if isinstance(s, Let) and isinstance(s.value, Load)
        }
        # Of the current top-level statement:
        self.changing: set[Var | Buffer] = set()
        self.fixed_sums: dict[Buffer, Buffer] = {}
        # Of the current position in it:
        self.mirror: list[Stmt] | None = None  # where `prepare` is at the same point; None if it never is
        self.loops: tuple[For | Repeat, ...] = ()

    def top_level(self, block: Block) -> Block:
        body: list[Stmt] = []
        for stmt in block:
            self.changing = defined_in([stmt]) | stmt.effects.writes if stmt.blocks else set()
            self.fixed_sums = {}
            mirror = self.mirror = []
            new = self._declaration(stmt)
            body.extend(self.stmt(stmt) if new is None else new)
            self.prepare.extend(mirror)
            for sink, cell in self.fixed_sums.items():
                body.append(Accumulate(sink, (), self.tables.export(load(cell), self.prepare.append)))
        return tuple(body)

    def _declaration(self, stmt: Stmt) -> Block | None:
        """A fixed variable or array of the top level leaves the body."""
        if stmt.defines is None or stmt.defines in self.variation.varying:
            return None
        if isinstance(stmt, Let):
            self.prepare.append(stmt)
            self.values[stmt.var] = self.tables.export(stmt.var, self.prepare.append)
            return ()
        assert isinstance(stmt, Alloc)
        if stmt.buffer in self.read_in_passing:
            return None
        self.prepare.append(stmt)
        self.moved.add(stmt.buffer)
        self.buffers[stmt.buffer] = self._export(stmt.buffer)
        return ()

    def _export(self, buffer: Buffer) -> Buffer:
        """The body's view of a buffer that `prepare` fills."""
        shared = self.exported[buffer] = replace(buffer, name=next(self.names))
        return replace(shared, shape=self.exprs(buffer.shape), readonly=True)

    def stmt(self, stmt: Stmt) -> Block:
        variation = self.variation
        mirror = None if stmt in variation.contingent else self.mirror
        if stmt.blocks:
            return (self._nested(stmt, mirror if variation.is_fixed(*stmt.exprs) else None),)
        fixed = mirror is not None and variation.runs_alike(stmt)
        written = stmt.effects.writes if isinstance(stmt, Write | Dense) else frozenset()
        if isinstance(stmt, Check):
            fixed &= stmt.condition is not FALSE or stmt.guard  # a `reject` stays with its message
        else:
            fixed &= variation.varying.isdisjoint(written or [stmt.defines])
            fixed &= isinstance(stmt, Write | Dense | Let | Alloc)
        if fixed and mirror is not None:
            mirror.append(stmt)
            if isinstance(stmt, Check) or not self.moved.isdisjoint(written):
                return ()
        outer, self.mirror = self.mirror, mirror
        if isinstance(stmt, Let) and isinstance(stmt.value, Load):
            new: Block = (Let(stmt.var, load(*self.place(stmt.value.buffer, stmt.value.args))),)
        elif isinstance(stmt, Check):
            new = (replace(stmt, condition=self.expr(stmt.condition), values=self.exprs(stmt.values)),)
        else:
            new = super().stmt(self._without_fixed_terms(stmt))
        self.mirror = outer
        return new

    def _nested(self, stmt: Stmt, mirror: list[Stmt] | None) -> Stmt:
        outer = self.mirror, self.loops
        self.mirror = None
        header = (
            stmt if isinstance(stmt, Repeat) else super().stmt(stmt.with_blocks(() for _ in stmt.blocks))[0]
        )
        if isinstance(stmt, For | Repeat):
            self.loops = (*self.loops, stmt)
        blocks, mirrored = [], []
        for block in stmt.blocks:
            self.mirror = None if mirror is None else []
            with self.scope():
                blocks.append(self.block(block))
                if isinstance(header, Repeat):
                    header = replace(header, again=self.expr(header.again))
            mirrored.append(block if self._ends_a_fixed_loop(block) else tuple(self.mirror or ()))
        if mirror is not None:
            mirror.append(stmt.with_blocks(mirrored))
        self.mirror, self.loops = outer
        return header.with_blocks(blocks)

    def _ends_a_fixed_loop(self, block: Block) -> bool:
        """A `reject` may be the only way out of a `while`, which `prepare` must then have too."""
        return (
            fails(block)
            and any(isinstance(loop, Repeat) for loop in self.loops)
            and self.variation.varying.isdisjoint(effects_of(block).touches)
        )

    def _without_fixed_terms(self, stmt: Stmt) -> Stmt:
        if not (
            isinstance(stmt, Accumulate)
            and stmt.buffer in self.sums
            and self.loops
            and self.mirror is not None
        ):
            return stmt
        terms = list(summands(stmt.value))
        fixed = [term for term in terms if self.variation.is_fixed(term[0])]
        if not self._is_costly(term for term, _ in fixed):
            return stmt
        if stmt.buffer not in self.fixed_sums:
            cell = self.fixed_sums[stmt.buffer] = Buffer("sum", REAL)
            self.prepare += [Alloc(cell), Store(cell, (), real(0.0))]
        self.mirror.append(Accumulate(self.fixed_sums[stmt.buffer], (), total(fixed)))
        return replace(stmt, value=total([term for term in terms if term not in fixed]))

    def _is_costly(self, exprs: Iterable[Expr]) -> bool:
        def changes(node: Expr) -> bool:
            return not self.changing.isdisjoint(node.free)

        found = (n for n in nodes(exprs, changes) if isinstance(n, Apply) and changes(n))
        costs = [n.op.cost for n in found if n.op.cost > 1 and n.op not in (INT_DIV, INT_REM)]
        return sum(costs) >= _COSTLY

    def node(self, expr: Expr) -> Expr:
        if is_op(expr, custom_derivative) and self.variation.is_fixed(expr.args[1]):
            return self.expr(stop_gradient(expr.args[0]))
        if isinstance(expr, Const | Var) or not self.variation.is_fixed(expr):
            return super().node(expr)
        if self.changing.isdisjoint(expr.free):
            # Integer arithmetic stays as it is, so that equal sizes still look equal.
            computed = isinstance(expr, Apply) and expr.kind is REAL and any(arg.args for arg in expr.args)
            if (
                computed
                or self._is_scalar_of_prepare(expr)
                or (isinstance(expr, Apply) and expr.op.cost >= _COSTLY)
            ):
                return self.tables.export(speculate(expr), self.prepare.append)
        elif expr.kind is REAL and self._can_tabulate() and self._is_costly([expr]):
            return self._tabulate(expr)
        return super().node(expr)

    def _is_scalar_of_prepare(self, expr: Expr) -> bool:
        return (
            isinstance(expr, Load)
            and expr.buffer in self.moved
            and all(isinstance(d, Const) for d in expr.args)
        )

    def _can_tabulate(self) -> bool:
        return (
            self.mirror is not None
            and 0 < len(self.loops) <= _MOST_AXES
            and all(
                isinstance(loop, For) and self.changing.isdisjoint(loop.count.free) for loop in self.loops
            )
            and all(is_safe_anywhere(loop.exprs[0]) for loop in self.loops)
        )

    def _tabulate(self, expr: Expr) -> Expr:
        assert self.mirror is not None
        loops = [loop for loop in self.loops if isinstance(loop, For)]
        index = tuple(loop.index for loop in loops)
        table = Buffer("table", REAL, tuple(loop.count for loop in loops))
        self.prepare.append(Alloc(table))
        self.mirror.append(Store(table, index, expr))
        return load(self._export(table), self.exprs(index))

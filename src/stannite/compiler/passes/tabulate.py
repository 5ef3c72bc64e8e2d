"""Tables of the costly terms that the data fix, in inner loops whose length differs from row to row.

`hoist` does this for rectangular nests. These tables come later, since deduplication could not follow their layout.
"""

from dataclasses import replace
from functools import cache
from typing import Final

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.exports import Exports
from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.passes.ragged_layout import largest_shapes, lay_out
from stannite.compiler.passes.sums import summands, total
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import ADD, REAL, SUB, Apply, Expr, nodes
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, flat_map
from stannite.ir.stmt import Block, For, If, Stmt, Store, Write, walk

_COSTLY: Final = 15  # an operation that takes longer than reading its result from memory


def tabulate_ragged(program: Program) -> Program:
    nests = [
        (outer, inner)
        for outer in program.body
        if isinstance(outer, For)
        for inner in walk(outer.body)
        if isinstance(inner, For) and _is_ragged(outer, inner)
    ]
    if not nests:
        return program
    inspector, exports = Inspector(program.body, program.state), Exports("ragged")
    changed: dict[Stmt, Block] = {}
    for outer, inner in nests:
        alone = _loops_around(inner, inspector) == [outer]
        if alone and inspector.is_exact(inner) and inspector.is_shared(outer.count):
            changed |= _tabulated(outer, inner, inspector, exports)
    if not changed:
        return program
    return exports.added_to(replace(program, body=flat_map(program.body, lambda s: changed.get(s, (s,)))))


def _is_ragged(outer: For, inner: For) -> bool:
    """Not a triangle, whose table would be the square of the data."""
    outside_loads = nodes([inner.count], lambda node: not isinstance(node, Load))
    return outer.index not in outside_loads and not changing_in(outer).isdisjoint(inner.count.free)


def _loops_around(stmt: Stmt, inspector: Inspector) -> list[Stmt]:
    return [around for around in inspector.paths[stmt] if not isinstance(around, If)]


def _tabulated(outer: For, inner: For, inspector: Inspector, exports: Exports) -> dict[Stmt, Block]:
    finder = _Terms(inner, inspector)
    writes = [
        stmt
        for stmt in walk(inner.body)
        if isinstance(stmt, Write)
        and _loops_around(stmt, inspector)[-1] is inner
        and stmt not in inspector.variation.contingent
    ]
    values = {stmt: finder.expr(stmt.value) for stmt in writes}
    terms = {stmt: found for stmt, value in values.items() if (found := finder.costly_in(value))}
    if not terms:
        return {}
    layout = lay_out(largest_shapes(outer, {inner: (inner.count,)}, inspector, exports), exports)
    place = (layout.position(outer.index, (inner.index,)),)
    tables = {
        term: exports.export(Buffer("table", REAL, (layout.size,))).buffer
        for term in dict.fromkeys(term for found in terms.values() for term in found)
    }
    probes = {
        stmt: tuple(Store(tables[term], place, term) for term in found) for stmt, found in terms.items()
    }
    exports.builder.append(*inspector.run(dict(probes)))
    reader = Rewriter({term: load(replace(table, readonly=True), place) for term, table in tables.items()})
    return {stmt: (replace(stmt, value=reader.expr(values[stmt])),) for stmt in terms}


class _Terms(Rewriter):
    def __init__(self, loop: For, inspector: Inspector) -> None:
        super().__init__()
        self._is_term = cache(self._is_costly_and_fixed)
        self.changing = changing_in(loop)
        self.variation = inspector.variation

    def _changes(self, expr: Expr) -> bool:
        return not self.changing.isdisjoint(expr.free)

    def _is_costly_and_fixed(self, expr: Expr) -> bool:
        return (
            expr.kind is REAL
            and self.variation.is_fixed(expr)
            and any(
                isinstance(node, Apply) and node.op.cost >= _COSTLY and self._changes(node)
                for node in nodes([expr], self._changes)
            )
        )

    def costly_in(self, expr: Expr) -> list[Expr]:
        opened = nodes([expr], lambda node: self._changes(node) and not self._is_term(node))
        return list(filter(self._is_term, opened))

    def node(self, expr: Expr) -> Expr:
        """A sum with several costly terms has them added first, so that one table holds them all."""
        if not self._changes(expr) or self.variation.is_fixed(expr):
            return expr
        terms = list(summands(expr)) if isinstance(expr, Apply) and expr.op in (ADD, SUB) else []
        costly = [each for each in terms if self._is_term(each[0])]
        if len(costly) < 2:
            return super().node(expr)
        others = [(self.expr(term), negated) for term, negated in terms if not self._is_term(term)]
        return total(sorted(others, key=lambda each: self._changes(each[0]))) + total(costly)

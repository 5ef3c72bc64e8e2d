"""Tables of the costly terms that the data fix, in inner loops whose length differs from row to row.

`hoist` does this for rectangular nests. These tables come later, since deduplication could not follow their layout.
"""

from dataclasses import replace
from functools import cache

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.exports import Exports
from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.passes.ragged_layout import Layout, largest_shapes, lay_out
from stannite.compiler.passes.sums import summands, total
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import ADD, COSTLY, REAL, SUB, Apply, Expr, Index, linear_form, nodes
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter, flat_map, substitute
from stannite.ir.stmt import Block, For, If, Stmt, Store, Write, walk


def tabulate_ragged(program: Program) -> Program:
    inspector, exports = Inspector(program.body, program.state), Exports("ragged")
    changed: dict[Stmt, Block] = {}
    for outer in program.body:
        if isinstance(outer, For) and _has_ragged_loop(outer) and inspector.is_shared(outer.count):
            changed |= _tabulated(outer, inspector, exports)
    if not changed:
        return program
    return exports.added_to(replace(program, body=flat_map(program.body, lambda s: changed.get(s, (s,)))))


def _has_ragged_loop(outer: For) -> bool:
    changing = changing_in(outer)
    return any(
        isinstance(each, For) and not changing.isdisjoint(each.count.free) for each in walk(outer.body)
    )


def _tabulated(outer: For, inspector: Inspector, exports: Exports) -> dict[Stmt, Block]:
    finder_in = cache(lambda loop: _Terms(loop, inspector))

    @cache
    def layout_of(axes: tuple[For, ...]) -> Layout:
        shape = tuple(loop.count for loop in axes[::-1])
        return lay_out(largest_shapes(outer, {axes[-1]: shape}, inspector, exports), exports)

    @cache
    def entry_for(term: Expr, axes: tuple[For, ...]) -> tuple[Buffer, Index]:
        layout = layout_of(axes)
        place = layout.position(outer.index, tuple(loop.index for loop in axes[::-1]))
        return exports.export(Buffer("table", REAL, (layout.size,))).buffer, (place,)

    changed: dict[Stmt, Block] = {}
    probes: dict[Stmt, Block] = {}
    for stmt in walk(outer.body):
        around = [each for each in inspector.paths[stmt][1:] if not isinstance(each, If)]
        loops = tuple(each for each in around if isinstance(each, For))
        if (
            not isinstance(stmt, Write)
            or stmt in inspector.variation.contingent
            or not 0 < len(loops) == len(around)
        ):
            continue
        value = finder_in(loops[0]).expr(stmt.value)
        terms = {term: _axes_of(term, loops) for term in finder_in(loops[0]).costly_in(value)}
        entries = {
            term: entry_for(term, axes) for term, axes in terms.items() if _is_linear(outer, axes, loops)
        }
        if entries:
            probes[stmt] = tuple(Store(*entry, term) for term, entry in entries.items())
            reads = {term: load(replace(table, readonly=True), at) for term, (table, at) in entries.items()}
            changed[stmt] = (replace(stmt, value=substitute(value, reads)),)
    if probes:
        exports.builder.append(*inspector.run(probes))
    return changed


def _axes_of(term: Expr, loops: tuple[For, ...]) -> tuple[For, ...]:
    """The loops in which it changes."""
    if term.free.isdisjoint(changing_in(loops[0]) - {loop.index for loop in loops}):
        return tuple(loop for loop in loops if loop.index in term.free)
    return loops


def _is_linear(outer: For, axes: tuple[For, ...], loops: tuple[For, ...]) -> bool:
    """Not if it runs over pairs of rows, for which a table would be the square of the data."""
    counts = [loop.count for loop in axes]
    inner = changing_in(loops[0])
    return (
        outer.index not in nodes(counts, lambda node: not isinstance(node, Load))
        and all(inner.isdisjoint(count.free) for count in counts)
        and len({frozenset(linear_form(count)[0]) for count in counts}) == len(counts)
    )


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
                isinstance(node, Apply) and node.op.cost >= COSTLY and self._changes(node)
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

"""Works out a costly function of gathered elements, such as `log(p[k, word[n]])`, once for each element.

It runs before differentiation, so the partial derivatives leave the rows too.
"""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Final, TypeAlias

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.variation import Variation
from stannite.ir.buffer import Buffer, Load, is_in_range, load
from stannite.ir.builder import Builder
from stannite.ir.derivatives import TRANSPARENT, skip_zero_adjoint
from stannite.ir.expr import REAL, Apply, Expr, Var, known, linear_form, nodes
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Block, Check, For, Stmt, effects_of, walk

_COSTLY: Final = 15  # an operation that takes longer than reading its result from memory

Axis: TypeAlias = tuple[Expr, Expr]  # a digit of an index, and the size that it stays below
Axes: TypeAlias = frozenset[Axis]


def tabulate_gathered(program: Program) -> Program:
    variation = cache(lambda: Variation(program.body, program.state))
    body: list[Stmt] = []
    for at, stmt in enumerate(program.body):
        if isinstance(stmt, For) and known(stmt.count) is None and _has_costly_gather(stmt):
            # A table reads every element, and a bare load is only for one that keeps its value.
            unsettled = changing_in(stmt) | effects_of(program.body[at:]).writes
            body += _Terms(stmt, unsettled, variation()).tabulated()
        else:
            body.append(stmt)
    return program if len(body) == len(program.body) else replace(program, body=tuple(body))


def _exprs(loop: For, *, checks: bool = True) -> list[Expr]:
    return [expr for stmt in walk(loop.body) if checks or not isinstance(stmt, Check) for expr in stmt.exprs]


def _is_costly(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op.cost >= _COSTLY


def _has_costly_gather(loop: For) -> bool:
    inside = nodes(filter(_is_costly, nodes(_exprs(loop))))
    return any(isinstance(x, Load) and x.kind is REAL and x.args and loop.index not in x.args for x in inside)


class _Terms:
    def __init__(self, loop: For, unsettled: set[Var | Buffer], variation: Variation) -> None:
        self.loop, self.unsettled, self.variation = loop, unsettled, variation
        self.inner = {stmt.index for stmt in walk(loop.body) if isinstance(stmt, For)}
        self.axes = cache(self._axes)

    def _axes(self, expr: Expr) -> Axes | None:
        """The digits through which alone it changes in the loop; None if there is another way."""
        if isinstance(expr, Load):
            return self._axes_of_element(expr)
        if isinstance(expr, Var) and expr in self.unsettled:
            return None
        parts = [self.axes(arg) for arg in expr.args]
        if None in parts:
            return None
        # With the axes of one element, a table is no larger than the array that holds it.
        most = max(filter(None, parts), key=len, default=frozenset())
        return most if all(part <= most for part in filter(None, parts)) else None

    def _axes_of_element(self, element: Load) -> Axes | None:
        places = zip(element.args, element.buffer.shape, strict=True)
        axes = frozenset(axis for axis in places if not self.unsettled.isdisjoint(axis[0].free))
        if element.buffer in self.unsettled or not all(self._repeats(*axis) for axis in axes):
            return None
        if axes and element.kind is not REAL:
            return None
        anywhere = Rewriter({digit: Var("i", digit.kind, size) for digit, size in axes}).expr(element)
        loads = (node for node in nodes([anywhere]) if isinstance(node, Load))
        distinct = len({digit for digit, _ in axes}) == len(axes)
        return axes if distinct and all(map(is_in_range, loads)) else None

    def _repeats(self, digit: Expr, size: Expr) -> bool:
        """Whether several rows may have the same digit."""
        if isinstance(digit, Var):
            return digit in self.inner and digit.bound is size
        return [isinstance(term, Load) for term in linear_form(digit)[0]] == [True]

    def _is_term(self, expr: Expr) -> bool:
        return (
            isinstance(expr, Apply)
            and expr.kind is REAL
            and expr.op not in TRANSPARENT
            and bool(self.axes(expr))
            and not self.variation.is_fixed(expr)
            and any(_is_costly(node) and self.axes(node) for node in nodes([expr]))
        )

    def _elements(self, found: list[Expr]) -> set[Expr]:
        return {x for x in found if isinstance(x, Load) and self.axes(x) and not self.variation.is_fixed(x)}

    def tabulated(self) -> Block:
        is_term = cache(self._is_term)
        opened = nodes(_exprs(self.loop, checks=False), lambda node: not is_term(node))
        groups: dict[Axes | None, list[Expr]] = {}
        for term in filter(is_term, opened):
            groups.setdefault(self.axes(term), []).append(term)
        builder, entries = Builder(), dict[Expr, Expr]()
        builder.span = next(iter(self.loop.spans), None)
        for axes, terms in groups.items():
            # One more gather, with the scattered sum of its adjoint, would cost what the table saves.
            if axes and len(terms) <= len(self._elements(nodes(terms)) - self._elements(opened)):
                entries |= _fill(builder, terms, axes)
        return (*builder.finish(), *Rewriter(entries).stmt(self.loop)) if entries else (self.loop,)


def _fill(builder: Builder, terms: list[Expr], axes: Axes) -> dict[Expr, Expr]:
    """Each term's entry. What one row reads lies side by side."""
    found = nodes(terms)
    order = sorted(axes, key=lambda axis: (not isinstance(axis[0], Var), found.index(axis[0])))
    table = builder.array((len(terms), *(size for _, size in order)), name="table")
    with ExitStack() as loops:
        index = {
            digit: loops.enter_context(builder.loop(size, parallel=True)) for digit, size in reversed(order)
        }
        anywhere = Rewriter(dict(index))
        for number, term in enumerate(terms):
            # An element that no row uses may lie outside the function's domain.
            table[(number, *reversed(index.values()))] = skip_zero_adjoint(anywhere.expr(term))
    digits = [digit for digit, _ in order]
    return {term: load(table.buffer, (number, *digits)) for number, term in enumerate(terms)}

"""A second form of a loop over rows, for when its tables turn out to be wide.

Tables are stored by columns, so SIMD lanes across rows need a new cache line and a new page for each column. From a
copy that is stored by rows, the lanes run along one row, which is still in the cache when its adjoint needs it.
"""

from collections.abc import Set
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Final, NamedTuple

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.exports import Exports
from stannite.compiler.staging.chunks import ceil_div
from stannite.compiler.staging.frame import SharedData
from stannite.compiler.staging.products import follows, lies_by_rows, products_in
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import (
    INT,
    MUL,
    TRUE,
    ZERO,
    Expr,
    Index,
    Var,
    is_op,
    known,
    maximum,
    minimum,
    nodes,
    select,
)
from stannite.ir.rewrite import Rewriter, clone, flat_map
from stannite.ir.stmt import Accumulate, Block, For, Let, Repeat, Stmt, Write, defined_in, walk
from stannite.library.values import each

COPY_WIDE_TABLES: Final = "copy_wide_tables"
# The rest of a row then has no lanes, which this many columns make up for.
FEWEST_COLUMNS: Final = 64
_COLUMNS_FOR_A_STEP_IN_ORDER: Final = 8  # of an inner loop that cannot have lanes
_ROWS_TOGETHER: Final = 8
_LARGEST_COPIED_ROW: Final = 200  # nodes


class Form(NamedTuple):
    loop: For
    chosen: Expr = TRUE  # whether this is the form that runs
    elements: Expr | None = None  # if it reads tables by rows, about how many an iteration takes


class WideTables:
    def __init__(self, shared: SharedData, exports: Exports) -> None:
        self.shared, self.exports = shared, exports
        self.copies: dict[tuple[Buffer, int, Expr], Buffer] = {}

    def forms(self, loop: For) -> list[Form]:
        inner = _long_loops(loop)
        axes = self._column_axes(loop, inner)
        if axes is None or not (axes or any(self._is_product_by_rows(loop, each) for each in inner)):
            return [Form(loop)]
        width = reduce(maximum, dict.fromkeys(each.count for each in inner if each.parallel))
        if not axes:
            return [_by_rows(loop, width, TRUE)]
        in_order = sum((each.count for each in inner if not each.parallel), ZERO)
        wide = width >= FEWEST_COLUMNS + _COLUMNS_FOR_A_STEP_IN_ORDER * in_order
        copies: dict[Expr, Expr] = {
            one: load(self._copy(one.buffer, axis, wide), _to_front(one.args, axis))
            for one, axis in axes.items()
        }
        (copied,) = clone([loop.with_blocks([Rewriter(copies).block(loop.body)])])
        assert isinstance(copied, For)
        return [Form(loop, ~wide), _by_rows(copied, width, wide)]

    def _is_product_by_rows(self, loop: For, inner: For) -> bool:
        terms = (expr for stmt in inner.body for expr in stmt.exprs)
        is_product = inner.parallel and products_in(loop, inner, self.shared) > 0
        return is_product and lies_by_rows(terms, loop.index, inner.index, self.shared)

    def _column_axes(self, loop: For, inner_loops: list[For]) -> dict[Load, int] | None:
        """The axis along which an inner loop reads each table across its grain; None if lanes there would do badly."""
        if any(isinstance(stmt, Repeat) for stmt in walk(loop.body)):
            return None
        local, axes = defined_in(loop.body), {}
        for inner in inner_loops:
            if not self.shared.fixes(inner.count):
                return None
            of_the_row = changing_in(loop) - changing_in(inner)
            for one in _elements(inner):
                if one.buffer in local or (
                    inner.parallel and follows(one.buffer.position(one.args), inner.index)
                ):
                    continue
                if not inner.parallel:
                    return None
                if all(of_the_row.isdisjoint(digit.free) for digit in one.args):
                    continue
                along = [axis for axis, digit in enumerate(one.args) if follows(digit, inner.index)]
                if not (along and self.shared.holds(one.buffer) and self.shared.fixes(*one.buffer.shape)):
                    return None
                axes[one] = along[0]
        return axes

    def _copy(self, table: Buffer, axis: int, wide: Expr) -> Buffer:
        """It takes no memory unless it is needed."""
        if (table, axis, wide) not in self.copies:
            shape = _to_front(table.shape, axis)
            needed = (*shape[:-1], select(wide, shape[-1], 0))
            copy = self.exports.export(Buffer("rows", table.kind, needed, narrow=table.narrow))
            with each(self.exports.builder, needed) as index:
                copy[index] = load(table, (*index[1 : axis + 1], index[0], *index[axis + 1 :]))
            self.copies[table, axis, wide] = replace(copy.buffer, shape=shape, readonly=True)
        return self.copies[table, axis, wide]


def _by_rows(loop: For, width: Expr, chosen: Expr) -> Form:
    several = _several_rows(loop)
    return Form(several, chosen, maximum(width, 1) * (1 if several is loop else _ROWS_TOGETHER))


def _several_rows(loop: For) -> For:
    """Each inner loop takes several rows at once: one stream of reads uses only part of a core's bandwidth.

    Rows past the end repeat the last one, and add nothing to the sums.
    """
    effects, inner = loop.effects, _long_loops(loop)
    size = len(nodes(expr for stmt in walk(loop.body) for expr in stmt.exprs))
    if (
        size > _LARGEST_COPIED_ROW
        or effects.writes & effects.uses
        or not all(each.parallel and each in loop.body for each in inner)
    ):
        return loop
    index = Var("i", INT, ceil_div(maximum(loop.count, 0), _ROWS_TOGETHER))
    columns = defined_in(inner)

    def row(place: int) -> Block:
        number = index * _ROWS_TOGETHER + place

        def counted(stmt: Stmt) -> Block:
            if place and isinstance(stmt, Accumulate) and stmt.buffer in effects.accumulates:
                return (replace(stmt, value=_or_zero(number < loop.count, stmt.value, columns)),)
            return (stmt,)

        return clone((Let(loop.index, minimum(number, loop.count - 1)), *flat_map(loop.body, counted)))

    body: list[Stmt] = []
    for stmt, *copies in zip((None, *loop.body), *map(row, range(_ROWS_TOGETHER)), strict=True):
        loops = [one for one in copies if isinstance(one, For) and stmt in inner]
        body += [_merged(loops)] if loops else copies
    return For(index, tuple(body), loop.spans, parallel=True)


def _or_zero(condition: Expr, term: Expr, columns: Set[Var | Buffer]) -> Expr:
    """It zeroes a factor that all columns share, if there is one. The other is finite, or spoils the sum anyway."""
    if is_op(term, MUL) and not columns.isdisjoint(term.free):
        for shared, other in (term.args, term.args[::-1]):
            if columns.isdisjoint(shared.free):
                return select(condition, shared, 0) * other
    return select(condition, term, 0)


def _merged(loops: list[For]) -> For:
    """Of copies of one loop. Their terms for one element are added up first."""
    first, body = loops[0], list[Stmt]()
    for copies in zip(*(Rewriter({one.index: first.index}).block(one.body) for one in loops), strict=True):
        sums = [one for one in copies if isinstance(one, Accumulate)]
        if len({(one.buffer, one.index) for one in sums}) == 1:
            body.append(replace(sums[0], value=reduce(add, (one.value for one in sums))))
        else:
            body += copies
    return replace(first, body=tuple(body))


def _long_loops(loop: For) -> list[For]:
    return [inner for inner in walk(loop.body) if isinstance(inner, For) and known(inner.count) is None]


def _elements(loop: For) -> list[Load]:
    """Those that it reads or writes, and that move with its index."""
    stmts = list(walk(loop.body))
    written = [load(stmt.buffer, stmt.index) for stmt in stmts if isinstance(stmt, Write)]
    found = nodes([*written, *(expr for stmt in stmts for expr in stmt.exprs)])
    return [one for one in found if isinstance(one, Load) and loop.index in one.free]


def _to_front(digits: Index, axis: int) -> Index:
    return (digits[axis], *digits[:axis], *digits[axis + 1 :])

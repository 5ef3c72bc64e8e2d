"""The first two stages of a leapfrog step: the sums that the decision needs, a chunk at a time and then in all."""

from typing import Final, NamedTuple

from stannite.inference.nuts.slots import momentum_column, slot_of, sum_column
from stannite.inference.nuts.state import (
    COUNTS,
    Column,
    Component,
    Count,
    Option,
    Product,
    Projected,
    State,
    Value,
    option,
)
from stannite.ir.buffer import load
from stannite.ir.builder import Array, Cell
from stannite.ir.expr import ONE, Expr, Operand, maximum, minimum, select
from stannite.ir.program import Stage

_USUAL_JOBS: Final = 10  # merges and eigenvectors
_WIDEST_TOTAL: Final = 32  # so that adding up shares the decision's launch


class _Merge(NamedTuple):
    """The slots of the points that bound two subtrees. The right one ends at the point in flight."""

    left_first: Expr
    left_last: Expr
    right_first: Expr
    newest: Expr


def measure(state: State, stages: list[Stage]) -> None:
    """A task for each chunk and eigenvector, and for each chunk and merge that the new point completes."""
    builder = state.builder
    dim, chunks, chunk_size = option(Option.DIM), option(Option.CHUNKS), option(Option.CHUNK_SIZE)
    jobs = _levels() + load(COUNTS, (Count.RANK,))
    # Idle work-groups take time too, so a device launches for the usual tasks, and takes any more in turn.
    usual = chunks * maximum(option(Option.MAX_RANK) // _USUAL_JOBS, _USUAL_JOBS)
    with builder.stage(stages, chunks * jobs, most=usual, items=minimum(dim, chunk_size)) as task:
        # A chunk's jobs follow each other, and so find its gradient in the cache.
        job, chunk = builder.let(task % jobs, "job"), builder.let(task // jobs, "chunk")
        level = job - state.counts[Count.RANK]
        merge, start = _merge_at(state, maximum(level, 0)), chunk * chunk_size
        sums = _cells(state)
        # A team adds up every cell, so projections borrow the first of them.
        projections = dict(zip(Projected, sums.values(), strict=False))
        with builder.loop(minimum(dim - start, chunk_size), shared=True) as offset:
            index = start + offset
            force = state.vectors[index, Column.SCALE] * state.gradient[index]
            with builder.when(level < 0):
                along = state.eigenvectors[index, job]
                projections[Projected.GRADIENT].add(along * force)
                projections[Projected.NOISE].add(along * state.vectors[index, Column.NOISE])
            with builder.otherwise():
                _add_products(state, sums, state.vectors, merge, index, force, 1.0)
        with builder.when(level < 0):
            for vector, partial in projections.items():
                state.projections[job, chunk, vector] = partial.get()
        with builder.otherwise():
            for product, partial in sums.items():
                state.products[chunk, product, level] = partial.get()


def total(state: State, stages: list[Stage]) -> None:
    """A task for each merge adds its chunks, and what the metric has beyond the identity in each eigenvector."""
    builder, chunks = state.builder, option(Option.CHUNKS)
    items = minimum(maximum(chunks, option(Option.MAX_RANK)), _WIDEST_TOTAL)
    with builder.stage(stages, _levels(), most=option(Option.MAX_DEPTH), items=items) as level:
        rank, merge, sums = state.counts[Count.RANK], _merge_at(state, level), _cells(state)
        with builder.loop(maximum(chunks, rank), shared=True) as row:
            with builder.when(row < chunks):
                for product, cell in sums.items():
                    cell.add(state.products[row, product, level])
            with builder.when(row < rank):
                force = projection(state, row, Projected.GRADIENT)
                with builder.when(level.eq(0)):
                    state.components[row, Component.GRADIENT] = force
                _add_products(state, sums, state.eigenspace, merge, row, force, excess(state, row))
        for product, cell in sums.items():
            state.totals[product, level] = cell.get()


def projection(state: State, eigenvector: Expr, vector: Projected) -> Expr:
    return state.builder.total(
        option(Option.CHUNKS), lambda chunk: state.projections[eigenvector, chunk, vector]
    )


def excess(state: State, eigenvector: Expr) -> Expr:
    """The inverse metric along an eigenvector, less 1."""
    scale = state.eigenspace[eigenvector, Column.SCALE]
    return scale * scale - 1


def finished_momentum(table: Array, index: Expr, kick: Expr, force: Expr) -> Expr:
    """The second half kick of a leapfrog step."""
    return table[index, Column.MIDWAY_MOMENTUM] + (0.5 * kick) * force


def _levels() -> Expr:
    """The first also measures the kinetic energy, so there is always one."""
    return maximum(load(COUNTS, (Count.CLOSING,)), 1)


def _cells(state: State) -> dict[Product, Cell]:
    return {product: state.builder.cell(0.0, product.name.lower()) for product in Product}


def _add_products(
    state: State,
    sums: dict[Product, Cell],
    table: Array,
    merge: _Merge,
    index: Expr,
    force: Expr,
    weight: Operand,
) -> None:
    momentum = finished_momentum(table, index, state.values[Value.KICK], force)
    sums[Product.SQUARED_MOMENTUM].add(momentum * momentum * weight)
    with state.builder.when(state.counts[Count.CLOSING] > 0):
        for product, term in _turning_terms(table, merge, index, momentum).items():
            sums[product].add(term * weight)


def _merge_at(state: State, level: Expr) -> _Merge:
    """The merge of two subtrees of 2**level points each.

    Two single points need no check across their seam, and the right one has no slot yet. The left one stands
    in for it, which passes that check and makes `LEFT_FIRST` twice its squared momentum.
    """
    left_first = slot_of(state.counts[Count.LEAF] + 1 - (ONE << (level + 1)))
    return _Merge(
        left_first=left_first,
        left_last=select(level.eq(0), left_first, level * 2 - 1),
        right_first=select(level.eq(0), left_first, level * 2),
        newest=state.counts[Count.SLOT],
    )


def _turning_terms(table: Array, merge: _Merge, index: Expr, right_last: Expr) -> dict[Product, Expr]:
    left_first, left_last, right_first = (
        table[index, momentum_column(slot)] for slot in (merge.left_first, merge.left_last, merge.right_first)
    )
    to_left_first, to_left_last, to_newest = (
        table[index, sum_column(slot)] for slot in (merge.left_first, merge.left_last, merge.newest)
    )
    left = (to_left_last - to_left_first) + left_first
    right = (to_newest - to_left_last) + right_last
    whole, left_and_next, right_and_previous = left + right, left + right_first, right + left_last
    return {
        Product.WHOLE_FIRST: whole * left_first,
        Product.WHOLE_LAST: whole * right_last,
        Product.LEFT_FIRST: left_and_next * left_first,
        Product.LEFT_LAST: left_and_next * right_first,
        Product.RIGHT_FIRST: right_and_previous * left_last,
        Product.RIGHT_LAST: right_and_previous * right_last,
    }

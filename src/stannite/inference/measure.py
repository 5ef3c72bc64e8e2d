"""The first stage of a tick: the sums over parameters that the decision needs, a chunk at a time."""

from typing import NamedTuple

from stannite.inference.slots import momentum_column, slot_of, sum_column
from stannite.inference.state import COUNTS, Column, Count, Option, Product, State, Value, option
from stannite.ir.expr import ONE, Expr, load, maximum, minimum, select
from stannite.ir.program import Stage


class _Merge(NamedTuple):
    """The slots of the points that bound two subtrees. The right one ends at the point in flight."""

    left_first: Expr
    left_last: Expr
    right_first: Expr
    newest: Expr
    of_points: Expr  # the subtrees are single points


def finished_momentum(state: State, index: Expr, step: Expr) -> Expr:
    """The second half kick of a leapfrog step."""
    force = state.vectors[index, Column.SCALE] * state.gradient[index]
    return state.vectors[index, Column.MIDWAY_MOMENTUM] + (0.5 * step) * force


def measure(state: State, stages: list[Stage]) -> None:
    """A task for each chunk of each merge that the new point completes, or of the kinetic energy alone."""
    builder = state.builder
    dim, chunks, chunk_size = option(Option.DIM), option(Option.CHUNKS), option(Option.CHUNK_SIZE)
    tasks = chunks * maximum(load(COUNTS, (Count.CLOSING,)), 1)
    most = chunks * option(Option.MAX_DEPTH)
    with builder.stage(stages, tasks, most=most, items=minimum(dim, chunk_size)) as task:
        level, start = task // chunks, task % chunks * chunk_size
        merging = state.counts[Count.CLOSING] > 0
        merge = _merge_at(state, level)
        step = state.values[Value.STEP]
        sums = {product: builder.cell(0.0, product.name.lower()) for product in Product}
        with builder.loop(minimum(dim - start, chunk_size), shared=True) as offset:
            momentum = finished_momentum(state, start + offset, step)
            sums[Product.SQUARED_MOMENTUM].add(momentum * momentum)
            with builder.when(merging):
                for product, term in _turning_terms(state, merge, start + offset, momentum).items():
                    sums[product].add(term)
        for product, total in sums.items():
            state.products[product, task] = total.get()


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
        of_points=level.eq(0),
    )


def _turning_terms(state: State, merge: _Merge, index: Expr, right_last: Expr) -> dict[Product, Expr]:
    left_first, left_last, right_first = (
        state.vectors[index, momentum_column(slot)]
        for slot in (merge.left_first, merge.left_last, merge.right_first)
    )
    to_left_first, to_left_last, to_newest = (
        state.vectors[index, sum_column(slot)] for slot in (merge.left_first, merge.left_last, merge.newest)
    )
    left = (to_left_last - to_left_first) + left_first
    right = (to_newest - to_left_last) + right_last
    weight = 1 + state.vectors[index, Column.EMPHASIS]
    whole = (left + right) * weight
    left_and_next = (left + right_first) * select(merge.of_points, 1.0, weight)
    right_and_previous = (right + left_last) * weight
    return {
        Product.WHOLE_FIRST: whole * left_first,
        Product.WHOLE_LAST: whole * right_last,
        Product.LEFT_FIRST: left_and_next * left_first,
        Product.LEFT_LAST: left_and_next * right_first,
        Product.RIGHT_FIRST: right_and_previous * left_last,
        Product.RIGHT_LAST: right_and_previous * right_last,
    }

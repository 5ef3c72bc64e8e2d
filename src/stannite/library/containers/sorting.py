"""Sorting, ranks and quantiles."""

from stannite.ir.builder import Array
from stannite.ir.elementary import floor, is_nan
from stannite.ir.expr import INT, TRUNCATE, Expr, maximum, minimum, select
from stannite.library.registry import Invocation, function
from stannite.library.structure import require_between, require_each, require_elements
from stannite.library.values import Tensor, reusable


def _order(call: Invocation, value: Tensor, descending: bool = False) -> Array:
    """The positions of a cheap tensor's elements in sorted order, by a stable bottom-up merge sort."""
    builder, size = call.builder, value.size
    order, merged = builder.array((size,), INT, "order"), builder.array((size,), INT, "merged")
    with builder.loop(size) as i:
        order[i] = i
    width = builder.cell(1, "width")
    with builder.repeat() as rounds:
        run = width.get()
        with builder.loop((size + 2 * run - 1) // (2 * run)) as pair:
            start = 2 * run * pair
            middle, end = minimum(start + run, size), minimum(start + 2 * run, size)
            next_left, next_right = builder.cell(start, "left"), builder.cell(middle, "right")
            with builder.loop(end - start) as step:
                left, right = next_left.get(), next_right.get()
                first, second = order[minimum(left, end - 1)], order[minimum(right, end - 1)]
                overtakes = value[second] > value[first] if descending else value[second] < value[first]
                from_right = (left >= middle) | ((right < end) & overtakes)
                merged[start + step] = select(from_right, second, first)
                next_left.set(select(from_right, left, left + 1))
                next_right.set(select(from_right, right + 1, right))
        with builder.loop(size) as i:
            order[i] = merged[i]
        width.set(2 * run)
        rounds.again = 2 * run < size
    return order


@function("sort_asc", "sort_desc")
def sort(call: Invocation, value: Tensor) -> Tensor:
    value = reusable(call.builder, value)
    require_each(call.builder, f"`{call.name}`: the argument", value, lambda x: ~is_nan(x), "free of NaN")
    order = _order(call, value, call.name == "sort_desc")
    return Tensor(value.type, value.shape, lambda i: value[order[i]], cheap=True)


@function("sort_indices_asc", "sort_indices_desc")
def sort_indices(call: Invocation, value: Tensor) -> Tensor:
    order = _order(call, reusable(call.builder, value), call.name == "sort_indices_desc")
    return Tensor(call.result, value.shape, lambda i: order[i] + 1, cheap=True)


@function("rank")
def rank(call: Invocation, value: Tensor, position: Expr) -> Expr:
    require_between(call.builder, "`rank`: the position", position, 1, value.size)
    pivot = value[position - 1]
    return call.builder.total(value.size, lambda i: value[i] < pivot, INT)


@function("quantile")
def quantile(call: Invocation, value: Tensor, probabilities: Expr | Tensor) -> Expr | Tensor:
    """Linear between order statistics: definition 7 of Hyndman and Fan (1996)."""
    builder, last = call.builder, value.size - 1
    value = reusable(builder, value)
    require_elements(builder, "`quantile`: the sample", value)
    ascending = sort(call, value)
    what = "`quantile`: each probability"
    require_each(builder, what, probabilities, lambda p: (p >= 0) & (p <= 1), "between 0 and 1")

    def interpolated(probability: Expr) -> Expr:
        place = probability * last
        whole, share = minimum(maximum(TRUNCATE(place), 0), last), place - floor(place)
        below, above = ascending[whole], ascending[minimum(whole + 1, last)]
        return select(share > 0, (1 - share) * below + share * above, below)

    return call.map(interpolated, probabilities)

"""Functions that cut containers apart and join them."""

from collections.abc import Callable

from stannite.ir.expr import ONE, Expr, select
from stannite.language import types
from stannite.library.algebra.views import as_matrix, matrix, narrowed, vector
from stannite.library.registry import Invocation, function
from stannite.library.structure import checked_size, require_between, require_match
from stannite.library.values import Tensor, each, in_memory, kind_of, require_same_shape


def _along_first_axis(value: Tensor, count: Expr, source: Callable[[Expr], Expr]) -> Tensor:
    shape = (count, *value.shape[1:])
    return Tensor(value.type, shape, lambda i, *rest: value[(source(i), *rest)], value.cheap)


def _checked_run(call: Invocation, what: str, start: Expr, count: Expr, available: Expr) -> Expr:
    """The count of a run from `start`, which is counted from 1."""
    count = checked_size(call.builder, f"`{call.name}`: the number of {what}", count)
    inside = (start >= 1) & (start + count - 1 <= available)
    text = f"`{call.name}`: {{}} {what} from position {{}} on are asked for, but there are {{}} in all"
    call.builder.check(inside, text, count, start, available, guard=True)
    return count


@function("segment")
def segment(call: Invocation, value: Tensor, start: Expr, count: Expr) -> Tensor:
    count = _checked_run(call, "elements", start, count, value.shape[0])
    return _along_first_axis(value, count, lambda i: start - 1 + i)


@function("head")
def head(call: Invocation, value: Tensor, count: Expr) -> Tensor:
    return segment(call, value, ONE, count)


@function("tail")
def tail(call: Invocation, value: Tensor, count: Expr) -> Tensor:
    return segment(call, value, value.shape[0] - count + 1, count)


@function("reverse")
def reverse(call: Invocation, value: Tensor) -> Tensor:
    count = value.shape[0]
    return _along_first_axis(value, count, lambda i: count - 1 - i)


@function("block")
def block(call: Invocation, value: Tensor, top: Expr, left: Expr, rows: Expr, columns: Expr) -> Expr | Tensor:
    rows = _checked_run(call, "rows", top, rows, value.shape[0])
    columns = _checked_run(call, "columns", left, columns, value.shape[1])
    return narrowed(
        matrix(rows, columns, lambda i, j: value[top - 1 + i, left - 1 + j], value.cheap), call.result
    )


@function("sub_col")
def sub_col(call: Invocation, value: Tensor, top: Expr, column: Expr, rows: Expr) -> Expr | Tensor:
    require_between(call.builder, f"`{call.name}`: the column", column, 1, value.shape[1])
    return block(call, value, top, column, rows, ONE)


@function("sub_row")
def sub_row(call: Invocation, value: Tensor, row: Expr, left: Expr, columns: Expr) -> Expr | Tensor:
    require_between(call.builder, f"`{call.name}`: the row", row, 1, value.shape[0])
    return block(call, value, row, left, ONE, columns)


@function("col")
def col(call: Invocation, value: Tensor, column: Expr) -> Expr | Tensor:
    return sub_col(call, value, ONE, column, value.shape[0])


@function("row")
def row(call: Invocation, value: Tensor, position: Expr) -> Expr | Tensor:
    return sub_row(call, value, position, ONE, value.shape[1])


def _joined(call: Invocation, first: Tensor, second: Tensor, axis: int) -> Tensor:
    """Stored, since a lazy choice between the two would have to read both, and one may be empty."""
    builder, shape = call.builder, list(first.shape)
    shape[axis] += second.shape[axis]
    whole = builder.array(shape, kind_of(call.result), "joined")
    for part, offset in ((first, 0), (second, first.shape[axis])):
        with each(builder, part.shape) as index:
            whole[(*index[:axis], index[axis] + offset, *index[axis + 1 :])] = part[index]
    return in_memory(builder, call.result, whole.buffer)


def _as_sequence(value: Expr | Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else vector(ONE, lambda _: value)


@function("append_row", "append_col")
def append(call: Invocation, first: Expr | Tensor, second: Expr | Tensor) -> Tensor:
    first, second = _as_sequence(first), _as_sequence(second)
    if call.result is not types.MATRIX:
        return _joined(call, first, second, 0)
    first, second = as_matrix(first), as_matrix(second)
    axis, across = (0, "columns") if call.name == "append_row" else (1, "rows")
    what = f"`{call.name}`: the number of {across} of the first argument"
    require_match(call.builder, what, first.shape[1 - axis], "that of the second", second.shape[1 - axis])
    return _joined(call, first, second, axis)


@function("append_array")
def append_array(call: Invocation, first: Tensor, second: Tensor) -> Tensor:
    # An empty array has no elements to disagree with the other's.
    sizes = list(zip(first.shape[1:], second.shape[1:], strict=True))
    inner = tuple(select(first.shape[0].eq(0), other, own) for own, other in sizes)
    seconds = tuple(
        select(second.shape[0].eq(0), own, other) for own, other in zip(inner, second.shape[1:], strict=True)
    )
    require_same_shape(call.builder, "`append_array`: the elements of the arrays", inner, seconds)
    first = Tensor(first.type, (first.shape[0], *inner), first.element)
    return _joined(call, first, second, 0)

"""Matrices in compressed sparse rows: values, their columns, and where each row starts, all from 1."""

from stannite.ir.expr import INT, Expr
from stannite.language import types
from stannite.library.algebra.views import matrix, stored, vector
from stannite.library.registry import Invocation, function
from stannite.library.structure import checked_size, require_between, require_match
from stannite.library.values import Record, Tensor, Value, copy, in_memory, reusable, sum_over


def _checked(call: Invocation, rows: Expr, columns: Expr, *parts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    builder, name = call.builder, f"`{call.name}`"
    values, places, starts = (reusable(builder, part) for part in parts)
    checked_size(builder, f"{name}: the number of rows", rows)
    checked_size(builder, f"{name}: the number of columns", columns)
    require_match(
        builder, f"{name}: the number of column indexes", places.size, "that of the values", values.size
    )
    require_match(builder, f"{name}: the number of row starts", starts.size, "the rows plus one", rows + 1)
    with builder.loop(places.size) as k:
        require_between(builder, f"{name}: each column index", places[k], 1, columns)
    require_between(builder, f"{name}: the first row start", starts[0], 1, values.size + 1)
    with builder.loop(rows) as i:
        require_between(builder, f"{name}: each row start", starts[i + 1], starts[i], values.size + 1)
    return values, places, starts


@function("csr_matrix_times_vector")
def times_vector(call: Invocation, rows: Expr, columns: Expr, *arguments: Tensor) -> Tensor:
    values, places, starts = _checked(call, rows, columns, *arguments[:3])
    right = reusable(call.builder, arguments[3])
    what = f"`{call.name}`: the size of the vector"
    require_match(call.builder, what, right.size, "the number of columns", columns)

    def element(i: Expr) -> Expr:
        first, count = starts[i] - 1, starts[i + 1] - starts[i]
        return call.builder.total(count, lambda k: values[first + k] * right[places[first + k] - 1])

    return vector(rows, element)


@function("csr_to_dense_matrix")
def to_dense(call: Invocation, rows: Expr, columns: Expr, *parts: Tensor) -> Tensor:
    builder = call.builder
    values, places, starts = _checked(call, rows, columns, *parts)
    dense = copy(builder, matrix(rows, columns, lambda *_: 0.0), "dense")
    with builder.loop(rows) as i, builder.loop(starts[i + 1] - starts[i]) as step:
        k = starts[i] - 1 + step
        dense[i, places[k] - 1] = values[k]
    return stored(builder, dense)


@function("csr_extract", "csr_extract_w", "csr_extract_v", "csr_extract_u")
def extract(call: Invocation, dense: Tensor) -> Value:
    builder, (rows, columns) = call.builder, dense.shape
    dense = reusable(builder, dense)
    count = sum_over(builder, dense.shape, lambda i, j: dense[i, j].ne(0), INT)
    values, places = builder.array((count,), name="values"), builder.array((count,), INT, "places")
    starts, filled = builder.array((rows + 1,), INT, "starts"), builder.cell(0, "filled")
    starts[0] = 1
    with builder.loop(rows) as i:
        with builder.loop(columns) as j, builder.when(dense[i, j].ne(0)):
            k = filled.get()
            values[k], places[k] = dense[i, j], j + 1
            filled.set(k + 1)
        starts[i + 1] = filled.get() + 1
    integers = types.array_of(types.INT)
    parts: dict[str, Value] = {
        "w": stored(builder, values),
        "v": in_memory(builder, integers, places.buffer),
        "u": in_memory(builder, integers, starts.buffer),
    }
    return parts.get(call.name[-1], Record(tuple(parts.values())))

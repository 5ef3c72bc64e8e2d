"""Dense operations that a device runs as loops beside their neighbours, since its tiles would be mostly empty."""

from collections.abc import Callable
from typing import Final, TypeGuard

from stannite.compiler.staging.frame import SharedData, Tasks
from stannite.ir.buffer import load, unflatten
from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import sqrt
from stannite.ir.expr import Expr, known, select
from stannite.ir.stmt import Dense, For, Matrix, Routine, Stmt

_LARGEST_IN_ONE_GROUP: Final = 32


def is_small(stmt: Stmt) -> TypeGuard[Dense]:
    return isinstance(stmt, Dense) and all(
        0 < (known(size) or 0) <= _LARGEST_IN_ONE_GROUP for each in stmt.operands for size in each.shape
    )


def as_loop(stmt: Stmt, shared: SharedData) -> Stmt:
    """A thin or small product gets a task for each element of the result. A team shares a sum along a long axis."""
    if not (isinstance(stmt, Dense) and stmt.routine is Routine.PRODUCT and (stmt.thin or is_small(stmt))):
        return stmt
    builder, (left, right) = Builder(), stmt.operands
    if not shared.fixes(*left.shape, *right.shape):
        return stmt
    builder.span, result, inner = next(iter(stmt.spans), None), Array(builder, stmt.result), left.shape[1]
    with builder.loop(stmt.result.size, parallel=True) as task:
        row, column = index = unflatten(task, stmt.result.shape)
        total = builder.cell(0.0, "sum")
        with builder.loop(inner, shared=known(inner) is None) as k:
            total.add(_element(left, row, k) * _element(right, k, column))
        if stmt.accumulate:
            result.add_at(index, total.get())
        else:
            result[index] = total.get()
    (loop,) = builder.finish()
    return loop


def in_one_group(stmt: Dense) -> Tasks:
    """A small factorization or solve. The group eliminates one unknown at a time from all that is left."""
    builder, first = Builder(), stmt.operands[0]
    builder.span, result = next(iter(stmt.spans), None), Array(builder, stmt.result)
    with builder.loop(1, parallel=True):
        if stmt.routine is Routine.CHOLESKY:
            _factor(builder, first, result)
        elif stmt.routine is Routine.SOLVE:
            _solve(builder, first, lambda i, j: _element(stmt.operands[1], i, j), result)
        else:
            _solve(builder, first, lambda i, j: select(i.eq(j), 1.0, 0.0), result)
    (loop,) = builder.finish()
    assert isinstance(loop, For)
    return Tasks(loop, stmt.result.size, cooperative=True)


def _factor(builder: Builder, value: Matrix, result: Array) -> None:
    """Columns are scaled last, so that no step writes what it reads."""
    size, _ = shape = value.shape
    work = builder.array(shape, name="work")
    with builder.loop(size * size, shared=True) as at:
        i, j = unflatten(at, shape)
        work[i, j] = load(value.buffer, (i, j))
    with builder.loop(size - 1) as k, builder.loop(size * (size - 1 - k), shared=True) as at:
        i, j = at % size, k + 1 + at // size
        with builder.when(j <= i):
            work[i, j] = work[i, j] - work[i, k] * (work[j, k] / work[k, k])
    with builder.loop(size * size, shared=True) as at:
        i, j = unflatten(at, shape)
        result[i, j] = select(j <= i, work[i, j] / sqrt(work[j, j]), 0.0)


def _solve(builder: Builder, triangle: Matrix, right: Callable[[Expr, Expr], Expr], result: Array) -> None:
    """The steps read only local memory and divide by nothing, since each must wait for the one before."""
    size, columns = result.buffer.shape
    work, multipliers = (
        builder.array((columns, size), name="work"),
        builder.array(triangle.shape, name="multipliers"),
    )
    with builder.loop(columns * size, shared=True) as at:
        j, i = unflatten(at, work.buffer.shape)
        work[j, i] = right(i, j)
    with builder.loop(size * size, shared=True) as at:
        i, k = unflatten(at, triangle.shape)
        multipliers[i, k] = _element(triangle, i, k) / _element(triangle, k, k)
    with builder.loop(size - 1) as step, builder.loop(columns * (size - 1 - step), shared=True) as at:
        j, left = at % columns, at // columns
        k, i = (size - 1 - step, left) if triangle.transposed else (step, step + 1 + left)
        work[j, i] = work[j, i] - multipliers[i, k] * work[j, k]
    with builder.loop(columns * size, shared=True) as at:
        j, i = unflatten(at, work.buffer.shape)
        result[i, j] = work[j, i] / _element(triangle, i, i)


def _element(matrix: Matrix, row: Expr, column: Expr) -> Expr:
    return load(matrix.buffer, (column, row) if matrix.transposed else (row, column))

"""Lowers the built-in functions that take a user's function. The numerical ones are in the library."""

from collections.abc import Callable, Sequence

from stannite import library
from stannite.compiler.lower.context import Context
from stannite.compiler.lower.outcomes import measure
from stannite.compiler.lower.storage import leaves
from stannite.ir.expr import INT, ONE, Expr
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import defined_in
from stannite.language import types
from stannite.library.structure import require_match
from stannite.library.values import Record, Tensor, Value, in_memory, reusable
from stannite.support.errors import CompileError

# Emits a call of the user's function.
Caller = Callable[[Context, Sequence[Value]], Value]


def lower_higher_order(
    context: Context, name: str, result: types.Type, call: Caller, arguments: Sequence[Value]
) -> Value:
    if name in ("reduce_sum", "reduce_sum_static"):
        return _reduce_sum(context, name, call, *arguments)
    arguments = [_reusable(context, argument) for argument in arguments]
    if name == "map_rect":
        return _map_rect(context, call, *leaves(Record(tuple(arguments))))
    solver = library.lookup(name)
    if solver is None:
        raise CompileError(f"`{name}` is not supported yet.", context.builder.span)
    return solver(context.invocation(name, result), lambda *passed: call(context, passed), *arguments)


def _reusable(context: Context, value: Value) -> Value:
    if isinstance(value, Record):
        return Record(tuple([_reusable(context, slot) for slot in value.slots]))
    return reusable(context.builder, value) if isinstance(value, Tensor) else value


def _reduce_sum(context: Context, name: str, call: Caller, *arguments: Value) -> Expr:
    sliced, grain_size, *shared = arguments
    assert isinstance(sliced, Tensor) and isinstance(grain_size, Expr)
    builder = context.builder
    builder.check(grain_size > 0, f"`{name}`: the grain size is {{}}, but must be positive", grain_size)
    # The sum may not depend on the partition, so one slice will do; its loops run in parallel as any do.
    count = sliced.shape[0]
    total = builder.cell(0.0, "result")
    with builder.when(count > 0):
        term = call(context, [sliced, ONE, count, *shared])
        assert isinstance(term, Expr)
        total.add(term)
    return total.get()


def _map_rect(context: Context, call: Caller, shared: Value, *by_job: Value) -> Tensor:
    builder = context.builder
    tables = [table for table in by_job if isinstance(table, Tensor)]
    jobs = tables[0].shape[0]
    for what, table in zip(("real", "integer"), tables[1:], strict=True):
        found = f"`map_rect`: the number of rows of {what} data"
        require_match(builder, found, table.shape[0], "the number of jobs", jobs)

    def run(inner: Context, job: Expr) -> Tensor:
        result = call(inner, [shared, *[table.part(job) for table in tables]])
        assert isinstance(result, Tensor)
        return result

    with builder.capture() as loop, builder.loop(jobs) as job:
        part = run(context, job)
        with builder.capture() as allocation:
            results = builder.array([part.size, jobs], name="results")
        with builder.loop(part.size) as i:
            results[i, job] = part[i]
    length = part.size
    if not (defined_in(loop).isdisjoint(length.free) and is_safe_anywhere(length)):
        return _join_ragged(context, jobs, run)
    builder.append(*allocation, *loop)
    return Tensor(types.VECTOR, (length * jobs,), lambda k: results[k % length, k // length], cheap=True)


def _join_ragged(context: Context, jobs: Expr, run: Callable[[Context, Expr], Tensor]) -> Tensor:
    """Each job runs twice: first for the size of its result alone."""
    builder = context.builder
    starts = builder.array([jobs + 1], INT, "starts")
    starts[0] = 0
    with builder.loop(jobs) as job:
        size = builder.array([1], INT, "sizes")
        measure(context, size, lambda inner, give: give(inner, run(inner, job)))
        starts[job + 1] = starts[job] + size[0]
    results = builder.array([starts[jobs]], name="results")
    with builder.loop(jobs) as job:
        part, start = run(context, job), starts[job]
        what = "`map_rect`: the size of a job's result"
        require_match(builder, what, part.size, "its size when first run", starts[job + 1] - start)
        with builder.loop(part.size) as i:
            results[start + i] = part[i]
    return in_memory(builder, types.VECTOR, results.buffer)

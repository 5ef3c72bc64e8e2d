"""A native loop over the draws of a batch, whose pieces the cores share."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.backends.cache import Artifact, cached
from stannite.backends.cpu import compile as native
from stannite.backends.cpu.abi import Context, Trouble
from stannite.backends.cpu.processors import host
from stannite.backends.cpu.runtime import Chain, CpuProgram
from stannite.backends.cpu.workspace import address_of
from stannite.backends.interrupts import result_of, thread_pool
from stannite.backends.machine import Batch, Outcome

_SHORTEST_PIECE: Final = 16
_LONGEST_PIECE: Final = 512  # an interrupt waits for the pieces that have begun

# A move is five words: a source and its step for each draw, a destination and its step, and a count of bytes.
# A list of moves ends with a null source. `each` gives the first draw that did not succeed, and unlogs it
# unless it was cut short.
_EACH: Final = f"""
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define internal void @move(ptr %moves, i64 %draw) {{
entry:
  br label %test
test:
  %at = phi ptr [%moves, %entry], [%next, %copy]
  %move = load {{ptr, i64, ptr, i64, i64}}, ptr %at
  %source = extractvalue {{ptr, i64, ptr, i64, i64}} %move, 0
  %ended = icmp eq ptr %source, null
  br i1 %ended, label %done, label %copy
copy:
  %source.step = extractvalue {{ptr, i64, ptr, i64, i64}} %move, 1
  %target = extractvalue {{ptr, i64, ptr, i64, i64}} %move, 2
  %target.step = extractvalue {{ptr, i64, ptr, i64, i64}} %move, 3
  %bytes = extractvalue {{ptr, i64, ptr, i64, i64}} %move, 4
  %source.offset = mul i64 %source.step, %draw
  %target.offset = mul i64 %target.step, %draw
  %from = getelementptr i8, ptr %source, i64 %source.offset
  %to = getelementptr i8, ptr %target, i64 %target.offset
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  %next = getelementptr i64, ptr %at, i64 5
  br label %test
done:
  ret void
}}

define i64 @each(ptr %run, ptr %buffers, ptr %context, ptr %before, ptr %after, i64 %start, i64 %stop) {{
entry:
  %log.at = getelementptr i64, ptr %context, i64 {Context.LOG}
  %tape.at = getelementptr i64, ptr %context, i64 {Context.TAPE}
  %tape = load ptr, ptr %tape.at
  br label %test
test:
  %draw = phi i64 [%start, %entry], [%next, %keep]
  %left = icmp slt i64 %draw, %stop
  br i1 %left, label %try, label %done
try:
  %log = load ptr, ptr %log.at
  call void @move(ptr %before, i64 %draw)
  %status = call i32 %run(ptr %buffers, ptr %context)
  store ptr %tape, ptr %tape.at
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %keep, label %unlog
keep:
  call void @move(ptr %after, i64 %draw)
  %next = add i64 %draw, 1
  br label %test
unlog:
  %cut = icmp eq i32 %status, {Trouble.CUT_SHORT}
  br i1 %cut, label %done, label %rewind
rewind:
  store ptr %log, ptr %log.at
  br label %done
done:
  ret i64 %draw
}}
"""
_Each = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5, ctypes.c_int64, ctypes.c_int64)
_loading = threading.Lock()  # of two modules the cache would keep one, and free the other while it runs


@cache
def _module() -> Callable[[str], int]:
    return native.load(cached(["each", host()], lambda: Artifact({}, native.machine_code(_EACH))).binary)


def run_batch(program: CpuProgram, batch: Batch, threads: int) -> Outcome:
    count = len(batch.results)
    length = min(max(-(-count // threads), _SHORTEST_PIECE), _LONGEST_PIECE)
    pieces = [range(start, min(start + length, count)) for start in range(0, count, length)]
    inputs = {name: np.ascontiguousarray(values) for name, values in batch.inputs.items()}
    with _loading:
        addresses = _module()("each"), program.address_of("run")
    run = partial(_run_piece, program, batch._replace(inputs=inputs), *addresses)
    if len(pieces) == 1:
        return run(pieces[0])
    outcome = Outcome()
    with thread_pool(threads, "stannite-draws") as pool:
        for part in map(result_of, [pool.submit(run, piece) for piece in pieces]):
            outcome.printed += part.printed
            outcome.rejected |= part.rejected
    return outcome


def _run_piece(program: CpuProgram, batch: Batch, each: int, run: int, draws: range) -> Outcome:
    chain = Chain(program)
    outputs = list(_outputs(batch, chain.state[batch.source]))
    before = _moves([(values, chain.state[name]) for name, values in batch.inputs.items()])
    after = _moves(outputs)
    pointers = (run, chain.table_address, chain.workspace.address, address_of(before), address_of(after))
    outcome, draw = Outcome(chain.output.printed), draws.start
    while (draw := chain.run(partial(_Each(each), *pointers, draw, draws.stop))) < draws.stop:
        # By itself, it gets any memory that it lacked, or says why it is rejected.
        chain.collect()
        given = {name: values[draw] for name, values in batch.inputs.items()}
        if reason := chain.call(program.entry("run"), given)[1]:
            outcome.rejected[draw] = reason
        chain.workspace.clear_tape()
        for values, results in outputs:
            results[draw] = values
        draw += 1
    chain.collect()
    return outcome


def _outputs(batch: Batch, buffer: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    start = 0
    for place in batch.places:
        values = buffer[place]
        yield values, batch.results[:, start : start + len(values)]
        start += len(values)


def _moves(pairs: list[tuple[NDArray[Any], NDArray[Any]]]) -> NDArray[np.int64]:
    """Of each pair, one is a buffer and the other has a row for each draw."""
    words = []
    for source, target in pairs:
        assert source.dtype == target.dtype and source.shape[-1] == target.shape[-1]
        for side in (source, target):
            assert side.shape[-1] <= 1 or not side.size or side.strides[-1] == side.itemsize
            words += [address_of(side), side.strides[0] if side.ndim == 2 else 0]
        words.append(source.shape[-1] * source.itemsize)
    return np.array([*words, *[0] * 5], np.int64)

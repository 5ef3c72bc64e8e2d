"""Gives each iteration of a loop its own random numbers, so that drawing does not make the loop sequential."""

from dataclasses import replace
from typing import Final

from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, Operand
from stannite.ir.random import derive
from stannite.ir.rewrite import Rewriter, flat_map
from stannite.ir.stmt import Block, For, Stmt

_STREAM: Final = "random numbers"  # no variable can have this name


def new_stream(builder: Builder, key: Operand, count: Operand = 0) -> Array:
    """A key, and the count of draws so far."""
    stream = builder.array([2], INT, _STREAM)
    stream[0], stream[1] = key, count
    return stream


def split_streams(block: Block) -> Block:
    return flat_map(block, _split)


def _split(stmt: Stmt) -> Block:
    shared = next((buffer for buffer in stmt.effects.writes if buffer.name == _STREAM), None)
    if not isinstance(stmt, For) or shared is None:
        return (stmt,)
    builder = Builder()
    outer = Array(builder, shared)
    key, count = outer[0], outer[1]
    outer[1] = count + 1
    with builder.capture() as body:
        own = new_stream(builder, derive(key, count, stmt.index))
        builder.append(*Rewriter(buffers={shared: own.buffer}).block(stmt.body))
    return (*builder.finish(), replace(stmt, body=tuple(body)))

"""Adds each term straight to the log density where it would get there through a partial sum.

A term's adjoint is then known before its sum is, so one pass over the rows gives value and gradient.
"""

from collections.abc import Iterator

from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import ADD, DIV, MUL, NEG, SUB, Apply, Expr, known, real
from stannite.ir.rewrite import flat_map
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import Accumulate, Alloc, Block, Stmt, Store, Write, defined_in


def summands(expr: Expr, negated: bool = False) -> Iterator[tuple[Expr, bool]]:
    """Each term of a sum, and whether it is subtracted."""
    stack = [(expr, negated)]
    budget = 10_000  # a sum that reuses its own parts can have exponentially many terms
    while stack:
        node, negated = stack.pop()
        budget -= 1
        if budget > 0 and isinstance(node, Apply) and node.op in (ADD, SUB, NEG):
            stack.append((node.args[-1], negated ^ (node.op is not ADD)))
            stack.extend((arg, negated) for arg in node.args[:-1])
        else:
            yield node, negated


def total(terms: list[tuple[Expr, bool]]) -> Expr:
    result = real(0.0)
    for term, negated in terms:
        result = result - term if negated else result + term
    return result


def route_sums(block: Block, sink: Buffer) -> Block:
    cells = [stmt.buffer for stmt in block if isinstance(stmt, Alloc) and not stmt.buffer.shape]
    # A sum is read by a later one, so each round may uncover more.
    while True:
        before = block
        for cell in reversed(cells):
            block = _route(block, cell, sink) if cell.kind is sink.kind else block
        if block is before:
            break
    return tuple(
        stmt.with_blocks([route_sums(inner, sink) for inner in stmt.blocks])
        if sink in stmt.effects.accumulates
        else stmt
        for stmt in block
    )


def _split(expr: Expr, cell: Buffer) -> tuple[Expr, Expr] | None:
    """`factor` and `rest` with `expr == factor * cell + rest`, if the cell is read just once."""
    if isinstance(expr, Load):
        return (real(1.0), real(0.0)) if expr.buffer is cell else None
    if not isinstance(expr, Apply) or expr.op not in (ADD, SUB, NEG, MUL, DIV):
        return None
    holders = [position for position, arg in enumerate(expr.args) if cell in arg.free]
    if len(holders) != 1 or (expr.op is DIV and holders != [0]):
        return None
    position = holders[0]
    inner = _split(expr.args[position], cell)
    if inner is None:
        return None

    def at(value: Expr) -> Expr:
        return expr.op(*expr.args[:position], value, *expr.args[position + 1 :])

    factor, rest = inner
    if expr.op in (ADD, SUB):
        return -factor if expr.op is SUB and position else factor, at(rest)
    return at(factor), rest if known(rest) == 0 else at(rest)


def _route(block: Block, cell: Buffer, sink: Buffer) -> Block:
    readers = [position for position, stmt in enumerate(block) if cell in stmt.effects.uses]
    writers = [position for position, stmt in enumerate(block) if cell in stmt.effects.writes]
    if len(readers) != 1 or not writers or writers[-1] >= readers[0]:
        return block
    first, reader = block[writers[0]], block[readers[0]]
    only_sums = isinstance(first, Store) and all(cell not in block[at].effects.stores for at in writers[1:])
    if not (only_sums and isinstance(reader, Accumulate) and reader.buffer is sink):
        return block
    parts = _split(reader.value, cell)
    if parts is None:
        return block
    factor, rest = parts
    span = block[writers[0] : readers[0]]
    if factor.free and not factor.free.isdisjoint(defined_in(span).union(*[s.effects.writes for s in span])):
        return block
    if not is_safe_anywhere(factor) and any(stmt.effects.guards for stmt in span):
        return block

    def redirect(stmt: Stmt) -> Block:
        if stmt is reader:
            return (Accumulate(sink, (), rest),)
        if isinstance(stmt, Write) and stmt.buffer is cell:
            return () if known(stmt.value) == 0 else (Accumulate(sink, (), factor * stmt.value),)
        return (stmt,)

    changed = {*writers, *readers}
    return tuple(
        new
        for at, stmt in enumerate(block)
        for new in (flat_map([stmt], redirect) if at in changed else (stmt,))
    )

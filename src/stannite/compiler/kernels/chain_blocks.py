"""Lets a work-item serve a block of chains, where a stage does little but stream through a table of the data.

Each element is then read once for the block. Each chain's arithmetic is the same as without blocks.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Final

from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import INT, REAL, Apply, Expr, Index, Var, known, minimum, nodes
from stannite.ir.kernel import CHAIN, CHAINS, InChain
from stannite.ir.program import Plan, Stage
from stannite.ir.rewrite import Rewriter, flat_map
from stannite.ir.stmt import Alloc, Block, For, Let, Stmt, Store, Write, walk

CHAINS_IN_A_BLOCK: Final = 4
FIRST_OF_BLOCK: Final = CHAIN - (CHAIN & (CHAINS_IN_A_BLOCK - 1))

_MOST_STEPS_FOR_AN_ELEMENT: Final = 3
_MOST_SUMS: Final = 8


def streams_a_table(stage: Stage, plan: Plan) -> bool:
    """It must also be harmless for a chain that has halted or failed, and when it is done twice."""
    state, effects = {each.name for each in plan.state}, stage.loop.effects
    stmts = list(walk(stage.loop.body))
    loops = [stmt for stmt in stmts if isinstance(stmt, For)]
    if not (stage.heavy and len(loops) == 1 and known(loops[0].count) is None):
        return False
    if effects.checks or effects.accumulates or not effects.stores.isdisjoint(effects.uses):
        return False
    found = nodes(expr for stmt in stmts for expr in stmt.exprs)
    moving = nodes(expr for stmt in loops[0].body for expr in stmt.exprs)
    elements = sum(
        isinstance(x, Load) and len(x.args) == 2 and x.buffer.root.name not in state for x in moving
    )
    steps = sum(x.op.cost for x in moving if isinstance(x, Apply) and x.kind is REAL)
    return (
        all(isinstance(stmt, For | Let | Alloc | Write) for stmt in stmts)
        and all(node.kind is REAL or all(arg.kind is not REAL for arg in node.args) for node in found)
        and all(node.kind is REAL for node in found if isinstance(node, Load) and not node.buffer.readonly)
        and len(loops[0].effects.accumulates) <= _MOST_SUMS
        and 0 < steps <= _MOST_STEPS_FOR_AN_ELEMENT * elements
    )


class ChainBlock:
    """`interleaved` gives each chain buffers of its own in place of the state, which `in_chains` later resolves."""

    def __init__(self, plan: Plan) -> None:
        self.state = {each.name for each in plan.state}
        self.originals: dict[Buffer, tuple[Buffer, Expr]] = {}

    def interleaved(self, loop: For) -> For:
        used = [
            each for each in loop.effects.touches if isinstance(each, Buffer) and each.root.name in self.state
        ]
        copies = []
        for place in range(CHAINS_IN_A_BLOCK):
            own = {each: replace(each) for each in used}
            # A block that lacks chains repeats its last one.
            self.originals |= {
                new: (old, minimum(FIRST_OF_BLOCK + place, CHAINS - 1)) for old, new in own.items()
            }
            copies.append(Rewriter(buffers=own, fresh=True))

        def merged(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                if isinstance(stmt, For):
                    yield replace(stmt, body=self._reads_first(tuple(merged(stmt.body))))
                elif isinstance(stmt, Let) and stmt.var.kind is not REAL:
                    yield stmt
                else:
                    yield from (new for copy in copies for new in copy.stmt(stmt))

        return replace(loop, body=tuple(merged(loop.body)))

    def _reads_first(self, block: Block) -> Block:
        """A work-item then waits for them all at once. No integer here depends on a real."""
        integers = [stmt for stmt in block if isinstance(stmt, Let) and stmt.var.kind is not REAL]
        rest = [stmt for stmt in block if stmt not in integers]
        found = [x for x in nodes(expr for stmt in rest for expr in stmt.exprs) if isinstance(x, Load)]
        reads = [x for x in found if x.kind is REAL and x.buffer.readonly and x.buffer not in self.originals]
        reads += [x for x in found if x.buffer in self.originals]
        names = {each: Var(each.buffer.name, REAL) for each in reads}
        lets = (Let(name, each) for each, name in names.items())
        return (*integers, *lets, *Rewriter(names).block(rest))  # type: ignore[arg-type]

    def in_chains(self, block: Block) -> Block:
        def pinned(index: Index) -> Generator[Stmt, None, Index]:
            """Nothing moves out of a chain's region, so a loop would repeat its divisions there."""
            digits = tuple(Var("digit", INT) if digit.args else digit for digit in index)
            yield from (
                Let(new, old)
                for new, old in zip(digits, index, strict=True)
                if isinstance(new, Var) and new is not old
            )
            return digits

        def resolve(stmt: Stmt) -> Iterator[Stmt]:
            if not isinstance(stmt, Let | Write):
                yield stmt
                return
            cells = {}
            for node in nodes(stmt.exprs):
                if isinstance(node, Load) and node.buffer in self.originals:
                    (buffer, chain), index = self.originals[node.buffer], (yield from pinned(node.args))
                    cells[node] = load(cell := Buffer(buffer.name, REAL))
                    yield from (Alloc(cell), InChain((Store(cell, (), load(buffer, index)),), chain))
            (new,) = Rewriter(cells).stmt(stmt)  # type: ignore[arg-type]
            if isinstance(new, Store) and new.buffer in self.originals:
                (buffer, chain), index = self.originals[new.buffer], (yield from pinned(new.index))
                new = InChain((Store(buffer, index, new.value),), chain)
            yield new

        return flat_map(block, resolve)

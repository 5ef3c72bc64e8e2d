"""An *inspector*: `prepare` goes through a body's loops with the data alone, to see sizes and indexes in advance.

It runs the statements that the data fix, and *probes* before chosen others. Of a branch on a parameter it takes both
sides, so a probe runs at least whenever its statement does.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from stannite.compiler.autodiff.cleanup import drop_derivative_nodes
from stannite.compiler.passes.prune import prune
from stannite.compiler.passes.variation import Variation
from stannite.ir.buffer import Buffer
from stannite.ir.expr import FALSE, Expr, Var
from stannite.ir.rewrite import clone
from stannite.ir.speculate import speculate_block
from stannite.ir.stmt import Alloc, Block, Check, Dense, For, If, Let, Repeat, Stmt, Write, walk


def sequential(stmt: Stmt) -> Stmt:
    return replace(stmt, parallel=False) if isinstance(stmt, For) else stmt


class Inspector:
    def __init__(self, body: Block, state: Iterable[Buffer]) -> None:
        self.body, self.state = body, state

    @cached_property
    def variation(self) -> Variation:
        return Variation(self.body, self.state)

    @cached_property
    def paths(self) -> dict[Stmt, tuple[Stmt, ...]]:
        """The loops and branches around each statement."""
        paths: dict[Stmt, tuple[Stmt, ...]] = dict.fromkeys(self.body, ())
        for stmt in walk(self.body):
            paths |= {inner: (*paths[stmt], stmt) for block in stmt.blocks for inner in block}
        return paths

    def is_shared(self, expr: Expr) -> bool:
        """Whether it has one value, which `prepare` can work out at any point."""
        return self.variation.is_fixed(expr) and all(isinstance(x, Buffer) and x.readonly for x in expr.free)

    def is_exact(self, stmt: Stmt) -> bool:
        """Whether the data alone decide when it runs, and which of its blocks do."""
        return stmt not in self.variation.contingent and self.variation.runs_alike(stmt)

    def sees(self, stmt: Stmt, *exprs: Expr) -> bool:
        """Whether a probe can stand before the statement, and evaluate these."""
        varying = set(self.variation.varying)
        for around in self.paths[stmt]:
            if isinstance(around, For) and varying.isdisjoint(around.count.free):
                varying.discard(around.index)
            elif not (isinstance(around, If) or self.is_exact(around)):
                return False
        return all(varying.isdisjoint(expr.free) for expr in exprs)

    def takes_both_sides(self, stmt: Stmt) -> bool:
        return isinstance(stmt, If) and not self.sees(stmt, stmt.condition)

    def run(self, probes: Mapping[Stmt, Block]) -> Block:
        """The code for `prepare`. Each probe must be one that it `sees`."""
        tops = {(*self.paths[stmt], stmt)[0] for stmt in probes}
        last = max(at for at, stmt in enumerate(self.body) if stmt in tops)
        return prune(drop_derivative_nodes(self.through(self.body[: last + 1], probes)))

    def through(self, block: Block, probes: Mapping[Stmt, Block]) -> Block:
        """A copy of what it does in one of the body's blocks."""
        holders = {around for stmt in probes for around in self.paths[stmt]}
        return clone(self._block(block, probes, holders))

    def _block(self, block: Block, probes: Mapping[Stmt, Block], holders: set[Stmt]) -> Block:
        kept: list[Stmt] = []
        for stmt in block:
            probe = probes.get(stmt, ())
            kept += speculate_block(probe) if stmt in self.variation.contingent else probe
            if not stmt.blocks:
                kept += [stmt] if self._is_fixed(stmt) else []
            elif stmt in holders or self.is_exact(stmt):
                blocks = [self._block(each, probes, holders) for each in stmt.blocks]
                # What probes do may depend on their order.
                new = (sequential(stmt) if stmt in holders else stmt).with_blocks(blocks)
                if self.takes_both_sides(stmt):
                    kept += blocks[0] + blocks[1]
                else:
                    kept += (new,) if self.is_exact(stmt) else speculate_block((new,))
        return tuple(kept)

    def _is_fixed(self, stmt: Stmt) -> bool:
        if not self.is_exact(stmt):
            return False
        if isinstance(stmt, Check):
            # A `reject` may be the only way out of a `while`.
            in_while = any(isinstance(around, Repeat) for around in self.paths[stmt])
            return stmt.guard or (in_while and stmt.condition is FALSE)
        results: set[Var | Buffer | None] = {stmt.defines, *stmt.effects.writes}
        return isinstance(stmt, Let | Alloc | Write | Dense) and self.variation.varying.isdisjoint(results)

"""Builds a block's forward and backward sweeps.

Each active buffer has a *shadow* that holds its adjoints. A loop or a branch goes backwards in one of two ways:

- It is *replayed* if all that it reads from outside is still there. The backward sweep then runs its body
  again, followed by the body's own backward sweep. Its terms of the log density and its checks move into the
  replay, so a loop that does nothing else leaves the forward sweep: value and gradient take one pass.
- Otherwise the forward sweep *saves* the pinned values that the backward one needs: in arrays where the
  loops around are rectangular, which keeps them parallel, and else on the tape.
"""

from dataclasses import replace
from itertools import takewhile
from typing import Final, NamedTuple

from stannite.compiler.autodiff.activity import active_in, live_operands
from stannite.compiler.autodiff.adjoints import Adjoint, Adjoints
from stannite.compiler.autodiff.dense import transposes
from stannite.compiler.autodiff.saving import Saving, Sweeps, recall, taped, with_terms_deferred
from stannite.compiler.passes.pins import pin
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, ONE, REAL, ZERO, Apply, Expr, Var, real
from stannite.ir.rewrite import Rewriter, clone
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Block,
    Check,
    Dense,
    For,
    FunctionCall,
    Let,
    Repeat,
    Stmt,
    Store,
    Write,
    defined_in,
    effects_of,
    fails,
    walk,
)
from stannite.library.values import each

REVERSE: Final = ".reverse"  # ends the name of a function's backward sweep
# In a long chain of `else if`, a cell for each branch's own terms would be merged again at every level.
_DEEPEST_ESCAPE: Final = 8


class Level(NamedTuple):
    """A loop or a branch around the block that is being reversed."""

    inside: set[Var | Buffer]  # what it defines or changes
    escaped: dict[Expr, Buffer]  # cells that sum the adjoints of nodes which depend on none of that


def zeroed(buffer: Buffer) -> Block:
    builder = Builder()
    with each(builder, buffer.shape) as index:
        Array(builder, buffer)[index] = 0.0
    return builder.finish()


def before_first_use(block: Block, buffer: Buffer, stmts: Block) -> Block:
    for position, stmt in enumerate(block):
        if buffer in stmt.effects.touches:
            return (*block[:position], *stmts, *block[position:])
    return block


class Differentiator:
    def __init__(
        self,
        active: set[Var | Buffer],
        shadows: dict[Buffer, Buffer],
        sink: Buffer | None,
        defer_checks: bool,
        iterates: bool = False,
    ) -> None:
        """The adjoint of `sink` is 1. `defer_checks` says that it does no harm if checks come late.

        `iterates` says that the parameters decide how long some loop repeats, which a failed check should forestall.
        """
        self.active = active
        self.shadows = shadows
        self.sink = sink
        self.defer_checks = defer_checks
        self.iterates = iterates
        self.levels: list[Level] = []

    def shadow(self, buffer: Buffer) -> Buffer:
        if buffer not in self.shadows:
            self.shadows[buffer] = Buffer(f"d_{buffer.name}", REAL, buffer.shape)
        return self.shadows[buffer]

    def sweeps(self, block: Block, saving: Saving | None = None) -> Sweeps:
        if fails(block):
            return Sweeps(block, ())
        adjoints = Adjoints(self.active, self.shadow)
        pieces: list[Block] = []
        for stmt in reversed(block):
            made = {stmt.defines, *stmt.effects.writes}
            adjoints.push_down(lambda node: not made.isdisjoint(node.free))  # noqa: B023
            pieces.append(self._step(stmt, adjoints, saving))
        adjoints.push_down(self._stays)
        for node, adjoint in adjoints.waiting.items():
            cell = self._exit_for(node).escaped.setdefault(node, Buffer("adjoint", REAL))
            adjoints.stmts.append(Accumulate(cell, (), adjoint.plain))
        backward = tuple(adjoints.stmts)
        for stmt in block:
            if isinstance(stmt, Alloc) and stmt.buffer in self.active:
                shadow = self.shadow(stmt.buffer)
                backward = before_first_use(backward, shadow, (Alloc(shadow), *zeroed(shadow)))
        return Sweeps(tuple(stmt for piece in reversed(pieces) for stmt in piece), backward)

    def _stays(self, node: Expr) -> bool:
        """Whether the chain rule must be applied at a node within the current block."""
        if len(self.levels) > _DEEPEST_ESCAPE and isinstance(node, Apply):
            return True
        return not (self.levels and self.levels[-1].inside.isdisjoint(node.free) and is_safe_anywhere(node))

    def _exit_for(self, node: Expr) -> Level:
        """The outermost of the statements around in which the node does not change."""
        *_, outermost = takewhile(lambda level: level.inside.isdisjoint(node.free), reversed(self.levels))
        return outermost

    def _step(self, stmt: Stmt, adjoints: Adjoints, saving: Saving | None) -> Block:
        """Extends the backward sweep, and gives what the statement becomes in the forward one."""
        if isinstance(stmt, Let) and stmt.var in adjoints.waiting:
            carry = adjoints.to_memory if isinstance(stmt.value, Load) else adjoints.add
            carry(stmt.value, adjoints.waiting.pop(stmt.var))  # type: ignore[arg-type]
        elif isinstance(stmt, Write) and stmt.buffer is self.sink:
            adjoints.add(stmt.value, Adjoint(real(1.0)))
        elif isinstance(stmt, Write) and stmt.buffer in self.active:
            shadow = self.shadow(stmt.buffer)
            adjoints.stmts.append(Let(adjoint := Var(shadow.name, REAL), load(shadow, stmt.index)))
            if isinstance(stmt, Store):
                adjoints.stmts.append(Store(shadow, stmt.index, real(0.0)))
            adjoints.add(stmt.value, Adjoint(adjoint))
        elif self.active.isdisjoint(stmt.effects.writes):
            pass
        elif isinstance(stmt, FunctionCall):
            return self._call(stmt, adjoints, saving)
        elif isinstance(stmt, Dense):
            return self._dense(stmt, adjoints, saving)
        else:
            return self._nested(stmt, adjoints, saving)
        return (stmt,)

    def _nested(self, stmt: Stmt, adjoints: Adjoints, saving: Saving | None) -> Block:
        escaped: dict[Expr, Buffer] = {}
        forward, backward = (
            self._replayed(stmt, escaped) if _can_replay(stmt) else self._saved(stmt, saving, escaped)
        )
        for cell in escaped.values():
            adjoints.stmts += [Alloc(cell), Store(cell, (), real(0.0))]
        adjoints.stmts.extend(backward)
        for node, cell in escaped.items():
            adjoints.stmts.append(Let(adjoint := Var("adjoint", REAL), load(cell)))
            # Zero may mean that the node was never evaluated, and its partial derivatives may then be NaN.
            adjoints.add(
                node, Adjoint(adjoint, adjoint.ne(0)) if isinstance(node, Apply) else Adjoint(adjoint)
            )
        return forward

    def _bodies(self, stmt: Stmt, saving: Saving | None, escaped: dict[Expr, Buffer]) -> list[Sweeps]:
        self.levels.append(Level(defined_in([stmt]) | stmt.effects.writes, escaped))
        bodies = [self.sweeps(block, saving) for block in stmt.blocks]
        self.levels.pop()
        return bodies

    def _copy(self, stmt: Stmt, rewriter: Rewriter) -> Stmt:
        (copy,) = rewriter.stmt(stmt)
        renamed = [*rewriter.values.items(), *rewriter.buffers.items()]
        self.active.update(new for old, new in renamed if old in self.active)  # type: ignore[misc]
        return copy

    def _replayed(self, stmt: Stmt, escaped: dict[Expr, Buffer]) -> Sweeps:
        outer = stmt.effects.writes - {self.sink}
        # If the forward sweep still has to run a loop that repeats, that loop's checks may be what ends it.
        repeats = any(isinstance(inner, Repeat) for inner in walk([stmt]))
        defers = self.defer_checks and not ((outer or stmt.effects.guards) if repeats else self.iterates)
        copy = self._copy(stmt, Rewriter(fresh=True)) if defined_in([stmt]) else stmt
        replay = copy.with_blocks(
            _without(forward, outer, checks=not defers and not repeats) + backward
            for forward, backward in self._bodies(copy, None, escaped)
        )
        if isinstance(replay, For) and not replay.parallel:
            replay = _backwards(replay)
        if repeats and defers:
            return Sweeps((), (replay,))
        sink = frozenset([self.sink] if self.sink else [])
        return Sweeps(_without((stmt,), sink, checks=defers), (replay,))

    def _saved(self, stmt: Stmt, around: Saving | None, escaped: dict[Expr, Buffer]) -> Sweeps:
        if around is None:
            local = {name for name in defined_in([stmt]) if isinstance(name, Buffer)}
            stmt = pin(stmt, local)
            self.active |= active_in((stmt,), self.active)
        saving = (around or Saving([], defined_in([stmt]) | stmt.effects.writes, ())).within(stmt)
        bodies = self._bodies(stmt, saving, escaped)
        if self.levels and self.sink:  # a recurrence of the top level is split from its terms instead
            bodies = [with_terms_deferred(each, self.sink) for each in bodies]
        forwards, backwards = zip(*[recall(each, saving) for each in bodies], strict=True)
        forward: Block = (stmt.with_blocks(forwards),)
        backward = stmt.with_blocks(backwards)
        if isinstance(stmt, Repeat):
            counter, rounds = Buffer("rounds", INT), Var("rounds", INT)
            counted = replace(stmt, body=(*forwards[0], Accumulate(counter, (), ONE)))
            forward = (Alloc(counter), Store(counter, (), ZERO), counted, Let(rounds, load(counter)))
            backward = For(Var("i", INT, rounds), backwards[0], stmt.spans)
        elif isinstance(backward, For):
            in_any_order = backward.parallel and not backward.effects.ordered
            flags = {"parallel": in_any_order, "taped": backward.parallel and not in_any_order}
            forward = (replace(forward[0], **flags),)
            backward = clone([backward])[0] if in_any_order else _backwards(backward)
        return Sweeps((*(() if around else saving.arrays), *forward), (backward,))

    def _call(self, call: FunctionCall, adjoints: Adjoints, saving: Saving | None) -> Block:
        """The reverse function replays its body, so it needs the arguments again."""
        taping, inputs = taped(call.inputs, adjoints) if saving else ((), call.inputs)
        shadows = []
        for buffer in [passed for passed in call.inputs + call.outputs if passed.kind is REAL]:
            shadows.append(
                self.shadow(buffer) if buffer in self.active else Buffer("unused", REAL, buffer.shape)
            )
            if buffer not in self.active:
                adjoints.stmts += [Alloc(shadows[-1]), *zeroed(shadows[-1])]
        adjoints.stmts.append(FunctionCall(call.function + REVERSE, inputs, tuple(shadows)))
        return (call, *taping)

    def _dense(self, stmt: Dense, adjoints: Adjoints, saving: Saving | None) -> Block:
        needed = dict.fromkeys(stmt.operands[1 - at].buffer for at in live_operands(stmt, self.active))
        lost = [buffer for buffer in needed if saving and buffer in saving.inside]
        taping, restored = taped(lost, adjoints)
        recalled = dict(zip(lost, restored, strict=True))
        adjoints.stmts.extend(
            transposes(stmt, self.active, self.shadow, lambda each: recalled.get(each, each))
        )
        return (stmt, *taping)


def _can_replay(stmt: Stmt) -> bool:
    if isinstance(stmt, Repeat) or stmt.effects.ordered:
        return False
    local = defined_in([stmt])
    lets = [inner for inner in walk([stmt]) if isinstance(inner, Let)]
    return all(isinstance(let.value, Load) and let.value.buffer in local for let in lets)


def _without(block: Block, buffers: frozenset[Buffer], *, checks: bool) -> Block:
    """Drops the writes to `buffers`, and with `checks` all checks but guards."""
    if checks and fails(block) and not effects_of(block[-1:]).guards:
        return ()
    kept = []
    for stmt in block:
        if (checks and stmt.effects.checks) or not buffers.isdisjoint(stmt.effects.writes):
            if isinstance(stmt, Write) or (isinstance(stmt, Check) and not stmt.guard):
                continue
            stmt = stmt.with_blocks(_without(inner, buffers, checks=checks) for inner in stmt.blocks)
        if not stmt.blocks or any(stmt.blocks):
            kept.append(stmt)
    return tuple(kept)


def _backwards(loop: For) -> For:
    index = Var("i", INT, loop.count)
    return For(index, clone(loop.body, {loop.index: loop.count - 1 - index}), loop.spans)

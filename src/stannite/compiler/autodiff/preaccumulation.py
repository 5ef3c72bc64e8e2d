"""Spares a row's solver the tape, by preaccumulation (Griewank and Walther 2008, section 10.2).

Reverse mode needs a tape for a loop whose number of rounds is not known in advance, and rows that share a tape
cannot run side by side. But a derivative usually enters such a loop through few scalars. Forward mode then carries
the sensitivities to each through it, and reverse mode sees only a linear function of them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product as combinations
from typing import Final, NamedTuple

from stannite.backends.engine import POSITION
from stannite.compiler.autodiff.activity import active_in, is_active
from stannite.compiler.autodiff.sensitivities import Inputs, Slice, with_sensitivities
from stannite.compiler.passes.dependence import accesses
from stannite.compiler.passes.pins import unpin
from stannite.compiler.passes.propagate import may_alias
from stannite.compiler.passes.prune import prune
from stannite.compiler.passes.variation import Variation
from stannite.ir.buffer import Buffer, Load, is_in_range, load, product
from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import custom_derivative, stop_gradient
from stannite.ir.expr import NEG, Apply, Expr, Index, Var, is_op, known, nodes, real, wrap
from stannite.ir.program import Program
from stannite.ir.rewrite import Rewriter
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Block, For, If, Let, Repeat, Stmt, Store, Write, defined_in, effects_of, walk

# Forward mode's time grows with the number of directions, and the tape's does not.
_MOST_DIRECTIONS: Final = 40
_LARGEST_CARRIED: Final = 256


def preaccumulate(program: Program) -> Program:
    if not any(
        isinstance(stmt, Repeat) or (isinstance(stmt, For) and not stmt.parallel)
        for stmt in walk(program.body)
    ):
        return program
    body = _Preaccumulation(program).outside_rows(program.body, ())
    # A result that nothing reads has an adjoint of zero, which must not meet a tangent that is not finite.
    return program if body == program.body else replace(program, body=unpin(prune(body)))


class _Choice(NamedTuple):
    directions: float  # the most of any part; infinite if a part still needs the tape
    build: Callable[[], Block]


_TAPED: Final = float("inf")


class _Preaccumulation:
    def __init__(self, program: Program) -> None:
        uses = effects_of(program.body).uses
        views = {name for name in uses if isinstance(name, Buffer) and name.root.name == POSITION}
        self.active = active_in(program.body, {*views})
        self.variation = Variation(program.body, program.state)

    def _is_rows(self, stmt: Stmt) -> bool:
        return isinstance(stmt, For) and stmt.parallel and self.variation.is_fixed(stmt.count)

    def _needs_tape(self, stmt: Stmt) -> bool:
        varies = isinstance(stmt, For) and not stmt.parallel and not self.variation.is_fixed(stmt.count)
        return (varies or isinstance(stmt, Repeat)) and not self.active.isdisjoint(stmt.effects.writes)

    def outside_rows(self, block: Block, earlier: Block) -> Block:
        result: list[Stmt] = []
        for at, stmt in enumerate(block):
            around = (*earlier, *block[:at]) if stmt.blocks else ()
            if self._is_rows(stmt):
                choice = self._choose(stmt, (), around)
                result += (stmt,) if choice.directions == _TAPED else choice.build()
            else:
                result.append(stmt.with_blocks([self.outside_rows(inner, around) for inner in stmt.blocks]))
        return tuple(result)

    def _choose(self, stmt: Stmt, before: Block, earlier: Block) -> _Choice:
        """Takes the statement whole, unless its parts have fewer directions.

        `before` are the statements that lead up to it in its block, and `earlier` those in the blocks around.
        """
        if not any(map(self._needs_tape, walk([stmt]))):
            return _Choice(0, lambda: (stmt,))
        earlier = (*earlier, *before)
        whole = (
            _Choice(_TAPED, lambda: (stmt,)) if self._is_rows(stmt) else self._whole(stmt, before, earlier)
        )
        if self._needs_tape(stmt):
            return whole
        parts = [
            [self._choose(inner, block[:at], earlier) for at, inner in enumerate(block)]
            for block in stmt.blocks
        ]
        most = max(part.directions for block in parts for part in block)
        # A branch that is not taken should cost nothing.
        if whole.directions < most or (whole.directions == most and not isinstance(stmt, If)):
            return whole
        return _Choice(
            most,
            lambda: (
                stmt.with_blocks(tuple(new for part in block for new in part.build()) for block in parts),
            ),
        )

    def _whole(self, stmt: Stmt, before: Block, earlier: Block) -> _Choice:
        declined = _Choice(_TAPED, lambda: (stmt,))
        reached = {node for node in nodes(_evaluated(earlier)) if isinstance(node, Load)}

        def is_safe(expr: Expr) -> bool:
            return all(
                node in reached or is_in_range(node) for node in nodes([expr]) if isinstance(node, Load)
            )

        carried = self._carried(stmt)
        if carried is None or not all(
            is_safe(load(part.buffer, part.whole_index(at))) for part in carried for at in _indexes(part)
        ):
            return declined
        opening, block = self._isolated(stmt, carried, before)
        active = active_in((*opening, *block), self.active)
        inputs = _inputs(block, active)
        if inputs is None or inputs.count > _MOST_DIRECTIONS:
            return declined

        def build() -> Block:
            builder = Builder()
            gathered = inputs.gathered(builder, lambda expr: expr if is_safe(expr) else speculate(expr))
            return (*opening, *builder.finish(), *with_sensitivities(block, active, inputs, gathered.buffer))

        return _Choice(inputs.count, build)

    def _carried(self, stmt: Stmt) -> list[Slice] | None:
        """The outside memory that must have tangents. Any other is only written, and by no loop that needs a tape."""
        effects = stmt.effects
        changing = defined_in([stmt]) | effects.writes
        repeated = effects_of(filter(self._needs_tape, walk([stmt]))).writes
        written = dict.fromkeys(each.buffer for each in walk([stmt]) if isinstance(each, Write))
        carried = []
        for buffer in written:
            if buffer in effects.writes and buffer in self.active and buffer in effects.uses | repeated:
                carried.append(part := _slice(buffer, accesses([stmt], buffer), changing))
                size = known(product(part.shape))
                if size is None or size > _LARGEST_CARRIED:
                    return None
        return carried

    def _isolated(self, stmt: Stmt, carried: list[Slice], before: Block) -> tuple[Block, Block]:
        """Reads of the carried memory; and the statement on copies of it, which are then written back."""
        opening, builder = Builder(), Builder()
        copies = {part.buffer: (part, builder.array(part.shape, name=part.buffer.name)) for part in carried}
        effects = stmt.effects
        sums = effects.accumulates - effects.stores - effects.uses
        for part, copy in copies.values():
            for at in _indexes(part):
                copy[at] = (
                    real(0)
                    if part.buffer in sums
                    else self._entry(opening, part, part.whole_index(at), before)
                )
        builder.append(*_OnCopies(copies).stmt(stmt))
        for part, copy in copies.values():
            original = Array(builder, part.buffer)
            for at in _indexes(part):
                (original.add_at if part.buffer in sums else original.__setitem__)(
                    part.whole_index(at), copy[at]
                )
        return opening.finish(), builder.finish()

    def _entry(self, opening: Builder, part: Slice, index: Index, before: Block) -> Expr:
        """An element's value ahead of the statement, in a form that shows whether a derivative reaches it."""
        buffer = part.buffer
        current = Array(opening, buffer)[index]
        is_plain = True
        for stmt in reversed(before):
            if stmt.defines is buffer:
                return stop_gradient(current)
            if isinstance(stmt, Store) and stmt.buffer is buffer and stmt.index == index and is_plain:
                return stmt.value
            for write in walk([stmt] if buffer in stmt.effects.writes else []):
                if isinstance(write, Write) and write.buffer is buffer and may_alias(write.index, index):
                    if is_active(write.value, self.active):
                        return current
                    is_plain = False
        return current


class _OnCopies(Rewriter):
    def __init__(self, copies: dict[Buffer, tuple[Slice, Array]]) -> None:
        super().__init__()
        self.copies = copies

    def place(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer not in self.copies:
            return super().place(buffer, index)
        part, copy = self.copies[buffer]
        return copy.buffer, self.exprs(part.within(index))


def _evaluated(block: Block) -> Iterator[Expr]:
    """What the statements surely evaluate, with each element that they write as a load."""
    for stmt in block:
        yield from () if isinstance(stmt, Repeat) else stmt.exprs
        yield from [load(stmt.buffer, stmt.index)] if isinstance(stmt, Write) else []


def _indexes(part: Slice) -> Iterable[Index]:
    return combinations(*[list(map(wrap, range(known(size)))) for size in part.shape])


def _slice(buffer: Buffer, indexes: list[Index], changing: set[Var | Buffer]) -> Slice:
    """The smallest that holds all these elements."""
    axes = [set(digits) for digits in zip(*indexes, strict=True)]
    fixed = [axis.pop() if len(axis) == 1 else None for axis in axes]
    return Slice(
        buffer,
        tuple(digit if digit is not None and changing.isdisjoint(digit.free) else None for digit in fixed),
    )


def _inputs(block: Block, active: set[Var | Buffer]) -> Inputs | None:
    """The largest expressions that do not change in the block, and the slices that it reads at changing indexes."""
    local = defined_in(block) | effects_of(block).writes

    def moving(expr: Expr) -> list[Expr]:
        operands = expr.args[1:] if is_op(expr, custom_derivative) else expr.args
        return [operand for operand in operands if is_active(operand, active)]

    scalars: dict[Expr, None] = {}
    reads: dict[Expr, Slice] = {}
    seen: set[Expr] = set()
    stack = [
        stmt.value for stmt in walk(block) if isinstance(stmt, Let | Write) and is_active(stmt.value, active)
    ][::-1]
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        if local.isdisjoint(node.free) and not is_op(node, NEG):
            scalars[node] = None
        elif isinstance(node, Load) and node.buffer not in local:
            reads[node] = _slice(node.buffer, [node.args], local)
        else:
            stack += moving(node)[::-1]
    if any(known(product(part.shape)) is None for part in reads.values()):
        return None

    def in_slice(expr: Expr) -> Slice | None:
        for part in reads.values():
            if (
                isinstance(expr, Load)
                and part.buffer is expr.buffer
                and part.whole_index(part.within(expr.args)) == expr.args
            ):
                return part
        return None

    # One that follows from others needs no direction of its own.
    below = nodes(scalars, lambda node: is_active(node, active))
    follows: set[Expr] = set()
    for node in sorted((node for node in below if is_active(node, active)), key=lambda node: node.height):
        if part := in_slice(node):
            reads[node] = part
            follows.add(node)
        elif isinstance(node, Apply) and all(each in scalars or each in follows for each in moving(node)):
            follows.add(node)
    return Inputs([scalar for scalar in scalars if scalar not in follows], reads)

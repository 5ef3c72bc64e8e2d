"""Joins pieces of a program's body into a plan. What passes between pieces goes through each chain's state."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final

from stannite.backends.engine import POSITION
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import INT, ONE, REAL, Expr, Kind, Var, convert, known, nodes, wrap
from stannite.ir.program import Plan, Program, Stage
from stannite.ir.rewrite import Rewriter
from stannite.ir.speculate import is_safe_anywhere
from stannite.ir.stmt import Alloc, Block, Dense, For, Stmt, Store, effects_of, walk

_LARGEST_IN_FRAME: Final = 1024  # elements of an array that needs no buffer of its own


@dataclass(frozen=True)
class Tasks:
    """A loop or a dense operation that becomes a stage by itself."""

    loop: For | Dense
    items: Expr = ONE
    heavy: bool = False
    cooperative: bool = False
    joined: bool = False
    in_rounds: bool = False


class SharedData:
    """Tells what can be worked out before any chain runs."""

    def __init__(self, program: Program) -> None:
        self.state = program.state
        self._state = {buffer.name for buffer in program.state}

    def holds(self, name: Var | Buffer) -> bool:
        return isinstance(name, Buffer) and name.readonly and name.root.name not in self._state

    def decide(self, *exprs: Expr, given: Iterable[Var] = ()) -> bool:
        return all(self.holds(name) for expr in exprs for name in expr.free.difference(given))

    def fixes(self, *sizes: Expr) -> bool:
        """Whether they may also be evaluated anywhere."""
        return self.decide(*sizes) and all(map(is_safe_anywhere, sizes))

    def are_read_by(self, loop: For, but: Collection[str] = ()) -> bool:
        """Whether it is a loop over rows of the data, not counting the buffers named in `but`."""
        return known(loop.count) is None and any(self.holds(one.buffer) for one in _elements(loop, but))

    def only_weight(self, loop: For, but: Collection[str]) -> bool:
        """Whether it is a loop over parameters, each with a few reals of the data, such as the scale of its prior."""
        elements = _elements(loop, but)
        long = {one.index for one in walk(loop.body) if isinstance(one, For) and known(one.count) is None}
        return any(one.buffer.root.name == POSITION for one in elements) and all(
            one.kind is REAL and long.isdisjoint(one.free) for one in elements if self.holds(one.buffer)
        )


def _elements(loop: For, but: Collection[str]) -> list[Load]:
    """Those that differ between iterations."""
    roots = (expr for stmt in walk(loop.body) for expr in stmt.exprs)
    loads = (node for node in nodes(roots) if isinstance(node, Load))
    return [one for one in loads if loop.index in one.free and one.buffer.name not in but]


def indivisible(body: Block, shared: SharedData) -> set[Stmt]:
    """The statements in the lifetime of an array whose size the host cannot know: they stay in one stage."""
    found: set[Stmt] = set()
    for start, stmt in enumerate(body):
        if isinstance(stmt, Alloc) and not shared.decide(*stmt.buffer.shape):
            users = [at for at, other in enumerate(body) if stmt.buffer in other.effects.touches]
            found.update(body[start : max(users, default=start) + 1])
    return found


def assemble(
    program: Program,
    pieces: Sequence[Stmt | Tasks],
    on_host: Callable[[Block], bool] = lambda _: False,
    in_state: Collection[Buffer] = (),
) -> Plan:
    """Statements between two `Tasks` make a stage of one task. `in_state` are arrays that no stage may own."""
    groups: list[list[Stmt] | Tasks] = []
    for piece in pieces:
        if isinstance(piece, Tasks):
            groups.append(piece)
        elif groups and isinstance(groups[-1], list):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    blocks = [(group.loop,) if isinstance(group, Tasks) else tuple(group) for group in groups]
    foreign = {name for block in blocks for name in effects_of(block).touches}.union(in_state)
    passed = [stmt.defines for block in blocks for stmt in block if stmt.defines in foreign]
    dense = effects_of(
        piece.loop for piece in pieces if isinstance(piece, Tasks) and isinstance(piece.loop, Dense)
    )
    homes, state = _find_homes([name for name in passed if name is not None], apart=dense.touches)
    buffers = {name: home for name, home in homes.items() if isinstance(name, Buffer)}

    stages = []
    for group, block in zip(groups, blocks, strict=True):
        own = {stmt.defines for stmt in block}
        recalled = {
            var: convert(load(home), var.kind)
            for var, home in homes.items()
            if isinstance(var, Var) and var not in own
        }
        stmts: list[Stmt] = []
        for stmt in block:
            if stmt.defines not in buffers:
                stmts.append(stmt)
            if isinstance(stmt.defines, Var) and stmt.defines in homes:
                stmts.append(Store(homes[stmt.defines], (), convert(stmt.defines, homes[stmt.defines].kind)))
        body = Rewriter(recalled, buffers, fresh=True).block(stmts)  # type: ignore[arg-type]
        if isinstance(group, Tasks) and isinstance(body[0], Dense):
            stages.append(Stage(For(Var("task", INT, ONE), body), ONE, ONE, dense=body[0]))
        elif isinstance(group, Tasks):
            (loop,) = body
            assert isinstance(loop, For)
            kind = {"cooperative": group.cooperative, "joined": group.joined, "in_rounds": group.in_rounds}
            stages.append(Stage(loop, loop.count, group.items, group.heavy, dense=None, **kind))
        elif body:
            stages.append(Stage(For(Var("task", INT, ONE), body), ONE, ONE, on_host=on_host(body)))
    return Plan(program.prepare, tuple(stages), (*program.state, *state), program.exports, program.functions)


def _find_homes(
    passed: Sequence[Var | Buffer], apart: Collection[Var | Buffer]
) -> tuple[dict[Var | Buffer, Buffer], list[Buffer]]:
    """Scalars and small arrays become views of one *frame* for each kind, since kernel arguments are few."""
    homes: dict[Var | Buffer, Buffer] = {}
    state: list[Buffer] = []
    small: dict[Kind, dict[Var | Buffer, Buffer]] = {REAL: {}, INT: {}}
    for name in passed:
        buffer = name if isinstance(name, Buffer) else Buffer(name.name, REAL if name.kind is REAL else INT)
        if (
            known(buffer.size) is not None
            and 0 <= known(buffer.size) <= _LARGEST_IN_FRAME
            and name not in apart
        ):
            small[buffer.kind][name] = buffer
        else:
            homes[name] = replace(buffer, name=f"work{len(state)}:{buffer.name}")
            state.append(homes[name])
    for kind, members in small.items():
        if members:
            sizes = [max(1, known(buffer.size)) for buffer in members.values()]
            state.append(frame := Buffer(f"frame.{kind.value}", kind, (wrap(sum(sizes)),)))
            for number, (name, buffer) in enumerate(members.items()):
                homes[name] = replace(buffer, parent=frame, offset=wrap(sum(sizes[:number])))
    return homes, state

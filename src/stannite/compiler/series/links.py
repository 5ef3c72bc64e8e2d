"""Finds, with the data alone, which iterations of a sequential loop affect each other.

Two iterations are *linked* if they touch one element of an array that the loop writes. A state that iterations start
afresh can be *private* to each series instead, and then links a read only to the write whose value it gets. A *series*
is a set of iterations that links connect.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

from stannite.compiler.passes.dependence import accesses, changing_in
from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.scans.steps import carried_by
from stannite.ir.buffer import Buffer, Load, product
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, INT_REM, ONE, Expr, Index, Var, is_op, linear_form, maximum, minimum, nodes
from stannite.ir.speculate import clamped, is_safe_anywhere
from stannite.ir.stmt import Block, For, If, Repeat, Stmt, Store, Write, walk
from stannite.library.values import each

_MOST_ACCESSES: Final = 200  # each is some code in the inspector


class Links(NamedTuple):
    loop: For
    shared: list[Buffer]
    private: list[Buffer]


class _Access(NamedTuple):
    stmt: Stmt
    buffer: Buffer
    digits: Index
    writes: bool


def _accesses(links: Links) -> Iterator[_Access]:
    """In the order in which they happen."""
    carried = {*links.shared, *links.private}
    for stmt in walk(links.loop.body):
        for node in nodes(stmt.exprs, lambda node: not carried.isdisjoint(node.free)):
            if isinstance(node, Load) and node.buffer in carried:
                yield _Access(stmt, node.buffer, node.args, False)
        if isinstance(stmt, Write) and stmt.buffer in carried:
            yield _Access(stmt, stmt.buffer, stmt.index, True)


def links_of(loop: For, inspector: Inspector) -> Links | None:
    """None if no data could part the loop into series, or if an inspector cannot follow it."""
    if loop.parallel or loop.effects.ordered or not is_inspectable(loop, inspector):
        return None
    links = Links(loop, [], [])
    for buffer in carried_by(loop):
        if not all(inspector.is_shared(size) and is_safe_anywhere(size) for size in buffer.shape):
            return None
        if _is_started_afresh(loop, buffer, inspector):
            links.private.append(buffer)
        elif _has_gaps(loop, buffer, inspector):
            links.shared.append(buffer)
        else:
            return None
    found = list(_accesses(links))
    followed = all(
        not isinstance(one.stmt, Repeat)
        and inspector.sees(one.stmt, *(() if one.buffer in links.private else one.digits))
        for one in found
    )
    return links if followed and 0 < len(found) <= _MOST_ACCESSES else None


def is_inspectable(loop: For, inspector: Inspector) -> bool:
    return inspector.is_exact(loop) and inspector.is_shared(loop.count) and is_safe_anywhere(loop.count)


def is_irregular(expr: Expr, loop: For) -> bool:
    """Whether it follows the data from one iteration to the next, or a cycle, rather than the loop's index."""
    changing = changing_in(loop)
    return any(
        (isinstance(node, Load) or is_op(node, INT_REM) or (isinstance(node, Var) and node.bound is None))
        and not changing.isdisjoint(node.free)
        for node in nodes([expr])
    )


def _under_data(stmt: Stmt, loop: For, inspector: Inspector) -> bool:
    return any(
        isinstance(around, If) and inspector.is_exact(around) and is_irregular(around.condition, loop)
        for around in inspector.paths[stmt]
    )


def _is_started_afresh(loop: For, buffer: Buffer, inspector: Inspector) -> bool:
    """Whether the loop stores the same elements again and again, at times without regard to what they held."""
    found = list(_accesses(Links(loop, [buffer], [])))
    if any(loop.index in linear_form(digit)[0] for one in found for digit in one.digits):
        return False
    moving = changing_in(loop) - {stmt.index for stmt in walk(loop.body) if isinstance(stmt, For)}
    earlier, always_read = {buffer, *(one.stmt.defines for one in found)}, False
    for stmt, _, index, writes in found:
        under_data = _under_data(stmt, loop, inspector)
        if not (writes and isinstance(stmt, Store)):
            always_read |= not under_data
        elif stmt not in inspector.variation.contingent and all(moving.isdisjoint(x.free) for x in index):
            is_reset = under_data and earlier.isdisjoint(stmt.value.free)
            if is_reset or (not always_read and _is_unconditional(stmt, loop, inspector)):
                return True
    return False


def _is_unconditional(stmt: Stmt, loop: For, inspector: Inspector) -> bool:
    path = inspector.paths[stmt]
    return not any(isinstance(around, If) for around in path[path.index(loop) :])


def _has_gaps(loop: For, array: Buffer, inspector: Inspector) -> bool:
    """Whether the data may keep an iteration from the elements of the one before."""
    found = list(_accesses(Links(loop, [array], [])))
    if not array.shape:
        return False
    if any(_under_data(one.stmt, loop, inspector) for one in found):
        return True
    inner = {stmt.index for stmt in walk(loop.body) if isinstance(stmt, For)}
    for digits in zip(*accesses(loop.body, array), strict=True):
        forms = [linear_form(digit)[0] for digit in digits]
        terms = {term for form in forms for term in form}
        if any(loop.index in term.free and term is not loop.index for term in terms):
            return True
        # A lag that the data give, as in a panel whose waves are stacked.
        lags = {digit - digits[0] for digit in digits}
        if loop.index in terms and inner.isdisjoint(terms) and any(lag.free for lag in lags):
            return not any(lag in (ONE, -ONE) for lag in lags)
    return False


class Linker:
    """Builds the probes of a union-find over a loop's iterations."""

    def __init__(self, links: Links, inspector: Inspector, builder: Builder, parents: Array) -> None:
        """Each iteration will have an earlier one of its series in `parents`, or itself if it is the first."""
        self.links, self.inspector, self.builder, self.parents = links, inspector, builder, parents
        self.row = links.loop.index
        with builder.loop(links.loop.count) as row:
            parents[row] = row

    def probes(self, latest: dict[Buffer, Array], usage: dict[Buffer, Array]) -> dict[Stmt, Block]:
        """`latest` gets the last iteration to touch each element, or to write it if it is private.

        `usage` gets the number of writes to a private array, and of reads that no write precedes.
        """
        builder, inspector = self.builder, self.inspector
        probes: dict[Stmt, Block] = {}
        for stmt, buffer, index, writes in _accesses(self.links):
            with builder.capture() as probe:
                if buffer in self.links.shared:
                    self._touch(latest[buffer], _position(buffer, index), None, reads=True, writes=True)
                elif inspector.sees(stmt, *index):
                    replaces = (
                        writes and isinstance(stmt, Store) and stmt not in inspector.variation.contingent
                    )
                    at = _position(buffer, index)
                    self._touch(latest[buffer], at, usage[buffer], reads=not replaces, writes=writes)
                else:
                    with each(builder, (size_of(buffer),)) as (at,):
                        self._touch(latest[buffer], at, usage[buffer], reads=True, writes=writes)
            probes[stmt] = (*probes.get(stmt, ()), *probe)
        return probes

    def _touch(self, latest: Array, at: Expr, usage: Array | None, *, reads: bool, writes: bool) -> None:
        if reads:
            other = latest[at]
            with self.builder.when((other >= 0) & other.ne(self.row)):
                self._join(other)
            if usage:
                usage.add_at(1, other < 0)
        if writes:
            latest[at] = self.row
            if usage:
                usage.add_at(0, 1)

    def _join(self, other: Expr) -> None:
        """While an iteration runs, its parent is a root. Paths are halved on the way up."""
        builder, parents = self.builder, self.parents
        root = builder.cell(other, "root")
        with builder.repeat() as climb:
            at = root.get()
            parents[at] = above = parents[parents[at]]
            root.set(above)
            climb.again = parents[above].ne(above)
        roots = root.get(), parents[self.row]
        for member in (*roots, self.row):
            parents[member] = minimum(*roots)


def size_of(buffer: Buffer) -> Expr:
    return product(maximum(size, 0) for size in buffer.shape)


def _position(buffer: Buffer, index: Index) -> Expr:
    """A branch on a parameter may hide an index that is out of range."""
    return Buffer("layout", INT, buffer.shape).position(clamped(index, buffer.shape))

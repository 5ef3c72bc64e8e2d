"""Finds the loops that tell one row from another only by the data in it, so that equal rows do equal work.

Loops that hand each other an array, row by row, stand or fall together.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from stannite.compiler.passes.prune import prune
from stannite.compiler.passes.sufficient_statistics import Summarized, summarizable
from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import Expr, Index, Var, known, nodes
from stannite.ir.program import Program
from stannite.ir.rewrite import flat_map
from stannite.ir.stmt import Alloc, Block, Check, Dense, Emit, For, FunctionCall, Routine, Write, walk


class Axis(NamedTuple):
    buffer: Buffer
    number: int


class Columns(NamedTuple):
    """What is read of a shared buffer at each row."""

    axis: Axis
    digits: tuple[int | None, ...]  # None stands for any place along that axis


# A loop's index, or an axis of an array that the block allocates.
Member: TypeAlias = Expr | Axis


class Rows(NamedTuple):
    """One way to deduplicate loops: rows equal in `columns` become one, or a pair if a column is `summarized`."""

    loops: tuple[For, ...]
    members: frozenset[Member]
    columns: tuple[Columns, ...]  # all of them are there before `prepare` runs
    summarized: Summarized | None


def find_rows(program: Program) -> Iterator[list[Rows]]:
    """For each set of loops, the ways to deduplicate it, the most promising first."""
    ties = _Ties(program.body, {buffer.name for buffer in program.state})
    seen: set[Member] = set()
    for index in ties.loops:
        if index in seen:
            continue
        members = ties.joined_to([index])
        seen.update(members)
        if not (read := ties.columns_of(members)):
            continue
        loops = tuple(each for each in ties.loops.values() if each.index in members)
        ways = []
        for summarized in (*summarizable(loops, dict.fromkeys(each.axis.buffer for each in read)), None):
            compared = [each for each in read if not summarized or each.axis.buffer is not summarized.column]
            if (columns := _sources(compared, program)) is not None:
                ways.append(Rows(loops, frozenset(members), tuple(dict.fromkeys(columns)), summarized))
        yield ways


def _sources(read: list[Columns], program: Program) -> list[Columns] | None:
    """Each table that `prepare` fills gives way to the columns that it is worked out from."""
    tables = [each.axis for each in read if each.axis.buffer.name in program.exports]
    if not tables:
        return read
    silent = flat_map(program.prepare, lambda stmt: () if isinstance(stmt, Check | Emit) else (stmt,))
    filling = prune(silent, {axis.buffer.name for axis in tables})
    exported = {stmt.buffer.name: stmt.buffer for stmt in filling if isinstance(stmt, Alloc)}
    ties = _Ties(filling, program.exports)
    sources = ties.columns_of(ties.joined_to(Axis(exported[table.name], number) for table, number in tables))
    return None if sources is None else [each for each in read if each.axis not in tables] + sources


class _Ties:
    """Which loops and axes of a block run over the same rows, and what each reads of the data."""

    def __init__(self, block: Block, changing: Collection[str]) -> None:
        """`changing` names the external buffers that are not data."""
        stmts = list(walk(block))
        self.loops = {stmt.index: stmt for stmt in stmts if isinstance(stmt, For)}
        self._changing = changing
        self._own = {stmt.buffer for stmt in stmts if isinstance(stmt, Alloc)}
        self._neighbours: defaultdict[Member, list[Member]] = defaultdict(list)
        self._columns: defaultdict[Member, list[Columns]] = defaultdict(list)
        self._positional: set[Member] = set()  # a row's place matters to them, and not just its data
        computed: list[Expr] = []
        reported: list[Expr] = []
        for stmt in stmts:
            match stmt:
                case Check(condition, _, values):
                    computed.append(condition)
                    reported += values
                case Emit(_, values):
                    reported += values
                case Write(buffer, index, value):
                    self._access(buffer, index)
                    computed += [value, *(digit for digit in index if not isinstance(digit, Var))]
                case Dense():
                    self._dense(stmt)
                case FunctionCall(_, inputs, outputs):
                    self._take_whole(inputs + outputs)
                case For():
                    self._loop(stmt)
                    computed.append(stmt.count)
                case _:
                    computed += stmt.exprs
        self._positional.update(computed)
        for node in nodes(computed):
            if isinstance(node, Load):
                self._access(node.buffer, node.args)
            else:
                self._positional.update(arg for arg in node.args if isinstance(arg, Var))
        # A message can name the first of the equal rows, and quote its data.
        for node in nodes(reported):
            if isinstance(node, Load) and node.buffer in self._own:
                self._access(node.buffer, node.args)

    def joined_to(self, start: Iterable[Member]) -> dict[Member, None]:
        members: dict[Member, None] = {}
        stack = list(start)
        while stack:
            if (member := stack.pop()) not in members:
                members[member] = None
                stack += self._neighbours[member]
        return members

    def columns_of(self, members: Collection[Member]) -> list[Columns] | None:
        """None unless they see nothing else of a row."""
        if not self._positional.isdisjoint(members):
            return None
        return [columns for member in members for columns in self._columns[member]]

    def _loop(self, loop: For) -> None:
        # Over pairs of rows, a row paired with itself may differ from one paired with its equal.
        pairs = [each.index for each in walk(loop.body) if isinstance(each, For) and each.count is loop.count]
        if pairs or not loop.parallel:
            self._positional.update([loop.index, *pairs])

    def _access(self, buffer: Buffer, index: Index) -> None:
        digits = tuple(known(digit) for digit in index)
        for number, digit in enumerate(index):
            if isinstance(digit, Var) and digit in self.loops and digit.bound is buffer.shape[number]:
                self._tie(digit, Axis(buffer, number), digits)
            else:
                self._positional.update([digit, Axis(buffer, number)])

    def _tie(self, member: Member, axis: Axis, digits: tuple[int | None, ...]) -> None:
        buffer = axis.buffer
        if not is_plain(buffer):
            self._positional.update([member, axis])
        elif buffer in self._own:
            self._neighbours[member].append(axis)
            self._neighbours[axis].append(member)
        elif buffer.readonly and buffer.name not in self._changing:
            self._columns[member].append(Columns(axis, digits))
        else:
            self._positional.add(member)

    def _dense(self, stmt: Dense) -> None:
        """Each row of a product comes from that row of its first factor."""
        first, *others = stmt.operands
        rows = Axis(stmt.result, 0)
        if (
            stmt.routine is Routine.PRODUCT
            and not (stmt.lower_only or first.lower)
            and stmt.result in self._own
            and stmt.result.shape[0] is first.shape[0]
        ):
            self._tie(rows, Axis(first.buffer, int(first.transposed)), (None, None))
            self._positional.update([Axis(stmt.result, 1), Axis(first.buffer, int(not first.transposed))])
        else:
            self._take_whole([stmt.result, first.buffer])
        self._take_whole(each.buffer for each in others)

    def _take_whole(self, buffers: Iterable[Buffer]) -> None:
        self._positional.update(Axis(each, number) for each in buffers for number in range(len(each.shape)))


def is_plain(buffer: Buffer) -> bool:
    return buffer.parent is None and buffer.strides is None

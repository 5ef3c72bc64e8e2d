"""The loops whose best form only the data can show, and the program that inspects them at bind time."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Final, NamedTuple

from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.passes.prune import prune
from stannite.compiler.series.findings import Question, Table
from stannite.compiler.series.links import Linker, Links, is_inspectable, links_of, size_of
from stannite.compiler.series.loops import outermost_loops
from stannite.ir.buffer import Buffer, Load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, ONE, Expr, Index, linear_form, nodes, wrap
from stannite.ir.program import Program
from stannite.ir.rewrite import substitute
from stannite.ir.speculate import is_safe_anywhere, speculate
from stannite.ir.stmt import Alloc, Block, For, Stmt, Write, walk

SPLIT_SERIES: Final = "split_series"
FLATTEN_ROWS: Final = "flatten_rows"
_MOST_CANDIDATES: Final = 6  # keys, bases or sizes


class Key(NamedTuple):
    """A column of the data that picks an element along an axis, as a subject's number does."""

    column: Expr
    offset: int
    size: Expr


class Inspected(NamedTuple):
    """A loop, with the expressions that are tabulated for it."""

    number: int
    loop: For
    links: Links | None
    keys: list[Key]
    lengths: list[Expr]  # of its inner loops and vectors, where those differ between iterations
    bases: list[Expr]  # what the inner loops add to their own index, to find an element
    sizes: list[Expr]  # of the axes where they do

    @property
    def spread(self) -> list[For]:
        return [x for x in self.loop.body if isinstance(x, For) and x.parallel and x.count in self.lengths]

    @property
    def question(self) -> Question:
        counts = [inner.count for inner in self.spread]
        return Question(
            self.links is not None,
            len(self.keys),
            len(self.links.private) if self.links else 0,
            [length in counts for length in self.lengths],
            any(inner.effects.stores & self.loop.effects.stores for inner in self.spread),
            len(self.bases),
            len(self.sizes),
        )

    def table(self, table: Table, shape: Index = (ONE,), number: int = 0) -> Buffer:
        """One that the host supplies."""
        name = table.of(self.number, number)
        return Buffer(name, INT, shape, readonly=True, narrow=table.value.startswith(":"))


def inspected_loops(program: Program, without: Collection[str]) -> list[Inspected]:
    inspector, found = Inspector(program.body, program.state), list[Inspected]()
    for loop in outermost_loops(program.body):
        links = None if SPLIT_SERIES in without else links_of(loop, inspector)
        if not (links or loop.parallel):
            continue
        lengths = [] if FLATTEN_ROWS in without else _ragged_lengths(loop, inspector)
        one = Inspected(len(found), loop, links, _keys(loop, inspector) if links else [], lengths, [], [])
        if one.spread:
            found.append(_with_bases(one, inspector))
        elif links:
            found.append(one._replace(lengths=[]))
    return found


def _is_column(expr: Expr, loop: For, inspector: Inspector) -> bool:
    """Whether the loop's index and the data give it, and nothing else."""
    others = expr.free - {loop.index}
    shared = all(
        isinstance(x, Buffer) and x.readonly and x not in inspector.variation.varying for x in others
    )
    return loop.index in expr.free and shared


def _elements(block: Block) -> Iterator[tuple[Buffer, Expr, Expr]]:
    """Each digit of each index, with its array and the size of its axis."""
    stmts = list(walk(block))
    places = [(x.buffer, x.index) for x in stmts if isinstance(x, Write)]
    places += [
        (x.buffer, x.args) for x in nodes(e for stmt in stmts for e in stmt.exprs) if isinstance(x, Load)
    ]
    return ((buffer, *pair) for buffer, index in places for pair in zip(index, buffer.shape, strict=True))


def _is_size(size: Expr, inspector: Inspector) -> bool:
    return inspector.is_shared(size) and is_safe_anywhere(size)


def _keys(loop: For, inspector: Inspector) -> list[Key]:
    keys: dict[Key, None] = {}
    for buffer, digit, size in _elements(loop.body):
        terms, offset = linear_form(digit)
        column = next(iter(terms), digit)
        picks = isinstance(column, Load) and terms == {column: 1} and _is_column(column, loop, inspector)
        if picks and buffer in inspector.variation.varying and _is_size(size, inspector):
            keys[Key(column, offset, size)] = None
    return list(keys)[:_MOST_CANDIDATES]


def _ragged_lengths(loop: For, inspector: Inspector) -> list[Expr]:
    """Not those of a triangle, whose flat form would be the square of the data."""
    lengths = [x.count for x in loop.body if isinstance(x, For) and x.parallel]
    lengths += [x.buffer.size for x in loop.body if isinstance(x, Alloc) and len(x.buffer.shape) == 1]
    ragged = [
        length
        for length in dict.fromkeys(lengths)
        if loop.index in length.free
        and loop.index not in nodes([length], lambda node: not isinstance(node, Load))
        and _is_column(length, loop, inspector)
    ]
    return ragged if ragged and is_inspectable(loop, inspector) and not loop.effects.guards else []


def _with_bases(one: Inspected, inspector: Inspector) -> Inspected:
    bases: dict[Expr, None] = {}
    sizes: dict[Expr, None] = {}
    for inner in one.spread:
        for _, digit, size in _elements(inner.body):
            if inner.index in digit.free and _is_column(base := digit - inner.index, one.loop, inspector):
                bases[base] = None
                sizes |= {size: None} if _is_size(size, inspector) else {}
    return one._replace(bases=list(bases)[:_MOST_CANDIDATES], sizes=list(sizes)[:_MOST_CANDIDATES])


def inspection(program: Program, loops: list[Inspected]) -> Program:
    """It has no body, and exports what `findings` reads."""
    inspector, writer = Inspector(program.body, program.state), _Writer()
    probes: dict[Stmt, Block] = {}
    for one in loops:
        writer.columns(one)
        probes |= writer.links(one, one.links, inspector) if one.links else {}
    prepare = (*program.prepare, *writer.builder.finish(), *(inspector.run(probes) if probes else ()))
    # A table that an earlier pass made is read under its shared name, which `prune` cannot follow.
    read = {name.name for stmt in prepare for name in stmt.effects.uses if isinstance(name, Buffer)}
    exports = frozenset(writer.names | (program.exports & read))
    return replace(program, prepare=prune(prepare, exports), body=(), exports=exports)


class _Writer:
    def __init__(self) -> None:
        self.builder = Builder()
        self.names: set[str] = set()

    def _array(self, name: str, length: Expr) -> Array:
        self.names.add(name)
        return self.builder.array((length,), INT, name)

    def _scalars(self, one: Inspected, table: Table, values: list[Expr]) -> None:
        for number, value in enumerate(values):
            self._array(table.of(one.number, number), ONE)[0] = value

    def columns(self, one: Inspected) -> None:
        self._scalars(one, Table.COUNT, [one.loop.count])
        self._scalars(one, Table.KEY_SIZE, [key.size for key in one.keys])
        self._scalars(one, Table.SIZE, one.sizes)
        keys = [key.column + key.offset for key in one.keys]
        for table, columns in ((Table.KEY, keys), (Table.LENGTH, one.lengths), (Table.BASE, one.bases)):
            for number, column in enumerate(columns):
                array = self._array(table.of(one.number, number), one.loop.count)
                with self.builder.loop(one.loop.count) as row:
                    array[row] = speculate(substitute(column, {one.loop.index: row}))

    def _filled(self, array: Array, value: int) -> Array:
        with self.builder.loop(array.buffer.size) as at:
            array[at] = value
        return array

    def links(self, one: Inspected, links: Links, inspector: Inspector) -> dict[Stmt, Block]:
        self._scalars(one, Table.PRIVATE_SIZE, [*map(size_of, links.private)])
        # One more element takes the clamped index into an empty array.
        latest = {each: self.builder.array((size_of(each) + 1,), INT, "latest") for each in links.shared}
        usage = {}
        for number, each in enumerate(links.private):
            latest[each] = self._array(Table.LATEST.of(one.number, number), size_of(each) + 1)
            usage[each] = self._filled(self._array(Table.USAGE.of(one.number, number), wrap(2)), 0)
        for array in latest.values():
            self._filled(array, -1)
        parents = self._array(Table.PARENTS.of(one.number), one.loop.count)
        return Linker(links, inspector, self.builder, parents).probes(latest, usage)

"""Spills the terms of scattered sums in loops of any shape, for the second pass of `segments.py`.

Each task numbers its terms as it comes to them, and stores them in a ragged layout. An inspector numbers them in the
same way beforehand, and notes where each one adds. A branch on a parameter stores zeros for its other side.
A small array needs none of that: each of its elements gets a plain sum.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from stannite.compiler.passes.dependence import changing_in
from stannite.compiler.passes.inspection import Inspector, sequential
from stannite.compiler.passes.ragged_layout import lay_out, times_run
from stannite.compiler.passes.selects import is_small, to_each_element
from stannite.compiler.staging.frame import SharedData
from stannite.compiler.staging.grouping import Grouping, Preparation
from stannite.compiler.staging.patterns import Entry, Pattern
from stannite.ir.buffer import Buffer, load, product
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, REAL, Expr, Index, Var, real, wrap
from stannite.ir.speculate import clamped
from stannite.ir.stmt import Alloc, Block, For, Stmt


class Numbered(NamedTuple):
    """Sums that add to the same places, in the same block. The pattern's rows are the slots of their terms."""

    pattern: Pattern
    grouping: Grouping
    entries: list[Entry]
    terms: list[Expr]


def can_number(entry: Entry, shared: SharedData, inspector: Inspector) -> bool:
    stmt, array = entry.stmt, entry.stmt.buffer
    return is_small(array) or (
        array.kind is REAL and shared.decide(*array.shape) and inspector.sees(stmt, *stmt.index)
    )


def number_terms(
    loop: For, entries: Sequence[Entry], inspector: Inspector, preparation: Preparation
) -> tuple[Block, For, list[Numbered]]:
    """The allocations, the loop that only stores these terms, and how to add them up."""
    changing = changing_in(loop)
    alike: dict[tuple[Block, Index, Index], list[Entry]] = defaultdict(list)
    spiller = _Spiller(loop, inspector, preparation)
    for entry in entries:
        if is_small(entry.stmt.buffer):
            spiller.stores[entry.stmt] = to_each_element(entry.stmt)
            continue
        axes = zip(entry.stmt.index, entry.stmt.buffer.shape, strict=True)
        sizes = {digit: size for digit, size in axes if not changing.isdisjoint(digit.free)}
        block = next(each for each in entry.path[-1].blocks if entry.stmt in each)
        alike[block, tuple(sizes), tuple(sizes.values())].append(entry)
    numbered = [spiller.add(members, key, sizes) for (_, key, sizes), members in alike.items()]
    body = (*spiller.counters, *spiller.block(loop.body))
    return tuple(spiller.allocations), loop.with_blocks([body]) if entries else loop, numbered


class _Spiller:
    def __init__(self, loop: For, inspector: Inspector, preparation: Preparation) -> None:
        self.loop, self.inspector, self.preparation = loop, inspector, preparation
        self.allocations: list[Stmt] = []
        self.counters: list[Stmt] = []
        self.stores: dict[Stmt, Block] = {}  # what each sum becomes
        self.zeros: dict[Stmt, Block] = {}  # and what stands for it on a side that is left out
        self.holders: set[Stmt] = set()

    def add(self, entries: list[Entry], key: Index, sizes: Index) -> Numbered:
        loop, builder = self.loop, Builder()
        counts = times_run(loop.count, {entries[0].stmt: loop.index}, self.inspector, self.preparation)
        layout = lay_out(counts, self.preparation)
        spill = Array(builder, Buffer("spill", REAL, (wrap(len(entries)), layout.size)))
        self.allocations.append(Alloc(spill.buffer))
        counter = builder.cell(0, "terms")
        self.counters += builder.finish()
        for number, entry in enumerate(entries):
            for blocks, value in ((self.stores, entry.stmt.value), (self.zeros, real(0.0))):
                spill[number, layout.position(loop.index, (counter.get(),))] = value
                if entry is entries[-1]:
                    counter.add(1)
                blocks[entry.stmt] = builder.finish()
        self.holders.update(entries[0].path)

        builder = self.preparation.builder
        builder.check(layout.size < 2**31, "a loop has more terms than a device can group", guard=True)
        groups, slots = (
            builder.array((layout.size,), INT, "groups"),
            builder.array((layout.size,), INT, "slots"),
        )
        seen, task, first = builder.cell(0, "seen"), builder.cell(-1, "task"), builder.cell(0, "first")
        with builder.capture() as probe:
            with builder.when(task.get().ne(loop.index)):
                task.set(loop.index)
                first.set(seen.get())
            slot = slots[seen.get()] = layout.position(loop.index, (seen.get() - first.get(),))
            # A term that a branch leaves out may have any index: it is zero.
            groups[slot] = Buffer("layout", REAL, sizes).position(clamped(key, sizes))
            seen.add(1)
        builder.append(*self.inspector.run({entries[0].stmt: tuple(probe)}))
        rows = self.preparation.once(seen.get())
        grouping = self.preparation.by_key(rows, product(sizes), groups.__getitem__, slots.__getitem__)
        each_slot = For(Var("slot", INT, layout.size), (), loop.spans)
        terms = [load(spill.buffer, (number, each_slot.index)) for number in range(len(entries))]
        return Numbered(Pattern((each_slot,), (), key, sizes), grouping, entries, terms)

    def block(self, block: Block) -> Block:
        return tuple(new for stmt in block for new in self._stmt(stmt))

    def _stmt(self, stmt: Stmt) -> Block:
        blocks = [self.block(inner) for inner in stmt.blocks]
        if stmt not in self.holders:
            return self.stores.get(stmt) or (stmt.with_blocks(blocks),)
        if self.inspector.takes_both_sides(stmt):
            then, otherwise = (self.inspector.through(inner, self.zeros) for inner in stmt.blocks)
            blocks = [blocks[0] + otherwise, then + blocks[1]]
        return (sequential(stmt).with_blocks(blocks),)

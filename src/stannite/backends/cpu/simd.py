"""Runs a parallel loop with one iteration in each SIMD lane.

Branches and loops that differ between lanes run under a mask, which always has some lane set. The last,
partial vector is just another mask, so one copy of a long loop can do. A shorter one has a second, with no mask.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Final

from stannite.backends import schedule as s
from stannite.backends.cpu.emission import SCALAR, suffix_of, type_of, vector_of
from stannite.backends.cpu.lane_math import exp_of_negative, log1p_of_fraction
from stannite.backends.cpu.lane_sums import LaneSums
from stannite.backends.cpu.scalar import ScalarWriter, Spread, Value, is_check, stored_type
from stannite.ir.buffer import Buffer
from stannite.ir.elementary import exp, fabs, log1p
from stannite.ir.expr import BOOL, INT, INT_ADD, INT_MUL, NEG, REAL, Op, Var, known

if TYPE_CHECKING:
    from stannite.backends.cpu.module import Module


_BYTES_AHEAD: Final = 512
_ALL_LANES: Final = "splat (i1 true)"
_MOST_INSTRUCTIONS_TWICE: Final = 600  # of a loop that is compiled with and without a mask
_FEW_INSTRUCTIONS: Final = 16
_ADJACENT: Final = (Spread.CONSECUTIVE, Spread.DESCENDING)
# An operation and what gave its operand, where that allows a shorter form. All logistic functions are built on these.
_SHORTER: Final = {(exp, NEG, fabs): exp_of_negative, (log1p, exp, NEG, fabs): log1p_of_fraction}


class SimdWriter(ScalarWriter):
    def __init__(self, module: Module, *, inline: bool) -> None:
        super().__init__(module)
        self.lanes = module.lanes
        self.inline = inline  # whether special functions are worth their code at each use
        self.prefetches = True
        self.mask = ""  # empty outside a vector loop
        self.in_last_vector = (
            False  # which is never whole, so that a path for whole vectors would be dead code
        )
        self.spare = ""  # a cell for the lanes that are masked off
        self.flags = type_of(BOOL, self.lanes)
        self.sums = LaneSums(self, [])
        self.looked_up: set[s.Atom] = set()  # what follows an integer that each lane has read for itself
        # How to work out one lane of an integer from the data, with no vector to take it from.
        self.by_lane: dict[s.Atom, Callable[[int], str]] = {}
        self.stepping: set[s.Atom] = set()  # what follows the counter of a loop outside the vector loop
        self.chains: dict[s.Atom, tuple[Op, ...]] = {}  # the operations of one operand behind it, last first
        # Buffers with a copy for each lane, and the mask that they began under.
        self.lane_local: dict[Buffer, str] = {}

    def steps(self, step: int = 1) -> str:
        return f"<{', '.join(f'i64 {lane * step}' for lane in range(self.lanes))}>"

    def splat(self, element: str, text: str) -> str:
        if not text.startswith("%"):
            return f"splat ({element} {text})"
        vector = vector_of(element, self.lanes)
        first = self.text.value(f"insertelement {vector} poison, {element} {text}, i64 0")
        return self.text.value(
            f"shufflevector {vector} {first}, {vector} poison, <{self.lanes} x i32> zeroinitializer"
        )

    def widen(self, value: Value) -> str:
        if value.spread is Spread.VARYING:
            return value.text
        wide = self.splat(SCALAR[value.kind], value.text)
        if value.spread is Spread.UNIFORM:
            return wide
        return self.plus(INT, wide, self.steps(1 if value.spread is Spread.CONSECUTIVE else -1), self.lanes)

    def blend(self, element: str, chosen: str, other: str, mask: str = "") -> str:
        vector = vector_of(element, self.lanes)
        return self.text.value(
            f"select {self.flags} {mask or self.mask}, {vector} {chosen}, {vector} {other}"
        )

    def bits(self, mask: str) -> str:
        return self.text.value(f"bitcast {self.flags} {mask} to i{self.lanes}")

    def any_lane(self, mask: str) -> str:
        return self.text.value(f"icmp ne i{self.lanes} {self.bits(mask)}, 0")

    def all_lanes(self, mask: str) -> str:
        return self.text.value(f"icmp eq i{self.lanes} {self.bits(mask)}, -1")

    def both(self, first: str, second: str) -> str:
        return self.text.value(f"and {self.flags} {first}, {second}")

    @contextmanager
    def masked(self, mask: str) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        try:
            yield
        finally:
            self.mask = outer

    def compute(self, instruction: s.Compute) -> None:
        result, op, atoms = instruction
        if not self.stepping.isdisjoint(atoms):
            self.stepping.add(result)
        if op.result is INT and not self.looked_up.isdisjoint(atoms):
            self.looked_up.add(result)
        if len(atoms) == 1:
            self.chains[result] = (op, *self.chains.get(atoms[0], ()))[:4]
        operands = [self.get(atom) for atom in atoms]
        self._follow_lanes(instruction, operands)
        spreads = [operand.spread for operand in operands if operand.spread is not Spread.UNIFORM]
        reverses = op is INT_MUL and spreads == [Spread.CONSECUTIVE] and known(atoms[1]) == -1
        if not spreads or reverses or (op is INT_ADD and len(spreads) == 1 and spreads[0] in _ADJACENT):
            text = self.operation(op, atoms, [operand.text for operand in operands], 1)
            self.values[result] = Value(text, op.result, *([Spread.DESCENDING] if reverses else spreads))
        else:
            chain = self.chains.get(result, ())
            op = _SHORTER.get(chain) or _SHORTER.get(chain[:3]) or op
            text = self.operation(op, atoms, [self.widen(operand) for operand in operands], self.lanes)
            self.values[result] = Value(text, op.result, Spread.VARYING)

    def _follow_lanes(self, instruction: s.Compute, operands: list[Value]) -> None:
        result, op, atoms = instruction
        self.by_lane.pop(result, None)
        pairs = [(self.by_lane.get(atom), operand) for atom, operand in zip(atoms, operands, strict=True)]
        known_lanes = [lane_of for lane_of, operand in pairs if operand.spread is not Spread.UNIFORM]
        if op in (INT_ADD, INT_MUL) and known_lanes and all(known_lanes):
            self.by_lane[result] = lambda lane: self.operation(
                op, atoms, [lane_of(lane) if lane_of else operand.text for lane_of, operand in pairs], 1
            )

    def special(self, op: Op, arguments: list[tuple[str, str]], lanes: int) -> str:
        if lanes == 1:
            return super().special(op, arguments, lanes)
        listed = ", ".join(map(" ".join, [*arguments, (self.flags, self.mask)]))
        attribute = " alwaysinline" if self.inline else ""
        return self.text.value(
            f"call {type_of(op.result, lanes)} {self.module.routine(op, lanes)}({listed}){attribute}"
        )

    # Memory

    def vector_at(self, base: str, element: str, position: str) -> str:
        return self.text.value(f"getelementptr {vector_of(element, self.lanes)}, ptr {base}, i64 {position}")

    def pointers(self, buffer: Buffer, position: Value) -> str:
        positions, integers = self.widen(position), type_of(INT, self.lanes)
        if buffer in self.lane_local:
            scaled = self.text.value(f"mul {integers} {positions}, splat (i64 {self.lanes})")
            positions = self.plus(INT, scaled, self.steps(), self.lanes)
        return self.text.value(
            f"getelementptr {stored_type(buffer)}, ptr {self.base(buffer)}, {integers} {positions}"
        )

    def _in_memory_order(self, position: Value, element: str, vector: str) -> str:
        """Or back from it."""
        if position.spread is Spread.CONSECUTIVE:
            return vector
        kind, picks = vector_of(element, self.lanes), (f"i32 {lane}" for lane in range(self.lanes)[::-1])
        return self.text.value(
            f"shufflevector {kind} {vector}, {kind} poison, <{self.lanes} x i32> <{', '.join(picks)}>"
        )

    def _lowest(self, buffer: Buffer, position: Value) -> str:
        """The address of adjacent elements."""
        back = 0 if position.spread is Spread.CONSECUTIVE else 1 - self.lanes
        return self.address(buffer, self.plus(INT, position.text, str(back)) if back else position.text)

    def _scattered(self, buffer: Buffer, position: Value) -> tuple[tuple[str, str], str]:
        """Pointers and their mask. Where masks are slow, the lanes that are off go to a spare cell instead."""
        pointers, mask = self.pointers(buffer, position), self.mask
        if not self.module.processor.has_mask_registers:
            pointers, mask = self.or_spare(pointers), _ALL_LANES
        return (vector_of("ptr", self.lanes), pointers), mask

    def or_spare(self, pointers: str) -> str:
        if not self.spare:
            self.spare = self.text.at_entry("alloca i64")
        return self.blend("ptr", pointers, self.splat("ptr", self.spare))

    def _load(self, buffer: Buffer, position: Value) -> str:
        text, element = self.text, stored_type(buffer)
        vector, suffix = vector_of(element, self.lanes), suffix_of(element, self.lanes)
        if buffer in self.lane_local and position.spread is Spread.UNIFORM:
            return text.value(
                f"load {vector}, ptr {self.vector_at(self.base(buffer), element, position.text)}"
            )

        def masked(name: str, pointers: tuple[str, str], mask: str) -> str:
            arguments = pointers, ("i32", "4"), (self.flags, mask), (vector, "zeroinitializer")
            return text.call(vector, f"llvm.masked.{name}", *arguments)

        if position.spread in _ADJACENT and buffer not in self.lane_local:
            address = self._lowest(buffer, position)
            if buffer.readonly and self.inline and self.prefetches:
                # A wide table has more columns than the processor can follow by itself.
                ahead = text.value(f"getelementptr i8, ptr {address}, i64 {_BYTES_AHEAD}")
                text.call(
                    "void", "llvm.prefetch.p0", ("ptr", ahead), ("i32", "0"), ("i32", "3"), ("i32", "1")
                )
            mask = self._in_memory_order(position, "i1", self.mask)
            loaded = self._in_memory_order(
                position, element, masked(f"load.{suffix}.p0", ("ptr", address), mask)
            )
        else:
            gathered = masked(f"gather.{suffix}.v{self.lanes}p0", *self._scattered(buffer, position))
            loaded = self.blend(element, gathered, "zeroinitializer")
        return (
            text.value(f"sext {vector} {loaded} to {type_of(INT, self.lanes)}") if buffer.narrow else loaded
        )

    def _store(self, buffer: Buffer, position: Value, values: str) -> None:
        text, element = self.text, stored_type(buffer)
        vector, suffix = vector_of(element, self.lanes), suffix_of(element, self.lanes)
        if buffer in self.lane_local and position.spread is Spread.UNIFORM:
            if self.mask != self.lane_local[buffer]:
                values = self.blend(element, values, self._load(buffer, position))
            text.do(
                f"store {vector} {values}, ptr {self.vector_at(self.base(buffer), element, position.text)}"
            )
            return
        if buffer.narrow:
            values = text.value(f"trunc {type_of(INT, self.lanes)} {values} to {vector}")

        def masked(name: str, pointers: tuple[str, str], mask: str) -> None:
            text.call(
                "void", f"llvm.masked.{name}", (vector, values), pointers, ("i32", "4"), (self.flags, mask)
            )

        if position.spread not in _ADJACENT or buffer in self.lane_local:
            masked(f"scatter.{suffix}.v{self.lanes}p0", *self._scattered(buffer, position))
            return
        values, address = self._in_memory_order(position, element, values), self._lowest(buffer, position)
        store = partial(masked, f"store.{suffix}.p0", ("ptr", address))
        if self.mask == _ALL_LANES or self.in_last_vector or self.module.processor.has_mask_registers:
            store(self._in_memory_order(position, "i1", self.mask))
            return
        whole = self.all_lanes(self.mask)
        with text.when(whole):
            store(_ALL_LANES)
        with text.when(text.value(f"xor i1 {whole}, true"), rarely=True):
            store(self._in_memory_order(position, "i1", self.mask))

    def read(self, instruction: s.Read) -> None:
        result, buffer, atom = instruction
        position = self.get(atom)
        self.by_lane.pop(result, None)
        is_index = buffer.narrow and buffer.readonly and position.spread is Spread.CONSECUTIVE
        if is_index and self.mask == _ALL_LANES and not self.module.processor.has_mask_registers:
            self.by_lane[result] = partial(self._index_in_lane, self.address(buffer, position.text))
        if position.spread is Spread.UNIFORM and buffer not in self.lane_local:
            super().read(instruction)
        elif (
            atom in self.by_lane
            and self.mask == _ALL_LANES
            and buffer.kind is REAL
            and buffer not in self.lane_local
        ):
            self.values[result] = Value(
                self._look_up_by_lane(buffer, self.by_lane[atom]), REAL, Spread.VARYING
            )
        elif atom in self.looked_up and buffer.kind is REAL and buffer not in self.lane_local:
            self.values[result] = Value(self._look_up(buffer, position), REAL, Spread.VARYING)
        else:
            self.values[result] = Value(self._load(buffer, position), buffer.kind, Spread.VARYING)
        if buffer.kind is INT and self.values[result].spread is Spread.VARYING:
            self.looked_up.add(result)

    def _index_in_lane(self, first: str, lane: int) -> str:
        address = self.text.value(f"getelementptr i32, ptr {first}, i64 {lane}")
        # Volatile, or LLVM would take it from the vector after all.
        return self.text.value(f"sext i32 {self.text.value(f'load volatile i32, ptr {address}')} to i64")

    def _look_up_by_lane(self, buffer: Buffer, position_in: Callable[[int], str]) -> str:
        """Where gathers are slow, reading each index again takes less time than moving it out of a register."""
        vector, gathered = type_of(REAL, self.lanes), "poison"
        for lane in range(self.lanes):
            element = self.text.value(f"load double, ptr {self.address(buffer, position_in(lane))}")
            gathered = self.text.value(f"insertelement {vector} {gathered}, double {element}, i64 {lane}")
        return gathered

    def in_step(self, position: str, offsets: str) -> tuple[str, str]:
        """Whether all lanes are set and lie at `offsets` from the first, and the position of the first."""
        text, integers = self.text, type_of(INT, self.lanes)
        first = text.value(f"extractelement {integers} {position}, i64 0")
        expected = self.plus(INT, self.splat("i64", first), offsets, self.lanes)
        agree = self.both(self.mask, text.value(f"icmp eq {integers} {position}, {expected}"))
        return self.all_lanes(agree), first

    def _look_up(self, buffer: Buffer, position: Value) -> str:
        """Where rows are sorted by group, the lanes mostly want one element, and need no gather."""
        if self.in_last_vector:
            return self._load(buffer, position)
        text, vector = self.text, type_of(REAL, self.lanes)
        slot = text.at_entry(f"alloca {vector}")
        shared, first = self.in_step(self.widen(position), "zeroinitializer")
        with text.when(shared):
            element = text.value(f"load double, ptr {self.address(buffer, first)}")
            text.do(f"store {vector} {self.splat('double', element)}, ptr {slot}")
        with text.when(text.value(f"xor i1 {shared}, true")):
            text.do(f"store {vector} {self._load(buffer, position)}, ptr {slot}")
        return text.value(f"load {vector}, ptr {slot}")

    def put(self, instruction: s.Put) -> None:
        if not self.mask:
            super().put(instruction)
            return
        buffer, atom, value, accumulate = instruction
        position, text = self.get(atom), self.widen(self.get(value))
        if not accumulate:
            self._store(buffer, position, text)
        elif buffer in self.lane_local or position.spread in _ADJACENT:
            self._store(
                buffer, position, self.plus(buffer.kind, self._load(buffer, position), text, self.lanes)
            )
        elif position.spread is Spread.UNIFORM and buffer in self.sums.only_summed:
            self.sums.add_at_one_place(buffer, atom, text)
        else:
            self.sums.add_scattered(buffer, position, text)

    def reserve(self, instruction: s.Reserve, lanes: int = 1) -> None:
        if not self.mask:
            super().reserve(instruction)
            return
        self.lane_local[instruction.buffer] = self.mask
        super().reserve(instruction._replace(shape=tuple(map(self._largest, instruction.shape))), self.lanes)

    def _largest(self, size: s.Atom) -> s.Atom:
        """The most that any lane asks for, and at least 0."""
        if self.get(size).spread is Spread.UNIFORM:
            return size
        sizes = self.blend("i64", self.widen(self.get(size)), "zeroinitializer")
        name, largest = f"llvm.vector.reduce.smax.v{self.lanes}i64", Var("largest", INT)
        self.values[largest] = Value(self.text.call("i64", name, (type_of(INT, self.lanes), sizes)), INT)
        return largest

    def reported(self, atom: s.Atom) -> str:
        """That of the first lane which is set."""
        value = self.get(atom)
        if value.spread is Spread.UNIFORM:
            return value.text
        integer = f"i{self.lanes}"
        lane = self.text.call(
            integer, f"llvm.cttz.{integer}", (integer, self.bits(self.mask)), ("i1", "false")
        )
        return self.text.value(
            f"extractelement {type_of(atom.kind, self.lanes)} {self.widen(value)}, {integer} {lane}"
        )

    # Control

    def branch(self, branch: s.Branch) -> None:
        condition = self.get(branch.condition)
        if condition.spread is Spread.UNIFORM:
            super().branch(branch)
            return
        opposite = self.text.value(f"xor {self.flags} {condition.text}, splat (i1 true)")
        for holds, code in ((condition.text, branch.then), (opposite, branch.otherwise)):
            if code:
                mask = self.both(self.mask, holds)
                some = self.any_lane(mask)
                if self.mask == _ALL_LANES and _only_moves(code):
                    with self.text.when(whole := self.all_lanes(mask)):
                        self.block(code)
                    some = self.text.value(f"xor i1 {some}, {whole}")
                with self.text.when(some, rarely=is_check(branch)), self.masked(mask):
                    self.block(code)

    def repeat(self, loop: s.Repeat) -> None:
        if not self.mask:
            super().repeat(loop)
            return
        text = self.text
        running, start, after = text.at_entry(f"alloca {self.flags}"), text.name("b"), text.name("b")
        text.do(f"store {self.flags} {self.mask}, ptr {running}")
        text.do(f"br label %{start}")
        text.label(start)
        with self.masked(text.value(f"load {self.flags}, ptr {running}")):
            self.round_of(loop)
            again = self.both(self.mask, self.widen(self.get(loop.again)))
        text.do(f"store {self.flags} {again}, ptr {running}")
        text.do(f"br i1 {self.any_lane(again)}, label %{start}, label %{after}")
        text.label(after)

    def loop(self, loop: s.Loop) -> None:
        if self.get(loop.rounds).spread is not Spread.UNIFORM:
            self._ragged_loop(loop)
        elif self.mask:
            super().loop(loop)
        elif loop.simd and self.lanes > 1:
            self._vector_loop(loop)
        else:
            self.stepping.add(loop.counter)
            super().loop(loop)

    def _ragged_loop(self, loop: s.Loop) -> None:
        integers = type_of(INT, self.lanes)
        rounds = self.blend("i64", self.widen(self.get(loop.rounds)), "zeroinitializer")
        with self.text.counting(self.get(self._largest(loop.rounds)).text) as counter:
            self.values[loop.counter] = Value(counter, INT)
            with self.masked(self.text.value(f"icmp slt {integers} {self.splat('i64', counter)}, {rounds}")):
                self.round_of(loop)

    def _vector_loop(self, loop: s.Loop) -> None:
        text = self.text
        self.sums, rounds = LaneSums(self, loop.body), self.get(loop.rounds).text
        before, text.lines = text.lines, []
        outer_top, inner_top = self.top, text.name()
        self.top = inner_top
        self._vectors(loop, rounds)
        body, text.lines, self.top = text.lines, before, outer_top
        self.sums.open(rounds)
        text.do(f"{inner_top} = getelementptr i8, ptr {self.top}, i64 0")
        text.lines.extend(body)
        self.sums.close()
        self.top = outer_top

    def _vectors(self, loop: s.Loop, rounds: str) -> None:
        text, whole, inline = self.text, "0", self.inline
        is_small = sum(1 for _ in s.instructions(loop.body)) <= _MOST_INSTRUCTIONS_TWICE
        # Without masked moves, a load under a mask is a branch for each lane.
        if is_small or (inline and not self.module.processor.has_masked_moves):
            whole = text.value(f"and i64 {rounds}, {-self.lanes}")
            with text.counting(whole, self.lanes) as counter, self.masked(_ALL_LANES):
                self.values[loop.counter] = Value(counter, INT, Spread.CONSECUTIVE)
                self.round_of(loop)
            rounds, self.inline = text.value(f"srem i64 {rounds}, {self.lanes}"), False
            self.in_last_vector = True
        with text.counting(rounds, self.lanes) as counter:
            self.values[loop.counter] = Value(self.plus(INT, whole, counter), INT, Spread.CONSECUTIVE)
            left = self.splat("i64", text.value(f"sub i64 {rounds}, {counter}"))
            with self.masked(text.value(f"icmp slt {type_of(INT, self.lanes)} {self.steps()}, {left}")):
                self.round_of(loop)
        self.inline, self.in_last_vector = inline, False


def _only_moves(code: s.Code) -> bool:
    """Whether it is a few reads and writes, whose masks would take most of its time."""
    return len(code) <= _FEW_INSTRUCTIONS and all(
        isinstance(each, s.Read | s.Put) or (isinstance(each, s.Compute) and each.op.cost == 1)
        for each in code
    )

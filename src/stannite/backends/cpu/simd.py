"""Runs a parallel loop with one iteration in each SIMD lane.

Branches and loops that differ between lanes run under a mask, which always has some lane set. The last,
partial vector is just another mask, so one copy of the loop can do.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

from stannite.backends import schedule as s
from stannite.backends.cpu.lane_math import exp_of_negative, log1p_of_fraction
from stannite.backends.cpu.lane_sums import LaneSums
from stannite.backends.cpu.scalar import ScalarWriter, Spread, Value, is_check, stored_type
from stannite.backends.cpu.spelling import SCALAR, suffix_of, type_of, vector_of
from stannite.ir.buffer import Buffer
from stannite.ir.elementary import exp, fabs, log1p
from stannite.ir.expr import BOOL, INT, NEG, REAL, Op, Var

if TYPE_CHECKING:
    from stannite.backends.cpu.module import Module


_BYTES_AHEAD: Final = 512
# An operation and what gave its operand, where that allows a shorter form. All logistic functions are built on these.
_SHORTER: Final = {(exp, NEG, fabs): exp_of_negative, (log1p, exp, NEG, fabs): log1p_of_fraction}


class SimdWriter(ScalarWriter):
    def __init__(self, module: Module, *, inline: bool) -> None:
        super().__init__(module)
        self.lanes = module.lanes
        self.inline = inline  # whether special functions are worth their code at each use
        self.mask = ""  # empty outside a vector loop
        self.flags = type_of(BOOL, self.lanes)
        self.sums = LaneSums(self, [])
        self.looked_up: set[s.Atom] = set()  # what follows an integer that each lane has read for itself
        self.stepping: set[s.Atom] = set()  # what follows the counter of a loop outside the vector loop
        self.chains: dict[s.Atom, tuple[Op, ...]] = {}  # the operations of one operand behind it, last first
        # Buffers with a copy for each lane, and the mask that they began under.
        self.lane_local: dict[Buffer, str] = {}

    def steps(self) -> str:
        return f"<{', '.join(f'i64 {lane}' for lane in range(self.lanes))}>"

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
        return wide if value.spread is Spread.UNIFORM else self.plus(INT, wide, self.steps(), self.lanes)

    def blend(self, element: str, chosen: str, other: str, mask: str = "") -> str:
        vector = vector_of(element, self.lanes)
        return self.text.value(
            f"select {self.flags} {mask or self.mask}, {vector} {chosen}, {vector} {other}"
        )

    def bits(self, mask: str) -> str:
        return self.text.value(f"bitcast {self.flags} {mask} to i{self.lanes}")

    def any_lane(self, mask: str) -> str:
        return self.text.value(f"icmp ne i{self.lanes} {self.bits(mask)}, 0")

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
        spreads = [operand.spread for operand in operands if operand.spread is not Spread.UNIFORM]
        if not spreads or (op.name == "int_add" and spreads == [Spread.CONSECUTIVE]):
            text = self.operation(op, atoms, [operand.text for operand in operands], 1)
            self.values[result] = Value(text, op.result, *spreads)
        else:
            chain = self.chains.get(result, ())
            op = _SHORTER.get(chain) or _SHORTER.get(chain[:3]) or op
            text = self.operation(op, atoms, [self.widen(operand) for operand in operands], self.lanes)
            self.values[result] = Value(text, op.result, Spread.VARYING)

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

    def _place(self, buffer: Buffer, position: Value) -> tuple[bool, str, tuple[str, str]]:
        """Whether the lanes' elements are adjacent, the suffix of the masked intrinsic, and its pointers."""
        suffix = suffix_of(stored_type(buffer), self.lanes)
        if position.spread is Spread.CONSECUTIVE and buffer not in self.lane_local:
            return True, f"{suffix}.p0", ("ptr", self.address(buffer, position.text))
        return (
            False,
            f"{suffix}.v{self.lanes}p0",
            (vector_of("ptr", self.lanes), self.pointers(buffer, position)),
        )

    def _load(self, buffer: Buffer, position: Value) -> str:
        element = stored_type(buffer)
        vector = vector_of(element, self.lanes)
        if buffer in self.lane_local and position.spread is Spread.UNIFORM:
            return self.text.value(
                f"load {vector}, ptr {self.vector_at(self.base(buffer), element, position.text)}"
            )
        adjacent, suffix, pointers = self._place(buffer, position)
        if adjacent and buffer.readonly and self.inline:
            # A wide table has more columns than the processor can follow by itself.
            ahead = self.text.value(f"getelementptr i8, ptr {pointers[1]}, i64 {_BYTES_AHEAD}")
            self.text.call(
                "void", "llvm.prefetch.p0", ("ptr", ahead), ("i32", "0"), ("i32", "3"), ("i32", "1")
            )
        arguments = pointers, ("i32", "4"), (self.flags, self.mask), (vector, "zeroinitializer")
        loaded = self.text.call(
            vector, f"llvm.masked.{'load' if adjacent else 'gather'}.{suffix}", *arguments
        )
        return (
            self.text.value(f"sext {vector} {loaded} to {type_of(INT, self.lanes)}")
            if buffer.narrow
            else loaded
        )

    def _store(self, buffer: Buffer, position: Value, text: str) -> None:
        element = stored_type(buffer)
        vector = vector_of(element, self.lanes)
        if buffer in self.lane_local and position.spread is Spread.UNIFORM:
            if self.mask != self.lane_local[buffer]:
                text = self.blend(element, text, self._load(buffer, position))
            self.text.do(
                f"store {vector} {text}, ptr {self.vector_at(self.base(buffer), element, position.text)}"
            )
            return
        if buffer.narrow:
            text = self.text.value(f"trunc {type_of(INT, self.lanes)} {text} to {vector}")
        adjacent, suffix, pointers = self._place(buffer, position)
        arguments = (vector, text), pointers, ("i32", "4"), (self.flags, self.mask)
        self.text.call("void", f"llvm.masked.{'store' if adjacent else 'scatter'}.{suffix}", *arguments)

    def read(self, instruction: s.Read) -> None:
        result, buffer, atom = instruction
        position = self.get(atom)
        if position.spread is Spread.UNIFORM and buffer not in self.lane_local:
            super().read(instruction)
        elif atom in self.looked_up and buffer.kind is REAL and buffer not in self.lane_local:
            self.values[result] = Value(self._look_up(buffer, position), REAL, Spread.VARYING)
        else:
            self.values[result] = Value(self._load(buffer, position), buffer.kind, Spread.VARYING)
        if buffer.kind is INT and self.values[result].spread is Spread.VARYING:
            self.looked_up.add(result)

    def in_step(self, position: str, offsets: str) -> tuple[str, str]:
        """Whether all lanes are set and lie at `offsets` from the first, and the position of the first."""
        text, integers = self.text, type_of(INT, self.lanes)
        first = text.value(f"extractelement {integers} {position}, i64 0")
        expected = self.plus(INT, self.splat("i64", first), offsets, self.lanes)
        agree = self.both(self.mask, text.value(f"icmp eq {integers} {position}, {expected}"))
        return text.value(f"icmp eq i{self.lanes} {self.bits(agree)}, -1"), first

    def _look_up(self, buffer: Buffer, position: Value) -> str:
        """Where rows are sorted by group, the lanes mostly want one element, and need no gather."""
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
        elif buffer in self.lane_local or position.spread is Spread.CONSECUTIVE:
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
                with self.text.when(self.any_lane(mask), rarely=is_check(branch)), self.masked(mask):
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
        text, whole = self.text, "0"
        if self.inline and not self.module.processor.has_masked_moves:
            # A masked load is a branch for each lane there, so the rows are worth a copy of the loop with no mask.
            whole = text.value(f"and i64 {rounds}, {-self.lanes}")
            with text.counting(whole, self.lanes) as counter, self.masked("splat (i1 true)"):
                self.values[loop.counter] = Value(counter, INT, Spread.CONSECUTIVE)
                self.round_of(loop)
            rounds = text.value(f"srem i64 {rounds}, {self.lanes}")
        with text.counting(rounds, self.lanes) as counter:
            self.values[loop.counter] = Value(self.plus(INT, whole, counter), INT, Spread.CONSECUTIVE)
            left = self.splat("i64", text.value(f"sub i64 {rounds}, {counter}"))
            with self.masked(text.value(f"icmp slt {type_of(INT, self.lanes)} {self.steps()}, {left}")):
                self.round_of(loop)

"""Moves reads to the start of each straight run of code, so that a work-item waits for them all at once.

A driver's compiler moves none across a branch or a write. So checks that guard no read count as straight: they
only note a failure, and the work-item leaves at the end of the run.
"""

from collections.abc import Iterator
from typing import Final

from stannite.backends import schedule as s
from stannite.ir.expr import REAL, Const

_MOST_IN_FLIGHT: Final = 32  # each takes registers


def runs(code: s.Code) -> Iterator[s.Code]:
    """Each straight run, with its reads first, and each other instruction by itself."""
    run = _Run()
    for instruction in code:
        if run.reads == _MOST_IN_FLIGHT or not run.take(instruction):
            yield from (run.early + run.late, [instruction])
            run = _Run()
    yield run.early + run.late


class _Run:
    def __init__(self) -> None:
        self.early: s.Code = []  # reads, and the integers that say where
        self.late: s.Code = []
        self.reads = 0
        self.pending: set[s.Atom] = set()  # what the late instructions define
        self.written: dict[str, list[s.Atom | None]] = {}  # where they write, by buffer; None is anywhere

    def take(self, instruction: s.Instruction) -> bool:
        """False if no read may pass it."""
        early = False
        match instruction:
            case s.Compute(result, _, operands):
                early = self.pending.isdisjoint(operands) and all(
                    x.kind is not REAL for x in (result, *operands)
                )
            case s.Read(_, buffer, position):
                early = position not in self.pending and all(
                    _differ(position, x) for x in self.written.get(buffer.name, ())
                )
                self.reads += early
            case s.Put(buffer, position):
                self.written.setdefault(buffer.name, []).append(position)
            case s.Reserve(buffer):
                self.written.setdefault(buffer.name, []).append(None)
            case s.Branch(guards=False):
                pass
            case _:
                return False
        (self.early if early else self.late).append(instruction)
        if isinstance(instruction, s.Compute | s.Read) and not early:
            self.pending.add(instruction.result)
        return True


def _differ(one: s.Atom, other: s.Atom | None) -> bool:
    return isinstance(one, Const) and isinstance(other, Const) and one.value != other.value

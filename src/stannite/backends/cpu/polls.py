"""Which loops look, in each round, whether the host wants a word. Loops over rows do not, so they lose no speed."""

from typing import Final

from stannite.backends import schedule as s
from stannite.ir.expr import INT_ADD, INT_MUL, Const

_MOST_UNPOLLED_ROUNDS: Final = 4096


def needs_poll(loop: s.Loop) -> bool:
    """Not if it is short, or if the size of an array limits its time."""
    if _is_short(loop):
        return False
    inner = list(s.instructions(loop.body))
    nests = any(_is_routine(each) or (isinstance(each, s.Loop) and not _is_short(each)) for each in inner)
    return (nests and not loop.simd) or not _walks_an_array(loop, inner)


def _is_routine(instruction: s.Instruction) -> bool:
    return isinstance(instruction, s.Invoke) and instruction.external


def _is_short(loop: s.Loop) -> bool:
    return isinstance(loop.rounds, Const) and _constant_rounds([loop]) <= _MOST_UNPOLLED_ROUNDS


def _constant_rounds(code: s.Code) -> float:
    """Of the longest nest. A loop of unknown length answers for itself, and a call of the BLAS may take any time."""
    most = 1.0
    for each in code:
        if isinstance(each, s.Loop):
            rounds = each.rounds.value if isinstance(each.rounds, Const) else 1
            most = max(most, rounds * _constant_rounds(each.body))
        elif isinstance(each, s.Branch):
            most = max(most, _constant_rounds(each.then + each.otherwise))
        elif _is_routine(each):
            most = max(most, _MOST_UNPOLLED_ROUNDS)
    return most


def _walks_an_array(loop: s.Loop, inner: list[s.Instruction]) -> bool:
    linear: set[s.Atom] = {loop.counter}
    for each in inner:
        if isinstance(each, s.Compute):
            if each.op in (INT_ADD, INT_MUL) and not linear.isdisjoint(each.operands):
                linear.add(each.result)
        elif isinstance(each, s.Read | s.Put) and each.position in linear:
            return True
    return False

"""Which points of a trajectory the U-turn checks will want again, and where those are kept.

Points are numbered in the order in which they are made, so a subtree of 2**k points starts at a multiple of
2**k. An even point starts as many subtrees as its number ends in zeros; an odd one ends as many as its number
ends in ones. That run of bits picks its slot, and no later point takes the slot while it is still wanted.

Joining a new subtree to the whole trajectory is a merge like any other, with the far end as point 0.
"""

from stannite.inference.nuts.state import Column
from stannite.ir.elementary import to_bits
from stannite.ir.expr import Expr, Operand, real, select, wrap


def _trailing_zeros(number: Expr) -> Expr:
    """Of a positive number: the exponent of its lowest set bit."""
    return (to_bits(real(number & -number)) >> 52) - 1023


def subtrees_ending_at(point: Expr) -> Expr:
    return _trailing_zeros(point + 1)


def slot_of(point: Expr) -> Expr:
    even_slot = select(point.eq(0), 0, _trailing_zeros(point) * 2)
    return select((point & 1).eq(0), even_slot, subtrees_ending_at(point) * 2 - 1)


def momentum_column(slot: Operand) -> Expr:
    return wrap(slot) * 2 + Column.SLOTS


def sum_column(slot: Operand) -> Expr:
    return momentum_column(slot) + 1

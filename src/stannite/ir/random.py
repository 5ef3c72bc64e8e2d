"""Counter-based random numbers: pure functions of a key and a counter, so no generator has a state.

The numbers of one key are those of SplitMix64 (Steele, Lea and Flood, 2014) seeded with it.
"""

from typing import Final

from stannite.ir.elementary import from_bits, to_bits
from stannite.ir.expr import INT, WRAPPING_ADD, WRAPPING_MUL, Expr, Operand, convert

_COUNTER_STRIDE: Final = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio
_PART_STRIDE: Final = 0xD1342543DE82EF95  # another odd stride, so that no sub-key is one of the key's numbers


def _scramble(word: Expr) -> Expr:
    """A bijection of 64-bit words in which each input bit flips about half of the output bits."""
    word = WRAPPING_MUL(word ^ (word >> 30), 0xBF58476D1CE4E5B9)
    word = WRAPPING_MUL(word ^ (word >> 27), 0x94D049BB133111EB)
    return word ^ (word >> 31)


def _hash(key: Operand, counter: Operand, stride: int) -> Expr:
    return _scramble(WRAPPING_ADD(WRAPPING_ADD(key, stride), WRAPPING_MUL(counter, stride)))


def derive(key: Operand, *parts: Operand) -> Expr:
    """The key of an independent stream. `derive(derive(key, a), b)` is `derive(key, a, b)`."""
    for part in parts:
        key = _hash(key, part, _PART_STRIDE)
    return convert(key, INT)


def uniform(key: Operand, counter: Operand) -> Expr:
    """The midpoint of one of 2**52 equal parts of (0, 1). `key` should come from `derive`."""
    from_one_to_two = from_bits((_hash(key, counter, _COUNTER_STRIDE) >> 12) | to_bits(1.0))
    return from_one_to_two - (1 - 2.0**-53)

"""The two tails of a distribution, on the log scale."""

from __future__ import annotations

from typing import NamedTuple

from stannite.ir.elementary import INFINITY
from stannite.ir.expr import Expr, select
from stannite.library.special.logistic import log1m_exp


class Tails(NamedTuple):
    lower: Expr  # log P(Y <= y)
    upper: Expr  # log P(Y > y)

    @classmethod
    def from_lower(cls, lower: Expr) -> Tails:
        return cls(lower, log1m_exp(lower))

    @classmethod
    def from_upper(cls, upper: Expr) -> Tails:
        return cls(log1m_exp(upper), upper)

    @classmethod
    def from_either(cls, is_lower: Expr, tail: Expr) -> Tails:
        other = log1m_exp(tail)
        return cls(select(is_lower, tail, other), select(is_lower, other, tail))

    @classmethod
    def from_smaller(cls, lower: Expr, upper: Expr) -> Tails:
        """Each is given to a small absolute error, which near zero is a large relative one."""
        return cls.from_either(lower < upper, select(lower < upper, lower, upper))

    def swapped(self) -> Tails:
        return Tails(self.upper, self.lower)

    def unless(self, below: Expr, above: Expr) -> Tails:
        """Constant tails where y is `below` or `above` all of the mass."""
        return Tails(
            select(above, 0.0, select(below, -INFINITY, self.lower)),
            select(above, -INFINITY, select(below, 0.0, self.upper)),
        )

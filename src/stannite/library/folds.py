"""Loops that carry a value from one element to the next, written so that they rarely need a tape."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, TypeAlias

from stannite.ir.builder import Builder
from stannite.ir.derivatives import stop_gradient
from stannite.ir.elementary import INFINITY, exp, is_finite, log
from stannite.ir.expr import INT, REAL, Expr, Kind, convert, known, maximum, minimum, select
from stannite.ir.special import formula

Term: TypeAlias = Callable[[Expr], Expr]

# Up to this length, a sum of its own for each element costs less than a dependence between the elements.
_SHORT_SCAN: Final = 32


@contextmanager
def running_sums(builder: Builder, count: Expr, term: Term, kind: Kind = REAL) -> Iterator[tuple[Expr, Expr]]:
    """Loop below `count`, yielding the index and the sum of the terms before it. `term` should be cheap."""
    if known(count) is not None and known(count) <= _SHORT_SCAN:
        with builder.loop(count) as index:
            yield index, builder.total(count, lambda other: select(other < index, term(other), 0), kind)
        return
    so_far = builder.cell(convert(0, kind), "running")
    with builder.loop(count) as index:
        before = so_far.get()
        yield index, before
        so_far.set(before + term(index))


def exponent_shift(builder: Builder, count: Expr, term: Term) -> Expr:
    """What to subtract from the terms so that their exponentials neither overflow nor all vanish."""
    peak = builder.cell(-INFINITY, "peak")
    with builder.loop(count) as index:
        peak.set(maximum(peak.get(), stop_gradient(term(index))))
    highest = peak.get()
    return select(is_finite(highest), highest, 0.0)


def log_total_exp(builder: Builder, count: Expr, term: Term) -> Expr:
    """The log of the sum of `exp(term(i))`. Each term is asked for twice."""
    shift = exponent_shift(builder, count, term)
    return shift + log(builder.total(count, lambda index: exp(term(index) - shift)))


def weighted(weight: Expr, log_density: Expr) -> Expr:
    """The weight stays out of the log, so that one of zero still has a derivative; `0 * inf` is kept away."""
    return weight * _growth(weight, log_density)


def _growth(weight: Expr, log_density: Expr) -> Expr:
    return exp(select(weight > 0, log_density, minimum(log_density, 700.0)))


def _shifted_weight_partials(result: Expr, weight: Expr, log_density: Expr, shift: Expr) -> tuple[Expr, ...]:
    # A state that cannot be reached gets no adjoint: where it fits well, that would overflow and spoil the others.
    return select(weight > 0, _growth(weight, log_density - shift), 0.0), result, -result


@formula(_shifted_weight_partials)
def shifted_weight(weight: Expr, log_density: Expr, shift: Expr) -> Expr:
    """As one operation, so that a scan can see the shift cancel and keep the density as a log."""
    return weighted(weight, log_density - shift)


def sorted_place(builder: Builder, count: Expr, key: Term, j: Expr) -> Expr:
    """Where item `j` lands in a stable sort by increasing key. It is below `count`, even among NaN."""
    return builder.total(count, lambda k: (key(k) < key(j)) | (key(k).eq(key(j)) & (k < j)), INT)

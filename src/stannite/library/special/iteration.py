"""Series, continued fractions and quadrature, for functions whose derivatives have no closed form.

Such a function is written once, and forward mode makes the routine for each of its partial derivatives.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from stannite.ir.builder import Builder
from stannite.ir.derivatives import tangent
from stannite.ir.elementary import NAN, fabs
from stannite.ir.expr import REAL, TRUE, TRUNCATE, Expr, Op, Operand, real, select
from stannite.ir.special import routine

MOST_STEPS: Final = 2_000_000
_NEGLIGIBLE: Final = 2e-17


class Iteration:
    """Stages loops. Given the direction of a `Jvp`, they go on until derivatives have converged too."""

    def __init__(self, builder: Builder, direction: Expr | None = None) -> None:
        self.builder = builder
        self.direction = direction

    def run(
        self, initial: Sequence[Operand], step: Callable[..., tuple[Sequence[Expr], Expr]]
    ) -> Sequence[Expr]:
        """The last state of `step(count, *state) -> (state, again)`, with count = 1, 2, ...

        It is NaN if the steps run out.
        """
        builder = self.builder
        counter = builder.cell(0.0, "count")
        values = [builder.cell(real(value)) for value in initial]
        with builder.repeat() as repetition:
            count = counter.get() + 1
            counter.set(count)
            state, again = step(count, *[cell.get() for cell in values])
            for cell, value in zip(values, state, strict=True):
                cell.set(value)
            repetition.again = again & (count < MOST_STEPS)
        finished = counter.get() < MOST_STEPS
        return [cell.get() * select(finished, 1.0, NAN) for cell in values]

    def matters(self, term: Expr, total: Expr) -> Expr:
        """Whether the term still changes the total or its derivative. NaN does not."""
        changes = fabs(term) > _NEGLIGIBLE * fabs(total)
        if self.direction is None:
            return changes
        return changes | (
            fabs(tangent(term, self.direction)) > _NEGLIGIBLE * fabs(tangent(total, self.direction))
        )

    def series(self, first: Operand, ratio: Callable[[Expr], Expr], wanted: Expr = TRUE) -> Expr:
        """A sum in which term n is `ratio(n)` times term n − 1. One that is not `wanted` stops at once."""

        def step(count: Expr, term: Expr, total: Expr) -> tuple[Sequence[Expr], Expr]:
            term = term * ratio(count)
            return (term, total + term), wanted & self.matters(term, total)

        return self.run((first, first), step)[1]

    def fraction(self, first: Expr, parts: Callable[[Expr], tuple[Expr, Expr]], wanted: Expr = TRUE) -> Expr:
        """1 / (first + a₁ / (b₁ + a₂ / (b₂ + ...))), where `parts(n)` is (aₙ, bₙ), by Steed's method."""

        def step(count: Expr, ratio: Expr, term: Expr, total: Expr) -> tuple[Sequence[Expr], Expr]:
            above, below = parts(count)
            next_ratio = 1 / (below + above * ratio)
            term = -(above * ratio) * next_ratio * term
            return (next_ratio, term, total + term), wanted & self.matters(term, total)

        return self.run((1 / first,) * 3, step)[2]

    def integral(self, integrand: Callable[[Expr], Expr], length: Expr, order: int) -> Expr:
        """From 0 to `length`, by the Gauss-Legendre rule of an even order."""
        rule = self.builder.array((2, order // 2), REAL, "rule")
        nodes, weights = np.polynomial.legendre.leggauss(order)
        for k in range(order // 2):
            rule[0, k], rule[1, k] = float(1 + nodes[k]) / 2, float(weights[k]) / 2

        def step(count: Expr, total: Expr) -> tuple[Sequence[Expr], Expr]:
            node, weight = (rule[row, TRUNCATE(count) - 1] for row in range(2))
            pair = integrand(length * node) + integrand(length * (1 - node))
            return (total + weight * pair,), count < order // 2

        return self.run((0.0,), step)[0] * length


def iterative(
    *, fixed: int = 0, last_partial: Callable[..., Expr] | None = None
) -> Callable[[Callable[..., Expr]], Op]:
    """Declare `f(iteration, x, ...) -> Expr` over reals, of which the first `fixed` have no derivative.

    `last_partial(result, x, ...)` saves a loop where the last operand's derivative has a closed form.
    """

    def declare(define: Callable[..., Expr]) -> Op:
        kinds = (REAL,) * (len(inspect.signature(define).parameters) - 1)

        def partials(result: Expr, *operands: Expr) -> list[Operand | None]:
            last = last_partial(result, *operands) if last_partial else None
            return [*[0.0] * fixed, *[None] * (len(kinds) - fixed - 1), last]

        def along(builder: Builder, direction: Expr | None, *operands: Expr) -> Expr:
            return define(Iteration(builder, direction), *operands)

        def value(builder: Builder, *operands: Expr) -> Expr:
            return along(builder, None, *operands)

        value.__name__ = define.__name__
        return routine(partials, operands=kinds, differentiable=along, cost=500)(value)

    return declare

"""The two real branches of Lambert's W function."""

import math
from typing import Final

from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, NAN, exp, fabs, log, log1p, polynomial, sqrt
from stannite.ir.expr import Expr, maximum, select
from stannite.ir.special import routine

BRANCH_POINT: Final = -0.36787944117144233  # −1 / e, rounded
_BRANCH_POINT_ERROR: Final = -1.2428753672788363e-17  # what 1 / e exceeds its rounded value by
# W in powers of p = ±√(2 (e x + 1)), by reverting the series of W exp(W) about −1
_NEAR_BRANCH: Final = (-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505, 680863 / 43545600)


def _solve(x: Expr, branch: float, guess: Expr) -> Expr:
    """Halley's method on w + log(w / x) = 0, which neither overflows nor underflows."""
    p = branch * sqrt(2 * math.e * maximum(x - BRANCH_POINT + _BRANCH_POINT_ERROR, 0.0))
    series = polynomial(p, _NEAR_BRANCH)
    w = select(x < -0.25, series, guess)
    for _ in range(3):
        residual = w + select(fabs(w) > 30, log(fabs(w)) - log(fabs(x)), log(w / x))
        w = w - w * residual / (1 + w + 0.5 * residual / (1 + w))
    return select(x < BRANCH_POINT, NAN, select(fabs(p) < 0.02, series, w))


def _slope(w: Expr, x: Expr) -> tuple[Expr]:
    return (1 / (x + exp(w)),)


@routine(_slope, cost=300)
def lambert_w0(builder: Builder, x: Expr) -> Expr:
    guess = log1p(x) * (1 - log1p(log1p(x)) / (2 + log1p(x)))
    return select(x.eq(0) | x.eq(INFINITY), x, _solve(x, 1.0, guess))


@routine(_slope, cost=300)
def lambert_wm1(builder: Builder, x: Expr) -> Expr:
    outer = log(-log(-x))
    return select(x.eq(0), -INFINITY, _solve(x, -1.0, log(-x) - outer + outer / log(-x)))

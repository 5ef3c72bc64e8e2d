"""The constraints that act on each element alone. An absent part is None; an infinite bound is no bound."""

from stannite.ir.elementary import INFINITY, exp, fabs, log, log1p
from stannite.ir.expr import Expr, real, select
from stannite.library.special.logistic import inv_logit


def _by_finite_bounds(lower: Expr, upper: Expr, both: Expr, below: Expr, above: Expr, neither: Expr) -> Expr:
    has_lower, has_upper = lower.ne(-INFINITY), upper.ne(INFINITY)
    return select(has_lower, select(has_upper, both, below), select(has_upper, above, neither))


def _limits(lower: Expr | None, upper: Expr | None) -> tuple[Expr, Expr]:
    return real(-INFINITY if lower is None else lower), real(INFINITY if upper is None else upper)


def constrain_bounded(free: Expr, lower: Expr | None, upper: Expr | None) -> tuple[Expr, Expr]:
    """The value and the log Jacobian."""
    lower, upper = _limits(lower, upper)
    width = upper - lower
    between = lower + width * inv_logit(free)
    log_slope = log(width) - fabs(free) - 2 * log1p(exp(-fabs(free)))
    return (
        _by_finite_bounds(lower, upper, between, lower + exp(free), upper - exp(free), free),
        _by_finite_bounds(lower, upper, log_slope, free, free, real(0.0)),
    )


def unconstrain_bounded(value: Expr, lower: Expr | None, upper: Expr | None) -> Expr:
    lower, upper = _limits(lower, upper)
    from_lower, from_upper = log(value - lower), log(upper - value)
    return _by_finite_bounds(lower, upper, from_lower - from_upper, from_lower, from_upper, real(value))


def constrain_affine(free: Expr, offset: Expr | None, multiplier: Expr | None) -> tuple[Expr, Expr]:
    """The value and the log Jacobian."""
    scale = real(1.0 if multiplier is None else multiplier)
    return real(0.0 if offset is None else offset) + scale * free, log(scale)


def unconstrain_affine(value: Expr, offset: Expr | None, multiplier: Expr | None) -> Expr:
    return (real(value) - (0.0 if offset is None else offset)) / (1.0 if multiplier is None else multiplier)

"""The values that an argument may take, and functions of scalars that reject the rest and map over containers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple

from stannite.ir.elementary import INFINITY, is_finite, is_nan
from stannite.ir.expr import INT, TRUE, Expr, Index, Operand, real
from stannite.library.registry import Invocation, function
from stannite.library.values import Tensor


class Domain(NamedTuple):
    wording: str  # completes "must be"
    contains: Callable[[Expr], Expr]


ANY: Final = Domain("a number", lambda x: TRUE if x.kind is INT else x.eq(x))
FINITE: Final = Domain("finite", lambda x: TRUE if x.kind is INT else is_finite(x))
BELOW_INFINITY: Final = Domain("less than infinity", lambda x: x < INFINITY)
POSITIVE: Final = Domain("positive and finite", lambda x: (x > 0) & (x < INFINITY))
NON_NEGATIVE: Final = Domain("zero or more", lambda x: x >= 0)
NON_NEGATIVE_FINITE: Final = Domain("finite, and zero or more", lambda x: (x >= 0) & (x < INFINITY))
PROBABILITY: Final = Domain("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
PROPORTION: Final = Domain("strictly between 0 and 1", lambda x: (x > 0) & (x < 1))
BINARY: Final = Domain("0 or 1", lambda x: (x >= 0) & (x <= 1))
FITS_INTEGER: Final = Domain("within the range of an integer", lambda x: (x > -(2**31) - 1) & (x < 2**31))


def at_least(bound: Operand) -> Domain:
    return Domain(f"at least {bound}", lambda x: x >= bound)


def at_most(bound: Operand) -> Domain:
    return Domain(f"at most {bound}", lambda x: x <= bound)


def require(call: Invocation, holds: Expr, complaint: str, values: Sequence[Expr], index: Index = ()) -> None:
    """`complaint` has a `{}` for each value. `index` is the element's place in its container."""
    place = f" at element {', '.join('{}' for _ in index)}" if index else ""
    call.builder.check(holds, f"`{call.name}`: {complaint}{place}", *values, *(digit + 1 for digit in index))


def require_in(call: Invocation, domain: Domain, name: str, value: Expr, index: Index = ()) -> None:
    require(
        call, domain.contains(value), f"the {name} must be {domain.wording}, but is {{}}", (value,), index
    )


def elementwise(name: str, scalar: Callable[..., Operand]) -> None:
    """Register `scalar(invocation, *elements)`, which sees integers as integers."""

    @function(name)
    def implementation(call: Invocation, *arguments: Expr | Tensor) -> Expr | Tensor:
        return call.map(partial(scalar, call), *arguments)


def _or_nan(domain: Domain) -> Domain:
    return Domain(domain.wording, lambda x: domain.contains(x) | is_nan(x))


def checked(name: str, scalar: Callable[..., Operand], **domains: Domain) -> None:
    """Register a function of reals that rejects arguments outside their domains. NaN passes through."""

    def element(call: Invocation, *arguments: Expr) -> Operand:
        for (argument, domain), value in zip(domains.items(), arguments, strict=False):
            require_in(call, _or_nan(domain), argument.replace("_", " "), value)
        return scalar(*map(real, arguments))

    elementwise(name, element)


def real_functions(table: Mapping[str, Callable[..., Operand]]) -> None:
    for name, scalar in table.items():
        checked(name, scalar)

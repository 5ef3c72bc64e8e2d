"""How a function of scalars becomes a Stan function that also maps over containers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Final

from stannite.ir.elementary import is_nan
from stannite.ir.expr import Expr, Operand, real
from stannite.library.domains import Domain, require_in
from stannite.library.registry import Invocation, function
from stannite.library.values import Tensor

FITS_INTEGER: Final = Domain("within the range of an integer", lambda x: (x > -(2**31) - 1) & (x < 2**31))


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

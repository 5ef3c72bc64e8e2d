"""The table from Stan's function names to their implementations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final, TypeVar

from stannite.ir.builder import Builder
from stannite.ir.expr import Expr, Index, Operand, convert
from stannite.language.types import Type
from stannite.library.values import Tensor, Value, broadcast, common_shape, kind_of


@dataclass(frozen=True)
class Invocation:
    """One call of a built-in function or operator, whose argument types have been checked."""

    builder: Builder
    name: str
    result: Type
    # Emits statements for a new uniform draw from (0, 1), where the program may draw.
    uniform: Callable[[], Expr]
    # Marks one observation's term of a log density, so that a failed start can be traced to its row.
    observe: Callable[[Expr, Index], Expr]
    # Adds to the log density, where a `_jacobian` function may be called.
    jacobian: Callable[[Expr], None]

    def tensor(self, shape: Index, element: Callable[..., Operand], cheap: bool = False) -> Expr | Tensor:
        """A value of the result's type."""
        if not shape:
            return convert(element(), kind_of(self.result))
        return Tensor(self.result, shape, element, cheap)

    def map(self, scalar: Callable[..., Operand], *arguments: Expr | Tensor) -> Expr | Tensor:
        """Apply a function of scalars to containers of one shape, and to scalars that stand for all."""
        shape = common_shape(self.builder, f"`{self.name}`: the arguments", arguments)
        result = self.tensor(shape, lambda *index: scalar(*[broadcast(value, index) for value in arguments]))
        symmetric = all(value.symmetric for value in arguments if isinstance(value, Tensor))
        return replace(result, symmetric=symmetric) if isinstance(result, Tensor) else result


# (invocation, *arguments) -> result. Integers arrive as they were written, not yet promoted.
Implementation = Callable[..., Value]
_Implementation = TypeVar("_Implementation", bound=Implementation)

FUNCTIONS: Final[dict[str, Implementation]] = {}


def function(*names: str) -> Callable[[_Implementation], _Implementation]:
    """Register one implementation for all the overloads of these names."""

    def register(implementation: _Implementation) -> _Implementation:
        for name in names:
            assert name not in FUNCTIONS, name
            FUNCTIONS[name] = implementation
        return implementation

    return register

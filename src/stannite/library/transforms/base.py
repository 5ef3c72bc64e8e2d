"""What every constraint on a whole vector or matrix provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from stannite.ir.builder import Builder
from stannite.ir.expr import Expr, Index
from stannite.library.values import Tensor, reusable

# Adds a term to the log of the Jacobian's determinant. It may be called inside loops.
Jacobian: TypeAlias = Callable[[Expr], None]


class Transform(ABC):
    @abstractmethod
    def free_shape(self, shape: Index) -> Index:
        """The shape of the unconstrained value, whose first axis runs fastest in Stan's order."""

    @abstractmethod
    def constrain(self, builder: Builder, free: Tensor, shape: Index, jacobian: Jacobian) -> Tensor:
        """`free` is cheap, and has the shape that `free_shape` gives."""

    @abstractmethod
    def unconstrain(self, builder: Builder, value: Tensor) -> Tensor:
        """`value` is cheap, and has passed `validate`."""

    @abstractmethod
    def require(self, builder: Builder, what: str, value: Tensor) -> None:
        """Reject a cheap `value` that breaks the constraint; `what` names it in the message."""

    def validate(self, builder: Builder, name: str, value: Tensor) -> None:
        self.require(builder, f"`{name}`", reusable(builder, value))

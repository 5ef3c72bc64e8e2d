"""Unit vectors and ordered vectors."""

from dataclasses import dataclass

from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, exp, log, sqrt, square
from stannite.ir.expr import Expr, Index, maximum, select
from stannite.library.algebra.views import stored, vector
from stannite.library.folds import running_sums
from stannite.library.structure import require_each, require_increasing, require_sum
from stannite.library.transforms.base import Jacobian, Transform
from stannite.library.values import Tensor


class UnitVector(Transform):
    def free_shape(self, shape: Index) -> Index:
        return shape

    def constrain(self, builder: Builder, free: Tensor, shape: Index, jacobian: Jacobian) -> Tensor:
        squares = builder.total(free.size, lambda i: square(free[i]))
        text = "a unit vector has no direction, since its unconstrained values have the squared length {}"
        builder.check((squares > 0) & (squares < INFINITY), text, squares)
        # The length is left free, so it gets a proper density of its own.
        jacobian(-0.5 * squares)
        return vector(shape[0], lambda i: free[i] / sqrt(squares))

    def unconstrain(self, builder: Builder, value: Tensor) -> Tensor:
        return value

    def require(self, builder: Builder, what: str, value: Tensor) -> None:
        require_sum(builder, f"{what}, squared,", builder.total(value.size, lambda i: square(value[i])), 1)


@dataclass(frozen=True)
class Ordered(Transform):
    """The free values are the logs of the steps; the first step, from zero, is free unless `positive`."""

    positive: bool

    def free_shape(self, shape: Index) -> Index:
        return shape

    def _is_logged(self, i: Expr) -> Expr:
        return (i > 0) | self.positive

    def constrain(self, builder: Builder, free: Tensor, shape: Index, jacobian: Jacobian) -> Tensor:
        steps, value = builder.array(shape, name="steps"), builder.array(shape, name="ordered")
        with builder.loop(shape[0]) as i:
            steps[i] = select(self._is_logged(i), exp(free[i]), free[i])
            jacobian(select(self._is_logged(i), free[i], 0.0))
        with running_sums(builder, shape[0], lambda i: steps[i]) as (position, before):
            value[position] = before + steps[position]
        return stored(builder, value)

    def unconstrain(self, builder: Builder, value: Tensor) -> Tensor:
        def free(i: Expr) -> Expr:
            step = value[i] - select(i > 0, value[maximum(i - 1, 0)], 0.0)
            return select(self._is_logged(i), log(step), step)

        return vector(value.size, free)

    def require(self, builder: Builder, what: str, value: Tensor) -> None:
        if self.positive:
            require_each(builder, what, value, lambda x: x >= 0, "positive")
        require_increasing(builder, what, value)

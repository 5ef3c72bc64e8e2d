"""Constraints on sums. All of them rest on Helmert's orthonormal basis of the vectors that sum to zero.

Basis vector `j`, from 0, is `j + 1` ones, then `-(j + 1)`, then zeros, scaled to unit length. A simplex is
the softmax of such a vector: the inverse of the isometric log-ratio transform.
"""

from collections.abc import Callable
from dataclasses import dataclass

from stannite.ir.builder import Builder
from stannite.ir.elementary import exp, log, sqrt
from stannite.ir.expr import Expr, Index, Operand, maximum, real
from stannite.library.algebra.views import row, stored, transposed, vector
from stannite.library.folds import log_total_exp, running_sums
from stannite.library.structure import require_elements, require_simplex, require_simplex_rows, require_sum
from stannite.library.transforms.base import Jacobian, Transform
from stannite.library.values import Tensor, reusable


def _one_fewer(size: Expr) -> Expr:
    return maximum(size - 1, 0)


def _inverse_basis_length(j: Expr) -> Expr:
    return 1 / sqrt(real(j + 1) * real(j + 2))


def _from_basis(builder: Builder, free: Tensor, size: Expr) -> Tensor:
    weights, value = builder.array((size,), name="weights"), builder.array((size,), name="centred")
    # Weight `k` is that of basis vector `k - 1`.
    with builder.loop(size) as k:
        weights[k] = 0.0
        with builder.when(k > 0):
            weights[k] = free[k - 1] * _inverse_basis_length(k - 1)
    with running_sums(builder, size, lambda step: weights[size - 1 - step]) as (step, later):
        position = size - 1 - step
        value[position] = later - position * weights[position]
    return stored(builder, value)


def _to_basis(builder: Builder, value: Tensor) -> Tensor:
    free = builder.array((_one_fewer(value.size),), name="free")
    with running_sums(builder, value.size - 1, lambda j: value[j]) as (j, before):
        free[j] = (before + value[j] - (j + 1) * value[j + 1]) * _inverse_basis_length(j)
    return stored(builder, free)


def _to_simplex(builder: Builder, free: Tensor, size: Expr, jacobian: Jacobian) -> Tensor:
    centred = _from_basis(builder, free, size)
    log_total = log_total_exp(builder, size, lambda k: centred[k])
    # The Jacobian is √size times the product of the elements, and the centred values add nothing to its log.
    jacobian(0.5 * log(size) - size * log_total)
    return vector(size, lambda k: exp(centred[k] - log_total))


def _from_simplex(builder: Builder, value: Tensor) -> Tensor:
    return _to_basis(builder, reusable(builder, vector(value.size, lambda k: log(value[k]))))


def _map_rows(builder: Builder, value: Tensor, columns: Expr, function: Callable[[Tensor], Tensor]) -> Tensor:
    result = builder.array((value.shape[0], columns), name="rows")
    with builder.loop(value.shape[0]) as i:
        mapped = function(row(value, i))
        with builder.loop(columns) as j:
            result[i, j] = mapped[j]
    return stored(builder, result)


def _require_terms(builder: Builder, size: Expr) -> None:
    builder.check(size > 0, "a constraint on a sum needs at least one element to sum", guard=True)


class SumToZeroVector(Transform):
    def free_shape(self, shape: Index) -> Index:
        return (_one_fewer(shape[0]),)

    def constrain(self, builder: Builder, free: Tensor, shape: Index, jacobian: Jacobian) -> Tensor:
        _require_terms(builder, shape[0])
        return _from_basis(builder, free, shape[0])

    def unconstrain(self, builder: Builder, value: Tensor) -> Tensor:
        return _to_basis(builder, value)

    def require(self, builder: Builder, what: str, value: Tensor) -> None:
        require_elements(builder, what, value)
        require_sum(builder, what, builder.total(value.size, lambda i: value[i]), 0)


def _rotated(line: Tensor, by: Operand) -> Tensor:
    return vector(line.size, lambda k: line[(k + by) % line.size], line.cheap)


class SumToZeroMatrix(Transform):
    """The basis is applied along both axes. Here Stan moves each line's first element to its end."""

    def free_shape(self, shape: Index) -> Index:
        return tuple(map(_one_fewer, shape))

    def constrain(self, builder: Builder, free: Tensor, shape: Index, jacobian: Jacobian) -> Tensor:
        def widened(value: Tensor, size: Expr) -> Tensor:
            return _map_rows(builder, value, size, lambda line: _rotated(_from_basis(builder, line, size), 1))

        rows, columns = shape
        _require_terms(builder, rows * columns)
        return transposed(widened(transposed(widened(free, columns)), rows))

    def unconstrain(self, builder: Builder, value: Tensor) -> Tensor:
        def shortened(line: Tensor) -> Tensor:
            return _to_basis(builder, _rotated(line, line.size - 1))

        for size in self.free_shape(value.shape)[::-1]:
            value = transposed(_map_rows(builder, value, size, shortened))
        return value

    def require(self, builder: Builder, what: str, value: Tensor) -> None:
        require_elements(builder, what, value)
        for line, lines in (("row", value), ("column", transposed(value))):
            with builder.loop(lines.shape[0]) as i:
                total = builder.total(lines.shape[1], row(lines, i).element)
                require_sum(builder, f"{what}, in {line} {{}},", total, 0, i + 1)


class Simplex(Transform):
    def free_shape(self, shape: Index) -> Index:
        return (_one_fewer(shape[0]),)

    def constrain(self, builder: Builder, free: Tensor, shape: Index, jacobian: Jacobian) -> Tensor:
        _require_terms(builder, shape[0])
        return _to_simplex(builder, free, shape[0], jacobian)

    def unconstrain(self, builder: Builder, value: Tensor) -> Tensor:
        return _from_simplex(builder, value)

    def require(self, builder: Builder, what: str, value: Tensor) -> None:
        require_simplex(builder, what, value)


@dataclass(frozen=True)
class StochasticMatrix(Transform):
    """Each row, or else each column, is a simplex."""

    by_rows: bool

    def _oriented(self, value: Tensor) -> Tensor:
        return value if self.by_rows else transposed(value)

    def free_shape(self, shape: Index) -> Index:
        rows, columns = shape
        return (rows, _one_fewer(columns)) if self.by_rows else (_one_fewer(rows), columns)

    def constrain(self, builder: Builder, free: Tensor, shape: Index, jacobian: Jacobian) -> Tensor:
        size = shape[1 if self.by_rows else 0]
        _require_terms(builder, size)
        lines = _map_rows(
            builder, self._oriented(free), size, lambda line: _to_simplex(builder, line, size, jacobian)
        )
        return self._oriented(lines)

    def unconstrain(self, builder: Builder, value: Tensor) -> Tensor:
        lines = self._oriented(value)
        size = _one_fewer(lines.shape[1])
        return self._oriented(_map_rows(builder, lines, size, lambda line: _from_simplex(builder, line)))

    def require(self, builder: Builder, what: str, value: Tensor) -> None:
        require_simplex_rows(builder, what, self._oriented(value), "row" if self.by_rows else "column")

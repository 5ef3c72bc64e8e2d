"""The thin singular value decomposition of a complex matrix, by Jacobi's rotations of its columns.

Stan leaves the phase of each pair of vectors open. Here the largest element of the right one is real and
positive.
"""

from typing import Final, NamedTuple

from stannite.ir.builder import Builder
from stannite.ir.derivatives import custom_derivative
from stannite.ir.elementary import EPSILON, hypot, sqrt
from stannite.ir.expr import Expr, minimum, real, select
from stannite.library.algebra.singular import jacobi_sweeps
from stannite.library.algebra.symmetric import over_gap
from stannite.library.algebra.views import stored, vector
from stannite.library.complex.functions import at, on_reals, real_form
from stannite.library.complex.parts import complex_function
from stannite.library.complex.scalars import Complex, choose, conj, norm
from stannite.library.complex.tables import (
    Table,
    adjoint,
    finite_matrix,
    normalized,
    product,
    scaled_copy,
    with_change,
)
from stannite.library.folds import sorted_place
from stannite.library.registry import Invocation
from stannite.library.values import Record, Tensor, Value, each, reusable

_NOISE: Final = EPSILON**4  # a column with a smaller squared length counts as zero


class _Singular(NamedTuple):
    left: Table
    values: Tensor
    right: Table


def _squares(table: Table, j: Expr) -> Expr:
    return table.builder.total(table.shape[0], lambda i: norm(table[i, j]))


def _overlap(table: Table, p: Expr, q: Expr) -> Complex:
    builder = table.builder
    first, second = builder.cell(0.0, "real"), builder.cell(0.0, "imag")
    with builder.loop(table.shape[0]) as i:
        term = conj(table[i, p]) * table[i, q]
        first.add(term.real)
        second.add(term.imag)
    return Complex(first.get(), second.get())


def _orthogonalize(builder: Builder, work: Table) -> Table:
    """Rotates pairs of columns until all are orthogonal, and gives the product of the rotations."""
    rows, columns = work.shape
    rotations = Table.identity(builder, columns)
    with jacobi_sweeps(builder, columns) as (p, q, moved):
        first, second, coupling = _squares(work, p), _squares(work, q), _overlap(work, p, q)
        rounding = EPSILON**2 * real(rows) * first * second
        with builder.when((minimum(first, second) > _NOISE) & (norm(coupling) > rounding)):
            half_gap = 0.5 * (second - first)
            away = half_gap + select(half_gap < 0, -1.0, 1.0) * hypot(half_gap, sqrt(norm(coupling)))
            tangent = coupling.scaled(1 / away)
            cosine = 1 / sqrt(1 + norm(tangent))
            sine = tangent.scaled(cosine)
            for table in (work, rotations):
                with builder.loop(table.shape[0]) as i:
                    left, right = table[i, p], table[i, q]
                    table[i, p] = left.scaled(cosine) - conj(sine) * right
                    table[i, q] = sine * left + right.scaled(cosine)
            moved.set(1)
    return rotations


def _complete(builder: Builder, basis: Table, j: Expr) -> None:
    """Makes column `j` orthogonal to those before it, from the axis that they cover least."""
    rows = basis.shape[0]
    axis, least = builder.cell(0, "axis"), builder.cell(1.0, "least")
    with builder.loop(rows) as i:
        covered = builder.total(j, lambda k: norm(basis[i, k]))
        axis.set(select(covered < least.get(), i, axis.get()))
        least.set(minimum(covered, least.get()))
    with builder.loop(rows) as i:
        basis[i, j] = Complex(real(i.eq(axis.get())), real(0))
    with builder.loop(j) as k:
        shared = _overlap(basis, k, j)
        with builder.loop(rows) as i:
            basis[i, j] -= basis[i, k] * shared


def _decompose(builder: Builder, value: Value) -> _Singular:
    work, scale = scaled_copy(builder, value)
    rotations = _orthogonalize(builder, work)
    rows, columns = work.shape
    rank = minimum(rows, columns)
    squares = reusable(builder, vector(columns, lambda j: _squares(work, j)))
    left, right = Table(builder, rows, rank), Table(builder, columns, rank)
    values = builder.array([rank], name="values")
    with builder.loop(columns) as j:
        place = sorted_place(builder, columns, lambda k: -squares[k], j)
        with builder.when(place < rank):
            values[place] = select(squares[j] > _NOISE, scale * sqrt(squares[j]), 0.0)
            for target, source in ((left, work), (right, rotations)):
                with builder.loop(target.shape[0]) as i:
                    target[i, place] = source[i, j]
    with builder.loop(rank) as j:
        with builder.when(values[j].eq(0)):
            _complete(builder, left, j)
        length = sqrt(_squares(left, j))
        with builder.loop(rows) as i:
            left[i, j] = left[i, j].scaled(1 / length)
    return _Singular(left, stored(builder, values), right)


def _moved_basis(call: Invocation, parts: _Singular, value: Value) -> Table:
    """The left singular vectors, with their first-order change."""
    builder, (left, values, right) = call.builder, parts
    image = product(call, value, right.value)
    inner = product(call, adjoint(call, left.value), image)
    mixing, change = Table(builder, values.size), Table(builder, *left.shape)
    with each(builder, mixing.shape) as (i, j):
        direct, mirrored = at(inner, i, j), conj(at(inner, j, i))
        inverse = over_gap(real(1), values[j])
        ratio = values[i] * inverse
        across = over_gap(real(1), (values[j] - values[i]) * (1 + ratio))
        turn = (direct + mirrored.scaled(ratio)).scaled(across)
        # Only the difference of a pair's phases is determined, so each side takes half of its change.
        spin = (direct - mirrored).scaled(0.25 * inverse)
        mixing[i, j] = choose(i.eq(j), spin, turn) - direct.scaled(inverse)
    mixed = product(call, left.value, mixing.value)
    with each(builder, left.shape) as (i, j):
        change[i, j] = at(mixed, i, j) + at(image, i, j).scaled(over_gap(real(1), values[j]))
    return with_change(left, change.value)


@complex_function("svd", "svd_U", "svd_V")
def svd(call: Invocation, given: Value) -> Record:
    builder, value = call.builder, finite_matrix(call, given)
    parts = _decompose(builder, value)
    right = _moved_basis(call, _Singular(parts.right, parts.values, parts.left), adjoint(call, value))
    if call.name == "svd_V":
        return normalized(right)
    left = normalized(_moved_basis(call, parts, value), guide=right)
    if call.name == "svd_U":
        return left
    inner = product(call, adjoint(call, parts.left.value), product(call, value, parts.right.value))
    values = vector(parts.values.size, lambda i: custom_derivative(parts.values[i], at(inner, i, i).real))
    return Record((left, values, normalized(right)))


@complex_function("singular_values")
def singular_values(call: Invocation, value: Value) -> Tensor:
    """The real form has each of them twice."""
    doubled = on_reals(call, real_form(call, value))
    assert isinstance(doubled, Tensor)
    return vector(doubled.size // 2, lambda i: doubled[2 * i])

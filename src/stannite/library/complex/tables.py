"""What the decompositions share: complex matrices in memory, their products, and the choice of a phase."""

from dataclasses import replace

from stannite.ir.builder import Builder
from stannite.ir.derivatives import custom_derivative, stop_gradient
from stannite.ir.elementary import sqrt
from stannite.ir.expr import Expr, maximum, real, select
from stannite.language import types
from stannite.library.algebra.views import stored, transposed
from stannite.library.complex import functions
from stannite.library.complex.functions import at
from stannite.library.complex.parts import parts
from stannite.library.complex.scalars import Complex, conj, modulus, norm
from stannite.library.registry import Invocation
from stannite.library.structure import require_finite
from stannite.library.values import Record, Tensor, Value, each, reusable, shape_of


class Table:
    """A complex matrix in memory, square unless `columns` is given."""

    def __init__(self, builder: Builder, rows: Expr, columns: Expr | None = None) -> None:
        self.builder = builder
        self.shape = (rows, rows if columns is None else columns)
        self.real, self.imag = (builder.array(self.shape, name=name) for name in ("real", "imag"))

    @classmethod
    def identity(cls, builder: Builder, size: Expr) -> "Table":
        table = cls(builder, size)
        with each(builder, table.shape) as (i, j):
            table[i, j] = Complex(real(i.eq(j)), real(0))
        return table

    def __getitem__(self, index: tuple[Expr, ...]) -> Complex:
        return Complex(self.real[index], self.imag[index])

    def __setitem__(self, index: tuple[Expr, ...], value: Complex) -> None:
        self.real[index], self.imag[index] = value.real, value.imag

    @property
    def value(self) -> Record:
        return Record((stored(self.builder, self.real), stored(self.builder, self.imag)))


def finite_matrix(call: Invocation, value: Value) -> Record:
    tables = [reusable(call.builder, part) for part in parts(value) if isinstance(part, Tensor)]
    for table in tables:
        require_finite(call.builder, f"`{call.name}`: the matrix", table)
    return Record(tuple(tables))


def scaled_copy(builder: Builder, value: Value) -> tuple[Table, Expr]:
    """The matrix over a scale that keeps squares from overflowing, and that scale."""
    shape = shape_of(parts(value)[0])
    peak = builder.cell(0.0, "largest")
    with each(builder, shape) as index:
        peak.set(maximum(peak.get(), stop_gradient(modulus(at(value, *index)))))
    scale, work = select(peak.get() > 0, peak.get(), 1.0), Table(builder, *shape)
    with each(builder, shape) as index:
        element = at(value, *index)
        work[index] = Complex(stop_gradient(element.real) / scale, stop_gradient(element.imag) / scale)
    return work, scale


def product(call: Invocation, left: Value, right: Value) -> Record:
    result = functions.multiply(replace(call, name="*", result=types.MATRIX), left, right)
    return Record(tuple(reusable(call.builder, part) for part in parts(result) if isinstance(part, Tensor)))


def adjoint(call: Invocation, value: Value) -> Record:
    conjugate = parts(functions.conj(call, value))
    return Record(tuple(transposed(part) for part in conjugate if isinstance(part, Tensor)))


def with_change(fixed: Table, change: Value) -> Table:
    """The elements of `fixed`, with the derivatives of those of `change`."""
    live = Table(fixed.builder, *fixed.shape)
    with each(fixed.builder, fixed.shape) as index:
        element, moved = fixed[index], at(change, *index)
        live[index] = Complex(
            custom_derivative(element.real, moved.real), custom_derivative(element.imag, moved.imag)
        )
    return live


def normalized(vectors: Table, guide: Table | None = None) -> Record:
    """Each column, times what gives the guide's length one and a real, positive largest element.

    With no guide, the vectors are their own.
    """
    builder, leading = vectors.builder, guide or vectors
    size, result = leading.shape[0], Table(builder, *vectors.shape)
    with builder.loop(vectors.shape[1]) as j:
        leader = builder.cell(0, "leader")
        with builder.loop(size) as i:
            leader.set(select(norm(leading[i, j]) > norm(leading[leader.get(), j]), i, leader.get()))
        pivot, squares = leading[leader.get(), j], builder.total(size, lambda i: norm(leading[i, j]))
        factor = conj(pivot).scaled(1 / sqrt(norm(pivot) * squares))
        with builder.loop(vectors.shape[0]) as i:
            result[i, j] = vectors[i, j] * factor
    return result.value

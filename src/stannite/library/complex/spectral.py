"""The complex Schur form of any square matrix, and from it the eigenvalues and eigenvectors.

Stan leaves their order and phase open. Here eigenvalues rise in their real parts, and each eigenvector or Schur
vector has length one and a largest element that is real and positive.
"""

from dataclasses import replace
from typing import Final

from stannite.ir.derivatives import custom_derivative
from stannite.ir.elementary import EPSILON, sqrt
from stannite.ir.expr import Expr, maximum, real, select
from stannite.language import types
from stannite.library.algebra.views import identity, vector
from stannite.library.complex import scalars
from stannite.library.complex.functions import at, divide, make_hermitian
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
from stannite.library.structure import require_square, require_symmetric
from stannite.library.values import Record, Tensor, Value, each, reusable

_MOST_STEPS: Final = 100  # for each eigenvalue; three are usual
_ODD_SHIFT_PERIOD: Final = 10  # the usual shift makes no progress on some matrices, such as permutations
_ZERO: Final = Complex(real(0), real(0))


class _Schur:
    """`value = scale * basis * triangle * basis'`, by shifted QR steps (Golub and Van Loan, section 7.5)."""

    def __init__(self, call: Invocation, value: Value, size: Expr) -> None:
        builder = self.builder = call.builder
        self.size = size
        work, self.scale = scaled_copy(builder, value)
        self.triangle, self.basis = work, Table.identity(builder, size)
        with builder.loop(size - 2) as column, builder.loop(size - 2 - column) as step:
            row = size - 2 - step
            self._rotate(row, work[row, column], work[row + 1, column])
            work[row + 1, column] = _ZERO
        with builder.loop(size - 1) as found:
            self._split_off(call, size - 1 - found)

    def _rotate(self, p: Expr, kept: Complex, cleared: Complex) -> None:
        """The similarity in the plane of `p` and `p + 1` that takes the column (kept, cleared) to its axis."""
        builder, work, length = self.builder, self.triangle, sqrt(norm(kept) + norm(cleared))
        cosine = choose(length > EPSILON**4, kept.scaled(1 / length), scalars.ONE)
        sine = choose(length > EPSILON**4, cleared.scaled(1 / length), _ZERO)
        with builder.loop(self.size) as j:
            upper, lower = work[p, j], work[p + 1, j]
            work[p, j], work[p + 1, j] = (
                conj(cosine) * upper + conj(sine) * lower,
                cosine * lower - sine * upper,
            )
        with builder.loop(self.size) as i:
            for table in (work, self.basis):
                left, right = table[i, p], table[i, p + 1]
                table[i, p], table[i, p + 1] = (
                    left * cosine + right * sine,
                    right * conj(cosine) - left * conj(sine),
                )

    def _split_off(self, call: Invocation, last: Expr) -> None:
        builder, work = self.builder, self.triangle
        steps = builder.cell(0, "steps")
        with builder.repeat() as stepping:
            start = builder.cell(0, "start")
            with builder.loop(last) as i:
                negligible = norm(work[i + 1, i]) <= EPSILON**2 * (
                    1 + norm(work[i, i]) + norm(work[i + 1, i + 1])
                )
                work[i + 1, i] = choose(negligible, _ZERO, work[i + 1, i])
                start.set(select(negligible, i + 1, start.get()))
            first, count = start.get(), steps.get() + 1
            steps.set(count)
            builder.check(count <= _MOST_STEPS, f"`{call.name}`: the QR iteration does not converge")
            shift = self._shift(last, (count % _ODD_SHIFT_PERIOD).eq(0))
            with builder.loop(last - first) as step:
                # The first rotation makes a bulge below the subdiagonal, and the others chase it out.
                p, column = first + step, first + maximum(step - 1, 0)
                self._rotate(p, work[p, column] - choose(step.eq(0), shift, _ZERO), work[p + 1, column])
                work[p + 1, column] = choose(step.eq(0), work[p + 1, column], _ZERO)
            stepping.again = first < last

    def _shift(self, last: Expr, odd: Expr) -> Complex:
        """The eigenvalue of the last two rows and columns that is nearer to the corner."""
        work = self.triangle
        corner, below = work[last, last], work[last, last - 1]
        coupling, half_gap = below * work[last - 1, last], (work[last - 1, last - 1] - corner).scaled(0.5)
        root = scalars.sqrt(half_gap * half_gap + coupling)
        away = half_gap + choose((conj(half_gap) * root).real < 0, -root, root)
        usual = corner - choose(norm(away) > 0, coupling / away, _ZERO)
        return choose(odd, corner + below * Complex(real(0.75), real(0.5)), usual)

    def _key(self, k: Expr) -> Expr:
        """The imaginary part orders a conjugate pair, whose real parts differ by rounding alone."""
        root = self.triangle[k, k]
        return root.real + 1e-10 * root.imag

    def sort(self) -> None:
        """Two neighbours on the diagonal trade places when the second's eigenvector becomes the first axis."""
        builder, work = self.builder, self.triangle
        with builder.loop(self.size - 1) as done, builder.loop(self.size - 1 - done) as p:
            q = p + 1
            with builder.when(self._key(q) < self._key(p)):
                self._rotate(p, work[p, q], work[q, q] - work[p, p])
                work[q, p] = _ZERO

    def turning(self, change: Record) -> Table:
        """The skew-Hermitian first-order turn of the basis that keeps `triangle + change / scale` triangular."""
        builder, size, work = self.builder, self.size, self.triangle
        lower, turn = Table(builder, size), Table(builder, size)
        with each(builder, (size, size)) as (i, j):
            lower[i, j] = choose(i > j, at(change, i, j).scaled(1 / self.scale), _ZERO)
        # Each element depends on those below it and on those to its left.
        with builder.loop(size) as j, builder.loop(size - 1 - j) as step:
            i = size - 1 - step
            with builder.loop(step) as below:
                lower[i, j] += work[i, i + 1 + below] * lower[i + 1 + below, j]
            with builder.loop(j) as k:
                lower[i, j] -= lower[i, k] * work[k, j]
            lower[i, j] *= _inverse_gap(work[j, j] - work[i, i])
        with each(builder, (size, size)) as (i, j):
            turn[i, j] = lower[i, j] - conj(lower[j, i])
        return turn

    def eigenpairs(self, *, hermitian: bool) -> tuple[Table, Table]:
        """In order: the vectors, of any length, and a matrix with the values on its diagonal."""
        builder, size, work = self.builder, self.size, self.triangle
        vectors, roots, weights = (Table(builder, size) for _ in range(3))
        with builder.loop(size) as j:
            place = sorted_place(builder, size, self._key, j)
            root = work[j, j]
            roots[place, place] = root.scaled(self.scale)
            with builder.loop(size) as i:
                vectors[i, place], weights[i, j] = self.basis[i, j], work[i, j]
            # Back substitution gives the triangle's eigenvector. A Hermitian matrix has a diagonal one.
            with builder.loop(0 if hermitian else j) as step:
                k = j - 1 - step
                gap = root - work[k, k]
                weight = weights[k, j] / choose(norm(gap) < EPSILON**2, Complex(real(EPSILON), real(0)), gap)
                with builder.loop(size) as i:
                    weights[i, j] += work[i, k] * weight
                    vectors[i, place] += self.basis[i, k] * weight
        return vectors, roots


def _inverse_gap(gap: Complex) -> Complex:
    """Between equal eigenvalues no derivative exists, and none is passed on."""
    return choose(norm(gap) > 0, scalars.ONE / gap, _ZERO)


def _checked(call: Invocation, given: Value) -> tuple[Record, Expr]:
    """The matrix and its size."""
    value = finite_matrix(call, given)
    first = value.slots[0]
    assert isinstance(first, Tensor)
    require_square(call.builder, f"`{call.name}`: the matrix", first)
    if call.name.endswith("_sym"):
        require_symmetric(call.builder, f"`{call.name}`: the real part of the matrix", first)
    return value, first.shape[0]


@complex_function(
    *[f"eigen{what}{kind}" for what in ("values", "vectors", "decompose") for kind in ("", "_sym")]
)
def eigendecompose(call: Invocation, given: Value) -> Record:
    builder, hermitian = call.builder, call.name.endswith("_sym")

    def operator(name: str) -> Invocation:
        return replace(call, name=name, result=types.MATRIX)

    value, size = _checked(call, given)
    if hermitian:
        value = make_hermitian(operator("symmetrize_from_lower_tri"), value)
    vectors, roots = _Schur(call, value, size).eigenpairs(hermitian=hermitian)
    # In the basis of the eigenvectors, the diagonal of a change moves the values, and the rest the vectors.
    inverse = divide(operator("/"), identity(size), vectors.value)
    change = product(call, inverse, product(call, value, vectors.value))

    def eigenvalues() -> Record:
        def part(name: str) -> Tensor:
            def element(i: Expr) -> Expr:
                return custom_derivative(getattr(roots[i, i], name), getattr(at(change, i, i), name))

            return reusable(builder, vector(size, element))

        return Record((part("real"), vector(size, lambda _: 0.0) if hermitian else part("imag")))

    def eigenvectors() -> Record:
        mixing = Table(builder, size)
        with each(builder, (size, size)) as (i, j):
            mixing[i, j] = at(change, i, j) * _inverse_gap(roots[j, j] - roots[i, i])
        return normalized(with_change(vectors, product(call, vectors.value, mixing.value)))

    if "decompose" in call.name:
        return Record((eigenvectors(), eigenvalues()))
    return eigenvalues() if "values" in call.name else eigenvectors()


@complex_function("complex_schur_decompose", "complex_schur_decompose_t", "complex_schur_decompose_u")
def schur_decompose(call: Invocation, given: Value) -> Record:
    value, size = _checked(call, given)

    def in_basis(basis: Record) -> Record:
        return product(call, adjoint(call, basis), product(call, value, basis))

    schur = _Schur(call, value, size)
    schur.sort()
    turn = schur.turning(in_basis(schur.basis.value))
    basis = normalized(with_change(schur.basis, product(call, schur.basis.value, turn.value)))
    if call.name.endswith("_u"):
        return basis
    full, triangle = in_basis(basis), Table(call.builder, size)
    with each(call.builder, triangle.shape) as (i, j):
        triangle[i, j] = choose(i <= j, at(full, i, j), _ZERO)
    return triangle.value if call.name.endswith("_t") else Record((basis, triangle.value))

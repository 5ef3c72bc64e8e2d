"""Eigenvalues and eigenvectors of any square matrix, from its complex Schur form.

Stan leaves their order and phase open. Here eigenvalues rise in their real parts, and each eigenvector has length
one and a largest element that is real and positive.
"""

from dataclasses import replace
from typing import Final

from stannite import library
from stannite.ir.builder import Builder
from stannite.ir.elementary import sqrt
from stannite.ir.expr import INT, Expr, maximum, real, select
from stannite.ir.tangent import frozen, with_tangent
from stannite.language import types
from stannite.library.algebra.views import identity, stored, vector
from stannite.library.complex import scalars
from stannite.library.complex.functions import divide, make_hermitian, multiply, real_form
from stannite.library.complex.parts import complex_function, parts
from stannite.library.complex.scalars import Complex, choose, conj, norm
from stannite.library.registry import Invocation
from stannite.library.structure import require_finite, require_square, require_symmetric
from stannite.library.values import Record, Tensor, Value, broadcast, each, reusable

_EPSILON: Final = 2.0**-52
_MOST_STEPS: Final = 100  # for each eigenvalue; three are usual
_ODD_SHIFT_PERIOD: Final = 10  # the usual shift makes no progress on some matrices, such as permutations
_ZERO: Final = Complex(real(0), real(0))


class _Square:
    """A complex matrix in memory."""

    def __init__(self, builder: Builder, size: Expr) -> None:
        self.builder = builder
        self.real, self.imag = (builder.array([size, size], name=name) for name in ("real", "imag"))

    def __getitem__(self, index: tuple[Expr, ...]) -> Complex:
        return Complex(self.real[index], self.imag[index])

    def __setitem__(self, index: tuple[Expr, ...], value: Complex) -> None:
        self.real[index], self.imag[index] = value.real, value.imag

    @property
    def value(self) -> Record:
        return Record((stored(self.builder, self.real), stored(self.builder, self.imag)))


def _at(value: Value, *index: Expr) -> Complex:
    return Complex(*(broadcast(part, index) for part in parts(value)))


class _Schur:
    """`value = scale * basis * triangle * basis'`, by shifted QR steps (Golub and Van Loan, section 7.5)."""

    def __init__(self, call: Invocation, value: Value, size: Expr) -> None:
        builder = self.builder = call.builder
        self.size = size
        peak = builder.cell(0.0, "largest")
        with each(builder, (size, size)) as index:
            peak.set(maximum(peak.get(), frozen(scalars.modulus(_at(value, *index)))))
        self.scale = select(peak.get() > 0, peak.get(), 1.0)
        work = self.triangle = _Square(builder, size)
        self.basis = _Square(builder, size)
        with each(builder, (size, size)) as (i, j):
            element = _at(value, i, j)
            work[i, j] = Complex(frozen(element.real) / self.scale, frozen(element.imag) / self.scale)
            self.basis[i, j] = Complex(real(i.eq(j)), real(0))
        with builder.loop(size - 2) as column, builder.loop(size - 2 - column) as step:
            row = size - 2 - step
            self._rotate(row, work[row, column], work[row + 1, column])
            work[row + 1, column] = _ZERO
        with builder.loop(size - 1) as found:
            self._split_off(call, size - 1 - found)

    def _rotate(self, p: Expr, kept: Complex, cleared: Complex) -> None:
        """The similarity in the plane of `p` and `p + 1` that takes the column (kept, cleared) to its axis."""
        builder, work, length = self.builder, self.triangle, sqrt(norm(kept) + norm(cleared))
        cosine = choose(length > _EPSILON**4, kept.scaled(1 / length), scalars.ONE)
        sine = choose(length > _EPSILON**4, cleared.scaled(1 / length), _ZERO)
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
                negligible = norm(work[i + 1, i]) <= _EPSILON**2 * (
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

    def eigenpairs(self, *, hermitian: bool) -> tuple[_Square, _Square]:
        """In order: the vectors, of any length, and a matrix with the values on its diagonal."""
        builder, size, work = self.builder, self.size, self.triangle
        vectors, roots, weights = (_Square(builder, size) for _ in range(3))

        def key(k: Expr) -> Expr:
            """The imaginary part orders a conjugate pair, whose real parts differ by rounding alone."""
            return work[k, k].real + 1e-10 * work[k, k].imag

        with builder.loop(size) as j:
            place = builder.total(size, lambda k: (key(k) < key(j)) | (key(k).eq(key(j)) & (k < j)), INT)
            root = work[j, j]
            roots[place, place] = root.scaled(self.scale)
            with builder.loop(size) as i:
                vectors[i, place], weights[i, j] = self.basis[i, j], work[i, j]
            # Back substitution gives the triangle's eigenvector. A Hermitian matrix has a diagonal one.
            with builder.loop(0 if hermitian else j) as step:
                k = j - 1 - step
                gap = root - work[k, k]
                weight = weights[k, j] / choose(
                    norm(gap) < _EPSILON**2, Complex(real(_EPSILON), real(0)), gap
                )
                with builder.loop(size) as i:
                    weights[i, j] += work[i, k] * weight
                    vectors[i, place] += self.basis[i, k] * weight
        return vectors, roots


def _checked(call: Invocation, value: Value) -> Record:
    tables = [reusable(call.builder, part) for part in parts(value) if isinstance(part, Tensor)]
    require_square(call.builder, f"`{call.name}`: the matrix", tables[0])
    for table in tables:
        require_finite(call.builder, f"`{call.name}`: the matrix", table)
    if call.name.endswith("_sym"):
        require_symmetric(call.builder, f"`{call.name}`: the real part of the matrix", tables[0])
    return Record(tuple(tables))


@complex_function(
    *[f"eigen{what}{kind}" for what in ("values", "vectors", "decompose") for kind in ("", "_sym")]
)
def eigendecompose(call: Invocation, given: Value) -> Record:
    builder, hermitian = call.builder, call.name.endswith("_sym")

    def operator(name: str) -> Invocation:
        return replace(call, name=name, result=types.MATRIX)

    value = _checked(call, given)
    first = value.slots[0]
    assert isinstance(first, Tensor)
    size = first.shape[0]
    if hermitian:
        value = make_hermitian(operator("symmetrize_from_lower_tri"), value)
    vectors, roots = _Schur(call, value, size).eigenpairs(hermitian=hermitian)
    # In the basis of the eigenvectors, the diagonal of a change moves the values, and the rest the vectors.
    inverse = divide(operator("/"), identity(size), vectors.value)
    change = multiply(operator("*"), inverse, multiply(operator("*"), value, vectors.value))

    def values() -> Record:
        def part(name: str) -> Tensor:
            def element(i: Expr) -> Expr:
                return with_tangent(getattr(roots[i, i], name), getattr(_at(change, i, i), name))

            return reusable(builder, vector(size, element))

        return Record((part("real"), vector(size, lambda _: 0.0) if hermitian else part("imag")))

    def directions() -> Record:
        mixing = _Square(builder, size)
        with each(builder, (size, size)) as (i, j):
            gap = roots[j, j] - roots[i, i]
            mixing[i, j] = _at(change, i, j) * choose(norm(gap) > 0, scalars.ONE / gap, _ZERO)
        return _normalized(builder, size, vectors, multiply(operator("*"), vectors.value, mixing.value))

    if "decompose" in call.name:
        return Record((directions(), values()))
    return values() if "values" in call.name else directions()


def _normalized(builder: Builder, size: Expr, vectors: _Square, change: Record) -> Record:
    live, result = _Square(builder, size), _Square(builder, size)
    with each(builder, (size, size)) as (i, j):
        fixed, moved = vectors[i, j], _at(change, i, j)
        live[i, j] = Complex(with_tangent(fixed.real, moved.real), with_tangent(fixed.imag, moved.imag))
    with builder.loop(size) as j:
        leader = builder.cell(0, "leader")
        with builder.loop(size) as i:
            leader.set(select(norm(vectors[i, j]) > norm(vectors[leader.get(), j]), i, leader.get()))
        pivot = live[leader.get(), j]
        factor = conj(pivot).scaled(1 / sqrt(norm(pivot) * builder.total(size, lambda i: norm(live[i, j]))))
        with builder.loop(size) as i:
            result[i, j] = live[i, j] * factor
    return result.value


@complex_function("singular_values")
def singular_values(call: Invocation, value: Value) -> Tensor:
    """The real form has each of them twice."""
    on_reals = library.lookup(call.name)
    assert on_reals is not None
    doubled = on_reals(call, real_form(call, value))
    assert isinstance(doubled, Tensor)
    return vector(doubled.size // 2, lambda i: doubled[2 * i])

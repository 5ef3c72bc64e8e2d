"""Discrete Fourier transforms of any length, one prime factor at a time, in Stockham's order."""

import math

from stannite.ir.builder import Builder
from stannite.ir.elementary import cos, sin
from stannite.ir.expr import ONE, Expr, select
from stannite.library.algebra.views import as_matrix, matrix, narrowed, transposed
from stannite.library.complex.parts import complex_function, parts
from stannite.library.complex.scalars import Complex
from stannite.library.registry import Invocation
from stannite.library.values import Record, Tensor, Value, each


@complex_function("fft", "inv_fft", "fft2", "inv_fft2")
def fft(call: Invocation, value: Value) -> Record:
    tables = [as_matrix(part) for part in parts(value) if isinstance(part, Tensor)]
    inverse = call.name.startswith("inv_")
    tables = _transform_columns(call.builder, tables, inverse)
    if call.name.endswith("2"):
        tables = _transform_columns(call.builder, [transposed(table) for table in tables], inverse)
        tables = [transposed(table) for table in tables]
    return Record(tuple([narrowed(table, call.result) for table in tables]))


def _least_factor(builder: Builder, number: Expr) -> Expr:
    candidate = builder.cell(1, "factor")
    with builder.repeat() as repetition:
        factor = candidate.get() + 1
        candidate.set(select(factor * factor > number, number, factor))
        repetition.again = (number % candidate.get()).ne(0)
    return candidate.get()


def _transform_columns(builder: Builder, tables: list[Tensor], inverse: bool) -> list[Tensor]:
    """`tables` is the real part and the imaginary one."""
    length, columns = tables[0].shape
    roots = builder.array([2, length], name="roots")
    with builder.loop(length) as k:
        angle = (2 * math.pi if inverse else -2 * math.pi) * k / length
        roots[0, k], roots[1, k] = cos(angle), sin(angle)
    work = builder.array([2, length, columns], name="spectra")
    with each(builder, (length, columns)) as index:
        for part, table in enumerate(tables):
            work[(part, *index)] = table[index]

    # There are `remaining` transforms, each of every so many inputs. Frequency k of the rth is at k * remaining + r.
    remaining = builder.cell(length, "remaining")
    with builder.when(length > ONE), builder.repeat() as repetition:
        before = remaining.get()
        radix = _least_factor(builder, before)
        after = before // radix
        merged = builder.array(work.buffer.shape, name="merged")
        with builder.loop(columns) as column, builder.loop(length) as position:
            frequency, offset = position // after, position % after
            first = (frequency * before) % length + offset
            sums = builder.cell(0.0, "real"), builder.cell(0.0, "imag")
            with builder.loop(radix) as q:
                turn, source = (q * frequency * after) % length, first + q * after
                term = Complex(roots[0, turn], roots[1, turn]) * Complex(
                    work[0, source, column], work[1, source, column]
                )
                sums[0].add(term.real)
                sums[1].add(term.imag)
            for part, total in enumerate(sums):
                merged[part, position, column] = total.get()
        with each(builder, work.buffer.shape) as index:
            work[index] = merged[index]
        remaining.set(after)
        repetition.again = after > 1

    def result(part: int) -> Tensor:
        return matrix(length, columns, lambda k, j: work[part, k, j] / (length if inverse else 1), cheap=True)

    return [result(0), result(1)]

"""Writes a weighted sum of squared residuals as a quadratic form in the tables of its predictor.

Three things keep the digits that plain cross products would lose. Columns without keys, which may be nearly
collinear, are made orthonormal. The form is taken about a least-squares fit. And where the response is so large
beside its residuals that rounding could still show in the log density, the rows are kept.
"""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Final

import numpy as np

from stannite.compiler.predictors.columns import (
    GATHER,
    Chunks,
    Codes,
    CrossProducts,
    Kind,
    Slot,
    Table,
    TermData,
)
from stannite.compiler.predictors.tables import coefficients, families, mixtures
from stannite.compiler.repeats import fewest_distinct, hashed, sample_of
from stannite.support.arrays import Floats
from stannite.support.blas_threads import blas_limited_to
from stannite.support.cores import usable_cores

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# On the scale of `GATHER`. A product needs no scattered sum, but each chunk of them does.
_PRODUCT: Final = {False: 2.0, True: 3.0}  # by whether it has a value
_ELEMENT: Final = 4.0
_WIDTHS: Final = (2, 4, 8, 16, 32)
_LARGEST_ERROR: Final = 1e-6  # of the log density, at the residuals' own scale
_ROUNDS: Final = 40  # of conjugate gradients, since the center need only be near
_ROWS_AT_ONCE: Final = 8192
_PARTS: Final = 8  # whatever the number of threads, so that the result is the same


def cross_products(
    tables: Sequence[Table], kept: Sequence[TermData], response: Floats, weights: Floats, most: float
) -> tuple[list[Table], CrossProducts, float] | None:
    """With the cost of a gradient. None if that would be above `most`, or if digits would be lost."""
    rows = len(response)
    if not (
        np.isfinite(response).all() and np.isfinite(weights).all() and weights.min() >= 0 and weights.any()
    ):
        return None
    further = [coefficients(family, rows) for family in families(term for term in kept if term.keys)]
    keyed = [table for table in (*tables, *further) if table and table.kind is not Kind.MIXTURES]
    dense = _Dense(
        [table for table in tables if table.kind is Kind.MIXTURES], [x for x in kept if not x.keys]
    )
    if not all(further) or _least_cost(keyed, dense.width, rows) > most:
        return None
    roots = np.sqrt(weights)
    basis, triangle, target = dense.orthonormalized(roots, response, keeps_rows=bool(keyed))
    tables = [*keyed, *([dense.mixed_by(triangle)] if dense.width else [])]
    starts = np.cumsum([0, *(table.size for table in keyed)])
    sparse = _sparse_design(keyed, starts, roots[: len(target)])
    matrix = _products(sparse, basis)
    diagonal = matrix.diagonal()
    chunks = _chunks(matrix)
    cost = sum(table.filling_cost for table in tables) + _ELEMENT * len(diagonal) + sum(map(_cost, chunks))
    if cost > most:
        return None

    def residuals(centers: Floats) -> Floats:
        return np.asarray(target - sparse @ centers[: starts[-1]] - basis @ centers[starts[-1] :])

    def slopes(values: Floats) -> Floats:
        return np.concatenate([sparse.T @ values, values @ basis])

    # Terms can trade a constant among themselves, and the posterior leaves it with the intercept.
    centers = np.zeros(len(diagonal))
    for table, start in zip(keyed, starts, strict=False):
        if any(term.is_constant for term in table.terms):
            centers[start : start + table.size] = np.average(response, weights=weights)
            break
    centers[starts[-1] :] = residuals(centers) @ basis
    centers += _solved(matrix, slopes(residuals(centers)))
    left = residuals(centers)
    least, magnitude = float(left @ left), target @ target + diagonal @ centers**2
    if not np.finfo(np.float64).eps * magnitude * weights.sum() <= _LARGEST_ERROR * least:
        return None
    witnesses = np.zeros(len(diagonal), np.intp)
    witnesses[sparse.indices[::-1]] = sparse.tocoo().row[::-1]
    return tables, CrossProducts(centers, least, slopes(left), diagonal, chunks, witnesses), cost


class _Dense:
    """The columns that every row multiplies by the same coefficients."""

    def __init__(self, tables: Sequence[Table], terms: Sequence[TermData]) -> None:
        self._terms = [*(term for table in tables for term in table.terms), *terms]
        self._mixtures = [np.hstack(list(table.multipliers.values())) for table in tables]
        self._blocks = [slot.values for table in tables for slot in table.slots]
        self._blocks += [term.multipliers for term in terms]
        self._widths = [1] * sum(table.length for table in tables) + [term.width for term in terms]
        self.width = sum(self._widths)

    def _rows(self, part: slice, roots: Floats, *further: Floats) -> Floats:
        matrix = np.empty((len(roots[part]), self.width + len(further)), order="F")
        blocks, widths = [*self._blocks, *further], [*self._widths, *[1] * len(further)]
        for block, width, end in zip(blocks, widths, itertools.accumulate(widths), strict=True):
            matrix[:, end - width : end] = 1 if block is None else block[part].reshape(len(matrix), -1)
        matrix *= roots[part, None]
        return matrix

    def orthonormalized(
        self, roots: Floats, response: Floats, *, keeps_rows: bool
    ) -> tuple[Floats, Floats, Floats]:
        """A basis, the triangle that gives the columns from it, and the response, all weighted.

        Unless it `keeps_rows`, they are rotated so that one more than the columns are left.
        """
        from scipy.linalg import qr

        if keeps_rows:
            with blas_limited_to(1):
                basis, triangle = qr(
                    self._rows(slice(None), roots), True, mode="economic", check_finite=False
                )
            return basis, triangle, roots * response

        def triangle_of(starts: range) -> Floats:
            triangle = np.zeros((self.width + 1,) * 2)
            for start in starts:
                triangle = _triangle(
                    [triangle, self._rows(slice(start, start + _ROWS_AT_ONCE), roots, response)]
                )
            return triangle

        starts = range(0, len(roots), _ROWS_AT_ONCE)
        with ThreadPoolExecutor(usable_cores(), "stannite-products") as pool:
            triangle = _triangle(
                list(pool.map(triangle_of, (starts[at::_PARTS] for at in range(min(_PARTS, len(starts))))))
            )
        return np.eye(self.width + 1, self.width), triangle[:-1, :-1], triangle[:, -1]

    def mixed_by(self, triangle: Floats) -> Table:
        *parts, plain = np.split(
            triangle, np.cumsum([len(each) for each in self._mixtures], dtype=int), axis=1
        )
        mixed = [part @ mixture for part, mixture in zip(parts, self._mixtures, strict=True)]
        return mixtures(self._terms, np.hstack([*mixed, plain]), [])


def _triangle(blocks: Sequence[Floats]) -> Floats:
    """With the same cross products as the blocks' rows."""
    from scipy.linalg import qr

    stacked = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), order="F")
    with blas_limited_to(1):
        return np.asarray(qr(np.concatenate(blocks, out=stacked), True, mode="raw", check_finite=False)[1])


def _least_cost(keyed: Sequence[Table], dense: int, rows: int) -> float:
    """By a sample, so that products which would not pay are not formed."""
    sample, slots = sample_of(rows), [slot for table in keyed for slot in table.slots]
    pairs = sum(
        fewest_distinct(hashed([np.asarray(one.places), np.asarray(other.places)], sample), rows)
        for one, other in itertools.combinations(slots, 2)
    )
    size = sum(table.size for table in keyed)
    return 2 * (_PRODUCT[False] * pairs + _PRODUCT[True] * size * dense) + _ELEMENT * (size + dense**2)


def _sparse_design(keyed: Sequence[Table], starts: Codes, roots: Floats) -> "csr_array":
    from scipy.sparse import csr_array

    slots: list[tuple[int, Slot]] = [
        (at, x) for table, at in zip(keyed, starts, strict=False) for x in table.slots
    ]
    places, values = np.empty((len(roots), len(slots)), np.int32), np.empty((len(roots), len(slots)))
    for at, (start, slot) in enumerate(slots):
        places[:, at], values[:, at] = (
            start + slot.places,
            roots * (1 if slot.values is None else slot.values),
        )
    ends = len(slots) * np.arange(len(roots) + 1)
    return csr_array((values.ravel(), places.ravel(), ends), shape=(len(roots), starts[-1]))


def _products(sparse: "csr_array", basis: Floats) -> "csr_array":
    from scipy.sparse import block_array, csr_array, eye_array

    between = csr_array(sparse.T @ basis)
    matrix = block_array([[sparse.T @ sparse, between], [between.T, eye_array(basis.shape[1])]], format="csr")
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def _solved(matrix: "csr_array", right: Floats) -> Floats:
    """Roughly, by conjugate gradients. The matrix may be singular, so they stop before noise could grow."""
    diagonal = matrix.diagonal()
    scales = np.divide(1, diagonal, out=np.zeros(len(right)), where=diagonal > 0)
    solution, direction = np.zeros(len(right)), scales * right
    size = first = right @ direction
    for _ in range(_ROUNDS):
        image = matrix @ direction
        if not (
            size > 1e-10 * first and (curvature := direction @ image) > 1e-10 * (direction**2 @ diagonal)
        ):
            break
        solution += size / curvature * direction
        right = right - size / curvature * image
        before, size = size, right @ (scales * right)
        direction = scales * right + size / before * direction
    return solution


def _chunks(matrix: "csr_array") -> list[Chunks]:
    """Of what is off the diagonal. Crossed groups mostly meet in one row, and such ones need no values."""
    entries, size = matrix.tocoo(), matrix.shape[0]
    is_off, is_one = entries.row != entries.col, entries.data == 1

    def cut(chosen: np.ndarray, has_values: bool) -> list[Chunks]:
        owners, counts = entries.row[chosen], np.bincount(entries.row[chosen], minlength=size)
        width = min(_WIDTHS, key=lambda width: (-(-counts // width)).sum() * _chunk_cost(width, has_values))
        pieces = -(-counts // width)
        shifts = width * (np.cumsum(pieces) - pieces) - (np.cumsum(counts) - counts)
        spots = np.arange(len(owners)) + shifts[owners]
        places, values = np.full(width * pieces.sum(), size), np.zeros(width * pieces.sum())
        places[spots], values[spots] = entries.col[chosen], entries.data[chosen]
        chunks = Chunks(
            np.repeat(np.arange(size), pieces),
            places.reshape(-1, width),
            values.reshape(-1, width) if has_values else None,
        )
        return [chunks] * bool(len(owners))

    if 2 * np.count_nonzero(is_off & is_one) < np.count_nonzero(is_off):
        return cut(is_off, has_values=True)
    return cut(is_off & is_one, has_values=False) + cut(is_off & ~is_one, has_values=True)


def _chunk_cost(width: int, has_values: bool) -> float:
    return GATHER + width * _PRODUCT[has_values]


def _cost(chunks: Chunks) -> float:
    return len(chunks.owners) * _chunk_cost(chunks.places.shape[1], chunks.values is not None)

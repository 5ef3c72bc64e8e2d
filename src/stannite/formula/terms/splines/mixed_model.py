"""Smooths as mixed models: blocks of columns whose coefficients are independent normal, and free columns.

The size of each column follows mgcv's conventions, since it decides what `sds` and `bs` mean.
Tensor products are those of Wood, Scheipl and Faraway (2013).
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Final

import numpy as np

from stannite.formula.terms.splines.penalized import Basis, Penalized, penalty_eigen
from stannite.support.arrays import Floats

_BLOCK_ROWS: Final = 16_384


@dataclass(frozen=True, slots=True, eq=False)
class MixedBasis:
    """The products of the margins' functions, times `transform`: first each penalized block, then the rest."""

    margins: tuple[Basis, ...]
    transform: Floats
    block_sizes: tuple[int, ...]

    @property
    def free_count(self) -> int:
        return int(self.transform.shape[1] - sum(self.block_sizes))

    def combine(self, margin_values: Sequence[Floats], row_count: int) -> Floats:
        matrix = np.empty((row_count, self.transform.shape[1]), order="F")
        for start in range(0, row_count, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            products = np.ones((len(matrix[rows]), 1))
            for values in margin_values:
                products = (products[:, :, None] * values[rows, None, :]).reshape(len(products), -1)
            matrix[rows] = products @ self.transform
        return matrix


def single_smooth(
    smooth: Penalized, weights: Floats | None, constraint: Floats | None, penalized: bool
) -> MixedBasis:
    """`weights` multiply the rows, as `by` does. Only the size of the free columns depends on them."""
    transform, rank = np.eye(len(smooth.penalty)), smooth.rank
    if constraint is not None:
        transform = _orthogonal_to(constraint)
        rank = min(rank, transform.shape[1])
    if not penalized:
        return MixedBasis((smooth.basis,), transform, ())
    penalty = smooth.penalty * _row_sizes(smooth.values).max() ** 2 / np.linalg.norm(smooth.penalty, 1)
    gram = transform.T @ _gram(smooth.values, weights) @ transform
    transform = transform @ _whitening(transform.T @ penalty @ transform, rank, gram)
    return MixedBasis((smooth.basis,), transform, (rank,))


def tensor_smooth(margins: Sequence[Penalized], sums_to_zero: bool, full: bool) -> MixedBasis:
    """Each product of penalized and flat parts has its own penalty. `full` splits the flat parts further."""
    transforms = [_margin_transform(margin) for margin in margins]
    shape = tuple(map(len, transforms))
    places = np.arange(math.prod(shape)).reshape(shape)
    parts = [_margin_parts(margin, full) for margin in margins]
    blocks, flat = [], []
    for choice in itertools.product(*parts[::-1]):
        columns = places[np.ix_(*choice[::-1])].ravel().tolist()
        if all(part.start >= margin.rank for part, margin in zip(choice[::-1], margins, strict=True)):
            flat += columns
        else:
            blocks.append(columns)

    products: Floats = reduce(lambda left, right: np.asarray(np.kron(left, right)), transforms)
    row_sizes = math.prod(_row_sizes(m.values @ t) for m, t in zip(margins, transforms, strict=True))
    penalized = products[:, list(itertools.chain(*blocks))] / np.max(row_sizes)
    bases, free = tuple(margin.basis for margin in margins), products[:, flat]
    if sums_to_zero and flat:
        values = MixedBasis(bases, free, ()).combine([m.values for m in margins], len(margins[0].values))
        free = free @ _orthogonal_to(values.sum(axis=0))
    return MixedBasis(bases, np.hstack([penalized, free]), tuple(map(len, blocks)))


def factor_smooth(smooth: Penalized) -> MixedBasis:
    """The curve of one level among many. Every column is penalized: each flat one has a block to itself."""
    size, rank = len(smooth.penalty), smooth.rank
    to_orthonormal = np.linalg.inv(np.linalg.qr(smooth.values, mode="r"))
    strengths, directions = penalty_eigen(to_orthonormal.T @ smooth.penalty @ to_orthonormal, rank)
    transform = to_orthonormal @ directions
    transform[:, :rank] /= np.sqrt(strengths)
    transform = _unit_parts(transform, rank, _gram(smooth.values) / len(smooth.values))
    transform /= _row_sizes(smooth.values @ transform).max()
    return MixedBasis((smooth.basis,), transform, (rank, *[1] * (size - rank)))


def _margin_transform(margin: Penalized) -> Floats:
    rank, gram = margin.rank, _gram(margin.values) / len(margin.values)
    transform = _whitening(margin.penalty, rank, gram)
    means, flat = margin.values.mean(axis=0), transform[:, rank:]
    if flat.shape[1] > 1:
        # Turn the flat columns until the first is constant.
        transform[:, rank:] = flat @ np.linalg.eigh(flat.T @ (gram - np.outer(means, means)) @ flat)[1]
    return _unit_parts(transform, rank, gram)


def _margin_parts(margin: Penalized, full: bool) -> list[range]:
    size = len(margin.penalty)
    edges = sorted({0, margin.rank, *(range(margin.rank, size) if full else ()), size})
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]


def _whitening(penalty: Floats, rank: int, gram: Floats) -> Floats:
    """Turns the penalty into ones and zeros, and makes each free column as large as a penalized one."""
    strengths, transform = penalty_eigen(penalty, rank)
    transform[:, :rank] /= np.sqrt(strengths)
    squares = _column_squares(transform, gram)
    transform[:, rank:] *= np.sqrt(squares[:rank].mean() / squares[rank:])
    return transform


def _unit_parts(transform: Floats, rank: int, gram: Floats) -> Floats:
    """Give the penalized columns a mean square of one, and likewise the others."""
    parts = (part for part in (transform[:, :rank], transform[:, rank:]) if part.size)
    return np.hstack([part / np.sqrt(_column_squares(part, gram).mean()) for part in parts])


def _column_squares(transform: Floats, gram: Floats) -> Floats:
    return np.asarray(np.sum(transform * (gram @ transform), axis=0))


def _gram(values: Floats, weights: Floats | None = None) -> Floats:
    weighted = values if weights is None else values * weights[:, None]
    return weighted.T @ weighted


def _row_sizes(values: Floats) -> Floats:
    return np.asarray(sum(map(np.abs, values.T)))


def _orthogonal_to(vector: Floats) -> Floats:
    return np.asarray(np.linalg.qr(vector[:, None], mode="complete").Q[:, 1:])

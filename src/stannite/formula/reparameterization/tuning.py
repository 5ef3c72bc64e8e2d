"""Finds the numbers of the change of variables, by eliminating one term after another from the posterior's precision.

That matrix is never formed: `times` multiplies rows by it, as differences of gradients. It is taken at one point, over
the standardized effects and the population's coefficients, where the prior of the effects has the precision 1.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.reparameterization.long_rows import dots, mixed
from stannite.formula.reparameterization.matrices import (
    JITTER,
    decorrelating,
    lower_factor,
    not_negative,
    symmetric,
    triangular_basis,
    whitening_of,
)
from stannite.formula.reparameterization.sparse_roots import inverse_root
from stannite.formula.reparameterization.structure import Parameter, Structure, Term
from stannite.formula.reparameterization.text import least_rank, named
from stannite.formula.stan.latents import JointPrior
from stannite.support.arrays import Floats

Places = NDArray[np.intp]

_MOST_SOLVER_STEPS: Final = 8
_NEGLIGIBLE_GAIN: Final = 0.01  # as a share of a direction's precision
_LEAST_SPREAD: Final = 1e-3  # of the smallest posterior sd
_LEAST_INFORMATION: Final = 1e-4
_LEAST_PRIOR_SHARE: Final = 1e-9
# These make the transform of any other positive number a log, around which chains start within a factor of 2.
_FAR_FROM_ZERO: Final = 1e-9
_RATE_OF_LOG: Final = 0.35
_MOST_RANK: Final = 256
# An sd bends towards 0 within one over this many of its posterior sds. A gentler bend makes a long, slow tail.
_SHARPNESS: Final = 3.0


class Tuning:
    """`data` are the numbers, and `mode` is the given point in the new parameters.

    `places` says where each variable lies in the point, and `values` has the program's variables there.
    """

    def __init__(
        self,
        structure: Structure,
        places: Mapping[str, Places],
        point: Floats,
        values: Mapping[str, Floats],
        times: Callable[[Floats], Floats],
    ) -> None:
        self._structure, self._point, self._values, self._times = structure, point, values, times
        self._at = {
            term: places[named("raw", term)].reshape(term.latent.width, -1).T for term in structure.terms
        }
        self._scale_places = {scale: places[named("raw", scale)] for scale in structure.scales}
        shifts = (places[named("raw", shift)][: shift.size] for shift in structure.shifts)
        self._shared = np.concatenate(
            [np.zeros(0, np.intp), *(self._at[term].ravel("F") for term in structure.small), *shifts]
        )
        self.data: dict[str, Any] = {}
        self.mode = point.copy()
        # For each term: the precision of each level, and the information that tells about its scale.
        self._precision: dict[Term, Floats] = {}
        self._information: dict[Term, Floats] = {}
        # For a large term: the pull that gives each level a mean.
        self._weights: dict[Term, Floats] = {}
        # For a large term and a parent: how each level's mean changes with the parent's effects.
        self._slopes: dict[tuple[Term, Term], Floats] = {}
        for term in reversed(structure.large):
            self._eliminate_large(term)
        units = np.zeros((len(self._shared), len(point)))
        units[np.arange(len(units)), self._shared] = 1
        directions, precision = self._relaxed(units, structure.large)
        to_plain, shared, precision = self._eliminate_shared(precision[:, self._shared])
        for term in structure.large:
            self._follow_shared(term, directions, to_plain, shared, precision)
        for term in structure.terms:
            self._set_usual_spread(term)
            self.mode[self._at[term]] = 0
        for scale in structure.scales:
            self._tune_scale(scale)

    def _mean(self, term: Term) -> Floats:
        return self._point[self._at[term]]

    def _eliminate_large(self, term: Term) -> None:
        """Levels share no rows, so moving a column of them all at once shows each level's own precision."""
        at, latent, prior = self._at[term], term.latent, term.latent.prior
        columns = np.zeros((latent.width, len(self._point)))
        signs = latent.signs()[:, np.newaxis] if prior else np.ones((latent.levels, 1))
        columns[np.arange(latent.width), at] = signs
        children = [one for one in self._structure.large if term in one.parents]
        directions, products = self._relaxed(columns, children)
        for child in children:
            self._slopes[child, term] = (
                self._own_response(child, directions, children) / signs[child.parents[term], None]
            )
        if prior:
            self._eliminate_joint(term, products[0, at[:, 0]] @ signs[:, 0], children)
            return
        info = np.moveaxis(products[:, at], 0, 2) - np.eye(latent.width)
        if term.has_one_information:
            self._eliminate_alike(term, info)
            return
        self._information[term] = info = not_negative(info)
        self._precision[term] = self._weights[term] = info + np.eye(latent.width)
        self.data[named("info", term)] = _squeezed(info, term)

    def _eliminate_alike(self, term: Term, info: Floats) -> None:
        """All levels have the mean information, scaled to that of the median level."""
        identity, traces = np.eye(term.latent.width), np.maximum(np.trace(info, axis1=1, axis2=2), JITTER)
        usual = (
            not_negative(info.mean(axis=0)) * np.median(traces) / traces.mean()
            + _LEAST_INFORMATION * identity
        )
        self._precision[term] = self._weights[term] = (usual + identity)[np.newaxis]
        self._information[term] = np.broadcast_to(usual, info.shape)
        self.data[named("root", term)] = lower_factor(usual)

    def _eliminate_joint(self, term: Term, of_signs: float, children: Sequence[Term]) -> None:
        """`of_signs` is the curvature along the term's random signs."""
        at, prior = self._at[term][:, 0], term.latent.prior
        assert prior
        signs = term.latent.signs()
        info = max(float(of_signs - prior.times(signs) @ signs), 0) / len(at)
        signal, mean = info, self._point[at]
        if mean.any():
            direction = np.zeros((1, len(self._point)))
            direction[0, at] = mean
            whole = self._relaxed(direction, children)[1][0, at] @ mean
            signal = max(whole / (prior.times(mean) @ mean) - 1, info)
        self._precision[term] = np.full((1, 1, 1), prior.typical_precision * (1 + info))
        self._weights[term] = np.full((1, 1, 1), 1 + signal)
        self._information[term] = np.full((len(at), 1, 1), info)
        self.data[named("signal", term)] = signal
        self._correlate(term, prior, info + _LEAST_INFORMATION)

    def _correlate(self, term: Term, prior: JointPrior, info: float) -> None:
        """`info` is in units of the prior's typical precision, which the new parameters keep."""
        root = inverse_root(prior.local, 1 / prior.typical_precision, info)
        informed = min(info * np.sum(root.data**2) / term.latent.levels, 1 - _LEAST_PRIOR_SHARE)
        with_sum = root @ root.sum(axis=0)
        kept = 1 / np.sqrt(1 + prior.of_sum / prior.typical_precision * with_sum.sum())
        root /= np.sqrt(1 - informed)
        numbers = {
            "info": informed / (1 - informed),
            "root": root.data,
            "of_sum": (1 - kept) * with_sum / with_sum.sum(),
            "volume": np.log(root.diagonal()).sum() + np.log(kept),
        }
        self.data |= {named(stem, term): each for stem, each in numbers.items()}

    def _own_response(self, term: Term, directions: Floats, moving: Sequence[Term]) -> Floats:
        """`(levels, width, directions)`: how far the term moves along each, less what its moving parents explain."""
        response = np.moveaxis(directions[:, self._at[term]], 0, 2)
        for parent, levels in term.parents.items():
            if parent in moving:
                response -= self._slopes[term, parent] @ np.moveaxis(
                    directions[:, self._at[parent][levels]], 0, 2
                )
        return response

    def _part(self, rows: Floats, term: Term) -> Floats:
        """A view of the term's elements in each row, as `(rows, width, levels)`."""
        first, latent = self._at[term][0, 0], term.latent
        return rows[:, first : first + latent.size].reshape(len(rows), latent.width, latent.levels)

    def _solved(self, rows: Floats, terms: Sequence[Term]) -> Floats:
        """The rows over the precision of some large terms, exactly if those form a tree."""
        rows, solution = rows.copy(), np.zeros_like(rows)
        links = [(term, parent) for term in terms for parent in term.parents if parent in terms]
        for term, parent in reversed(links):
            pulled = _times_levels(self._slopes[term, parent].swapaxes(1, 2), self._part(rows, term))
            np.add.at(self._part(rows, parent).T, term.parents[parent], pulled.T)
        for term in terms:
            part = self._part(solution, term)
            part += _times_levels(np.linalg.inv(self._precision[term]), self._part(rows, term))
            for parent in (parent for child, parent in links if child is term):
                outer = self._part(solution, parent).take(term.parents[parent], axis=2)
                part += _times_levels(self._slopes[term, parent], outer)
        return solution

    def _relaxed(self, directions: Floats, free: Sequence[Term]) -> tuple[Floats, Floats]:
        """The directions with the free terms following at their conditional means, and those times the precision.

        It is by block conjugate gradients, whose errors cancel wherever the directions do.
        """
        products = self._times(directions)
        earlier: list[tuple[Floats, Floats]] = []
        for _ in range(_MOST_SOLVER_STEPS if free and len(directions) else 0):
            residuals = mixed(whitening_of(dots(directions, products)), products)
            steps = self._solved(residuals, free)
            gains, mixes = np.linalg.eigh(symmetric(dots(steps, residuals)))
            if not (gains >= _NEGLIGIBLE_GAIN).any():
                break
            steps = mixed(mixes[:, gains >= _NEGLIGIBLE_GAIN].T, steps)
            for old_steps, old_products in earlier:
                steps -= mixed(dots(steps, old_products), old_steps)
            step_products = self._times(steps)
            whitening = whitening_of(dots(steps, step_products))
            steps, step_products = mixed(whitening, steps), mixed(whitening, step_products)
            earlier.append((steps, step_products))
            lengths = dots(products, steps)
            directions, products = (
                directions - mixed(lengths, steps),
                products - mixed(lengths, step_products),
            )
        return directions, products

    def _eliminate_shared(self, precision: Floats) -> tuple[Floats, Floats, Floats]:
        """Gives the map from the shared coefficients to the plain ones, their values, and their precision."""
        structure, count = self._structure, self._structure.small_count
        prior = np.diag(np.arange(len(precision)) < count)
        precision = not_negative(precision - prior) + prior
        whitening, to_plain = whitening_of(precision[count:, count:]), np.eye(len(precision))
        to_plain[count:, :count] = -whitening.T @ (whitening @ precision[count:, :count])
        to_plain[count:, count:] = decorrelating(precision[count:, count:])
        precision = symmetric(to_plain.T @ precision @ to_plain)
        self.shift_places, self.shift_whitening = (
            self._shared[count:],
            whitening_of(precision[count:, count:]),
        )
        shared = self._point[self._shared]
        for shift in structure.shifts:
            end, value = structure.end_of(shift), self._values[shift.variable]
            span, plain = slice(end - shift.size, end), value.mean() if shift.is_ordered else value.ravel()
            shared[span] = np.linalg.solve(
                to_plain[span, span], plain - to_plain[span, :count] @ shared[:count]
            )
            self.mode[self._shared[span]] += shared[span] - plain
            # Other coefficients count from their usual values, so that a guess at this one stays near.
            start = -to_plain[span, count : span.start] @ shared[count : span.start]
            rows = 0 if shift.is_ordered or shift.stan_type == "real" else slice(None)
            follows = (to_plain - np.eye(len(to_plain)))[span, :end]
            self.data |= {named("start", shift): start[rows], named("follows", shift): follows[rows]}
        outer = precision[:count, :count]
        for term in reversed(structure.small):
            start = len(outer) - term.latent.size
            own = not_negative(outer[start:, start:] - np.eye(term.latent.size)) + np.eye(term.latent.size)
            slopes = np.asarray(-np.linalg.solve(own, outer[start:, :start]), float)
            self._eliminate_small(term, own, slopes, shared[:start])
            outer = outer[:start, :start] + outer[:start, start:] @ slopes
        return to_plain, shared, precision

    def _eliminate_small(self, term: Term, precision: Floats, slopes: Floats, outer: Floats) -> None:
        levels, width = term.latent.levels, term.latent.width
        by_column = precision.reshape(width, levels, width, levels)
        info = by_column - np.eye(len(precision)).reshape(by_column.shape)
        self._information[term] = info
        responses = np.column_stack([self._mean(term).ravel("F") - slopes @ outer, slopes])
        if term.latent.is_spectrum:
            values, vectors = np.linalg.eigh(info[0, :, 0])
            rank = min(max(int(np.sum(values > _LEAST_INFORMATION)), least_rank(term)), _MOST_RANK)
            roots, vectors = np.sqrt(np.maximum(values[-rank:], _LEAST_INFORMATION)), vectors[:, -rank:]
            numbers = {"rank": rank, "root": vectors * roots, "view": (vectors * (roots + 1 / roots)).T}
            self.data |= {named(stem, term): each for stem, each in numbers.items()}
            self._set_small_pulls(term, responses[:, np.newaxis])
            return
        if term.latent.spread_type == "vector":
            basis = triangular_basis(precision, self._values[named("spread", term)])
            self.data[named("squared_basis", term)] = basis.T**2
        else:
            # A rotation of the levels leaves their prior as it is.
            sizes = np.maximum(np.einsum("kjkj->k", info), JITTER)
            basis = np.linalg.eigh(np.einsum("kikj,k->ij", info, 1 / sizes))[1]
        rotated = not_negative(np.einsum("ij,kilj->jkl", basis, info @ basis))
        self._precision[term] = rotated + np.sum(basis**2, axis=0)[:, None, None] * np.eye(width)
        self.data |= {named("basis", term): basis, named("info", term): _squeezed(rotated, term)}
        responses = np.linalg.solve(basis, responses.reshape(width, levels, -1)).swapaxes(0, 1)
        self._set_small_pulls(term, self._precision[term] @ responses)

    def _set_small_pulls(self, term: Term, pulls: Floats) -> None:
        """Along the last axis, its own pull comes before that of each outer coefficient."""
        self.data[named("own_pull", term)] = _squeezed(pulls[..., 0], term)
        if pulls.shape[2] > 1:
            self.data[named("follows", term)] = _by_columns(pulls[..., 1:])

    def _follow_shared(
        self, term: Term, directions: Floats, to_plain: Floats, shared: Floats, precision: Floats
    ) -> None:
        structure, latent, weight = self._structure, term.latent, self._weights[term]
        response, mean = self._own_response(term, directions, structure.large), self._mean(term)
        for parent, levels in term.parents.items():
            if parent.is_small:
                columns = np.argmax(self._at[parent][levels][..., None] == self._shared, axis=-1)[:, None, :]
                self._slopes[term, parent] = np.take_along_axis(response, columns, 2)
                np.put_along_axis(response, columns, 0, 2)
            slopes = self._slopes[term, parent]
            mean = mean - (slopes @ self._mean(parent)[levels, :, None])[..., 0]
            self.data[named("follows", term, parent)] = (weight @ slopes).swapaxes(1, 2)
        response = response @ to_plain
        if term.rank and term.has_one_information and latent.width > 1:
            common = response.mean(axis=0)
            self.data[named("common", term)] = weight[0] @ common
            response, mean = response - common, mean - common @ shared
        if term.rank:
            # The combinations that move the term farthest, with both sides in units of their posterior sds.
            whitening = whitening_of(precision)
            response = response @ whitening.T
            reach = _by_columns(response).T @ _by_columns(self._precision[term] @ response)
            leading = np.zeros((len(reach), term.rank))
            leading[:, : len(reach)] = np.linalg.eigh(symmetric(reach))[1][:, ::-1][:, : term.rank]
            self.data[named("summary", term)] = summary = leading.T @ whitening @ precision
            response, shared = response @ leading, summary @ shared
        self.data[named("own_pull", term)] = _squeezed(
            (weight @ (mean - response @ shared)[..., None])[..., 0], term
        )
        if len(shared):
            self.data[named("follows", term)] = _by_columns(weight @ response)

    def _set_usual_spread(self, term: Term) -> None:
        spread, usual = self._values[named("spread", term)], named("usual", term)
        if term.latent.spread_type == "matrix":
            self.data[named("inverse", usual)] = np.linalg.inv(spread)
        elif term.latent.spread_type == "mixing":
            # Its inverse, but for the directions that it all but removes.
            left, sizes, right = np.linalg.svd(spread)
            least = _LEAST_SPREAD * sizes[0] / np.sqrt(1 + self._information[term].max())
            self.data[named("inverse", usual)] = inverse = (right.T * sizes / (sizes**2 + least**2)) @ left.T
            self.data[named("root", term)] = inverse.T @ self.data[named("root", term)]
        elif term.latent.spread_type == "vector":
            info = self._information[term]
            info = np.einsum("kjkj->j", info) if term.is_small else info[:, 0, 0]
            least = _LEAST_SPREAD * spread[np.argmax(info)] / np.sqrt(1 + info.max())
            self.data |= {named("least", term): least, usual: spread + least}
        else:
            self.data[usual] = float(spread)

    def _tune_scale(self, scale: Parameter) -> None:
        """Near 0, the log likelihood's curvature in `sd^2` is the sum of the squared informations."""
        sums, squares = np.zeros((2, scale.size))
        for term in (one for one in self._structure.terms if one.latent.scale == scale.variable):
            latent, info = term.latent, self._information[term]
            if latent.width > 1:
                root = self._values[named("spread", term)]
                unmixing = np.linalg.inv(root / np.linalg.norm(root, axis=1, keepdims=True))
                indexes = "aibj,ak,bk->kij" if term.is_small else "jab,ak,bk->kj"
                info = np.einsum(indexes, info, unmixing, unmixing, optimize=True)
                own = np.einsum("kjj->k", info) if term.is_small else info.sum(axis=1)
                own_squares = np.sum(info.reshape(latent.width, -1) ** 2, axis=1)
            elif term.is_small:
                own, own_squares = np.diagonal(info[0, :, 0]), np.sum(info[0, :, 0] ** 2, axis=1)
            else:
                own, own_squares = info[:, 0, 0], info[:, 0, 0] ** 2
            elements = np.broadcast_to(latent.scale_of, own.shape)
            sums += np.bincount(elements, own, scale.size)
            squares += np.bincount(elements, own_squares, scale.size)
        value, is_informed = self._values[scale.variable], sums > _LEAST_INFORMATION
        sums, squares = np.where(is_informed, [sums, squares], 1)
        units = value * np.where(is_informed, np.sqrt(sums / squares), _FAR_FROM_ZERO)
        rates = np.where(is_informed, squares**0.25 / np.sqrt(sums), _RATE_OF_LOG)
        gains = np.where(is_informed, _SHARPNESS, 1.0)
        rates /= gains
        numbers = {"unit": units, "rate": rates, "gain": gains, "center": raw_scale(value, units, rates)}
        self.data |= {named(stem, scale): each for stem, each in numbers.items()}
        self.mode[self._scale_places[scale]] = 0


def raw_scale(
    value: Floats,
    unit: Floats | float = 1,
    rate: Floats | float = 1,
    center: Floats | float = 0,
    gain: Floats | float = 1,
) -> Floats:
    """The parameter that gives an sd this value."""
    soft = np.arcsinh(value / unit) / rate
    return np.asarray((soft + np.log(-np.expm1(-soft)) - center) / gain)


def _times_levels(matrices: NDArray[Any], table: Floats) -> Floats:
    """Each level's matrix, or one for all, times that level's part of `(rows, width, levels)`."""
    if len(matrices) == 1:
        return np.asarray(matrices[0] @ table)
    return np.asarray(np.einsum("klj,dlj->dkj", np.ascontiguousarray(np.moveaxis(matrices, 0, 2)), table))


def _squeezed(values: Floats, term: Term) -> Floats:
    """A term with one column has vectors."""
    return values.ravel() if term.latent.width == 1 else values


def _by_columns(values: Floats) -> Floats:
    """From `(levels, width, count)` to a row for each effect, as Stan orders a matrix."""
    return values.swapaxes(0, 1).reshape(-1, values.shape[2])

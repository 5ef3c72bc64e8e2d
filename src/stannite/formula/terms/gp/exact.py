"""Exact processes: a latent value at each distinct point, from the Cholesky factor of their covariance."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum, Drawn, OwnValue, Purpose, Summand
from stannite.formula.priors.parameters import Parameters
from stannite.formula.stan.latents import Latent
from stannite.formula.stan.outputs import Output
from stannite.formula.stan.text import Code, block
from stannite.formula.syntax.derivatives import Direction, derivative
from stannite.formula.syntax.expressions import show
from stannite.formula.syntax.rows import DrawBlock, Rows
from stannite.formula.terms.context import numeric_points
from stannite.formula.terms.gp.kernels import DERIVATIVES, JITTER, distinct_points, draw_at
from stannite.formula.terms.gp.process import ProcessTerm
from stannite.support.arrays import Floats
from stannite.support.errors import FormulaError

_FIRST_LENGTH_SCALE: Final = 0.1  # of the points' extent
_MAX_POINTS: Final = 40_000


class _Points(NamedTuple):
    """Each process's scaled points, and for each layer the place of a row's value among all of them."""

    by_process: list[Floats]
    places: list[NDArray[np.intp]]


def _places_among(known: Floats, wanted: Floats) -> NDArray[np.intp]:
    """-1 for a point that is not there."""
    place_of = {point.tobytes(): place for place, point in enumerate(known)}
    return np.array([place_of.get(point.tobytes(), -1) for point in wanted], dtype=np.intp)


class ExactProcess(ProcessTerm):
    def _points(self, rows: Rows) -> _Points:
        return rows.once(self, lambda: self._find_points(rows))

    def _find_points(self, rows: Rows) -> _Points:
        every_point, layers = numeric_points(self.arguments.variables, rows), self.layers(rows)
        found, start = _Points([], [np.zeros(rows.count, dtype=np.intp) for _ in layers]), 0
        for process, members in enumerate(self.members(rows)):
            points, places = every_point[members] / self.learned[process]["unit"], np.arange(len(members))
            if self.merges_equal_points or rows.is_new:
                points, places = distinct_points(points)
            for layer, layer_places in zip(layers, found.places, strict=True):
                own = layer.processes[members] == process
                layer_places[members[own]] = start + places[own]
            found.by_process.append(points)
            start += len(points)
        return found

    @cached_property
    def sizes(self) -> list[int]:
        return [len(points) for points in self._points(self.context.rows).by_process]

    def data(self) -> Iterator[Datum]:
        total, count, term = self.name("Mgp"), self.scope.rows, show(self.arguments.call)
        about = f"{term}: number of points"
        yield Datum(total, "int<lower=0>", lambda rows: sum(map(len, self._points(rows).by_process)), about)
        points = np.concatenate(self._points(self.context.rows).by_process)
        if self.scale_count == self.dimension:
            yield Datum(
                self.name("Xgp"), f"array[{self.dimension}, {total}] real", points.T, "their coordinates"
            )
        else:
            yield Datum(self.name("Xgp"), f"array[{total}] vector[{self.dimension}]", points, "the points")
        for at in range(self.layer_count):
            stan_type = f"array[{count}] int<lower=1, upper={total}>"
            yield Datum(
                self.name("Jgp", at + 1), stan_type, partial(self._places, at), "each row's point", True
            )
            if self.is_weighted:
                yield Datum(
                    self.name("Cgp", at + 1), f"vector[{count}]", partial(self._weights, at), "by", True
                )

    def _places(self, at: int, rows: Rows) -> NDArray[Any]:
        return self._points(rows).places[at] + 1

    def _weights(self, at: int, rows: Rows) -> Floats:
        return self.layers(rows)[at].weights

    def code(self, parameters: Parameters) -> Code:
        if max(self.sizes) > _MAX_POINTS:
            message = f"An exact process of {max(self.sizes):,} points would not fit in memory."
            raise FormulaError(message, self.arguments.call.span, "Approximate it, as with `k = 20`.")
        code = self.hyperparameters(parameters, self.name("Mgp"))
        code.transformed_parameters.append(f"vector[{self.name('Mgp')}] {self.name('gp')};")
        for process, size in enumerate(self.sizes):
            span, side = self.span(process), size if len(self.sizes) > 1 else self.name("Mgp")
            values, raw = self.name("gp") + span, self.name("zgp") + span
            lines = [
                f"matrix[{side}, {side}] covariance = {self._covariance(process)};",
                f"{values} = cholesky_decompose(add_diag(covariance, {JITTER})) * {raw};",
            ]
            code.transformed_parameters += block("", lines)
        return code

    def _covariance(self, process: int) -> str:
        factors = []
        for axis in range(self.scale_count):
            points = (
                self.name("Xgp") + f"[{axis + 1}]" * (self.scale_count == self.dimension) + self.span(process)
            )
            sd = "1.0" if axis else f"{self.name('sdgp')}[{process + 1}]"
            lscale = f"{self.name('lscale')}[{process * self.scale_count + axis + 1}]"
            factors.append(f"gp_{self.kernel}_cov({points}, {sd}, {lscale})")
        return " .* ".join(factors)

    def latents(self) -> Iterator[Latent]:
        if len(self.sizes) == 1:
            factor = f"cholesky_decompose(add_diag({self._covariance(0)}, {JITTER}))"
            latent = Latent(
                self.name("zgp"), self.sizes[0], self.name("Mgp"), factor, "mixing", is_spectrum=True
            )
            starts = {self.name("lscale"): _FIRST_LENGTH_SCALE * self.learned[0]["extent"]}
            yield replace(latent, scale=self.name("sdgp"), starts=starts)

    def outputs(self) -> Iterator[Output]:
        yield from super().outputs()
        # The factor is too ill-conditioned to give the same values when computed again elsewhere.
        yield Output(self.name("gp"), "zgp")

    def draws(self) -> list[Drawn]:
        return [
            Drawn(
                self.name("gp"),
                f"vector[{self.name('Mgp')}]",
                self._values,
                tuple(map(self.name, ("gp", "sdgp", "lscale"))),
                derivative=self._derivative,
                indexed_by=(self.name("Mgp"), *(self.name("Jgp", at + 1) for at in range(self.layer_count))),
            )
        ]

    def _values(self, rows: Rows, draws: DrawBlock) -> Floats:
        fitted = draws.variables[self.name("gp")]
        if not rows.is_new:
            return fitted
        each = []
        for process, wanted in enumerate(self._points(rows).by_process):
            points, values = self._extended(process, rows, draws)
            each.append(values[:, _places_among(points, wanted)])
        return np.hstack(each)

    def _extended(self, process: int, rows: Rows, draws: DrawBlock) -> tuple[Floats, Floats]:
        """The fitted points and then the new ones, with their values. All sides of a comparison share one path."""

        def extend() -> tuple[Floats, Floats]:
            known = self._points(self.context.rows).by_process[process]
            fitted = np.hsplit(draws.variables[self.name("gp")], np.cumsum(self.sizes)[:-1])[process]
            wanted = np.vstack([self._points(one).by_process[process] for one in rows.compared[1:] or [rows]])
            unseen = wanted[_places_among(known, wanted) < 0]
            if not len(unseen):
                return known, fitted
            unseen = distinct_points(unseen)[0]
            drawn = self._drawn(process, unseen, known, fitted, draws)
            return np.vstack([known, unseen]), np.hstack([fitted, drawn])

        return draws.once((self, process), extend)

    def _drawn(
        self,
        process: int,
        wanted: Floats,
        known: Floats,
        given: Floats,
        draws: DrawBlock,
        axis: int | None = None,
    ) -> Floats:
        # In order of their coordinates, so that the order of the rows does not matter.
        order, values = np.lexsort(wanted.T), np.empty((draws.count, len(wanted)))
        purpose = f"{self.name('gp')} {process}" + " slope" * (axis is not None)
        noise = draws.normals(purpose, list(map(repr, wanted[order].tolist())))[..., 0]
        sds = draws.variables[self.name("sdgp")][:, process]
        lscales = draws.variables[self.name("lscale")].reshape(len(sds), -1, self.scale_count)[:, process]
        for draw in range(draws.count if len(wanted) else 0):
            values[draw, order] = draw_at(
                wanted[order], known, given[draw], self.kernel, sds[draw], lscales[draw], noise[draw], axis
            )
        return values

    def _derivative(self, direction: Direction) -> Callable[[Rows, DrawBlock], Floats] | None:
        """The derivative of a process is a process too, which is drawn given the values."""
        call, variables = self.arguments.call, self.arguments.variables
        if not (axes := [axis for axis, variable in enumerate(variables) if direction.moves(variable)]):
            return None
        if self.kernel not in DERIVATIVES:
            raise FormulaError(
                f"`{show(call)}` is too rough to have a slope.", call.span, "Use `comparisons`."
            )

        def rates(rows: Rows, draws: DrawBlock) -> Floats:
            points, speeds = self._points(rows), derivative(variables[axes[0]], rows.evaluator, direction)
            of_point = np.zeros(sum(map(len, points.by_process)))
            for places in points.places:
                of_point[places] = speeds
            if axes[1:] or not all(
                np.allclose(of_point[places], speeds, 1e-12, 0) for places in points.places
            ):
                message = f"A slope of `{show(call)}` needs `{direction.column}` to be alone in one of its variables."
                raise FormulaError(message, call.span, "Use `comparisons`.")
            each = [
                self._drawn(process, wanted, *self._extended(process, rows, draws), draws, axes[0])
                / self.learned[process]["unit"]
                for process, wanted in enumerate(points.by_process)
            ]
            return np.hstack(each) * of_point

        return rates

    def own_value(self, rows: Rows) -> OwnValue:
        alone = [np.bincount(places)[places] == 1 for places in self._points(rows).places]
        return OwnValue(np.any(alone, axis=0))

    def summand(self, purpose: Purpose) -> Summand:
        layers = range(1, self.layer_count + 1)
        weights = [f"{self.name('Cgp', at)} .* " * self.is_weighted for at in layers]
        return Summand(
            vectors=[f"{weights[at - 1]}{self.name('gp')}[{self.name('Jgp', at)}]" for at in layers]
        )

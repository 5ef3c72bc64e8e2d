"""Exact processes: a latent value at each distinct point, from the Cholesky factor of their covariance."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum, Drawn, OwnValue, Purpose, Summand
from stannite.formula.priors.parameters import Parameters
from stannite.formula.stan.outputs import Output
from stannite.formula.stan.text import Code, block
from stannite.formula.syntax.expressions import show
from stannite.formula.syntax.rows import DrawBlock, Rows
from stannite.formula.terms.context import numeric_points
from stannite.formula.terms.gp.kernels import JITTER, distinct_points, draw_at
from stannite.formula.terms.gp.process import ProcessTerm
from stannite.support.arrays import Floats
from stannite.support.errors import FormulaError

_MAX_POINTS: Final = 40_000


class _Points(NamedTuple):
    """Each process's scaled points, and for each layer the place of a row's value among all of them."""

    by_process: list[Floats]
    places: list[NDArray[np.intp]]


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
            factors = []
            for axis in range(self.scale_count):
                points = self.name("Xgp") + f"[{axis + 1}]" * (self.scale_count == self.dimension) + span
                sd = "1.0" if axis else f"{self.name('sdgp')}[{process + 1}]"
                lscale = f"{self.name('lscale')}[{process * self.scale_count + axis + 1}]"
                factors.append(f"gp_{self.kernel}_cov({points}, {sd}, {lscale})")
            values, raw = self.name("gp") + span, self.name("zgp") + span
            lines = [
                f"matrix[{side}, {side}] covariance = {' .* '.join(factors)};",
                f"{values} = cholesky_decompose(add_diag(covariance, {JITTER})) * {raw};",
            ]
            code.transformed_parameters += block("", lines)
        return code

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
            )
        ]

    def _values(self, rows: Rows, draws: DrawBlock) -> Floats:
        fitted = draws.variables[self.name("gp")]
        if not rows.is_new:
            return fitted
        known = self._points(self.context.rows).by_process
        each = zip(
            self._points(rows).by_process, known, np.hsplit(fitted, np.cumsum(self.sizes)[:-1]), strict=True
        )
        return np.hstack([self._values_at(process, *parts, draws) for process, parts in enumerate(each)])

    def _values_at(
        self, process: int, wanted: Floats, known: Floats, fitted: Floats, draws: DrawBlock
    ) -> Floats:
        place_of = {point.tobytes(): place for place, point in enumerate(known)}
        places = np.array([place_of.get(point.tobytes(), -1) for point in wanted], dtype=np.intp)
        values, unseen = fitted[:, places], np.flatnonzero(places < 0)
        if not len(unseen):
            return values
        # In order of their coordinates, so that the order of the rows does not matter.
        unseen = unseen[np.lexsort(wanted[unseen].T)]
        noise = draws.normals(f"{self.name('gp')} {process}", list(map(repr, wanted[unseen].tolist())))[
            ..., 0
        ]
        sds = draws.variables[self.name("sdgp")][:, process]
        lscales = draws.variables[self.name("lscale")].reshape(len(sds), -1, self.scale_count)[:, process]
        for draw in range(draws.count):
            values[draw, unseen] = draw_at(
                wanted[unseen], known, fitted[draw], self.kernel, sds[draw], lscales[draw], noise[draw]
            )
        return values

    def own_value(self, rows: Rows) -> OwnValue:
        alone = [np.bincount(places)[places] == 1 for places in self._points(rows).places]
        return OwnValue(np.any(alone, axis=0))

    def summand(self, purpose: Purpose) -> Summand:
        layers = range(1, self.layer_count + 1)
        weights = [f"{self.name('Cgp', at)} .* " * self.is_weighted for at in layers]
        return Summand(
            vectors=[f"{weights[at - 1]}{self.name('gp')}[{self.name('Jgp', at)}]" for at in layers]
        )

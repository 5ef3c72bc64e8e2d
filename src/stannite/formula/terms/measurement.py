"""`me`: predictors that were measured with a known error. Their true values belong to the whole model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import OWN_NORMAL, Component, Datum, Drawn, OwnValue
from stannite.formula.families.missing import normal_given_measurement
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.latents import Latent
from stannite.formula.stan.outputs import Output, array, correlations, scalars
from stannite.formula.stan.text import Address, Code
from stannite.formula.syntax.deferred import DrawnValues, by_run, normals_of_run
from stannite.formula.syntax.derivatives import Direction, derivative
from stannite.formula.syntax.expressions import Expr, Name, RCall, show
from stannite.formula.syntax.rows import DrawBlock, Rows, fingerprint
from stannite.formula.terms.context import Arguments, Context
from stannite.formula.terms.design import own_name
from stannite.formula.terms.groups.levels import group_factor
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, FormulaError, warn


@dataclass(frozen=True, slots=True)
class Measured:
    value: Expr
    error: Expr
    label: str


class TrueValues(Component):
    """All the measured variables with one `gr`. They are jointly normal."""

    def __init__(self, grouping: list[Name], number: int, context: Context) -> None:
        self._grouping, self._number, self._context = grouping, number, context
        self._group = ":".join(name.name for name in grouping)
        self.measured: list[Measured] = []
        self.needs_all_rows = bool(grouping)

    def _name(self, stem: str, *place: int) -> str:
        return "_".join(map(str, [stem, self._number, *(at + 1 for at in place)]))

    def row(self, measured: Measured, fitting: bool) -> str:
        index = "n" if fitting and not self._grouping else f"{self._name('Jme')}[n]"
        return f"{self._name('Xme', self.measured.index(measured))}[{index}]"

    def _units(self, rows: Rows) -> NDArray[Any]:
        if not self._grouping:
            return np.arange(rows.count)
        return rows.once(self, lambda: group_factor(self._grouping, rows)).codes

    def _by_unit(self, expr: Expr, rows: Rows) -> NDArray[np.float64]:
        units, values = self._units(rows), rows.evaluator.numeric_variable(expr)
        each = np.empty(units.max(initial=-1) + 1)
        each[units] = values
        if (each[units] != values).any():
            raise DataError(
                f"`{show(expr)}` must have one value for each level of `{self._group}`.", expr.span
            )
        return each

    def _errors(self, expr: Expr, rows: Rows) -> NDArray[np.float64]:
        errors = self._by_unit(expr, rows)
        if (errors <= 0).any():
            raise DataError(f"The measurement error `{show(expr)}` must be positive.", expr.span)
        return errors

    def data(self) -> Iterator[Datum]:
        count, about = self._name("Nme"), "number of true values"
        yield Datum(count, "int<lower=0>", lambda rows: int(self._units(rows).max(initial=-1)) + 1, about)
        stan_type = f"array[{self._context.scope.rows}] int<lower=1, upper={count}>"
        yield Datum(
            self._name("Jme"), stan_type, lambda rows: self._units(rows) + 1, "each row's true value", True
        )
        for at, measured in enumerate(self.measured):
            values, errors = partial(self._by_unit, measured.value), partial(self._errors, measured.error)
            yield Datum(
                self._name("Xn", at), f"vector[{count}]", values, f"{show(measured.value)}, as measured"
            )
            yield Datum(self._name("noise", at), f"vector<lower=0>[{count}]", errors, "the sd of its error")

    @property
    def _is_correlated(self) -> bool:
        return len(self.measured) > 1 and self._context.mecor

    def slots(self) -> dict[Address, Slot]:
        slots = {Address("meanme"): Slot(), Address("sdme"): slot(lower=0)}
        slots |= {
            Address(class_, coef=own.label): Slot() for class_ in ("meanme", "sdme") for own in self.measured
        }
        if self._is_correlated:
            slots[Address("corme", group=self._group)] = Slot(shape="correlation")
            slots[Address("corme")] = slot("lkj(1)", shape="correlation")
        return slots

    def code(self, parameters: Parameters) -> Code:
        code, size, count = Code(), str(len(self.measured)), self._name("Nme")
        for class_, about in (("meanme", "means of true values"), ("sdme", "their sds")):
            addresses = [Address(class_, coef=measured.label) for measured in self.measured]
            code += parameters.vector(self._name(class_), size, addresses, about)
        factor = self._name("Lme")
        if self._is_correlated:
            code += parameters.correlation(factor, size, Address("corme", group=self._group))
            matrix = f"matrix[{size}, {size}] {self._name('Corme')}"
            code.generated_quantities.append(f"{matrix} = multiply_lower_tri_self_transpose({factor});")
        for at in range(len(self.measured)):
            raw = standard = self._name("zme", at)
            if self._is_correlated and at:
                parts = (
                    f"{factor}[{at + 1}, {other + 1}] * {self._name('zme', other)}" for other in range(at + 1)
                )
                standard = f"({' + '.join(parts)})"
            true, mean, sd = self._name("Xme", at), self._name("meanme"), self._name("sdme")
            code.parameters.append(f"vector[{count}] {raw};")
            code.transformed_parameters.append(
                f"vector[{count}] {true} = {mean}[{at + 1}] + {sd}[{at + 1}] * {standard};"
            )
            code.model.append(
                f"target += normal_lpdf({self._name('Xn', at)} | {true}, {self._name('noise', at)});"
            )
            code.model.append(f"target += std_normal_lpdf({raw});")
        return code

    def latents(self) -> Iterator[Latent]:
        units, count, sd = self._units(self._context.rows), self._name("Nme"), self._name("sdme")
        for at in range(len(self.measured)):
            spread = f"{sd}[{at + 1}]" + f" * {self._name('Lme')}[{at + 1}, {at + 1}]" * (
                self._is_correlated and at > 0
            )
            yield Latent(
                self._name("zme", at), units.max() + 1, count, spread, codes=units, scale=sd, scale_of=at
            )

    def outputs(self) -> Iterator[Output]:
        labels, rows = [measured.label for measured in self.measured], self._context.rows
        for class_ in ("meanme", "sdme"):
            yield scalars(self._name(class_), class_, [f"{class_}_{label}" for label in labels])
        if self._is_correlated:
            stem = "_".join(filter(None, ["corme", self._group]))
            yield replace(correlations(self._name("Corme"), "corme", stem, labels, section=""), rows={})
        levels = (group_factor(self._grouping, rows).levels,) if self._grouping else ()
        shape = [len(levels[0]) if levels else rows.count]
        for at, label in enumerate(labels):
            yield replace(
                array(self._name("Xme", at), "Xme", f"Xme_{label}", shape, labels=levels), latent=True
            )

    def own_value(self, rows: Rows) -> OwnValue:
        units = self._units(rows)
        own_rows = np.bincount(units)[units] == 1
        if len(self.measured) > 1 or self._grouping:
            return OwnValue(own_rows)
        draws = [Drawn(self._name(stem), "vector[1]") for stem in ("meanme", "sdme")]
        mean, sd = (f"{one.name}[1]" for one in draws)
        measured, error = (f"{self._name(stem, 0)}[{self._name('Jme')}[n]]" for stem in ("Xn", "noise"))
        old, new = (
            self.row(self.measured[0], False),
            normal_given_measurement(mean, sd, measured, error, OWN_NORMAL),
        )
        return OwnValue(own_rows, lambda _, summand: summand.replacing(old, new), draws)

    def draws(self) -> Iterator[Drawn]:
        for at in range(len(self.measured)):
            name, stan_type = self._name("Xme", at), f"vector[{self._name('Nme')}]"
            reads = (name, *map(self._name, ("meanme", "sdme", *["Corme"] * self._is_correlated)))
            yield Drawn(
                name,
                stan_type,
                partial(self._drawn, at),
                reads,
                (name,),
                partial(self._derivative, at),
                indexed_by=(self._name("Nme"), self._name("Jme")),
            )

    def _derivative(self, at: int, direction: Direction) -> Callable[[Rows, DrawBlock], NDArray[Any]] | None:
        """An effect is that of the true value, so it moves as far as its measurement."""
        expr = self.measured[at].value

        def rates(rows: Rows, draws: DrawBlock) -> NDArray[Any]:
            each = np.empty(self._units(rows).max() + 1)
            each[self._units(rows)] = derivative(expr, rows.evaluator, direction)
            return np.broadcast_to(each, (draws.count, len(each)))

        return rates if direction.moves(expr) else None

    def _drawn(self, at: int, rows: Rows, draws: DrawBlock) -> DrawnValues:
        if not rows.is_new:
            if (kept := draws.variables.get(self._name("Xme", at))) is not None:
                return kept
            advice = 'Fit with `save_pars={"latent": True}` to use the fitted values.'
            warn(f"The true values of `me()` were not kept, so they are drawn as for new rows. {advice}")
        return by_run(draws.count, int(self._units(rows).max()) + 1, self._as_new(at, rows, draws))

    def _as_new(self, at: int, rows: Rows, draws: DrawBlock) -> Callable[[slice], Floats]:
        kept, expr = draws.variables.get(self._name("Xme", at)), self.measured[at].value
        before = rows.compared[0] if rows.compared else None
        if before and before.has(expr) and np.array_equal(self._units(rows), self._units(before)):
            unchanged = self._as_new(at, before, draws)
            change = self._by_unit(expr, rows) - self._by_unit(expr, before)
            return lambda run: unchanged(run) + change[run]
        # Correlated values tell about each other, where the rows have their measurements.
        places = tuple(
            place
            for place, one in enumerate(self.measured)
            if place == at or (self._is_correlated and rows.has(one.value) and rows.has(one.error))
        )
        jointly = draws.once((self, places), lambda: self._given_measurements(places, rows, draws))
        if kept is None or not self._grouping:
            return lambda run: jointly(run)[places.index(at)]
        fitted = self._fitted_places(self.measured[at], rows)
        return lambda run: np.where(fitted[run] >= 0, kept[:, fitted[run]], jointly(run)[places.index(at)])

    def _fitted_places(self, measured: Measured, rows: Rows) -> NDArray[np.intp]:
        """For each level, its place among the fitted ones if it has their measurement too, or else -1."""

        def units(some: Rows) -> Iterator[tuple[str, float]]:
            return zip(
                group_factor(self._grouping, some).levels, self._by_unit(measured.value, some), strict=True
            )

        place_of = {unit: place for place, unit in enumerate(units(self._context.rows))}
        return np.array([place_of.get(unit, -1) for unit in units(rows)], dtype=np.intp)

    def _given_measurements(
        self, places: Sequence[int], rows: Rows, draws: DrawBlock
    ) -> Callable[[slice], Floats]:
        """For a run of units, `(places, draws, units)`: a draw from the population, corrected by the measurements.

        This is Matheron's rule.
        """
        chosen, size = [self.measured[at] for at in places], len(places)
        values = np.column_stack([self._by_unit(one.value, rows) for one in chosen])
        errors = np.column_stack([self._errors(one.error, rows) for one in chosen])
        means, sds = (draws.variables[self._name(stem)][:, list(places)] for stem in ("meanme", "sdme"))
        covariances = sds[:, :, None] * sds[:, None, :]
        if size > 1:
            above = np.triu(np.nan_to_num(draws.variables[self._name("Corme")]), k=1)[
                :, *np.ix_(places, places)
            ]
            covariances *= above + above.swapaxes(1, 2) + np.eye(size)
        variances, axes = np.linalg.eigh(covariances)
        roots = axes * np.sqrt(np.maximum(variances, 0))[:, None, :]
        levels = group_factor(self._grouping, rows).levels if self._grouping else ()
        seed = fingerprint(draws.rng.integers(2**63), values, errors)

        def of_run(run: slice) -> Floats:
            if levels:
                noise = np.moveaxis(
                    draws.normals(f"{self._name('Xme')} {places}", levels[run], 2 * size), -1, 0
                )
            else:
                noise = normals_of_run(seed, run, 2 * size, draws.count)
            true = means.T[..., None] + np.einsum("dij,jdn->idn", roots, noise[:size])
            left = np.moveaxis(covariances, 0, -1)[..., None]
            # The errors are independent, so each measurement can correct the draw in turn.
            for at, (value, error) in enumerate(zip(values[run].T, errors[run].T, strict=True)):
                gains = left[:, 0] / (left[at, 0] + error**2)
                true += gains * (value - true[at] - error * noise[size + at])
                left = left[:, 1:] - gains[:, None] * left[at, 1:]
            return np.asarray(true)

        return of_run


def me_arguments(call: RCall) -> Arguments:
    return Arguments.of(call, ("x", "sdx"), ("gr",))


def true_values(arguments: Arguments, context: Context) -> tuple[TrueValues, Measured]:
    """Find the variable among those of the whole model, or add it."""
    if any(likelihood.left.subset for likelihood in context.likelihoods.values()):
        raise FormulaError("`me()` cannot be used together with `subset()`.", arguments.call.span)
    sets = context.shared(TrueValues, dict[tuple[Name, ...], TrueValues])
    label = own_name(f"me{show(arguments.given['x'])}", context.shared(Measured, dict))
    grouping, measured = (
        arguments.grouping("gr"),
        Measured(arguments.given["x"], arguments.given["sdx"], label),
    )
    own = sets.setdefault(tuple(grouping), TrueValues(grouping, len(sets) + 1, context))
    if measured not in own.measured:
        if any(other.label == measured.label for each in sets.values() for other in each.measured):
            message = f"Every `me()` of `{show(measured.value)}` must have the same error and `gr`."
            raise FormulaError(message, arguments.call.span)
        own.measured.append(measured)
    return own, measured

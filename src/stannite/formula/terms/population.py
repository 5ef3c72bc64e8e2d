"""The population-level terms of a linear predictor: its intercept, design matrix and offsets."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Component, Datum, Drawn, Purpose, Summand
from stannite.formula.families.records import PredictorPlan
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot
from stannite.formula.stan.outputs import COEFFICIENTS, Output, scalars
from stannite.formula.stan.text import Address, Code, block, commented
from stannite.formula.syntax.algebra import is_reserved_intercept
from stannite.formula.syntax.expressions import column_names, show
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.context import Context
from stannite.formula.terms.design import design_matrix, learn_design
from stannite.formula.terms.parsing import Linear
from stannite.support.errors import DataError, FormulaError


class Population(Component):
    """Without centering, the intercept is a column of ones, with a coefficient like any other."""

    def __init__(self, formula: Linear, plan: PredictorPlan, context: Context) -> None:
        self.context, self.scope, self.offsets = context, context.scope, formula.terms.offsets
        self.design = learn_design(formula.terms.population, context.rows)
        options = formula.options
        # A sparse matrix is not centered in brms, which changes what the priors are on.
        center = (
            plan.centered
            and not options.sparse
            and (not self.scope.nlpar if options.center is None else options.center)
        )
        if not center and plan.intercept != "absent":
            self.design = self.design.with_intercept_column()
        self.is_centered = center and self.design.intercept and bool(self.design.terms)
        self.has_intercept = self.design.intercept and plan.intercept != "absent"
        self.is_intercept_dropped = not self.design.intercept
        self._is_rotated = options.decomp == "QR" and bool(self.design.terms)
        self._declares_intercept = plan.intercept == "own"
        self._intercept_at_zero = self.scope.name("b") + "_Intercept"

    @property
    def centering_shift(self) -> str:
        """Stan text for the predictor at the means of its columns, less that at zero; empty if it is 0."""
        name = self.scope.name
        return f"dot_product({name('means_X')}, {name('b')})" if self.is_centered else ""

    def matrix(self, rows: Rows) -> NDArray[np.float64]:
        return rows.once(self, lambda: design_matrix(self.design, rows))

    def offset(self, rows: Rows) -> NDArray[np.float64]:
        return sum(map(rows.evaluator.numeric_variable, self.offsets), np.zeros(rows.count))

    def data(self) -> Iterator[Datum]:
        name, count = self.scope.name, self.scope.rows
        if self.design.terms:
            yield Datum(name("K"), "int<lower=1>", len(self.design.column_names))
            yield Datum(
                name("X"),
                f"matrix[{count}, {name('K')}]",
                self.matrix,
                f"predictors of {self.scope.nlpar or self.scope.variable}",
                by_row=True,
            )
        if self.offsets:
            about = " + ".join(map(show, self.offsets))
            yield Datum(name("offsets"), f"vector[{count}]", self.offset, about, by_row=True)

    def slots(self) -> dict[Address, Slot]:
        names = ("", *self.design.column_names) if self.design.terms else ()
        slots = {self.scope.address("b", name): Slot() for name in names}
        if self.has_intercept:
            # In extended precision where there is any, so that all 15 printed digits are right.
            offset = np.mean(self.offset(self.context.rows), dtype=np.longdouble) if self.offsets else 0
            likelihood = self.context.likelihood
            default = (
                Slot() if self.scope.nlpar else likelihood.intercept_slot(self.scope.dpar, float(offset))
            )
            slots[self.scope.address("Intercept")] = default
        return slots

    def code(self, parameters: Parameters) -> Code:
        code, name = Code(), self.scope.name
        if self.has_intercept:
            code += self._intercept_code(parameters)
        if self.design.terms:
            addresses = [self.scope.address("b", coef) for coef in self.design.column_names]
            code += parameters.vector(
                name("bQ" if self._is_rotated else "b"), name("K"), addresses, "coefficients"
            )
        if self.is_centered:
            count, matrix, centered, means = map(name, ("K", "X", "Xc", "means_X"))
            about = "centered, which decouples the intercept from the slopes"
            code.transformed_data += [
                f"vector[{count}] {means};",
                commented(f"matrix[{self.scope.rows}, {count}] {centered};", about),
                *block(
                    f"for (k in 1:{count})",
                    [
                        f"{means}[k] = mean({matrix}[:, k]);",
                        f"{centered}[:, k] = {matrix}[:, k] - {means}[k];",
                    ],
                ),
            ]
        return code + self._rotation(parameters) if self._is_rotated else code

    def _rotation(self, parameters: Parameters) -> Code:
        """The priors of class `b` are then on the coefficients of the orthogonal columns."""
        if parameters.priors.at(self.scope.address("b")).bounds != (-np.inf, np.inf):
            raise FormulaError('Coefficients cannot have bounds under `decomp="QR"`.')
        columns = design_matrix(self.design, self.context.rows)
        columns -= columns.mean(axis=0) * self.is_centered
        if (
            np.linalg.matrix_rank(columns / np.maximum(np.abs(columns).max(axis=0), 1e-300))
            < columns.shape[1]
        ):
            raise DataError('`decomp="QR"` needs predictors of which none is a combination of the others.')
        count, rotated, back, on_rotated, b = map(self.scope.name, ("K", "XQ", "XR_inv", "bQ", "b"))
        matrix, root = self.scope.name("Xc" if self.is_centered else "X"), f"sqrt({self.scope.rows} - 1)"
        return Code(
            transformed_data=[
                commented(
                    f"matrix[{self.scope.rows}, {count}] {rotated} = qr_thin_Q({matrix}) * {root};",
                    "orthogonal",
                ),
                f"matrix[{count}, {count}] {back} = inverse(qr_thin_R({matrix}) / {root});",
            ],
            transformed_parameters=[
                commented(f"vector[{count}] {b} = {back} * {on_rotated};", "of the given predictors")
            ],
        )

    def _intercept_code(self, parameters: Parameters) -> Code:
        name, code = self.scope.name("Intercept"), Code()
        if self._declares_intercept:
            about = "with the predictors at their means" if self.is_centered else ""
            code += parameters.real(name, self.scope.address("Intercept"), about)
        at_zero = f"real {self._intercept_at_zero} = {name}"
        if self.is_centered:
            at_zero = commented(f"{at_zero} - {self.centering_shift};", "with the predictors at zero")
        code.generated_quantities.append(at_zero if self.is_centered else f"{at_zero};")
        return code

    def outputs(self) -> Iterator[Output]:
        reported = self.scope.reported
        if self.has_intercept:
            yield scalars(self._intercept_at_zero, "b_Intercept", [reported("b", "Intercept")], COEFFICIENTS)
            yield scalars(self.scope.name("Intercept"), "Intercept", [reported("Intercept")])
        names = [reported("b", name) for name in self.design.column_names]
        yield scalars(self.scope.name("b"), "b", names, COEFFICIENTS)

    def draws(self) -> list[Drawn]:
        name = self.scope.name
        intercept = [Drawn(self._intercept_at_zero, "real")] * self.has_intercept
        return [*intercept, Drawn(name("b"), f"vector[{name('K')}]")]

    def summand(self, purpose: Purpose) -> Summand:
        name, is_fit = self.scope.name, purpose == "fit"
        intercept = name("Intercept") if is_fit else self._intercept_at_zero
        product = f"{name('Xc' if is_fit and self.is_centered else 'X')} * {name('b')}"
        product = f"{name('XQ')} * {name('bQ')}" if is_fit and self._is_rotated else product
        vectors = [product] * bool(self.design.terms) + [name("offsets")] * bool(self.offsets)
        return Summand(scalars=[intercept] * self.has_intercept, vectors=vectors)

    def effects(self) -> Iterator[tuple[str, ...]]:
        for term in self.design.terms:
            yield tuple(column_names(one.expr for one in term if not is_reserved_intercept(one.expr)))

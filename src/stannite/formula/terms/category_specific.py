"""`cs`: in an ordinal model, effects that differ from one threshold to the next."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final

import numpy as np

from stannite.formula.components import Component, Datum, Drawn, Purpose, Reads, Summand
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot
from stannite.formula.stan.outputs import COEFFICIENTS, Output, ReportedArray
from stannite.formula.stan.text import Address, Code
from stannite.formula.syntax.algebra import Term, Terms, expand_right_side
from stannite.formula.syntax.expressions import Sum, bind_arguments, column_names, show
from stannite.formula.terms.context import Context, GroupColumn, SpecialKind, lone_call
from stannite.formula.terms.design import Design, design_matrix, learn_design
from stannite.support.errors import FormulaError

CATEGORY_FUNCTIONS: Final = ("cs", "cse")


def _inner_terms(products: Sequence[Term]) -> Terms:
    calls = [lone_call(product, CATEGORY_FUNCTIONS) for product in products]
    first, *others = (bind_arguments(call, ("expr",))["expr"] for call in calls)
    side = expand_right_side(Sum(first, tuple(("+", other) for other in others), first.span), dot=())
    if side.bars or side.offsets:
        raise FormulaError(
            "`cs()` cannot hold an offset or a group term.", first.span, "Write `(cs(1) | g)`."
        )
    return side.population


def _threshold_count(products: Sequence[Term], context: Context) -> int:
    if context.scope.dpar != "mu" or not context.likelihood.threshold_count:
        message = f"`{show(products[0][0])}` needs the `mu` of an ordinal family, with one set of thresholds."
        raise FormulaError(message, products[0][0].span)
    return context.likelihood.threshold_count


class CategoryEffects(Component):
    """`bcs` holds all the thresholds of one column, and then those of the next."""

    def __init__(self, products: Sequence[Term], context: Context) -> None:
        self._scope, self._thresholds = context.scope, _threshold_count(products, context)
        self._terms = Terms(True, _inner_terms(products).products)
        self._design = learn_design(self._terms, context.rows)
        self._names = self._design.column_names
        self._matrix, self._vector = self._scope.name("Xcs"), self._scope.name("bcs")
        if not self._names:
            raise FormulaError(
                "`cs()` needs a variable: the thresholds are its intercepts.", products[0][0].span
            )

    def data(self) -> Iterator[Datum]:
        stan_type, about = (
            f"matrix[{self._scope.rows}, {len(self._names)}]",
            "columns with category-specific effects",
        )
        yield Datum(self._matrix, stan_type, partial(design_matrix, self._design), about, True)

    def slots(self) -> dict[Address, Slot]:
        return {self._scope.address("b", coef): Slot() for coef in ("", *self._names)}

    def code(self, parameters: Parameters) -> Code:
        addresses = [self._scope.address("b", name) for name in self._names for _ in range(self._thresholds)]
        return parameters.vector(self._vector, str(len(addresses)), addresses, "by column, then by threshold")

    def outputs(self) -> Iterator[Output]:
        positions = np.arange(len(self._names) * self._thresholds).reshape(len(self._names), -1)
        arrays = tuple(
            map(ReportedArray, (self._scope.reported("bcs", name) for name in self._names), positions)
        )
        rows = {name: name.removeprefix("bcs_") for array in arrays for name in array.names}
        yield Output(self._vector, "bcs", arrays=arrays, section=COEFFICIENTS, rows=rows)

    def draws(self) -> list[Drawn]:
        return [Drawn(self._vector, f"vector[{len(self._names) * self._thresholds}]")]

    def summand(self, purpose: Purpose) -> Summand:
        places = ["k", *(f"{column * self._thresholds} + k" for column in range(1, len(self._names)))]
        return Summand(
            by_threshold=[
                f"{self._matrix}[n, {column}] * {self._vector}[{place}]"
                for column, place in enumerate(places, 1)
            ]
        )

    def effects(self) -> list[tuple[str, ...]]:
        return [tuple(column_names(product)) for product in self._terms.products]


def _reads(product: Term) -> Reads:
    return Reads([variable for inner in _inner_terms([product]).products for variable in inner])


def _build(products: Sequence[Term], context: Context) -> list[CategoryEffects]:
    return [CategoryEffects(products, context)]


def _group_columns(products: Sequence[Term], context: Context) -> Iterator[GroupColumn]:
    thresholds = range(1, _threshold_count(products, context) + 1)
    design = learn_design(_inner_terms(products), context.rows)
    if design.intercept:
        yield from (GroupColumn(f"Intercept[{k}]", "1", k) for k in thresholds)
    numbers = context.shared((GroupColumn, context.scope), dict[Design, int])
    matrix = f"{context.scope.name('Zcs')}_{numbers.setdefault(design, len(numbers) + 1)}"
    stan_type = f"matrix[{context.scope.rows}, {len(design.column_names)}]"
    datum = Datum(matrix, stan_type, partial(design_matrix, design), show(products[0][0]), by_row=True)
    for column, name in enumerate(design.column_names, 1):
        yield from (GroupColumn(f"{name}[{k}]", f"{matrix}[n, {column}]", k, datum) for k in thresholds)


CATEGORY_SPECIFIC: Final = SpecialKind(_reads, _build, _group_columns)

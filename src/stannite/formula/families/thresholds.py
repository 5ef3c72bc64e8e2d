"""The thresholds of an ordinal family, which take the place of its intercept."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum, Drawn, Purpose
from stannite.formula.families import reading
from stannite.formula.families.links import Value
from stannite.formula.families.outcomes import Outcome
from stannite.formula.families.records import (
    POSITIVE_COUNT,
    UNIT_SCALE,
    Family,
    LinearPredictor,
    Piece,
    Predicted,
    threshold_shifts,
)
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.outputs import COEFFICIENTS, FURTHER, Output, array, scalars
from stannite.formula.stan.text import Address, Code, block, commented
from stannite.formula.syntax.expressions import show
from stannite.formula.syntax.rows import Rows
from stannite.support.errors import FormulaError


class Thresholds(Piece):
    """`Intercept` is for centered predictors, and `b_Intercept` for predictors at zero.

    Under `thres(gr=)` each group has its own, and `b_Intercept` holds them all, one group after another.
    `shifts` are Stan text over the row `n` and the threshold `k`, and add to the predictor for that threshold.
    """

    def __init__(
        self, outcome: Outcome, family: Family, mean: str, predictor: Callable[[], LinearPredictor]
    ) -> None:
        super().__init__(replace(outcome.context, scope=outcome.scope.of(mean)))
        self.outcome, self.family, self._predictor = outcome, family, predictor
        self._same_as: Thresholds | None = None
        self.count = len(outcome.categories) - 2 + int(family.support.lower)
        self.grouping = outcome.left.argument("thres", "gr")
        self._groups = reading.levels(self.context.rows, self.grouping) if self.grouping else ("",)
        self._counts = self.context.rows.range_of("thresholds", outcome.expr, self._counts_by_group)
        self._at_zero = self.scope.name("b") + "_Intercept"
        self._is_spaced = family.threshold == "equidistant"
        self._sums_to_zero = family.threshold == "sum_to_zero"
        self.centers_predictors = not (self.grouping or self._sums_to_zero)

    def copy(self, other: "Thresholds") -> None:
        kinds = {(one.family.threshold, one.family.ordered_thresholds) for one in (self, other)}
        if len(kinds) > 1 or self._is_spaced:
            raise FormulaError(
                'With `order="mu"` the parts share their thresholds, which must be flexible and alike.'
            )
        self._same_as = other

    def _group_of(self, rows: Rows) -> NDArray[np.int32]:
        return (
            reading.places(rows, self.grouping, self._groups)
            if self.grouping
            else np.zeros(rows.count, np.int32)
        )

    def _counts_by_group(self) -> list[int]:
        rows, stated = self.context.rows, self.outcome.left.argument("thres")
        if not (stated or self.grouping):
            return [self.count]
        group, needed = self._group_of(rows), self.outcome.read(rows) - 1
        wanted = reading.numbers(POSITIVE_COUNT, rows, stated, "In `thres`") if stated else needed
        counts = np.ones(len(self._groups), dtype=int)
        np.maximum.at(counts, group, wanted)
        if stated:
            fault = f"`{show(stated)}` is not the same {'within a group' if self.grouping else 'throughout'}"
            rows.refuse(wanted != counts[group], stated, fault)
            rows.refuse(needed > wanted, stated, "There are too few thresholds for the response")
        return list(map(int, counts))

    def _names(self, stem: str) -> list[str]:
        name = self.scope.name(stem)
        return [f"{name}_{number + 1}" for number in range(len(self._groups))] if self.grouping else [name]

    def _addresses(self, group: str, count: int) -> list[Address]:
        return [self.scope.address("Intercept", str(number + 1), group) for number in range(count)]

    def data(self) -> Iterator[Datum]:
        name, groups, counts = self.outcome.scope.name, len(self._groups), np.array(self._counts)
        index_type = f"array[{self.scope.rows}] int<lower=1, upper={groups}>"
        yield Datum(
            name("Jthres"), index_type, lambda rows: self._group_of(rows) + 1, "group of thresholds", True
        )
        yield Datum(name("nthres"), f"array[{groups}] int", counts, "thresholds in each group")
        places = (counts.cumsum() - counts)[:, None] + np.minimum(np.arange(self.count) + 1, counts[:, None])
        yield Datum(name("Kthres"), f"array[{groups}, {self.count}] int", places, "their places among all")

    def slots(self) -> dict[Address, Slot]:
        population = self._predictor().population
        if population and population.is_intercept_dropped:
            hint = "Its thresholds take that place, so drop the `0 +` or `- 1`."
            raise FormulaError("An ordinal model cannot do without its intercept.", hint=hint)
        address, slots = self.scope.address, {}
        for group, count in zip(self._groups, self._counts, strict=True):
            slots[address("Intercept", group=group)] = Slot()
            if self._is_spaced:
                least = 0 if self.family.ordered_thresholds else -math.inf
                slots |= dict.fromkeys([address("delta"), address("delta", group=group)], slot(lower=least))
            else:
                slots |= dict.fromkeys(self._addresses(group, count), Slot())
        return slots | {address("Intercept"): slot(UNIT_SCALE)}

    def code(self, parameters: Parameters) -> Code:
        code, sets = Code(), []
        for place, name in enumerate(self._names("Intercept")):
            code += self._declared(parameters, place)
            sets.append(f"{name} - mean({name})" if self._sums_to_zero else name)
        if self.centers_predictors:
            population = self._predictor().population
            shift = f" + {population.centering_shift}" if population and population.centering_shift else ""
            at_zero = f"vector[{self.count}] {self._at_zero} = {sets[0]}{shift};"
            code.generated_quantities.append(commented(at_zero, "with the predictors at zero"))
        else:
            code.transformed_parameters += _joined(self._at_zero, sets, self._counts)
        return code

    def _declared(self, parameters: Parameters, place: int) -> Code:
        name, group, count = self._names("Intercept")[place], self._groups[place], self._counts[place]
        addresses = self._addresses(group, count)
        if self._same_as:
            copied = f"vector[{count}] {name} = {self._same_as._names('Intercept')[place]};"
            priors = (parameters.log_prior(f"{name}[{k}]", at) for k, at in enumerate(addresses, start=1))
            return Code(transformed_parameters=[copied], priors=[line for lines in priors for line in lines])
        if not self._is_spaced:
            return parameters.vector(
                name, str(count), addresses, "thresholds", self.family.ordered_thresholds
            )
        first, step = self._names("first_Intercept")[place], self._names("delta")[place]
        code = parameters.real(first, self.scope.address("Intercept", group=group), "the first threshold")
        code += parameters.real(
            step, self.scope.address("delta", group=group), "from one threshold to the next"
        )
        spaced = f"vector[{count}] {name} = {first} + {step} * linspaced_vector({count}, 0, {count - 1});"
        return code + Code(transformed_parameters=[spaced])

    def outputs(self) -> Iterator[Output]:
        reported = self.scope.reported("b", "Intercept")
        if self.grouping:
            pairs = zip(self._groups, self._counts, strict=True)
            labels = tuple(f"{group},{number + 1}" for group, count in pairs for number in range(count))
            yield array(self._at_zero, "b_Intercept", reported, [len(labels)], COEFFICIENTS, (labels,))
        else:
            yield array(self._at_zero, "b_Intercept", reported, [self.count], COEFFICIENTS)
        for name, count in zip(self._names("Intercept"), self._counts, strict=True):
            yield array(name, "Intercept", name, [count])
        for name in self._names("delta") if self._is_spaced else ():
            yield scalars(name, "delta", [name], FURTHER)

    def draws(self) -> list[Drawn]:
        return [Drawn(self._at_zero, f"vector[{sum(self._counts)}]")]

    def _variable(self, purpose: Purpose) -> str:
        return self.scope.name("Intercept") if purpose == "fit" and self.centers_predictors else self._at_zero

    def shifted(self, purpose: Purpose, shifts: Sequence[str]) -> list[str]:
        """Statements for the row `n`. A prediction may have left out some of the model's `shifts`, or all."""
        if not threshold_shifts(self._predictor()):
            return []
        name = self.scope.name("thres")
        moved = f"{name}[k] = {self._variable(purpose)}[k] - ({' + '.join(shifts) or 0});"
        return [f"vector[{self.count}] {name};", *block(f"for (k in 1:{self.count})", [moved])]

    def values(self, purpose: Purpose) -> dict[str, Value]:
        name, variable = self.outcome.scope.name, self._variable(purpose)
        if self.grouping:
            group = f"{name('Jthres')}[n]"
            return {
                "thres": Value(f"{variable}[{name('Kthres')}[{group}]]"),
                "nthres": Value(f"{name('nthres')}[{group}]"),
            }
        if threshold_shifts(self._predictor()):
            return {"thres": Value(self.scope.name("thres")), "nthres": Value(str(self.count))}
        return {"thres": Value(variable), "nthres": Value(str(self.count)), "whole_and_in_order": Value("1")}

    def for_each(self, result: str, value: str, prelude: Sequence[str] = ()) -> Predicted:
        """A matrix of `value` for each row `n` and threshold `k`."""
        inner = block(f"for (k in 1:{self.count})", [f"{result}[n, k] = {value};"])
        lines = block(f"for (n in 1:{self.scope.rows})", [*prelude, *inner])
        return Predicted(lines, tuple(map(str, range(1, self.count + 1))))

    def gaps(self, result: str, disc: Value, shifts: Sequence[str]) -> Predicted:
        values = self.values("linpred")
        ends = [f"{values['thres']}[k]", f"{self.scope.variable}[n]"]
        gap = f"{disc} * ({' - '.join(reversed(ends) if self.family.subtracts_thresholds else ends)})"
        return self.for_each(
            result, f"k <= {values['nthres']} ? {gap} : not_a_number()", self.shifted("linpred", shifts)
        )


def _joined(name: str, sets: Sequence[str], counts: Sequence[int]) -> list[str]:
    if len(sets) == 1:
        return [f"vector[{counts[0]}] {name} = {sets[0]};"]
    ends = np.cumsum(counts)
    parts = (
        f"{name}[{end - count + 1}:{end}] = {text};"
        for text, count, end in zip(sets, counts, ends, strict=True)
    )
    return [f"vector[{ends[-1]}] {name};", *parts]

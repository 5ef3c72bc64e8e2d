"""What a mixture adds to its parts: their shares, and the order of their intercepts."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Final

from stannite.formula.components import Drawn, Purpose
from stannite.formula.families.links import LINKS, Value
from stannite.formula.families.parts import Part
from stannite.formula.families.records import LinearPredictor, Piece, PredictorPlan, ResponseContext
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.outputs import FURTHER, Output, scalars
from stannite.formula.stan.text import Address, Code, commented, stan_number
from stannite.support.errors import FormulaError
from stannite.support.wording import quoted

SHARE_INTERCEPT_PRIOR: Final = "logistic(0, 1)"


class Shares(Piece):
    """`theta1`, `theta2`, ...: a simplex, or fixed, or the softmax of predictors of which one is 0."""

    def __init__(
        self,
        context: ResponseContext,
        count: int,
        with_formula: Collection[str],
        fixed: Mapping[str, float | str],
    ) -> None:
        super().__init__(context)
        self.names = [f"theta{number}" for number in range(1, count + 1)]
        plan = PredictorPlan(LINKS["identity"], "identity")
        self.plans = {name: plan for name in self.names if name in with_formula}
        given = [fixed[name] for name in self.names if name in fixed]
        self._fixed = [value for value in given if not isinstance(value, str) and value > 0]
        if given and len(self._fixed) < count:
            raise FormulaError(
                f"Either all of {quoted(self.names)} are fixed to positive numbers, or none is."
            )
        if self.plans and len(self.plans) != count - 1:
            raise FormulaError(f"All but one of {quoted(self.names)} need a formula, or none does.")
        self._variables = [self.scope.of(name).variable for name in self.names]

    @property
    def _reference(self) -> Address:
        return self.scope.address(next(name for name in self.names if name not in self.plans))

    def slots(self) -> dict[Address, Slot]:
        if self.plans:
            # brms lists this among its defaults, though it is the prior of no parameter.
            return {self._reference: slot(SHARE_INTERCEPT_PRIOR)}
        return {} if self._fixed else {self.scope.address("theta"): slot("dirichlet(1)", shape="simplex")}

    def code(self, parameters: Parameters) -> Code:
        if self.plans:
            if self._reference in parameters.priors.stated:
                raise FormulaError(
                    f"`{self._reference.class_}` is the reference, which is 0 and takes no prior."
                )
            return Code()
        whole = self.scope.name("theta")
        if self._fixed:
            code, shares = Code(), [stan_number(value / sum(self._fixed)) for value in self._fixed]
        else:
            code = parameters.simplex(
                whole, len(self.names), self.scope.address("theta"), "shares of the parts"
            )
            shares = [f"{whole}[{place + 1}]" for place in range(len(self.names))]
        pairs = zip(self._variables, shares, strict=True)
        return code + Code(transformed_parameters=[f"real {name} = {share};" for name, share in pairs])

    def outputs(self) -> Iterator[Output]:
        for name, variable in zip(self.names, self._variables, strict=True) if not self.plans else ():
            yield scalars(variable, "dpar", [self.scope.reported(name)], FURTHER)

    def draws(self) -> list[Drawn]:
        return [] if self.plans else [Drawn(variable, "real") for variable in self._variables]

    def log_odds(self) -> dict[str, str]:
        pairs = zip(self.names, self._variables, strict=True)
        return {name: f"{variable}[n]" if name in self.plans else "0" for name, variable in pairs}

    def prelude(self, purpose: Purpose) -> list[str]:
        declared = f"vector[{len(self.names)}] {self.scope.name('log_theta')}"
        return [f"{declared} = log_softmax([{', '.join(self.log_odds().values())}]');"] if self.plans else []

    def values(self, purpose: Purpose) -> dict[str, Value]:
        if not self.plans:
            return dict(zip(self.names, map(Value, self._variables), strict=True))
        logs = self.scope.name("log_theta")
        return {name: Value(f"{logs}[{place + 1}]", LINKS["log"]) for place, name in enumerate(self.names)}


def ordering(
    parts: Sequence[Part], context: ResponseContext, predictors: Mapping[str, LinearPredictor]
) -> Piece | None:
    """Parts are told apart by the order of their intercepts, or by sharing their thresholds."""
    first, *others = (part.thresholds for part in parts)
    if first is None:
        return _OrderedIntercepts(context, [f"mu{part.suffix}" for part in parts], predictors)
    for other in filter(None, others):
        other.copy(first)
    return None


class _OrderedIntercepts(Piece):
    def __init__(
        self, context: ResponseContext, means: list[str], predictors: Mapping[str, LinearPredictor]
    ) -> None:
        super().__init__(context)
        self._means, self._predictors = means, predictors

    def code(self, parameters: Parameters) -> Code:
        whole = self.scope.name("ordered_Intercept")
        code = Code(parameters=[commented(f"ordered[{len(self._means)}] {whole};", "tells the parts apart")])
        for number, mean in enumerate(self._means, start=1):
            population = self._predictors[mean].population if mean in self._predictors else None
            if not (population and population.has_intercept):
                message = f"The parts of the mixture are ordered by their intercepts, but `{mean}` has none."
                raise FormulaError(message, hint='Give `mixture` the option `order="none"`.')
            name, address = self.scope.of(mean).name("Intercept"), self.scope.of(mean).address("Intercept")
            if any(map(math.isfinite, parameters.priors.at(address).bounds)):
                message = f"The intercept of `{mean}` is ordered, so it cannot be bounded."
                raise FormulaError(message, hint='Give `mixture` the option `order="none"`.')
            code.transformed_parameters.append(f"real {name} = {whole}[{number}];")
            code.priors += parameters.log_prior(name, address)
        return code

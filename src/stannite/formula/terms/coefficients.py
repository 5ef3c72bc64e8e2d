"""The coefficients of special terms: vectors of the class `b`, and those named after their class, such as `ar`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from stannite.formula.components import Component, Drawn
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot
from stannite.formula.stan.names import Address, Scope
from stannite.formula.stan.outputs import COEFFICIENTS, Output, array, scalars
from stannite.formula.stan.text import Code
from stannite.formula.syntax.expressions import Expr, show
from stannite.support.errors import FormulaError

SECTION: Final = "Correlation Structures"


@dataclass(frozen=True, eq=False)
class Coefficients(Component):
    """A vector such as `bs` or `bsp`, which may be empty."""

    stem: str
    names: Sequence[str]
    scope: Scope
    about: str

    def slots(self) -> dict[Address, Slot]:
        return {self.scope.address("b", coef): Slot() for coef in (["", *self.names] if self.names else [])}

    def code(self, parameters: Parameters) -> Code:
        if not self.names:
            return Code()
        addresses = [self.scope.address("b", name) for name in self.names]
        return parameters.vector(self.scope.name(self.stem), str(len(addresses)), addresses, self.about)

    def outputs(self) -> Iterator[Output]:
        if self.names:
            reported = [self.scope.reported(self.stem, name) for name in self.names]
            yield scalars(self.scope.name(self.stem), self.stem, reported, COEFFICIENTS)

    def draws(self) -> list[Drawn]:
        return [Drawn(self.scope.name(self.stem), f"vector[{len(self.names)}]")]


def refuse_twins(labelled: Iterable[tuple[str, Expr]]) -> None:
    """Options are no part of a label, so two terms can come to share one."""
    source_of: dict[str, Expr] = {}
    for label, term in labelled:
        if label in source_of:
            message = f"Both `{show(source_of[label])}` and `{show(term)}` give parameters called `{label}`."
            raise FormulaError(
                message, term.span, "Give one of them a copy of the column, under another name."
            )
        source_of[label] = term


@dataclass(frozen=True, eq=False)
class Coefficient(Component):
    """A real, or with `size` a vector."""

    class_: str
    scope: Scope
    default: Slot
    about: str
    size: int | None = None

    def slots(self) -> dict[Address, Slot]:
        return {self.scope.address(self.class_): self.default}

    def code(self, parameters: Parameters) -> Code:
        name, address = self.scope.name(self.class_), self.scope.address(self.class_)
        if self.size is None:
            return parameters.real(name, address, self.about)
        return parameters.vector(name, str(self.size), [address], self.about)

    def outputs(self) -> Iterator[Output]:
        name, reported = self.scope.name(self.class_), self.scope.reported(self.class_)
        if self.size is None:
            yield scalars(name, self.class_, [reported], SECTION)
        else:
            yield array(name, self.class_, reported, [self.size], SECTION)

    def draws(self) -> list[Drawn]:
        return [Drawn(self.scope.name(self.class_), "real" if self.size is None else f"vector[{self.size}]")]

"""The parameters of autocorrelation terms that are named after their class, such as `ar` or `sdcar`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from stannite.formula.components import Component, Drawn
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot
from stannite.formula.stan.names import Address, Scope
from stannite.formula.stan.outputs import Output, array, scalars
from stannite.formula.stan.text import Code

SECTION: Final = "Correlation Structures"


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

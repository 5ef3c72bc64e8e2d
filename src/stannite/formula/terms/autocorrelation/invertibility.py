"""Across gaps, a moving average fits as well as its mirror image, whose roots are the reciprocals."""

import math
from typing import Final

from stannite.formula.components import Code, Component
from stannite.formula.priors.parameters import Parameters
from stannite.formula.stan.names import Scope
from stannite.formula.terms.autocorrelation.series import stan_block

# The test of Schur and Cohn, which lowers the order of the polynomial one step at a time.
_INVERTIBLE: Final = """
    vector[<q>] lowered = <ma>;
    for (back in 1:<q>) {
      int last = <q> + 1 - back;
      vector[<q>] higher = lowered;
      if (abs(higher[last]) >= 1) target += negative_infinity();
      for (i in 1:last - 1) {
        lowered[i] = (higher[i] - higher[last] * higher[last - i]) / (1 - square(higher[last]));
      }
    }
"""


class Invertibility(Component):
    """Rules out the mirror images. No coefficient of an invertible one exceeds `bound`, which at order one suffices."""

    def __init__(self, scope: Scope, order: int) -> None:
        self._name, self._order, self.bound = scope.name("ma"), order, math.comb(order, order // 2)

    def code(self, parameters: Parameters) -> Code:
        return Code(model=stan_block(_INVERTIBLE, q=str(self._order), ma=self._name) * (self._order > 1))

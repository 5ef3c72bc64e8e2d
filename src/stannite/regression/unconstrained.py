"""A formula's posterior on the sampler's scale, where moment matching moves its draws."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats
from stannite.backends.batches import Batch
from stannite.backends.engine import LOG_DENSITY, POSITION
from stannite.bound.scales import batches_of
from stannite.errors import DataError
from stannite.formula import Prediction
from stannite.model import Model
from stannite.regression.blocks import Arrays, ProgramBlocks
from stannite.target import bound_of

if TYPE_CHECKING:
    from stannite.regression.fit import FormulaFit


def parameter_draws(fit: "FormulaFit", draws: NDArray[np.intp] | None = None) -> Arrays:
    return fit._stan_draws([each.name for each in Model(code=fit.stancode())._program.parameters], draws)


class Unconstrained:
    """`points` has a row for each draw."""

    def __init__(self, fit: "FormulaFit", device: str) -> None:
        self._target = Model(code=fit.stancode()).bind(fit._model.standata, device=device)
        self.points = self._target.unconstrain(parameter_draws(fit))

    def log_density(self, points: Floats) -> Floats:
        values = np.empty((len(points), 1))
        outcome = batches_of(bound_of(self._target).gradient)(
            Batch({POSITION: points}, LOG_DENSITY, [slice(1)], values)
        )
        values[list(outcome.rejected)] = -np.inf
        return values[:, 0]

    def log_lik(self, prediction: Prediction, row: int, points: Floats) -> Floats:
        """NaN where the model rejects a point, and everywhere if one breaks a constraint."""
        keys = np.zeros((1, len(points)), np.int64)
        try:
            variables, _ = bound_of(self._target).scales.constrain(
                points[np.newaxis], keys, prediction.needs, []
            )
            draws = {name: values[0] for name, values in variables.items()}
            parameters = prediction.parameters(draws, np.random.default_rng(0))
            blocks = ProgramBlocks(prediction, parameters, len(points), self._target.device, seed=0)
            return blocks.of_rows(slice(row, row + 1))[:, 0]
        except DataError:
            return np.full(len(points), np.nan)

"""A formula's posterior on the sampler's scale, where moment matching moves its draws."""

from functools import partial
from typing import TYPE_CHECKING, Final

import numpy as np
from numpy.typing import NDArray

from stannite.backends.engine import LOG_DENSITY, POSITION
from stannite.backends.machine import Batch
from stannite.backends.registry import batches_of
from stannite.formula.codegen.prediction import Prediction
from stannite.formula.stan.outputs import Arrays, reported_variables
from stannite.postfit.blocks import ProgramBlocks
from stannite.postfit.programs import bind, parsed, variables_from
from stannite.runtime import transforms
from stannite.runtime.model import BoundModel
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

if TYPE_CHECKING:
    from stannite.postfit.fit import FormulaFit

_DRAWS_CHECKED: Final = 20
_MOST_ROUNDING: Final = 0.1  # of a log density, in single precision


def parameter_draws(fit: "FormulaFit", draws: NDArray[np.intp] | None = None) -> Arrays:
    names = [each.name for each in parsed(fit.stancode()).parameters]
    return variables_from(partial(fit._draws_of, draws), fit._program.outputs, fit._program.dims, names)


def log_densities(target: BoundModel, points: Floats) -> Floats:
    """With the Jacobian, on the compiled target's device. It is -inf where the model rejects or has no value."""
    values = np.empty((len(points), 1))
    outcome = batches_of(target.gradient)(Batch({POSITION: points}, LOG_DENSITY, [slice(1)], values))
    values[list(outcome.rejected)] = -np.inf
    return np.where(values[:, 0] < np.inf, values[:, 0], -np.inf)


class Unconstrained:
    """That of the program that was sampled. `points` has a row for each draw."""

    def __init__(self, fit: "FormulaFit", device: str) -> None:
        self._fit, self._target = fit, bind(fit.stancode(), fit.standata(), device)
        self._device, blank = self._target.compile().device.id, np.zeros((fit._draw_count, self._target.dim))
        self.points = transforms.unconstrain(self._target, parameter_draws(fit), blank)
        if fit._program.data is None and "lp" in fit._sampler:
            stored = fit._sampler["lp"].ravel()[:_DRAWS_CHECKED]
            if not np.ptp(self.log_density(self.points[:_DRAWS_CHECKED]) - stored) < _MOST_ROUNDING:
                message = (
                    "Moment matching needs the data of the fit's program, which its release did not save."
                )
                raise DataError(message, hint="Use `reloo=True` alone, or fit again with `fit.update()`.")

    def log_density(self, points: Floats) -> Floats:
        return log_densities(self._target, points)

    def log_lik(self, prediction: Prediction, row: int, points: Floats) -> Floats:
        """NaN where the model rejects a point, and everywhere if one breaks a constraint."""
        keys = np.zeros((1, len(points)), np.int64)
        fit, (_, outputs, dims) = self._fit, self._fit._program
        try:
            variables, _ = transforms.constrain(self._target, points[np.newaxis], keys, list(dims), [])
            reported, _ = reported_variables([one for one in outputs if one.variable in dims], variables)
            draws = variables_from(
                lambda name: reported[name][0], fit._model.outputs, fit._stan_dims, prediction.needs
            )
            parameters = prediction.parameters(draws, np.random.default_rng(0))
            blocks = ProgramBlocks(prediction, parameters, len(points), self._device, seed=0)
            return blocks.of_rows(slice(row, row + 1))[:, 0]
        except DataError:
            return np.full(len(points), np.nan)

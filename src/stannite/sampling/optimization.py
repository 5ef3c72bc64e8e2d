"""Finds a mode of a model."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Final, Self

import numpy as np

from stannite.arrays import Floats
from stannite.data import Values
from stannite.errors import SamplingError
from stannite.inference.arguments import one_of, switch, whole_number
from stannite.inference.optimize.curvature import (
    Bfgs,
    Curvature,
    LimitedMemory,
    Newton,
    require_room_for_a_matrix,
)
from stannite.inference.optimize.maximize import Optimum, Termination, Tolerances, maximize
from stannite.inference.optimize.rescaling import maximize_rescaled
from stannite.inference.optimize.searches import Search, run_alone
from stannite.results import Mode
from stannite.sampling.execution import Execution, Where
from stannite.sampling.starts import Inits, settings_of
from stannite.support.notices import warn

if TYPE_CHECKING:
    from stannite.model import Model

_HISTORY_SIZE: Final = 5
_ITERATIONS: Final = 2000
_TOLERANCES: Final = tuple(field.name for field in fields(Tolerances))
OPTIONS: Final = ("algorithm", "iter", "history_size", *_TOLERANCES)


@dataclass(frozen=True)
class Optimizer:
    algorithm: str
    iterations: int
    history_size: int
    tolerances: Tolerances

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From `OPTIONS`, where None is the default."""
        given = {name: value for name, value in options.items() if value is not None}
        algorithm = one_of("algorithm", given.pop("algorithm", "lbfgs"), ("lbfgs", "bfgs", "newton"))
        if "history_size" in given and algorithm != "lbfgs":
            raise SamplingError(f'`history_size` has no meaning with `algorithm="{algorithm}"`.')
        iterations = whole_number("iter", given.pop("iter", _ITERATIONS), 1)
        history_size = whole_number("history_size", given.pop("history_size", _HISTORY_SIZE), 1)
        return cls(algorithm, iterations, history_size, Tolerances(**given))

    def maximize(self, execution: Execution, method: str) -> Optimum:
        curvature: Curvature = LimitedMemory(self.history_size)
        if self.algorithm != "lbfgs":
            require_room_for_a_matrix(execution.target.dim, f"`{self.algorithm}`", '`algorithm="lbfgs"`')
            curvature = Bfgs() if self.algorithm == "bfgs" else Newton()
        (start,) = execution.starts(method)

        def maximize_from(point: Floats) -> Search[Optimum]:
            curvature.forget()
            return maximize(point, curvature, self.tolerances, self.iterations)

        optimum = run_alone(maximize_from(start), execution.density.evaluate)
        optimum = run_alone(maximize_rescaled(optimum, maximize_from), execution.density.evaluate)
        execution.end_phase("optimization")
        return optimum


def failure(optimum: Optimum, iterations: str) -> SamplingError | None:
    """`iterations` is how the caller spells that argument."""
    if optimum.termination is Termination.CONVERGED:
        return None
    _, lp, gradient = optimum.point
    state = f"the log density is {lp:.6g} and its steepest slope {np.abs(gradient).max():.3g}"
    unbounded = "The density may have no highest point, as when the scale of group effects can shrink to 0."
    if optimum.termination is Termination.OUT_OF_ITERATIONS:
        return SamplingError(
            f"The optimizer did not converge in {optimum.iterations:,} iterations: {state}.",
            hint=f"Raise {iterations}, or center and scale the predictors. {unbounded}",
        )
    return SamplingError(
        f"The optimizer did not converge: after {optimum.iterations:,} iterations {state}, "
        "and no step nears a mode.",
        hint=f"{unbounded} Otherwise declare the bounds of each parameter, or try other `inits`.",
    )


def optimize(
    model: "Model",
    data: Values,
    where: Where,
    *,
    seed: int | None,
    inits: Inits,
    jacobian: bool,
    require_converged: bool,
    **options: Any,
) -> Mode:
    optimizer, jacobian = Optimizer.of(**options), switch("jacobian", jacobian)
    require_converged = switch("require_converged", require_converged)
    execution = Execution(
        model, data, where, settings_of(inits, chains=1, seed=seed), inits, jacobian=jacobian
    )
    optimum = optimizer.maximize(execution, "optimize")
    if error := failure(optimum, "`iter`"):
        if require_converged:
            hint = f"{error.hint} `require_converged=False` returns the last point."
            raise SamplingError(error.message, hint=hint)
        warn(f"{error.message} {error.hint}")
    point = optimum.point.position.reshape(1, 1, -1)
    contents = execution.contents(
        point, {"lp": np.array([[optimum.point.lp]])}, algorithm=optimizer.algorithm
    )
    for note in execution.notes:
        warn(note)
    return Mode(contents, converged=error is None, jacobian=jacobian)

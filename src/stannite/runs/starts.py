"""Reads where chains start: their initial values, and their metric."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stannite.data import Values, as_mapping, read_variable
from stannite.inference import Metric, Settings
from stannite.inference.initialization import chain_generator
from stannite.language import tree
from stannite.language.walk import descendants
from stannite.results import Fit, Mode
from stannite.results.fit import random_draws
from stannite.runs.leaves import parameters_among
from stannite.runs.streams import Stream, random_stream
from stannite.runtime import transforms
from stannite.runtime.model import BoundModel
from stannite.runtime.transforms import Leaves
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, SamplingError, warn

_DAMPINGS: Final = [4.0**-power for power in range(16)]
_HARMLESS_FALL: Final = 100.0  # of the log density
_ODE_SOLVERS: Final = ("ode_", "integrate_ode")  # how their names start
_RADIUS_WITH_AN_ODE: Final = 0.5


@dataclass(frozen=True)
class Guess:
    """Starting values from whoever wrote the program, who knows the scale of its parameters but not all that is valid.

    `draw` takes a generator, each parameter's shape, and a damping: the less that is, the safer the values.
    """

    draw: Callable[[np.random.Generator, Mapping[str, tuple[int, ...]], float], Leaves]


@dataclass(frozen=True)
class Derived:
    """Starting values for each start, which only the bound model can tell."""

    compute: Callable[[BoundModel, Settings], list[Leaves]]


Inits: TypeAlias = float | Values | Sequence[Values] | Fit | Mode | Guess | Derived


def first_tries(model: BoundModel, settings: Settings) -> Floats:
    """For each start, the random point that it tries first."""
    generators = (
        chain_generator(settings, each) for each in settings.ids[:: settings.chains // settings.starts]
    )
    return settings.init_radius * np.array([each.uniform(-1, 1, model.dim) for each in generators])


def guessed_starts(guess: Guess, model: BoundModel, settings: Settings) -> list[Leaves]:
    """For each start, the least damped values at which the log density is of the order of that at the safest."""
    ids = settings.ids[:: settings.chains // settings.starts]
    parameters = model.program.parameters
    shapes = {each.field.name: each.shape for each in model.columns if each.field.declaration in parameters}
    # What the guess leaves out is where the chain will first try it.
    random = first_tries(model, settings)

    def attempt(damping: float) -> tuple[list[Leaves], Floats]:
        starts = [
            guess.draw(random_stream(settings.seed, Stream.STARTS, each), shapes, damping) for each in ids
        ]
        stacked = {name: np.array([start[name] for start in starts]) for name in starts[0]}
        found = model.evaluate(transforms.unconstrain_leaves(model, stacked, random))
        return starts, np.where(found.finite, found.log_density, -np.inf)

    chosen, safest = attempt(_DAMPINGS[-1])
    least = safest - np.maximum(np.abs(safest), _HARMLESS_FALL)
    pending = np.ones(len(ids), bool)
    for damping in _DAMPINGS[:-1]:
        starts, log_densities = attempt(damping)
        for place in np.flatnonzero(pending & (log_densities > least)):
            chosen[place], pending[place] = starts[place], False
        if not pending.any():
            break
    return chosen


def initial_radius(inits: Inits, default: float = Settings.init_radius) -> float:
    return inits if isinstance(inits, Real) else default


def radius_for_chains(program: tree.Program) -> float:
    """At the edge of the usual box an ODE may be so stiff that each of warm-up's first gradients takes seconds."""
    found = descendants((program.functions, program.transformed_parameters, program.model))
    has_ode = any(isinstance(node, tree.Call) and node.name.startswith(_ODE_SOLVERS) for node in found)
    return _RADIUS_WITH_AN_ODE if has_ode else Settings.init_radius


def inits_by_chain(
    inits: Any, model: BoundModel, settings: Settings, program: tree.Program | None = None
) -> list[Leaves]:
    """For each chain, or each superchain. A radius gives no values. They are for the model's program, or another."""
    chains, seed = settings.starts, settings.seed
    if isinstance(inits, Guess):
        return guessed_starts(inits, model, settings)
    if isinstance(inits, Derived):
        return inits.compute(model, settings)
    program, inits = program or model.program, None if isinstance(inits, Real) else inits
    if isinstance(inits, Fit | Mode):
        draws = random_draws(inits if isinstance(inits, Fit) else inits._fit, seed, chains)
        if not (found := parameters_among(program, draws)) and model.dim:
            raise DataError("The result given as `inits` has none of the model's parameters.")
        return [{name: values[chain] for name, values in found.items()} for chain in range(chains)]
    if _is_list(inits) and len(inits) != chains:
        raise SamplingError(
            f"`inits` has {len(inits)} entries, but there are {chains} chains, paths or superchains."
        )
    by_chain = [as_mapping(each, "initial values") for each in (inits if _is_list(inits) else [inits])]
    known = {column.field.declaration.name for column in model.columns}
    if unknown := sorted({str(name) for given in by_chain for name in given} - known):
        warn(f"The initial values name {', '.join(unknown)}, which the model does not declare.")
    leaves: list[Leaves] = [
        {
            field.name: array
            for parameter in program.parameters
            if parameter.name in given
            for field, array in read_variable(parameter, given[parameter.name])
        }
        for given in by_chain
    ]
    return leaves * (chains // len(leaves))


def read_metric(metric: Any, inv_metric: Any) -> tuple[Metric, ArrayLike | None]:
    """Either may be a dict or a JSON file that holds `inv_metric`, or a list of those, one for each chain."""
    if _holds_metrics(metric) and not (isinstance(metric, str) and metric.isidentifier()):
        if inv_metric is not None:
            raise SamplingError("`metric` and `inv_metric` both give a metric. Give only one of them.")
        tables = _tables(metric)
        dense = all(each.ndim == 2 for each in (tables if _is_list(tables) else [tables]))
        return Metric.COVARIANCE if dense else Metric.VARIANCE, tables
    tables = _tables(inv_metric) if _holds_metrics(inv_metric) else inv_metric
    return Settings.metric if metric is None else metric, tables


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _holds_metrics(value: Any) -> bool:
    entries = value if _is_list(value) and len(value) else [value]
    return all(isinstance(each, str | PathLike | Mapping) for each in entries)


def _tables(source: Any) -> Any:
    if _is_list(source):
        return [_tables(each) for each in source]
    given = as_mapping(source, "metric")
    try:
        return np.asarray(given["inv_metric"], float)
    except (KeyError, TypeError, ValueError):
        where = "the metric's dict" if isinstance(source, Mapping) else str(source)
        raise DataError(f"There must be a list of numbers named `inv_metric` in {where}.") from None

"""Reads where chains start: their initial values, and their metric."""

from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from stannite.bound.model import BoundModel
from stannite.bound.scales import Leaves
from stannite.data import Values, as_mapping, read_variable
from stannite.errors import DataError, SamplingError
from stannite.inference import Metric, Settings
from stannite.results import Fit, Mode
from stannite.results.fit import random_draws
from stannite.sampling.guesses import Guess, guessed_starts
from stannite.sampling.leaves import parameters_among
from stannite.support.notices import warn

Inits: TypeAlias = float | Values | Sequence[Values] | Fit | Mode | Guess


def settings_of(inits: Inits = None, **choices: Any) -> Settings:
    """None stands for the default."""
    if isinstance(inits, Real):
        choices["init_radius"] = inits
    return Settings(**{name: value for name, value in choices.items() if value is not None})


def inits_by_chain(inits: Any, target: BoundModel, settings: Settings) -> list[Leaves]:
    """For each chain, or each superchain. A radius gives no values."""
    chains, seed = settings.starts, settings.seed
    if isinstance(inits, Guess):
        return guessed_starts(inits, target, settings)
    program, inits = target.binding.program, None if isinstance(inits, Real) else inits
    if isinstance(inits, Fit | Mode):
        draws = random_draws(inits if isinstance(inits, Fit) else inits._fit, seed, chains)
        if not (found := parameters_among(program, draws)) and target.dim:
            raise DataError("The result given as `inits` has none of the model's parameters.")
        return [{name: values[chain] for name, values in found.items()} for chain in range(chains)]
    if _is_list(inits) and len(inits) != chains:
        raise SamplingError(
            f"`inits` has {len(inits)} entries, but there are {chains} chains, paths or superchains."
        )
    by_chain = [as_mapping(each, "initial values") for each in (inits if _is_list(inits) else [inits])]
    known = {column.field.declaration.name for column in target.binding.columns}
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


def metric_settings(metric: Any, inv_metric: Any) -> dict[str, Any]:
    """Either may be a dict or a JSON file that holds `inv_metric`, or a list of those, one for each chain."""
    if _holds_metrics(metric) and not (isinstance(metric, str) and metric.isidentifier()):
        if inv_metric is not None:
            raise SamplingError("`metric` and `inv_metric` both give a metric. Give only one of them.")
        tables = _tables(metric)
        dense = all(each.ndim == 2 for each in (tables if _is_list(tables) else [tables]))
        return {"metric": Metric.COVARIANCE if dense else Metric.VARIANCE, "inv_metric": tables}
    return {"metric": metric, "inv_metric": _tables(inv_metric) if _holds_metrics(inv_metric) else inv_metric}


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

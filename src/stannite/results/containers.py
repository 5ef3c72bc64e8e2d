"""Draws in the layout and under the names that ArviZ expects."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.results.draws import Variable
from stannite.results.info import Info
from stannite.version import VERSION

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_STATS_NAMES: Final = {
    "lp": "lp",
    "accept_stat": "acceptance_rate",
    "step_size": "step_size",
    "tree_depth": "tree_depth",
    "steps": "n_steps",
    "divergent": "diverging",
    "energy": "energy",
}
_SAMPLE_DIMS: Final = ("chain", "draw")


def posterior_names(variables: Iterable[Variable]) -> dict[str, str]:
    """Each variable's own name, unless xarray or netCDF needs that name or one of its characters."""
    ranks = {variable.name: len(variable.dims) for variable in variables}
    taken = set(_SAMPLE_DIMS)
    names = {}
    for name, rank in ranks.items():
        usable = re.sub(r"[/\x00-\x1f]", "_", name)
        while taken & {usable, *dim_names(usable, rank)} or (usable != name and usable in ranks):
            usable += "_"
        taken |= {usable, *dim_names(usable, rank)}
        names[name] = usable
    return names


def dim_names(name: str, rank: int) -> tuple[str, ...]:
    return tuple(f"{name}_dim_{axis}" for axis in range(rank))


def arviz_groups(
    variables: Sequence[Variable], sampler: Mapping[str, NDArray[Any]], info: Info
) -> "dict[str, xr.Dataset]":
    """The groups `posterior` and `sample_stats`, which share the memory of the draws."""
    import xarray as xr

    sample_coords = dict(zip(_SAMPLE_DIMS, map(np.arange, sampler["lp"].shape), strict=True))
    attrs = {"inference_library": "stannite", "inference_library_version": VERSION}
    names = posterior_names(variables)
    arrays = {}
    coords: dict[str, Any] = dict(sample_coords)
    for variable in variables:
        dims = dim_names(names[variable.name], len(variable.dims))
        arrays[names[variable.name]] = (_SAMPLE_DIMS + dims, variable.values)
        places = [np.array(axis, dtype=object) for axis in variable.labels] or map(np.arange, variable.dims)
        coords |= zip(dims, places, strict=True)
    statistics = {SAMPLE_STATS_NAMES[name]: (_SAMPLE_DIMS, values) for name, values in sampler.items()}
    statistics["reached_max_treedepth"] = (_SAMPLE_DIMS, sampler["tree_depth"] >= info.max_treedepth)
    return {
        "posterior": xr.Dataset(arrays, coords, attrs),
        "sample_stats": xr.Dataset(statistics, sample_coords, attrs),
    }

"""Draws in the layout and under the names that ArviZ expects."""

import re
from collections.abc import Iterable
from typing import Any, Final

import numpy as np

from stannite.results.contents import Contents, variables_of, warmup_of
from stannite.results.draws import Variable, shape_of
from stannite.results.netcdf import Group
from stannite.version import VERSION

SAMPLE_STATS_NAMES: Final = {
    "lp": "lp",
    "lp_approx": "lp_approx",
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


def arviz_groups(contents: Contents) -> dict[str, Group]:
    """The groups `posterior` and `sample_stats`, and those of any warm-up. They share the draws' memory."""
    groups = _groups(contents)
    if "warmup" in contents:
        groups |= {f"warmup_{name}": group for name, group in _groups(warmup_of(contents)).items()}
    return groups


def _groups(contents: Contents) -> dict[str, Group]:
    variables, sampler, info = variables_of(contents), contents["statistics"], contents["info"]
    shape = shape_of(sampler, contents["variables"])
    sample_coords = dict(zip(_SAMPLE_DIMS, map(np.arange, shape), strict=True))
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
    if "tree_depth" in sampler and info.max_treedepth:
        statistics["reached_max_treedepth"] = (_SAMPLE_DIMS, sampler["tree_depth"] >= info.max_treedepth)
    return {
        "posterior": Group(arrays, coords, attrs),
        "sample_stats": Group(statistics, sample_coords, attrs),
    }

"""The variables of a generated program under brms's names, and back again."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.formula.stan.outputs import EffectTable, Labels, Output

Arrays = Mapping[str, NDArray[Any]]
Dims = Mapping[str, Sequence[int]]


def reported_variables(outputs: Sequence[Output], stan_draws: Arrays) -> tuple[Arrays, dict[str, Labels]]:
    """Both sides are `(chains, draws, *dims)`. Only effects that several terms share are copied."""
    pieces = defaultdict(list)
    labels: dict[str, Labels] = {}
    for output in outputs:
        draws = stan_draws[output.variable]
        if output.is_whole:
            pieces[output.variable].append(draws)
        flat = draws.reshape(*draws.shape[:2], math.prod(draws.shape[2:]))
        for name, position in _scalars(output):
            pieces[name].append(flat[..., position])
        for array in output.arrays:
            pieces[array.name].append(flat[..., array.positions])
            if array.labels:
                labels[array.name] = array.labels
        for table, columns in _tables(output):
            pieces[table.name].append(_by_level(flat, table)[..., columns])
            _, earlier_coefficients = labels.get(table.name, ((), ()))
            labels[table.name] = (table.levels, earlier_coefficients + table.coefficients)
    joined = {
        name: parts[0] if len(parts) == 1 else np.concatenate(parts, -1) for name, parts in pieces.items()
    }
    return joined, labels


def stan_variables(outputs: Sequence[Output], dims: Dims, reported: Arrays) -> Arrays:
    """Both sides are `(draws, *dims)`."""
    draw_count = len(next(iter(reported.values())))
    columns_used: Counter[str] = Counter()
    restored: dict[str, NDArray[np.float64]] = {}
    for output in outputs:
        if output.is_whole:
            restored[output.variable] = reported[output.variable]
            continue
        if output.variable not in restored:
            restored[output.variable] = np.full((draw_count, *dims[output.variable]), np.nan)
        flat = restored[output.variable].reshape(draw_count, math.prod(dims[output.variable]))
        for array in output.arrays:
            flat[:, array.positions] = reported[array.name]
        for name, position in _scalars(output):
            flat[:, position] = reported[name]
        if output.is_correlation:
            above = np.triu(restored[output.variable], k=1)
            restored[output.variable][:] = above + above.swapaxes(-1, -2) + np.eye(above.shape[-1])
        for table, columns in _tables(output):
            start = columns_used[table.name]
            columns_used[table.name] += len(table.coefficients)
            _by_level(flat, table)[..., columns] = reported[table.name][..., start : columns_used[table.name]]
    return restored


def _scalars(output: Output) -> Iterator[tuple[str, int]]:
    return ((name, output.positions[place]) for place, name in enumerate(output.scalar_names))


def _tables(output: Output) -> Iterator[tuple[EffectTable, slice]]:
    start = 0
    for table in output.tables:
        yield table, slice(start, start + len(table.coefficients))
        start += len(table.coefficients)


def _by_level(flat: NDArray[Any], table: EffectTable) -> NDArray[Any]:
    return flat.reshape(*flat.shape[:-1], len(table.levels), -1)

"""The program that a formula's fit sampled, and how a program's variables are found among brms's names.

A later release may write another program for the same formula, with other names and parameters. Only the reported
names pass between the two.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite import language
from stannite.backends.devices import CPU, requested_id
from stannite.formula import FormulaModel
from stannite.formula.stan.outputs import Arrays, Dims, EffectTable, Output, ReportedArray, stan_variables
from stannite.language import tree
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest
from stannite.support.errors import DataError, Source
from stannite.support.schema import PLAIN, many, record


class SampledProgram(NamedTuple):
    """`dims` are the shapes of the variables that were kept. Release 0.1.0 saved no `data`."""

    data: Mapping[str, Any] | None
    outputs: Sequence[Output]
    dims: Dims


OUTPUTS_SCHEMA: Final = many(
    record(
        Output,
        "variable kind scalar_names positions tables arrays is_correlation",
        positions=PLAIN._replace(saved=lambda positions: np.array(positions, np.int64)),
        tables=many(record(EffectTable, "name levels coefficients")),
        arrays=many(record(ReportedArray, "name positions labels")),
    ),
    list,
)
PROGRAM_SCHEMA: Final = record(SampledProgram, "data outputs dims", outputs=OUTPUTS_SCHEMA)


@lru_cache(maxsize=8)
def parsed(code: str) -> tree.Program:
    """A formula's program. It repeats the user's snippets, whose warnings `brm` has raised already."""
    return language.load(Source("the program", code))


def bind(code: str, data: Mapping[str, Any], device: str) -> BoundModel:
    return BoundModel(parsed(code), data, DeviceRequest(requested_id(device, None)))


def declared_dims(model: FormulaModel) -> Dims:
    return {column.field.name: column.shape for column in bind(model.stancode, model.standata, CPU).columns}


def reported_names(output: Output) -> list[str]:
    return [*output.reported_variables, *(table.name for table in output.tables)]


def variables_from(
    draws_of: Callable[[str], NDArray[Any]], outputs: Sequence[Output], dims: Dims, names: Collection[str]
) -> Arrays:
    """A program's variables, from the draws under reported names. Both are `(draws, *dims)`."""
    if lacking := [name for name in names if name not in dims]:
        hint = 'Fit with `save_pars={"all": True}`.'
        raise DataError(
            f"This needs the draws of `{lacking[0]}` in `stancode()`, which were not saved.", hint=hint
        )
    saved = [output for output in outputs if output.variable in dims]
    sharers = Counter(table.name for output in saved for table in output.tables)
    # There may be gigabytes of group effects, so a table that is one whole variable is not copied.
    restored = {
        one.variable: draws_of(one.tables[0].name).reshape(-1, *dims[one.variable])
        for one in saved
        if one.variable in names and len(one.tables) == 1 and sharers[one.tables[0].name] == 1
    }
    wanted = set(names) - restored.keys()
    # Blocks of effects that share a table are told apart by their order in it.
    tables = {table.name for output in saved if output.variable in wanted for table in output.tables}
    if sources := [
        one for one in saved if one.variable in wanted or tables.intersection(reported_names(one))
    ]:
        reported = {name: draws_of(name) for output in sources for name in reported_names(output)}
        restored |= stan_variables(sources, dims, reported)
    return {name: restored[name] if name in restored else draws_of(name) for name in names}

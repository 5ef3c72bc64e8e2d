"""The program that a formula's fit sampled, and how a program's variables are found among brms's names.

A later release may write another program for the same formula, with other names and parameters. Only the reported
names pass between the two. So calls are compared by what the user gave, and a checkpoint's run goes on with the
stored program and the stored names.
"""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple, replace
from functools import lru_cache
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite import language
from stannite.backends.devices import CPU, requested_id
from stannite.formula import FormulaModel
from stannite.formula.codegen.assembly import trained_on
from stannite.formula.families.choice import as_family
from stannite.formula.model import model_of
from stannite.formula.stan.outputs import Arrays, Dims, EffectTable, Output, ReportedArray, stan_variables
from stannite.language import tree
from stannite.results.contents import Attachment
from stannite.runs.checkpoint_files import changed_data
from stannite.runs.options import Origin
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest
from stannite.support.codec import PLAIN, are_same, many, packed, record, unpacked
from stannite.support.errors import DataError, Source
from stannite.tables.factors import Factor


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


def origin_of(
    model: FormulaModel, outputs: Sequence[Output], own_names: Sequence[str], settings: Mapping[str, Any]
) -> Origin:
    def changes_since(old: Attachment) -> list[str]:
        changes, _ = compared(stored_model(old), model)
        return changes + ["`save_pars`"] * (
            stored_part(old, "settings")["save_pars"] != settings["save_pars"]
        )

    saved, arrays = model.to_saved()
    rest = {"settings": settings, "outputs": OUTPUTS_SCHEMA.saved(outputs), "own_names": own_names}
    description = {"model": saved, **{name: packed(each, arrays) for name, each in rest.items()}}
    return Origin(Attachment(description, arrays), changes_since)


def stored_model(attachment: Attachment) -> FormulaModel:
    return FormulaModel.from_saved(attachment.description["model"], attachment.data)


def stored_part(attachment: Attachment, name: str) -> Any:
    return unpacked(attachment.description[name], attachment.data)


def compared(old: FormulaModel, new: FormulaModel) -> tuple[list[str], FormulaModel]:
    """What the user gave that differs. If nothing does, the model has the old bases and the new table's labels."""
    (before, old_columns), (after, new_columns) = _definition(old), _definition(new)
    changes = [name for name in after if not are_same(before[name], after[name])]
    if changes := changes + changed_data(old_columns, new_columns):
        return changes, old
    if list(old_columns) != list(new_columns):
        return ["the columns"], old
    # Equal cells may still be read in another way. Bases differ between machines, so both get the same ones.
    learned = copy.deepcopy({**old.trained.learned, **new.learned("ranges")})
    learned["table columns"] = new.trained.learned["table columns"]
    model = model_of(new.spec, trained_on(new.trained.training, new.spec, learned), quiet=True)
    if old.is_of_first_release and old.stancode != model.stancode:
        return ["what the call means since 0.1.0 (see the changelog)"], model
    return ["the types of the columns"] * (not are_same(old.standata, model.standata)), model


def _definition(model: FormulaModel) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments, by the names that a message should use, and the table's raw columns."""
    stated = replace(model.spec, family=model.spec.family or as_family("gaussian"))
    spec = replace(stated, formula=stated.with_families, family=None).to_saved()
    families = [one.pop("family") for one in spec["formula"]["responses"]]
    parts = {
        "the formula": spec.pop("formula"),
        "the family": families,
        "the priors": spec.pop("prior"),
        **{f"`{name}`": value for name, value in spec.items()},
    }
    training = model.trained.training
    return parts, {
        name: (one.codes, one.levels, astuple(training.all_levels[name])) if isinstance(one, Factor) else one
        for name, one in training.table.columns.items()
    }

"""What a checkpoint keeps of a formula: the model, and brms's names for the draws of its program.

A later release may write another program for the same formula. So calls are compared by what the user gave, and the
run goes on with the stored program and the stored names.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from stannite.formula import FormulaModel, Output
from stannite.formula.outputs import EffectTable, ReportedArray
from stannite.formula.responses import as_family
from stannite.formula.saving import Arrays, packed, unpacked
from stannite.results.contents import Attachment
from stannite.sampling.archives import are_same
from stannite.sampling.calls import Origin
from stannite.sampling.changes import changed_data


def origin_of(
    model: FormulaModel, outputs: Sequence[Output], own_names: Sequence[str], settings: Mapping[str, Any]
) -> Origin:
    saved, arrays = model.to_saved()
    rest = {"settings": settings, "outputs": list(map(_saved_output, outputs)), "own_names": own_names}
    attachment = Attachment(
        {"model": saved, **{name: packed(each, arrays) for name, each in rest.items()}}, arrays
    )
    return Origin(attachment, partial(_changes, model=model, save_pars=settings["save_pars"]))


def stored_model(attachment: Attachment) -> tuple[FormulaModel, list[Output], list[str]]:
    """With what is reported, and the further variables that keep the program's own names."""
    saved, arrays = attachment
    outputs = list(map(_loaded_output, unpacked(saved["outputs"], arrays)))
    return FormulaModel.from_saved(saved["model"], arrays), outputs, unpacked(saved["own_names"], arrays)


def stored_settings(attachment: Attachment) -> dict[str, Any]:
    return dict(unpacked(attachment.description["settings"], attachment.data))


def _saved_output(output: Output) -> dict[str, Any]:
    return {
        "variable": output.variable,
        "kind": output.kind,
        "scalar_names": output.scalar_names,
        "positions": np.array(output.positions, np.int64),
        "tables": tuple(
            {"name": each.name, "levels": each.levels, "coefficients": each.coefficients}
            for each in output.tables
        ),
        "arrays": tuple(map(asdict, output.arrays)),
    }


def _loaded_output(saved: Mapping[str, Any]) -> Output:
    tables = tuple(EffectTable(**each) for each in saved["tables"])
    arrays = tuple(ReportedArray(**each) for each in saved["arrays"])
    return Output(**{**saved, "tables": tables, "arrays": arrays})


def _changes(old: Attachment, model: FormulaModel, save_pars: object) -> list[str]:
    changes = model_changes(stored_model(old)[0], model)
    return changes + ["`save_pars`"] * (stored_settings(old)["save_pars"] != save_pars)


def model_changes(old: FormulaModel, new: FormulaModel) -> list[str]:
    """What the user gave that differs. The table counts by its raw columns, whatever the terms make of them."""
    (before, old_columns), (after, new_columns) = definition(old), definition(new)
    found = [name for name in after if not are_same(_plain(before[name]), _plain(after[name]))]
    others = ["the columns"] * (list(old_columns) != list(new_columns) and not found)
    return [*found, *changed_data(old_columns, new_columns), *others]


def definition(model: FormulaModel) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments, by the names that a message should use, and the table's columns."""
    description, arrays = model.to_saved()
    saved = unpacked(description["model"], arrays)
    stated = replace(model.recipe, family=model.recipe.family or as_family("gaussian"))
    recipe = replace(stated, formula=stated.with_families, family=None).to_saved()
    families = [one.pop("family") for one in recipe["formula"]["responses"]]
    parts = {
        "the formula": recipe.pop("formula"),
        "the family": families,
        "the priors": recipe.pop("prior"),
        **{f"`{name}`": value for name, value in recipe.items()},
    }
    return parts, {name: (each, saved["all_levels"].get(name)) for name, each in saved["columns"].items()}


def _plain(value: Any) -> tuple[Any, Arrays]:
    arrays: Arrays = {}
    return packed(value, arrays), arrays

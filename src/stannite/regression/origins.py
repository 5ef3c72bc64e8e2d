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
from stannite.formula.recipes import Recipe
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
    return Origin(attachment, partial(_changes, new=attachment))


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


def _changes(old: Attachment, new: Attachment) -> list[str]:
    (before, old_columns), (after, new_columns) = _given(old), _given(new)
    found = [name for name in after if not are_same(before[name], after[name])]
    return found or changed_data(old_columns, new_columns)


def _given(attachment: Attachment) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments, in today's form and by the names that an error should use, and the table's columns."""
    saved = unpacked(attachment.description["model"]["model"], attachment.data)
    stored = Recipe.from_saved(saved["recipe"])
    recipe = replace(stored, formula=stored.with_families, family=None).to_saved()
    families = [one.pop("family") for one in recipe["formula"]["responses"]]
    parts = {
        "the formula": recipe.pop("formula"),
        "the family": families,
        "the priors": recipe.pop("prior"),
        **{f"`{name}`": value for name, value in recipe.items()},
        "`save_pars`": stored_settings(attachment)["save_pars"],
    }
    return {name: _plain(value) for name, value in parts.items()}, {
        name: (each, saved["all_levels"].get(name)) for name, each in saved["columns"].items()
    }


def _plain(value: Any) -> tuple[Any, Arrays]:
    arrays: Arrays = {}
    return packed(value, arrays), arrays

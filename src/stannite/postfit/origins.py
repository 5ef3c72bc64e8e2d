"""What a checkpoint keeps of a formula, and how a stored model is compared with that of a new call.

A later release may write another program for the same formula. So calls are compared by what the user gave, and a
run goes on with the stored program and the stored names.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

from stannite.formula import FormulaModel
from stannite.formula.codegen.assembly import trained_on
from stannite.formula.families.choice import as_family
from stannite.formula.model import model_of
from stannite.formula.stan.outputs import Output
from stannite.postfit.programs import OUTPUTS_SCHEMA
from stannite.results.contents import Attachment
from stannite.runs.options import Origin
from stannite.runs.schemas import changed_data
from stannite.support.codec import are_same, packed, unpacked
from stannite.tables.factors import Factor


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

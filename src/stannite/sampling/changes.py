"""Refuses a call that is not the one that a checkpoint holds, and names what differs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np

from stannite.errors import SamplingError
from stannite.sampling.calls import Call
from stannite.sampling.saved_forms import CALL_SCHEMA
from stannite.support.codec import are_same

_FREE_TO_CHANGE: Final = ("parallel_chains", "progress", "threads", "iter_sampling")
_SPELLINGS: Final = {
    "init_radius": "the initial values",
    "inits": "the initial values",
    "keep": "the variables to keep",
    "fixed": "`fixed_param`",
    "devices": "`device`",
}
_MOST_NAMES: Final = 5


def refuse(folder: Path, changes: list[str]) -> None:
    if changes:
        raise SamplingError(
            f"The checkpoint {str(folder)!r} is of another run. What changed: {'; '.join(changes)}.",
            hint="Repeat the first call, or use `stannite resume`. For a new run, name another folder.",
        )


def require_same(folder: Path, old: Call, new: Call) -> None:
    program = ["the program"] * (old.source.text != new.source.text)
    refuse(folder, [*changed_data(old.data, new.data), *program, *_changed_settings(old, new)])
    if (asked := new.settings.iter_sampling) < (planned := old.settings.iter_sampling):
        raise SamplingError(
            f"The checkpoint {str(folder)!r} is of a run with {planned} iterations after warm-up, "
            f"which cannot be shortened to {asked}."
        )


def changed_data(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Of the names that both have."""
    names = [name for name in new if name in old and not are_same(old[name], new[name])]
    listed = ", ".join(f"`{name}`" for name in names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)
    return [f"the data ({listed})"] if names else []


def _changed_settings(old: Call, new: Call) -> list[str]:
    found = []
    before, after = ({**saved, **saved["settings"]} for saved in map(CALL_SCHEMA.saved, (old, new)))
    for name in [*before["settings"], "inits", "keep", "fixed", "devices", "precision"]:
        if name not in _FREE_TO_CHANGE and not are_same(before[name], after[name]):
            if name in ("chain_ids", "inits") and old.settings.chains != new.settings.chains:
                continue
            is_brief = name not in _SPELLINGS and not any(np.ndim(each[name]) for each in (before, after))
            values = f" (from {before[name]} to {after[name]})" if is_brief else ""
            found.append(_SPELLINGS.get(name, f"`{name}`") + values)
    return list(dict.fromkeys(found))

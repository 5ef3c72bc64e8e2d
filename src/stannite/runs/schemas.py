"""The schemas of a checkpoint, and the refusal of a call that is not the one that a checkpoint holds.

Every later release must read these names, so a new field needs a default.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np

from stannite.inference import Settings
from stannite.inference.nuts.snapshots import PortableState, Snapshot, Tally
from stannite.inference.warmup.inverse_metric import InverseMetric
from stannite.results.contents import Attachment
from stannite.runs.options import RunSpec
from stannite.runs.records import Layout, Log, Record
from stannite.runtime.selection import DeviceAssignment
from stannite.runtime.transforms import Shaped
from stannite.support.codec import PLAIN, are_same, many, record
from stannite.support.errors import SamplingError, Source

_SETTINGS: Final = record(
    Settings,
    """chains chain_ids seed iter_warmup iter_sampling thin save_warmup adapt_engaged adapt_delta max_treedepth
    step_size metric inv_metric share_adaptation superchains init_radius parallel_chains progress""",
    inv_metric=PLAIN._replace(saved=lambda table: None if table is None else np.asarray(table, float)),
)
SPEC_SCHEMA: Final = record(
    RunSpec,
    "source stancode data settings inits keep fixed devices precision threads",
    source=record(Source, "name text"),
    settings=_SETTINGS,
)
LAYOUT_SCHEMA: Final = record(
    Layout, "statistics variables outer_axes", variables=many(record(Shaped, "name shape is_integer"), list)
)
ATTACHMENT_SCHEMA: Final = record(Attachment, "description data")

_SNAPSHOT: Final = record(
    Snapshot,
    "tally delivered waiting witnesses=check_draws standing=state buffers",
    tally=record(Tally, "iteration gradients warmup_gradients divergences rejections warmup_rejections"),
    standing=record(
        PortableState,
        "position step_size shortest_turn=turn_delay metric",
        metric=record(InverseMetric, "scales directions=eigenvectors stretches=root_eigenvalues"),
    ),
)
RECORD_SCHEMA: Final = record(
    Record,
    "snapshot plan=assignment log seconds",
    snapshot=_SNAPSHOT,
    plan=record(
        DeviceAssignment,
        """device device_name precision on_host quantities_device quantities_on_host offloads blas_threads
        version compiler hardware""",
    ),
    log=record(Log, "printed generated rejections lost_in_warmup lost first_loss notes"),
)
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


def require_same(folder: Path, old: RunSpec, new: RunSpec) -> None:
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


def _changed_settings(old: RunSpec, new: RunSpec) -> list[str]:
    found = []
    before, after = ({**saved, **saved["settings"]} for saved in map(SPEC_SCHEMA.saved, (old, new)))
    for name in [*before["settings"], "inits", "keep", "fixed", "devices", "precision"]:
        if name not in _FREE_TO_CHANGE and not are_same(before[name], after[name]):
            if name in ("chain_ids", "inits") and old.settings.chains != new.settings.chains:
                continue
            is_brief = name not in _SPELLINGS and not any(np.ndim(each[name]) for each in (before, after))
            values = f" (from {before[name]} to {after[name]})" if is_brief else ""
            found.append(_SPELLINGS.get(name, f"`{name}`") + values)
    return list(dict.fromkeys(found))

"""Calls, layouts and records as a checkpoint holds them.

The names here are format 1, which every later release must read: a new field needs a default.
"""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from stannite.bound.tables import Shaped
from stannite.errors import Source
from stannite.inference import Settings
from stannite.inference.inverse_metric import InverseMetric
from stannite.inference.snapshots import Snapshot, Standing, Tally
from stannite.sampling.calls import Call
from stannite.sampling.layouts import Layout
from stannite.sampling.plans import Plan
from stannite.sampling.records import Log, Record


def saved_call(call: Call) -> dict[str, Any]:
    settings = {each.name: getattr(call.settings, each.name) for each in fields(Settings)}
    if call.settings.inv_metric is not None:
        settings["inv_metric"] = np.asarray(call.settings.inv_metric, float)
    settings |= {"metric": call.settings.metric.value, "init_radius": float(call.settings.init_radius)}
    settings["step_size"] = float(call.settings.step_size)
    return {**vars(call), "source": asdict(call.source), "settings": settings}


def loaded_call(saved: Mapping[str, Any]) -> Call:
    return Call(**{**saved, "source": Source(**saved["source"]), "settings": Settings(**saved["settings"])})


def saved_record(record: Record) -> dict[str, Any]:
    return {**by_name(record), "log": asdict(record.log)}


def by_name(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: by_name(each) for name, each in value._asdict().items()}
    return list(map(by_name, value)) if isinstance(value, list) else value


def loaded_record(saved: Mapping[str, Any]) -> Record:
    snapshot = {**saved["snapshot"], "tally": Tally(**saved["snapshot"]["tally"])}
    if standing := snapshot["standing"]:
        snapshot["standing"] = Standing(**{**standing, "metric": InverseMetric(**standing["metric"])})
    return Record(Snapshot(**snapshot), Plan(**saved["plan"]), Log(**saved["log"]), saved["seconds"])


def loaded_layout(saved: Mapping[str, Any]) -> Layout:
    return Layout(**{**saved, "variables": [Shaped(**each) for each in saved["variables"]]})

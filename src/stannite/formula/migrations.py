"""Models that an earlier release saved, in today's format and with the meaning that they had."""

from collections.abc import Mapping
from typing import Any, Final

from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.formula.saving import unpacked

FORMAT_VERSION: Final = 3


def in_current_format(description: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    if (version := description.get("version")) not in (2, FORMAT_VERSION):
        raise DataError(f"This model was saved in format {version}, which this version cannot read.")
    saved = unpacked(description["model"], arrays)
    return _from_format_2(saved) if version == 2 else saved


def _from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """Text was a factor in the order of its levels, whatever they spelled, and `round` was NumPy's."""
    meanings = {}
    for name, column in saved["columns"].items():
        if isinstance(column, dict):
            is_full = not saved["recipe"]["drop_unused_levels"]
            labels = saved["all_levels"][name][0] if is_full else column["levels"]
            declaration = (labels, True) if column["numbers"] is None else None
            meanings[name] = {"declaration": declaration, "own": None, "is_time": False}
    for ranges in saved["lessons"]["ranges"].values():
        ranges["rounding by scaling"] = True
    return saved | {"kept_rows": None, "index": None, "meanings": meanings}

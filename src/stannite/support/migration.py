"""Files of format 1, which release 0.1.0 wrote, as format 2 holds them."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.support.codec import packed


def fit_from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Of a formula's program it held the text and the shapes, but neither the data nor the reported names."""
    if old := manifest["attachment"]:
        old["program"] = packed({"data": None, "outputs": [], "dims": old.pop("stan_dims")}, {})
        old |= {"starts_digest": None, "later_models": packed([], {})}
    return manifest


def archive_from_format_1(entries: Mapping[str, NDArray[Any]]) -> Any:
    """The value in a checkpoint's file. Its JSON had no tags but for arrays."""
    small = entries["small"]

    def with_array(each: dict[str, Any]) -> Any:
        if each.get("$array") == "small":
            values = np.frombuffer(small, each["dtype"], math.prod(each["shape"]), each["offset"])
            return values.reshape(each["shape"]).copy()
        return entries[each["$array"]] if "$array" in each else each

    return json.loads(entries["manifest"].tobytes(), object_hook=with_array)["value"]

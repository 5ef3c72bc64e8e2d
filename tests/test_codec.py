"""What is stored comes back, whatever has since happened to the classes."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from stannite.support import codec
from stannite.support.codec import are_same, packed, unpacked


def test_values_keep_their_kinds():
    mostly_zero = np.asfortranarray(np.eye(100, 80) * -2)  # most of its zeros are negative, and must stay so
    value = {"a": (1, [2.5, None, "é"]), "flags": np.array([True, False]), "z": mostly_zero, "i": np.eye(100)}
    arrays = {}
    back = unpacked(json.loads(json.dumps(packed(value, arrays))), arrays)
    assert back["a"] == value["a"]
    for name in ("flags", "z", "i"):
        assert_array_equal(back[name], value[name], strict=True)
    assert_array_equal(np.signbit(back["z"]), np.signbit(mostly_zero))
    assert sum(each.size for each in arrays.values()) == 2 + mostly_zero.size + 3 * 100


def test_values_are_compared_as_they_would_be_saved():
    frame = pd.DataFrame(np.eye(2), ["a", "b"], ["a", "b"])
    assert are_same([np.nan, 1, frame, scipy.sparse.eye(2)], (np.nan, 1.0, frame.copy(), np.eye(2)))
    for other in (frame * 2, frame.rename(index={"a": "c"}), np.eye(2), None):
        assert not are_same(frame, other)


def test_fields_may_be_renamed_removed_and_added(monkeypatch):
    class Before(NamedTuple):
        stretches: float
        gone: int

    class After(NamedTuple):
        eigenvalues: float
        added: str = "default"

    monkeypatch.setattr(codec, "RECORDS", {})
    stored = codec.record(Before, "stretches gone").saved(Before(2.0, 1))
    later = codec.record(After, "stretches=eigenvalues added")
    assert later.loaded(stored) == After(2.0, "default")
    assert later.saved(After(3.0)) == {"stretches": 3.0, "added": "default"}
    with pytest.raises(TypeError, match="eigenvalues"):
        later.loaded({})

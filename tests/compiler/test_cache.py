"""The disk cache of compiled code."""

import numpy as np
import pytest

import stannite as st

CODE = """
data { int N; int G; int K; array[N] int g; matrix[N, K] X; real scale; }
parameters { real a; vector[G] u; }
model { target += scale * sum(X * rep_vector(a, K) + u[g]); }"""


def slope(rows, groups, width, scale=1.0):
    data = {"N": rows, "G": groups, "K": width, "g": np.ones(rows, int), "X": np.ones((rows, width))}
    target = st.Model(code=CODE).bind(data | {"scale": scale}, device="cpu")
    return target.log_density_gradient(np.zeros(1 + groups))[1][0]


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("STANNITE_CACHE_DIR", str(tmp_path))
    return lambda: {path: path.stat().st_ino for path in tmp_path.iterdir()}


def test_new_data_compile_nothing_unless_a_small_width_changes(entries):
    assert slope(3, 2, 2) == 6
    first = entries()
    assert slope(5000, 70, 2, scale=0.5) == 5000
    assert entries() == first
    assert slope(3, 2, 40) == 120
    wide = entries()
    assert len(wide) == 2 * len(first) > 0
    assert slope(3, 2, 50) == 150
    assert entries() == wide


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "in the code": lambda content: flipped(content, len(content) * 2 // 3),
    "in the method of compression": lambda content: flipped(content, content.rindex(b"PK\1\2") + 10),
    "in the flags": lambda content: flipped(content, content.rindex(b"PK\1\2") + 8),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(entries, damage):
    slope(3, 2, 2)
    broken = {path: DAMAGE[damage](path.read_bytes()) for path in entries()}
    for path, content in broken.items():
        path.write_bytes(content)
    assert slope(3, 2, 2) == 6
    assert all(path.read_bytes() != content for path, content in broken.items())


def test_a_folder_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STANNITE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert slope(3, 2, 2) == 6

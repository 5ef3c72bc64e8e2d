"""The disk cache of compiled code."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import stannite as st
from stannite.backends import cache
from stannite.backends.cache import Artifact, cached

CODE = """
data { int N; int G; int K; array[N] int g; matrix[N, K] X; real scale; }
parameters { real a; vector[G] u; }
model { target += scale * sum(X * rep_vector(a, K) + u[g]); }"""


def slope(rows, groups, width, scale=1.0):
    data = {"N": rows, "G": groups, "K": width, "g": np.ones(rows, int), "X": np.ones((rows, width))}
    data["X"][:, :2] += np.outer(np.arange(rows), [1, -1])  # rows that repeat get code of their own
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
    "in the checksum": lambda content: flipped(content, 3),
    "in the manifest": lambda content: flipped(content, 40),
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


def artifact(number):
    return Artifact({"number": number}, bytes([number]) * 300_000)


def was_cached(number):
    builds = []
    assert cached(number, lambda: builds.append(number) or artifact(number)) == artifact(number)
    return not builds


def test_an_entry_under_another_s_name_is_rebuilt(entries):
    assert not was_cached(1) and not was_cached(2)
    first, second = entries()
    second.write_bytes(first.read_bytes())
    assert was_cached(1) + was_cached(2) == 1


def test_the_entry_used_longest_ago_makes_room(entries, tmp_path, monkeypatch):
    monkeypatch.setenv("STANNITE_CACHE_MB", "1")
    thesis, abandoned = tmp_path / "thesis.code", tmp_path / f"{'a' * 40}.{'b' * 32}.partial"
    thesis.write_bytes(bytes(2_000_000))
    abandoned.touch()
    for number in (1, 2, 3, 1, 4):
        for path in entries():
            os.utime(path, (0, path.stat().st_mtime - 10))
        was_cached(number)
    assert [was_cached(number) for number in (1, 3, 4, 2)] == [True, True, True, False]
    assert thesis.exists() and not abandoned.exists()


def test_the_folder_is_measured_seldom_and_never_overfilled(entries, monkeypatch):
    monkeypatch.setenv("STANNITE_CACHE_MB", "1")
    trims, trim = [], cache._trim
    monkeypatch.setattr(cache, "_trim", lambda *given: trims.append(given) or trim(*given))
    for number in range(200):
        cached(number, lambda: Artifact({}, bytes(5000)))
    assert len(entries()) == 1_000_000 // 5035
    assert len(trims) < 60


def test_a_full_disk_leaves_nothing_behind(entries, monkeypatch):
    def fill(path, content, write=Path.write_bytes):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.warns(st.StanniteWarning, match="cannot be kept.*No space left"):
        assert not was_cached(1)
    assert not entries()


def test_a_read_only_folder_still_serves(entries, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    was_cached(1)
    for owner, name in [(os, "utime"), (Path, "write_bytes"), (Path, "unlink")]:
        monkeypatch.setattr(owner, name, refuse)
    assert was_cached(1) and not was_cached(2)


def test_processes_and_threads_share_a_folder_that_is_too_small(entries, monkeypatch):
    monkeypatch.setenv("STANNITE_CACHE_MB", "1")
    script = """
from stannite.backends.cache import Artifact, cached
for turn in range(200):
    made = Artifact({"number": turn % 5}, bytes([turn % 5]) * 300_000)
    assert cached(turn % 5, lambda: made) == made"""
    others = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        while any(other.poll() is None for other in others):
            list(pool.map(was_cached, [*range(5)] * 4))
    assert [other.returncode for other in others] == [0, 0]
    was_cached(5)  # Windows keeps a file that another process has open, until a later write
    assert sum(path.stat().st_size for path in entries()) <= 1_000_000


def test_a_bound_that_is_no_number_is_refused(entries, monkeypatch):
    monkeypatch.setenv("STANNITE_CACHE_MB", "1GB")
    with pytest.raises(st.StanniteError, match="STANNITE_CACHE_MB"):
        was_cached(1)

"""The limits of control groups, laid out as the kernel shows them to a SLURM job or a container."""

import psutil
import pytest
from runs.support import DATA, SHORT, model

import stannite as st
from stannite.backends import memory

MB = 10**6


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def lay_out(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    return lay_out


def job(limit, used):
    step = {"job/step/memory.max": "max", "job/step/memory.stat": "anon 5\nfile 7"}
    return "0::/job/step", step | {"job/memory.max": limit, "job/memory.stat": f"anon {used}\nfile {limit}"}


@pytest.mark.parametrize(
    "layout",
    [
        job(90 * MB, 20 * MB),
        (
            "5:cpu,cpuacct:/\n4:memory:/docker/unseen\n0::/",
            {"memory/memory.limit_in_bytes": 90 * MB, "memory/memory.stat": f"rss 1\ntotal_rss {20 * MB}"},
        ),
    ],
)
def test_the_least_limit_counts_and_cached_files_do_not(groups, layout):
    groups(*layout)
    assert (memory.total_bytes(), memory.free_bytes()) == (90 * MB, 70 * MB)
    assert memory.left_bytes() < 90 * MB


def test_without_groups_the_machine_is_the_limit(groups):
    assert memory.total_bytes() == psutil.virtual_memory().total


def test_draws_that_would_pass_a_jobs_limit_are_streamed(groups):
    code = "generated quantities { vector[25000] v = rep_vector(1, 25000); }"
    groups(*job(10_000 * MB, 9_950 * MB))
    with pytest.warns(st.StanniteWarning, match="go to a temporary file"):
        assert model(code).sample(DATA, **SHORT).variable("v").all()

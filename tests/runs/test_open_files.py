"""Windows refuses to replace or delete a file that a reader has open."""

import errno
from collections import Counter
from pathlib import Path

import pytest
from runs.support import DATA, SHORT, assert_same, at_iteration, model, sample

import stannite as st
from stannite.results import files
from stannite.runs import checkpoints


def hold_files_open(monkeypatch, folder, attempts, pattern="*"):
    """Each file is held for that many attempts in a row. The result counts the refusals."""
    refused, in_a_row = Counter(), Counter()

    def guarded(action, subject):
        def act(*paths, **options):
            path = Path(paths[subject])
            if path.parent == folder and path.exists() and path.match(pattern) and path.suffix != ".tmp":
                in_a_row[path] = (in_a_row[path] + 1) % (attempts + 1)
                if in_a_row[path]:
                    refused[path.name] += 1
                    raise PermissionError(errno.EACCES, "Access is denied")
            return action(*paths, **options)

        return act

    for name, subject in (("replace", 1), ("rename", 0), ("unlink", 0)):
        monkeypatch.setattr(Path, name, guarded(getattr(Path, name), subject))
    monkeypatch.setattr(files, "_PAUSES", (0,) * 4)
    return refused


def test_each_writer_waits_for_a_reader(tmp_path, monkeypatch):
    first, second = sample(), sample(seed=6)
    refused = hold_files_open(monkeypatch, tmp_path, 3)
    for fit in (first, second):
        fit.save(tmp_path / "fit.nc")
        fit.save_csvfiles(tmp_path)
    assert refused["fit.nc"] == refused["chain_1.csv"] == 3
    assert_same(st.load(tmp_path / "fit.nc"), second)
    assert (st.read_cmdstan_csv(tmp_path).variable("z") == second.variable("z")).all()


def test_a_file_that_stays_open_is_an_error_and_stays_whole(tmp_path, monkeypatch):
    (first := sample()).save(tmp_path / "fit.nc")
    hold_files_open(monkeypatch, tmp_path, 100)
    with pytest.raises(st.DataError, match="Close any program"):
        sample(seed=6).save(tmp_path / "fit.nc")
    assert [st.load(each).info.seed for each in tmp_path.iterdir()] == [first.info.seed]


@pytest.mark.parametrize("attempts", [3, 10**6])
def test_a_reader_never_ends_a_run(tmp_path, monkeypatch, attempts):
    sample(checkpoint=tmp_path, iter_sampling=10)
    monkeypatch.setattr(checkpoints, "SHORTEST_INTERVAL", 0)
    at_iteration(monkeypatch, 0, lambda _: None)
    begin, refusals = checkpoints.Checkpoint.begin, []

    def begin_and_hold(*given, **options):
        store = begin(*given, **options)
        refusals.append(hold_files_open(monkeypatch, tmp_path, attempts, "*.npz"))
        return store

    monkeypatch.setattr(checkpoints.Checkpoint, "begin", begin_and_hold)
    with pytest.warns(st.StanniteWarning):
        fit = model().sample(DATA, checkpoint=tmp_path, **SHORT)
    assert refusals[0]["chains.npz"]
    monkeypatch.undo()
    assert_same(fit, sample())
    assert_same(sample(checkpoint=tmp_path), fit)

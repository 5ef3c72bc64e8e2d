"""A formula's run is killed outright, and goes on by the same call or by `stannite resume`."""

import shutil
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from runs.support import assert_same, run_out_of_time_at

import stannite as st
from stannite.cli import main
from stannite.runs.checkpoint_files import read_folder

FORMULA = "calls ~ hour + (1 | desk)"
ARGUMENTS = {"family": "poisson", "chains": 4, "iter": 1000, "warmup": 500, "seed": 3, "device": "cpu"}

VICTIM = f"""
import sys, numpy, psutil, stannite
from stannite.inference.nuts import sampler
from stannite.runs import checkpoints
from stannite.runs import scheduler

table, folder, moment = sys.argv[1:]
checkpoints.SHORTEST_INTERVAL, checkpoints._WORK_FOR_A_SAVE = 0.005, 0
scheduler.next_length = lambda *_: 20
savez, write, poll = numpy.savez, checkpoints.Checkpoint._write_chains, sampler.Sampler.poll
saved = [0]

def write_and_count(checkpoint, noted, **options):
    write(checkpoint, noted, **options)
    saved[0] = min(each.snapshot.tally.iteration for each, _ in noted.values())

def poll_and_die(sampler, chain):
    poll(sampler, chain)
    if moment.isdigit() and saved[0] >= int(moment):
        psutil.Process().kill()

def write_half_and_die(file, **arrays):
    savez(file, **arrays)
    if moment == "saving":
        file.truncate(file.tell() // 2)
        psutil.Process().kill()

numpy.savez, checkpoints.Checkpoint._write_chains = write_half_and_die, write_and_count
sampler.Sampler.poll = poll_and_die
# A slow disk must not let the chains run far past the last checkpoint.
checkpoints.Checkpoint.save_if_due = checkpoints.Checkpoint.save
stannite.brm({FORMULA!r}, table, checkpoint=folder, cores=1, **{ARGUMENTS!r})
"""


def brm(table, formula=FORMULA, **arguments):
    with warnings.catch_warnings(action="ignore", category=st.StanniteWarning):
        return st.brm(formula, table, progress=False, **ARGUMENTS | arguments)


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["stannite", *map(str, words)])
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, path = np.random.default_rng(1), tmp_path_factory.mktemp("table") / "calls.csv"
    desk, hour = rng.integers(12, size=300), rng.normal(size=300)
    calls = rng.poisson(np.exp(1 + 0.3 * hour + rng.normal(0, 0.4, 12)[desk]))
    pd.DataFrame({"calls": calls, "hour": hour, "desk": desk}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def whole(table):
    return brm(table)


@pytest.fixture(scope="module")
def killed(table, whole, tmp_path_factory):
    """Once in warm-up, once in sampling, and once in a save. With each chain's iterations after each."""
    folder, reached = tmp_path_factory.mktemp("killed"), []
    for moment in ("150", "600", "saving"):
        done = subprocess.run(
            [sys.executable, "-c", VICTIM, table, folder, moment], capture_output=True, text=True
        )
        assert done.returncode and "Traceback" not in done.stderr, done.stderr
        reached.append([each.snapshot.tally.iteration for each in read_folder(folder).records.values()])
    return folder, np.array(reached)


@pytest.fixture
def folder(killed, tmp_path):
    return shutil.copytree(killed[0], tmp_path / "run")


def test_kills_lose_no_checkpoint_and_change_no_draw(table, whole, killed, folder):
    in_warmup, in_sampling, in_a_save = killed[1]
    assert 150 <= in_warmup.min() < 500 and 600 <= in_sampling.min() < 1000
    assert np.array_equal(in_a_save, in_sampling) and list(folder.glob(".*.tmp"))
    fit = brm(table, checkpoint=folder)
    assert_same(fit, whole)
    assert str(fit) == str(whole) and not list(folder.glob(".*.tmp"))


def test_the_error_says_whether_the_data_or_the_formula_changed(table, folder):
    other = pd.read_csv(table, dtype=str)
    other.loc[0, "calls"] = "100"
    other.to_csv(edited := folder.with_name("edited.csv"), index=False)
    for changed, named in (
        ({"table": edited}, r"the data \(`calls`\)."),
        ({"formula": "calls ~ 1 + (1 | desk)"}, "the formula."),
        ({"family": "negbinomial"}, "the family."),
        ({"prior": st.prior("normal(0, 1)")}, "the priors."),
        ({"sample_prior": "yes"}, "`sample_prior`."),
        ({"save_pars": {"all": True}}, "`save_pars`."),
    ):
        with pytest.raises(st.SamplingError, match=f"What changed: {named}"):
            brm(**{"table": table, "checkpoint": folder} | changed)


def test_the_command_resumes_to_a_formula_fit_and_lengthens_it(table, whole, folder, monkeypatch, capsys):
    output = folder.with_name("fit.nc")
    assert command(monkeypatch, "resume", folder, "--output", output) == 0
    assert "Family: poisson" in capsys.readouterr().out
    assert_same(fit := st.load(output), whole)
    assert np.array_equal(fit.posterior_epred(), whole.posterior_epred())
    assert command(monkeypatch, "resume", folder, "--iter-sampling", 600, "--output", output) == 0
    assert_same(st.load(output), brm(table, iter=1100))
    with warnings.catch_warnings(action="ignore", category=st.StanniteWarning):
        assert st.load(output).update(chains=1, progress=False).variable("b_hour").shape == (1, 600)


def test_a_command_that_stops_early_saves_what_it_has_and_exits_with_3(table, tmp_path, monkeypatch, capsys):
    words = ["fit", FORMULA, table, "--family", "poisson", "--iter", 10**6, "--warmup", 50, "--thin", 100]
    saving = ["--checkpoint", tmp_path / "run", "--output", tmp_path / "fit.nc", "--device", "cpu"]
    assert command(monkeypatch, *words, *saving, "--time-limit", 1e-9) == 3
    assert "before it had any draws" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        run_out_of_time_at(patch, 200)
        assert command(monkeypatch, *words, *saving, "--time-limit", 60, "--cores", 1) == 3
    assert "PARTIAL" in capsys.readouterr().out and st.load(tmp_path / "fit.nc").info.partial
    assert (
        command(monkeypatch, "resume", tmp_path) == command(monkeypatch, "resume", tmp_path / "absent") == 1
    )

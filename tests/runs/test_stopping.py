"""Whatever ends a run early, the draws so far are kept, and the fit says that it is partial."""

import signal
import threading

import numpy as np
import pytest
from runs.support import (
    DATA,
    SHORT,
    assert_begins,
    assert_same,
    at_iteration,
    model,
    run_out_of_time_at,
    sample,
)

import stannite as st
from stannite.cli import main, output
from stannite.inference.nuts import sampler as sampler_module
from stannite.inference.nuts.state import COUNTS, Count, Failure
from stannite.results.diagnostics import Statistics
from stannite.runs import stopping
from stannite.runs.checkpoint_files import read_folder

ENDLESS = {"iter_sampling": 10**6}


@pytest.fixture(autouse=True)
def _forget_sigterm():
    yield
    stopping._terminated.clear()


def signal_at(monkeypatch, iteration, number):
    once = threading.Lock()
    at_iteration(monkeypatch, iteration, lambda _: once.acquire(False) and signal.raise_signal(number))


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM")])
def test_a_signal_keeps_the_draws(device, number, cause, monkeypatch):
    handler = signal.getsignal(number)
    with monkeypatch.context() as patch, pytest.warns(st.StanniteWarning) as shown:
        signal_at(patch, 120, number)
        part = model().sample(DATA, **SHORT | ENDLESS | {"device": device, "parallel_chains": 1})
    assert f"of 1,000,000 draws each. The run was stopped by {cause}." in str(shown[0].message)
    stopping._terminated.clear()
    assert_begins(sample(device=device, iter_sampling=part.info.iter_sampling + 1), part)
    assert signal.getsignal(number) is handler
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("stannite-chain")]


def test_ctrl_c_in_warmup_is_raised_after_a_checkpoint(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        signal_at(patch, 20, signal.SIGINT)
        sample(checkpoint=tmp_path, iter_warmup=10**5)
    assert read_folder(tmp_path).records


def test_ctrl_c_in_the_checks_of_convergence_keeps_the_fit(monkeypatch):
    monkeypatch.setattr("stannite.results.fit.find_problems", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.warns(st.StanniteWarning) as shown:
        assert model().sample(DATA, **SHORT).variable("z").shape == (3, 60)
    assert "stopped the checks" in str(shown[-1].message)


def forbid_diagnostics(monkeypatch):
    monkeypatch.setattr(Statistics, "table", lambda *_: pytest.fail("a stopped run has no time for this"))


def test_a_signal_leaves_the_checks_of_convergence_for_later(monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(st.StanniteWarning) as shown:
        signal_at(patch, 1100, signal.SIGTERM)
        forbid_diagnostics(patch)
        part = st.brm("y ~ 1", {"y": [1, 2, 4]}, iter=10**6, warmup=1000, progress=False, device="cpu")
    assert "has not been checked" in str(shown[-1].message)
    assert "Rhat" in str(part)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Samples into fit.nc, and gives the exit status."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.stan").write_text("parameters { real z; } model { z ~ normal(0, 1); }")

    def run(draws):
        options = f"--iter-warmup 100 --iter-sampling {draws} --device cpu --no-progress --output fit.nc"
        monkeypatch.setattr("sys.argv", ["stannite", "sample", "m.stan", *options.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    return run


@pytest.mark.filterwarnings("default")
def test_a_stopped_command_only_saves(command, monkeypatch, capsys):
    signal_at(monkeypatch, 120, signal.SIGTERM)
    forbid_diagnostics(monkeypatch)
    assert command(10**6) == 3
    assert "saved, but not checked" in capsys.readouterr().err
    assert st.load("fit.nc").info.partial


@pytest.mark.filterwarnings("default")
def test_a_command_saves_before_it_checks(command, monkeypatch, capsys):
    monkeypatch.setattr("stannite.results.fit.find_problems", lambda *_: [repr(st.load("fit.nc").info)])
    assert command(50) == 0
    assert "iter_sampling=50" in capsys.readouterr().err


@pytest.mark.filterwarnings("default")
def test_a_signal_waits_until_a_finished_fit_is_saved(command, monkeypatch):
    save = output._save
    monkeypatch.setattr(output, "_save", lambda *given: signal.raise_signal(signal.SIGINT) or save(*given))
    forbid_diagnostics(monkeypatch)
    assert command(50) == 130
    assert st.load("fit.nc").variable("z").shape == (4, 50)


def test_a_partial_fit_says_so_when_printed_and_saved(tmp_path, monkeypatch):
    run_out_of_time_at(monkeypatch, 120)
    sample(time_limit=9, parallel_chains=1).save(tmp_path / "fit.nc")
    fit = st.load(tmp_path / "fit.nc")
    assert fit.info.partial and "PARTIAL" in str(fit) and "time limit of 9 s" in fit.warnings[0]


def test_slow_quantities_do_not_hold_up_a_stop(tmp_path):
    code = """data { int n; } parameters { real x; } model { x ~ std_normal(); }
    generated quantities { real z = 0; for (i in 1:n) z += normal_rng(x, 1); }"""
    sample({"n": 1}, code)
    # The sampler ends at once, and its draws would take minutes.
    settings = {"checkpoint": tmp_path, "iter_sampling": 5000, "time_limit": 0.5}
    first, second = (sample({"n": 10**6}, code, **settings) for _ in range(2))
    assert first.variable("z").size < second.variable("z").size < 5000
    for fit in (first, second):
        np.testing.assert_allclose(fit.variable("z") / 1e6, fit.variable("x"), atol=0.01)
    assert_begins(sample({"n": 1}, code, iter_sampling=5000), second, "x")


@pytest.mark.parametrize("shared", [False, True])
def test_a_failed_chain_leaves_the_others(device, shared, monkeypatch):
    def fail(run):
        counts = run.engine.read(COUNTS.name, 1)
        counts[Count.FAILURE] = Failure.STEP_VANISHED
        run.engine.write(COUNTS.name, 1, counts)

    settings = {"device": device, "share_adaptation": shared, "parallel_chains": 1}
    whole = sample(**settings)
    at_iteration(monkeypatch, 30, fail)
    part = sample(**settings)
    assert (
        "2 of 3 chains (ids 1, 3), with 60 of 60 draws each. Chain 2 stopped at iteration" in part.warnings[0]
    )
    if not shared:
        assert np.array_equal(part.variable("z"), whole.variable("z")[[0, 2]])


def test_a_fatal_error_ends_only_its_chain():
    code = """parameters { real x; } model { x ~ std_normal(); if (x > 40 && x < 49) fatal_error("far ", x > 0); }"""
    fit = sample({}, code, chains=2, inits=[{"x": 0}, {"x": 50}], adapt_engaged=False, step_size=0.1)
    assert "Chain 2 failed: The program called `fatal_error`: far 1" in fit.warnings[0]
    assert fit.variable("x").shape == (1, 60)


def test_a_lost_device_keeps_the_draws_and_the_checkpoint(opencl_device, tmp_path, monkeypatch):
    def lost(*_):
        raise st.DeviceError("The device is gone.")

    def lose(run):
        run.engine.advance = run.engine._held = lost

    whole = sample(device=opencl_device)
    with monkeypatch.context() as patch:
        patch.setattr(sampler_module, "_BLOCK_REALS", 1)
        patch.setattr("stannite.runs.checkpoints.SHORTEST_INTERVAL", 0.01)
        at_iteration(patch, 125, lose)
        part = sample(device=opencl_device, checkpoint=tmp_path)
    assert_begins(whole, part)
    assert part.info.iter_sampling >= 20 and "failed: The device is gone." in part.warnings[0]
    assert_same(sample(device=opencl_device, checkpoint=tmp_path), whole)


def test_an_interrupt_never_gives_cross_validation_a_partial_fit(monkeypatch):
    table = {"y": np.random.default_rng(1).normal(size=20)}
    fit = st.brm("y ~ 1", table, seed=1, progress=False, device="cpu")
    signal_at(monkeypatch, 1010, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit.kfold(K=2, iter=10**5, warmup=1000)


def test_brm_does_not_take_a_partial_file_for_the_fit(tmp_path, monkeypatch):
    table = {"y": np.random.default_rng(1).normal(size=20)}
    arguments = {"seed": 1, "progress": False, "device": "cpu", "file": tmp_path / "fit"}
    with monkeypatch.context() as patch, pytest.warns(st.StanniteWarning):
        run_out_of_time_at(patch, 1100)
        assert st.brm("y ~ 1", table, time_limit=1, cores=1, **arguments).info.partial
    assert not st.brm("y ~ 1", table, **arguments).info.partial


def test_no_fit_starts_after_sigterm(monkeypatch):
    table = {"y": np.random.default_rng(1).normal(size=20)}
    settings = {"seed": 1, "progress": False, "device": "cpu"}
    with monkeypatch.context() as patch, pytest.warns(st.StanniteWarning):
        signal_at(patch, 1100, signal.SIGTERM)
        part = st.brm("y ~ 1", table, iter=10**6, warmup=1000, chains=1, **settings)
    assert part.info.partial and len(part.fitted()) == 20
    for later in (
        lambda: model().sample(DATA),
        lambda: model().optimize(DATA),
        lambda: part.kfold(K=2),
        lambda: st.brm_multiple("y ~ 1", [table, table], **settings),
    ):
        with pytest.warns(st.StanniteWarning, match="no further fit"), pytest.raises(SystemExit) as ended:
            later()
        assert ended.value.code == 143

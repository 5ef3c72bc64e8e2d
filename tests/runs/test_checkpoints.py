"""A run that goes on from a checkpoint equals one that was never broken."""

import errno
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from runs.support import CODE, DATA, SHORT, assert_begins, assert_same, run_out_of_time_at, sample
from threadpoolctl import threadpool_limits

import stannite as st
from stannite.backends.opencl import algebra
from stannite.runs import checkpoints
from stannite.runs.driver import Driver
from stannite.runs.options import Resources
from stannite.runtime import selection
from stannite.support import codec


def resume(folder, **changes):
    return st.Fit(**Driver(Resources(folder)).resume(**changes).contents)


def stopped_at(iteration, monkeypatch, **arguments):
    """The partial fit, or None if warm-up had not ended."""
    with monkeypatch.context() as patch:
        run_out_of_time_at(patch, iteration)
        arguments["parallel_chains"] = 1  # or one chain may end before another has begun
        if iteration > SHORT["iter_warmup"]:
            return sample(time_limit=5, **arguments)
        with pytest.raises(
            st.SamplingError, match=r"(?s)time limit of 5 s before it had any draws.*stannite resume"
        ):
            sample(time_limit=5, **arguments)
    return None


@pytest.mark.parametrize(
    "settings", [{"save_warmup": True, "thin": 3}, {"share_adaptation": True}, {"metric": "diag_e"}]
)
def test_a_run_stopped_again_and_again_is_unchanged(device, settings, tmp_path, monkeypatch):
    settings = {"device": device, **settings}
    whole = sample(**settings)
    for iteration in (1, 40, 55, 85):
        stopped_at(iteration, monkeypatch, checkpoint=tmp_path, **settings)
    assert_begins(whole, stopped_at(110, monkeypatch, checkpoint=tmp_path, **settings))
    resumed = sample(checkpoint=tmp_path, **settings)
    assert_same(resumed, whole)
    assert resumed.warnings == whole.warnings
    found, wanted = (
        [fit.output(chain).partition("\n")[0] for chain in (1, 2, 3)] for fit in (resumed, whole)
    )
    assert found == wanted and any(wanted)
    if "save_warmup" in settings:
        assert resumed.draws(inc_warmup=True).equals(whole.draws(inc_warmup=True))


def test_pairs_of_singles_are_restored_exactly(opencl_device, tmp_path, monkeypatch):
    settings = {"device": opencl_device, "precision": "single", "chains": 2}
    for iteration in (50, 120):
        stopped_at(iteration, monkeypatch, checkpoint=tmp_path, **settings)
    assert_same(fit := sample(checkpoint=tmp_path, **settings), sample(**settings))
    assert fit.info.precision != "double"


@pytest.mark.parametrize("thin", [1, 7])
def test_more_draws_are_those_of_one_longer_run(device, thin, tmp_path):
    settings = {"device": device, "thin": thin}
    first = sample(checkpoint=tmp_path, stream=True, **settings)
    before = first.draws()
    for length in (61, 150):
        longer = sample(checkpoint=tmp_path, iter_sampling=length, **settings)
        assert_same(longer, sample(iter_sampling=length, **settings))
    assert first.draws().equals(before)
    assert_same(resume(tmp_path), longer)


def test_simulations_go_on_too(tmp_path):
    settings = {"fixed_param": True, "iter_warmup": 0, "inits": {"s": 1}}
    sample(checkpoint=tmp_path, **settings)
    assert (
        sample(checkpoint=tmp_path, iter_sampling=90, **settings)
        .draws()
        .equals(sample(iter_sampling=90, **settings).draws())
    )


def test_the_seed_is_the_checkpoints_unless_one_is_given(tmp_path):
    assert_same(
        sample(checkpoint=tmp_path, seed=None), sample(checkpoint=tmp_path, seed=None, parallel_chains=1)
    )


def test_a_checkpoint_holds_included_files_and_tuples(tmp_path):
    (tmp_path / "part.stan").write_text("x ~ normal(t[2].1 + get_imag(c), t[1].2[1]); // no newline")
    code = """// #include "absent.stan"
    data { array[2] tuple(real, vector[1]) t; complex c; } parameters { real x; }
    model {
      #include "part.stan"
    }"""
    data = {"t": [(1.0, [0.01]), (30.0, [2.0])], "c": 1 + 4j}
    with warnings.catch_warnings(action="ignore"):
        st.Model(code=code, include_paths=tmp_path).sample(data, checkpoint=tmp_path / "run", **SHORT)
    (tmp_path / "part.stan").unlink()
    fit = resume(tmp_path / "run", iter_sampling=200)
    assert fit.variable("x")[:, 60:].mean() == pytest.approx(34, abs=0.01) and fit.stancode() == code


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    sample(checkpoint=(folder := tmp_path_factory.mktemp("finished")))
    return folder


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": DATA | {"y": [0.5, -1.0, 0.3]}}, "the data (`y`)"),
        ({"code": CODE.replace("0.4", "0.5")}, "the program"),
        ({"seed": 6}, "`seed` (from 5 to 6)"),
        ({"chains": 2}, "`chains` (from 3 to 2)"),
        ({"adapt_delta": 0.9, "thin": 2}, "`thin` (from 1 to 2); `adapt_delta` (from 0.8 to 0.9)"),
        ({"inits": {"s": 1}}, "the initial values"),
        ({"inv_metric": [1, 2, 3, 4]}, "`inv_metric`"),
        ({"variables": "x"}, "the variables to keep"),
        ({"device": "auto"}, "`device`"),
    ],
)
def test_a_change_is_named_and_nothing_is_touched(finished, change, named):
    before = {path: path.read_bytes() for path in finished.iterdir()}
    with pytest.raises(st.SamplingError) as caught:
        sample(checkpoint=finished, **change)
    assert caught.value.message.endswith(f"What changed: {named}.")
    assert before == {path: path.read_bytes() for path in finished.iterdir()}


def test_a_run_cannot_be_shortened(finished):
    with pytest.raises(
        st.SamplingError, match="60 iterations after warm-up, which cannot be shortened to 50"
    ):
        resume(finished, iter_sampling=50)


@pytest.fixture
def synced(monkeypatch):
    """Saves are as those of a long run."""
    monkeypatch.setattr(checkpoints, "SHORTEST_INTERVAL", 0.001)


def cut_short(path):
    os.truncate(path, 700)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5 if path.suffix == ".bin" else content.index(b"iter_sampling") + 16] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("spoil", [cut_short, flip_a_bit])
@pytest.mark.parametrize("name", ["call.npz", "chains.npz", "draws-60.bin"])
def test_damage_is_reported(synced, name, spoil, tmp_path):
    sample(checkpoint=tmp_path)
    spoil(tmp_path / name)
    for opening in (lambda: sample(checkpoint=tmp_path), lambda: st.load(tmp_path)):
        with pytest.raises(st.DataError, match=f"{name}' is damaged"):
            opening()


@pytest.mark.parametrize(("name", "spoil"), [("latest.npz", cut_short), ("draws-60.bin", flip_a_bit)])
def test_a_power_cut_after_a_short_call_leaves_the_save_before_it(name, spoil, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "SHORTEST_INTERVAL", 0.001)
        part = stopped_at(110, monkeypatch, checkpoint=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "SHORTEST_INTERVAL", 1e4)
        patch.delattr(os, "fsync")
        whole = sample(checkpoint=tmp_path)
    spoil(tmp_path / name)
    with pytest.warns(st.StanniteWarning, match="last few seconds"):
        assert st.load(tmp_path).draws().equals(part.draws())
    assert_same(sample(checkpoint=tmp_path), whole)


def test_no_save_counts_draws_that_a_new_start_overwrites(synced, tmp_path, monkeypatch):
    def die(_):
        raise MemoryError

    stopped_at(50, monkeypatch, checkpoint=tmp_path, save_warmup=True)
    monkeypatch.setattr(selection, "compiler_identity", lambda: "later")
    monkeypatch.setattr(checkpoints, "SHORTEST_INTERVAL", 1e4)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(checkpoints.Checkpoint, "save", die)
        sample(checkpoint=tmp_path, save_warmup=True)
    assert not sample(checkpoint=tmp_path, save_warmup=True).info.partial


def test_one_run_at_a_time_has_a_folder_and_anyone_may_read_it(finished):
    script = "import sys, pathlib; from stannite.runs.checkpoints import locked\n"
    script += "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"

    def assert_refused():
        with pytest.raises(st.SamplingError, match="in use by another run"):
            sample(checkpoint=finished)
        assert_same(st.load(finished), sample())

    with subprocess.Popen([sys.executable, "-c", script, finished], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        assert_refused()
        other.kill()
    with checkpoints.opened(finished):
        assert_refused()
    sample(checkpoint=finished)


def test_a_checkpoint_in_warmup_has_no_draws_to_load(tmp_path, monkeypatch):
    with pytest.raises(st.DataError, match="There is no checkpoint"):
        st.load(tmp_path)
    stopped_at(50, monkeypatch, checkpoint=tmp_path)
    with pytest.raises(st.DataError, match="no draws after warm-up yet"):
        st.load(tmp_path)


def test_other_files_and_later_formats_are_left_alone(finished, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(st.DataError, match="is not a checkpoint"):
            sample(checkpoint=path)
    monkeypatch.setattr(codec, "FORMAT", 1)
    with pytest.raises(st.DataError, match="has format 2"):
        sample(checkpoint=finished)


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "call.npz", manifest=np.array([{"format": 1}], object), small=np.zeros(0))
    with pytest.raises(st.DataError, match="damaged") as caught:
        resume(tmp_path)
    assert "allow_pickle" in str(caught.value.__cause__)


def test_a_full_disk_leaves_the_last_checkpoint_whole(synced, tmp_path, monkeypatch):
    def full(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "full")

    stopped_at(110, monkeypatch, checkpoint=tmp_path)
    before = (tmp_path / "chains.npz").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(st.DataError, match=r"chains\.npz.*No space left"):
        patch.setattr(np, "savez", full)
        sample(checkpoint=tmp_path)
    assert (tmp_path / "chains.npz").read_bytes() == before and len(list(tmp_path.iterdir())) == 4
    assert_same(sample(checkpoint=tmp_path), sample())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_full_disk_under_the_draws_is_no_failure_of_a_chain(tmp_path, monkeypatch):
    stopped_at(110, monkeypatch, checkpoint=tmp_path)

    class OnFullDisk(checkpoints.FileStore):
        def __init__(self, file, *rest, **options):
            file.close()
            super().__init__(Path("/dev/full").open("wb", 0), *rest, **options)  # noqa: SIM115

    with monkeypatch.context() as patch, pytest.raises(st.DataError, match=r"(?s)No space left.*is whole"):
        patch.setattr(checkpoints, "FileStore", OnFullDisk)
        sample(checkpoint=tmp_path, stream=True)
    assert_same(sample(checkpoint=tmp_path), sample())


def test_a_checkpoint_does_not_grow_with_the_draws(synced, tmp_path):
    sizes = []
    for length in (100, 5000):
        sample(checkpoint=tmp_path / str(length), iter_sampling=length)
        sizes.append((tmp_path / str(length) / "chains.npz").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize("iteration", [50, 120])
def test_another_compiler_loses_nothing_and_says_so(iteration, tmp_path, monkeypatch):
    part = stopped_at(iteration, monkeypatch, checkpoint=tmp_path)
    monkeypatch.setattr(selection, "compiler_identity", lambda: "later")
    monkeypatch.setattr(selection, "VERSION", "99")
    fit = sample(checkpoint=tmp_path, iter_sampling=2000)
    assert "went on with stannite 99" in fit.warnings[0]
    assert ("No draw is lost" if part else "Warm-up started again") in fit.warnings[0]
    assert fit.variable("gap").std() == pytest.approx((1 / 2 + 100) ** -0.5, rel=0.06)
    if part:
        assert_begins(fit, part)
        assert np.isin(part.step_size, fit.step_size).all() and np.isin(part.inv_metric, fit.inv_metric).all()


def test_chains_move_to_another_device_only_when_told(opencl_device, tmp_path, monkeypatch):
    part = stopped_at(120, monkeypatch, checkpoint=tmp_path, device=opencl_device)
    with monkeypatch.context() as patch, pytest.raises(st.DeviceError, match="--device ID"):
        patch.setattr("stannite.backends.devices._discover", lambda: ([], ""))
        resume(tmp_path)
    fit = resume(tmp_path, device="cpu")
    assert_begins(fit, part)
    assert fit.info.device == "cpu" and f"({opencl_device}) in double precision went on" in fit.warnings[0]
    monkeypatch.setattr("stannite.backends.devices._discover", lambda: ([], ""))
    assert resume(tmp_path, iter_sampling=70).info.device == "cpu"


def test_the_plan_outlasts_a_change_in_the_cost_model(opencl_device, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        choice = selection.Choice(st.devices()[[each.id for each in st.devices()].index(opencl_device)])
        patch.setattr(selection.DeviceSelector, "for_gradient", lambda *_: iter([choice]))
        whole = sample(device="auto")
        stopped_at(50, monkeypatch, checkpoint=tmp_path, device="auto")
    assert sample(device="auto").info.device == "cpu"
    assert_same(fit := sample(checkpoint=tmp_path, device="auto"), whole)
    assert fit.info.device == opencl_device


FACTORED = """
transformed data { matrix[40, 40] root = cholesky_decompose(add_diag(rep_matrix(0.3, 40, 40), 1.1)); }
parameters { real x; } model { x ~ normal(sum(root), 1); } generated quantities { real z = x; }
"""


def test_transformed_data_are_computed_where_they_were(opencl_device, tmp_path, monkeypatch):
    device, ran = next(each for each in st.devices() if each.id == opencl_device), []
    monkeypatch.setattr(algebra, "run_once", lambda *given, run=algebra.run_once: ran.append(run(*given)))
    with monkeypatch.context() as patch:
        patch.setattr(selection.DeviceSelector, "for_once", lambda *_: device)
        sample({}, FACTORED, checkpoint=tmp_path)
    sample({}, FACTORED)
    assert len(ran) == 1
    sample({}, FACTORED, checkpoint=tmp_path, iter_sampling=70)
    assert len(ran) == 2


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_a_blas_is_held_to_its_threads_or_the_fit_says_so(before, after, tmp_path):
    sample({}, FACTORED)  # it loads the library
    for threads, length in ((before, 60), (after, 70)):
        with threadpool_limits(threads):
            fit = sample({}, FACTORED, checkpoint=tmp_path, iter_sampling=length)
    assert any("another build or machine" in each for each in fit.warnings) == (after < before)

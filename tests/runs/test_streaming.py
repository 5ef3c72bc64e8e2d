"""Draws on disk, and the choice of variables."""

import tracemalloc

import numpy as np
import pytest
from runs.support import DATA, SHORT, assert_same, model, sample

import stannite as st
from stannite.runs import driver, groups, stores


def test_streamed_draws_are_the_same_and_leave_no_file(tmp_path):
    fit, usual = sample(stream=tmp_path, save_warmup=True), sample(save_warmup=True)
    assert_same(fit, usual)
    assert fit.draws(inc_warmup=True).equals(usual.draws(inc_warmup=True))
    k = fit.variable("k")
    assert k.dtype == np.int64 and (k % 100 == [[11, 12, 13], [21, 22, 23]]).all()
    del fit, k
    assert not list(tmp_path.iterdir())


def test_draws_that_would_not_fit_go_to_disk_with_a_warning(monkeypatch):
    usual = sample()
    monkeypatch.setattr(driver, "fits_in_memory", lambda _: False)
    with pytest.warns(st.StanniteWarning) as shown:
        assert_same(model().sample(DATA, **SHORT), usual)
    assert "go to a temporary file" in str(shown[0].message)


def test_memory_does_not_grow_with_a_streamed_run(tmp_path, monkeypatch):
    code = """parameters { real x; } model { x ~ std_normal(); }
    generated quantities { vector[1000] v = rep_vector(x, 1000); array[1000] int k = rep_array(x > 0, 1000); }"""
    monkeypatch.setattr(groups, "_PIECE_REALS", 2**16)
    monkeypatch.setattr(stores, "_PIECE_REALS", 2**16)
    monkeypatch.setenv("STANNITE_CORES", "1")  # the blocks of several threads peak together only by chance
    sample({}, code)
    peaks = []
    for length in (200, 2000):
        tracemalloc.start()
        sample({}, code, stream=tmp_path, iter_sampling=length, parallel_chains=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.03 * (8 * 2000 * 3 * 1800)


def test_only_the_chosen_variables_are_kept():
    fit = sample(variables=["z", "x"])
    assert list(fit.stan_variables()) == ["x", "z"]
    assert fit.draws().equals(sample().draws(["x", "z", "lp__"]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variables": ["gaps"]}, "Did you mean `gap`"),
        ({"stream": 3}, "`stream` must be"),
        ({"stream": "no/such/folder"}, "Cannot write draws"),
        ({"stream": "here", "checkpoint": "there"}, "only to its folder"),
        ({"time_limit": 0}, "`time_limit` must be"),
        ({"executor": 4}, "get_executor"),
        ({"device": ["cpu"] * 4}, "4 devices for 3 chains"),
        ({"device": ["cpu"] * 2, "share_adaptation": True}, "one device"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(st.StanniteError, match=message):
        sample(**arguments)

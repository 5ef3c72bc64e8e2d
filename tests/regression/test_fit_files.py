"""`file=` gives the fit of this call, and loses no other."""

import errno
import os

import numpy as np
import pandas as pd
import pytest
from runs.support import run_out_of_time_at

import stannite as st

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

TABLE = pd.DataFrame({"year": 2000.0 + np.arange(12), "y": np.arange(12) * 7 % 5})
CALL = {
    "formula": "y ~ scale(year)",
    "data": TABLE,
    "stanvars": st.stanvar(2.0, "wide"),
    "chains": 1,
    "iter": 200,
    "seed": 1,
    "device": "cpu",
    "progress": False,
}


class RefittedError(Exception):
    pass


@pytest.fixture(scope="module")
def original():
    return st.brm(**CALL)


@pytest.fixture
def path(original, tmp_path):
    original.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def forbid_runs(monkeypatch):
    def refuse(*_, **__):
        raise RefittedError

    monkeypatch.setattr("stannite.api.formulas.fit_formula", refuse)
    monkeypatch.setattr("stannite.api.formula_runs.fit_formula", refuse)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": TABLE.assign(year=TABLE.year + 10)}, r"the data \(`year`\)"),
        ({"data": TABLE[1:]}, "the data"),
        ({"formula": "y ~ year"}, "the formula"),
        ({"family": "student"}, "the family"),
        ({"prior": st.prior("normal(0, 1)")}, "the priors"),
        ({"stanvars": st.stanvar(3.0, "wide")}, "`stanvars`"),
        ({"data2": {"A": np.eye(2)}}, "`data2`"),
        ({"knots": {"year": [1, 2]}}, "`knots`"),
        ({"sample_prior": "yes"}, "`sample_prior`"),
        ({"save_pars": {"all": True}}, "`save_pars`"),
        ({"algorithm": "pathfinder"}, "`algorithm`"),
        ({"iter": 300, "warmup": 100}, "`iter`"),
        ({"warmup": 50}, "`warmup`"),
        ({"chains": 2}, "`chains`"),
        ({"thin": 2}, "`thin`"),
        ({"seed": 2}, "`seed`"),
        ({"init": 0}, "`init`"),
        ({"control": {"adapt_delta": 0.9}}, "`adapt_delta`"),
        ({"device": "gpu"}, "`device`"),
        ({"precision": "single"}, "`precision`"),
    ],
)
def test_a_change_refits_and_never_says_what_it_is(original, path, monkeypatch, change, named):
    forbid_runs(monkeypatch)
    with pytest.raises(RefittedError):
        st.brm(**CALL | change, file=path)
    with pytest.warns(st.StanniteWarning, match=f"not of this call.*{named}"):
        assert st.brm(**CALL | change, file=path, file_refit="never").draws().equals(original.draws())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change",
    [
        {"seed": None, "device": "auto", "precision": "double"},
        {"cores": 1, "threads": 2, "warmup": 100, "progress": True, "time_limit": 5},
        {"data": TABLE.assign(unused=1)[["unused", "y", "year"]], "formula": st.bf("y ~ scale(year)")},
        {"family": "gaussian"},
    ],
)
def test_what_changes_no_draw_is_no_change(original, path, monkeypatch, change):
    forbid_runs(monkeypatch)
    assert st.brm(**CALL | change, file=path).draws().equals(original.draws())


def test_equal_cells_that_are_read_in_another_way_are_a_change(tmp_path, monkeypatch):
    call = CALL | {"formula": "y ~ as.numeric(week)", "file": tmp_path / "fit"}
    st.brm(**call | {"data": (text := TABLE.assign(week=["1", "4", "8"] * 4))})
    forbid_runs(monkeypatch)
    with pytest.raises(RefittedError):
        st.brm(**call | {"data": text.astype({"week": "category"})})


def test_never_needs_no_table(path):
    with pytest.warns(st.StanniteWarning, match="may not be of this call"):
        assert (
            len(st.brm(**CALL | {"data": path.with_name("gone.csv")}, file=path, file_refit="never").data)
            == 12
        )


def test_each_replaced_fit_is_kept(original, path):
    with pytest.warns(st.StanniteWarning, match=r"kept as .*fit\.replaced-1\.nc"):
        original.update(seed=2, file=path)
    st.brm(**CALL | {"seed": 3}, file=path, file_refit="always")
    seeds = {each.name: st.load(each).info.seed for each in path.parent.iterdir()}
    assert seeds == {"fit.nc": 3, "fit.replaced-1.nc": 1, "fit.replaced-2.nc": 2}


def test_starts_and_tables_that_a_fit_does_not_hold_count_too(original, tmp_path, monkeypatch):
    other = st.brm(**CALL | {"init": original}, file=tmp_path / "started")
    st.brm_multiple(**CALL | {"data": [TABLE, TABLE[1:]]}, file=tmp_path / "pooled")
    forbid_runs(monkeypatch)
    assert st.brm(**CALL | {"init": original}, file=tmp_path / "started").draws().equals(other.draws())
    assert (
        len(st.brm_multiple(**CALL | {"data": [TABLE, TABLE[1:]]}, file=tmp_path / "pooled").draws()) == 200
    )
    for init in (other, "random"):
        with pytest.raises(RefittedError):
            st.brm(**CALL | {"init": init}, file=tmp_path / "started")
    for tables in ([TABLE, TABLE[2:]], [TABLE]):
        with pytest.raises(RefittedError):
            st.brm_multiple(**CALL | {"data": tables}, file=tmp_path / "pooled")


def test_a_partial_fit_is_not_passed_off_as_the_whole(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        run_out_of_time_at(patch, 120)
        st.brm(**CALL, file=tmp_path / "fit", time_limit=5)
    assert st.load(tmp_path / "fit.nc").info.partial
    assert not st.brm(**CALL, file=tmp_path / "fit", file_refit="never").info.partial
    assert [each.name for each in tmp_path.iterdir()] == ["fit.nc"]


def test_a_failed_save_loses_neither_fit(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(st.DataError, match="No space left") as caught:
        st.brm(**CALL | {"seed": 2}, file=path)
    assert caught.value.fit.info.seed == 2
    assert [st.load(each).info.seed for each in path.parent.iterdir()] == [1]

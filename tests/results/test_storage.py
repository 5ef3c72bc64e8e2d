import errno
import pickle

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from results.synthetic import make_fit, noise

import stannite as st

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def fit():
    counts = np.arange(2000, dtype=np.int32).reshape(4, 500)
    awkward = {"draw": noise(2), "draw_": noise(seed=1), "m_dim_0": noise(seed=2), "t.1": noise(seed=3)}
    return make_fit({"m": noise(2, 3), "k": counts, "empty": noise(0), **awkward}, divergences=np.int64(3))


def test_a_loaded_fit_equals_the_saved_one(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = st.load(str(tmp_path / "fit.nc"))
    assert loaded.draws().equals(fit.draws())
    assert loaded.sampler_diagnostics().equals(fit.sampler_diagnostics())
    assert (loaded.info, loaded.stancode(), loaded.output(2)) == (fit.info, fit.stancode(), fit.output(2))
    assert_array_equal(loaded.inv_metric, fit.inv_metric)
    assert_array_equal(loaded.step_size, fit.step_size)
    assert loaded.variable("empty").shape == (4, 500, 0)
    assert str(loaded) == str(fit)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_the_file_holds_the_groups_of_arviz(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        for group in ("posterior", "sample_stats"):
            assert tree[group].to_dataset().identical(fit.to_arviz()[group].to_dataset())
        assert_array_equal(tree["posterior"]["draw__"], fit.variable("draw"))


def test_a_failed_save_leaves_the_earlier_file_whole(fit, tmp_path, monkeypatch):
    def fill_the_disk(_, path, **options):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "a long text from HDF5")

    path = tmp_path / "fit.nc"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fill_the_disk)
    with pytest.raises(st.DataError, match="No space left"):
        fit.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize(("name", "reason"), [("absent/fit.nc", "No such file"), (".", "not a regular file")])
def test_an_unwritable_path_is_named(fit, tmp_path, name, reason):
    with pytest.raises(st.DataError, match=reason):
        fit.save(tmp_path / name)


def test_other_files_are_refused(fit, tmp_path):
    fit.save(tmp_path / "newer.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:5000])
    with h5py.File(tmp_path / "newer.nc", "r+") as file:
        file.attrs["stannite_format"] = 99
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps({"a": 1}))
    fit.to_arviz().to_netcdf(tmp_path / "foreign.nc")
    reasons = {
        "absent.nc": "No such file",
        "newer.nc": "has format 99",
        "cut.nc": "damaged",
        "fit.pickle": "not a saved fit",
        "foreign.nc": "not a fit that stannite saved",
    }
    for name, reason in reasons.items():
        with pytest.raises(st.DataError, match=reason):
            st.load(tmp_path / name)

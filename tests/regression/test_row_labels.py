"""Results by row carry the labels of the table's rows."""

import datetime as dt
import json
import pickle
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_index_equal

import stannite as st
from stannite.formula import FormulaModel, build

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

DAYS = pd.date_range("2021-03-26", periods=4)
INDEXES = [
    pd.RangeIndex(8, 0, -2, name="n"),
    pd.Index([3, 3, 2**60, 1]),
    pd.Index(["b", "a", None, "a"], name=("two", 2)),
    pd.Index([1, None, 3, 4], dtype="Int64"),
    pd.Index([1, 2, 3, 4], dtype="int32[pyarrow]"),
    pd.Index([(1, "a"), 2.5, Decimal("1.10"), UUID(int=7)], tupleize_cols=False),
    pd.Index([b"x", np.nan, dt.timedelta(3), dt.time(9)]),
    pd.Index(DAYS.date),
    DAYS,
    DAYS.tz_localize("Europe/Paris"),
    DAYS.tz_localize(dt.timezone(dt.timedelta(hours=-3.5))),
    DAYS.to_period("W"),
    DAYS - DAYS[0],
    pd.interval_range(0, 4),
    pd.CategoricalIndex([2, 1, 1, 2], [2, 5, 1], ordered=True),
    pd.MultiIndex.from_arrays([list("aabb"), DAYS], names=["site", None]),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype))
@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [0, 1, 3]])
def test_any_index_is_saved(index, kept):
    y = np.where(np.isin(range(4), kept), [1, 2, 4, 8], np.nan)
    description, arrays = build("y ~ 1", pd.DataFrame({"y": y}, index)).to_saved()
    model = FormulaModel.from_saved(json.loads(json.dumps(description, allow_nan=False)), arrays)
    assert model.table.index.equals(index[kept])
    assert (model.table.index.dtype, model.table.index.names) == (index.dtype, index.names)


def test_a_table_without_an_index_leaves_gaps(tmp_path):
    columns = {"y": [1.0, None, 3.0, 2.0]}
    (tmp_path / "t.csv").write_text("y\n1\nNA\n3\n2\n")
    for data in (columns, pl.DataFrame(columns), tmp_path / "t.csv"):
        assert list(FormulaModel.from_saved(*build("y ~ 1", data).to_saved()).table.index) == [0, 2, 3]
    assert list(build("y ~ 1", {"y": pd.Series([1, 2], ["b", "a"])}).table.index) == ["b", "a"]


def test_a_subset_has_the_labels_of_its_rows():
    table = pd.DataFrame({"y": [1, 2, 4, 8], "use": [True, False, True, True]}, list("dcba"))
    model = build("y | subset(use) ~ 1", table)
    assert list(model.index_of(3)) == ["d", "b", "a"]
    assert list(model.index_of(1, newdata=table[:2])) == ["d"]
    assert list(model.index_of(1, newdata={"use": [False, True]})) == [1]


@pytest.fixture(scope="module")
def shuffled():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=30), "g": list("pqr") * 10}, [f"r{n}" for n in range(30)])
    table["y"] = 3 * table.x + rng.normal(0, 0.1, 30)
    table.loc["r4", "y"] = np.nan
    return table, st.brm("y ~ x", table.sort_values("x"), chains=1, iter=300, seed=1, progress=False)


def test_results_are_assigned_back_to_their_rows(shuffled, tmp_path):
    table, fit = shuffled
    index = table.sort_values("x").dropna().index
    fit.save(tmp_path / "fit.nc")
    loo, kfold = fit.loo(), fit.kfold(K=2)
    results = [fit.predict(), fit.residuals(), fit.data, loo.pointwise, loo.pointwise_p, loo.pareto_k]
    results += [fit.waic().pointwise, kfold.pointwise, kfold.folds]
    results += [
        one.fitted() for one in (st.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)), fit.update())
    ]
    for result in results:
        assert_index_equal(result.index, index)
    assert (table.assign(p=fit.fitted().Estimate).eval("p - 3 * x").dropna().abs() < 0.2).all()
    assert list(fit.loo(table[:3]).pointwise.index) == ["r0", "r1", "r2"]


def test_a_series_is_paired_by_label(shuffled):
    table, fit = shuffled
    expected = fit.fitted().Estimate.groupby(table.g).mean()
    assert fit.posterior_epred(by=table.g).mean().to_dict() == pytest.approx(expected.to_dict())
    assert list(fit.kfold(group=table.g, joint="group").pointwise.index) == ["p", "q", "r"]
    both = st.loo_compare(fit.waic(), fit.waic(table.dropna()))
    assert both.se_diff.max() == pytest.approx(0, abs=1e-9)


def test_a_checkpoint_and_a_pooled_fit_keep_the_index(tmp_path):
    table = pd.DataFrame({"y": [0.3, np.nan, 1.2, -0.5]}, list("dbca"))
    settings = {"chains": 1, "iter": 40, "seed": 1, "device": "cpu", "progress": False}
    st.brm("y ~ 1", table, checkpoint=tmp_path / "run", **settings)
    for fit in (st.load(tmp_path / "run"), st.brm_multiple("y ~ 1", [table, table + 1], **settings)):
        assert fit.fitted().index.tolist() == list("dca")

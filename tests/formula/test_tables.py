import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal, assert_equal

from stannite.formula import build, make_standata
from stannite.support.errors import DataError, StanniteWarning

FORMULA = "y ~ x * a + (1 | g)"


def reference_level(column):
    return build("y ~ f", {"y": np.arange(len(column)), "f": column}).outline.reference_levels["f"]


def test_every_kind_of_table_gives_the_same_model(table, tmp_path):
    table = table.round(6)
    table.to_csv(tmp_path / "table.csv", index=False)
    lists = table.to_dict("list")
    arrays = {name: np.array(values) for name, values in lists.items()}
    expected = build(FORMULA, table)
    for data in (
        lists,
        arrays,
        pl.DataFrame(lists),
        pl.LazyFrame(lists),
        table.convert_dtypes(),
        tmp_path / "table.csv",
    ):
        model = build(FORMULA, data)
        assert_equal(model.standata, expected.standata)
        assert model.names == expected.names


@pytest.mark.parametrize("as_table", [dict, pd.DataFrame, pl.DataFrame])
def test_incomplete_rows_are_dropped_with_a_warning(as_table):
    mass, span = [float(i % 7) for i in range(30)], [float(i) for i in range(30)]
    nest = [f"n{i % 4}" for i in range(30)]
    mass[2], span[5], nest[9] = np.nan, np.nan, None
    columns = {"mass": mass, "span": span, "nest": nest, "remark": [None] * 30}
    with pytest.warns(StanniteWarning, match="Dropped 3 of 30 rows") as caught:
        model = build("mass ~ scale(span) + (1 | nest)", as_table(columns))
    assert caught[0].filename == __file__
    complete = build("mass ~ scale(span) + (1 | nest)", pd.DataFrame(columns).drop([2, 5, 9]))
    assert model.standata["N"] == 27
    assert_equal(model.standata, complete.standata)
    assert model.trained.groupings[0].levels == ("n0", "n1", "n2", "n3")


@pytest.mark.parametrize(
    "as_table", [dict, pl.DataFrame, lambda data: pd.DataFrame({k: pd.array(v) for k, v in data.items()})]
)
def test_gaps_do_not_change_the_type_of_a_column(as_table):
    big = 2**60
    data = {"y": [1.0, 2.5, 3.0, 4.0], "flag": [True, False, True, None], "id": [big, big + 1, big, None]}
    with pytest.warns(StanniteWarning):
        names = build("y ~ flag + (1 | id)", as_table(data)).names
    assert {"b_flagTRUE", f"r_id[{big},Intercept]", f"r_id[{big + 1},Intercept]"} <= set(names)


def test_text_sorts_as_in_r_and_declared_orders_are_kept():
    assert reference_level(["Beta", "alpha", "Gamma"]) == "alpha"
    assert reference_level(["zero", "éclair"]) == "éclair"
    assert reference_level(["25-29", "<25"]) == "<25"
    assert reference_level(pd.Categorical(["a", "z"], ["unused", "z", "a"])) == "z"
    assert reference_level(pl.Series(["a", "z"], dtype=pl.Enum(["z", "a"]))) == "z"
    assert reference_level(pl.Series(["z", "a"], dtype=pl.Categorical)) == "a"


def test_a_file_keeps_ids_as_text_and_takes_declared_levels(tmp_path):
    path = tmp_path / "doses.csv"
    path.write_text("y,id,dose,day\n1,007,high,1\n2,7,low,2\n3,10,None,10\n")
    model = build("y ~ dose + day + (1 | id) + (1 | day)", path, factors={"dose": ["None", "low", "high"]})
    assert [grouping.levels for grouping in model.trained.groupings] == [("1", "2", "10"), ("007", "7", "10")]
    assert model.names[:4] == ["b_Intercept", "b_doselow", "b_dosehigh", "b_day"]
    assert_array_equal(model.standata["X"][:, 2], [1, 2, 10])
    assert build("y ~ day", path, ordered=["day"]).names[1:3] == ["b_day.L", "b_day.Q"]
    with pytest.raises(DataError, match='`dose` holds "None"'):
        build("y ~ dose", path, factors={"dose": ["low", "high"]})


@pytest.mark.parametrize(
    "text",
    [
        "y ,feed ,id \n1.5 ,oats ,07 \n2, oats,7\n3,rye,07\n4,NA ,7\n",
        'y, feed, id\n1.5, "oats", 07\n2, oats, 7\n3, rye, 07\n4, , 7\n',
        "y,feed,id\n1.5,oats,07,\n2,oats,7,\n3,rye,07,\n4,,7,\n",
    ],
)
def test_padding_and_trailing_commas_change_nothing(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    with pytest.warns(StanniteWarning, match="Dropped 1 of 4"):
        model = build("y ~ feed + (1 | id)", tmp_path / "table.csv")
    assert_array_equal(model.standata["Y"], [1.5, 2, 3])
    assert_array_equal(model.standata["X"], [[0], [0], [1]])
    assert model.trained.groupings[0].levels == ("07", "7")


def test_rows_longer_than_the_header_are_not_shifted(tmp_path):
    (tmp_path / "table.csv").write_text("y,x\n1,2,3\n4,5,7\n")
    with pytest.raises(DataError, match="more cells than its header"):
        build("y ~ x", tmp_path / "table.csv")


@pytest.mark.parametrize("cell", ["−0.5", "(0.5)", "0.5-", "0,5", "1,200.5"])
def test_a_formatted_number_does_not_make_a_factor(cell):
    with pytest.raises(DataError, match="plain numbers"):
        build("y ~ x", {"y": [1, 2, 3], "x": ["1", "2.5", cell]})


def test_a_stray_word_does_not_make_a_factor():
    data = {"y": np.arange(51.0), "x": [*map(str, range(50)), "n/a"]}
    with pytest.raises(DataError, match='apart from "n/a"'):
        build("y ~ x", data)
    assert make_standata("y ~ factor(x)", data)["K"] == 50


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [1, 2], "x": [1]}, "differ in length"),
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1, 2], "x": [None, None]}, "Every row"),
        ({"y": [1, 2], "x": {3, 4}}, "one value for each row"),
        ({"y": [1, 2], "x": np.eye(2)}, "one value for each row"),
        ({"y": [1, 2], "x": [[1], [2]]}, "one number or label"),
        ({"y": [1, 2], "x": [1, np.inf]}, "row 2"),
        ({"y": [1, 2], "x": pl.Series([[1], [2]])}, "cannot use"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "same name"),
        (np.eye(2), "must be a data frame"),
        ("no such file.csv", "Cannot read"),
    ],
)
def test_unusable_data_are_named(data, message):
    with pytest.raises(DataError, match=message):
        build("y ~ x", data)


def test_the_model_shares_no_memory_with_the_table():
    data = {name: np.arange(1.0, 5.0) for name in "yxwo"} | {"g": np.arange(4, dtype=np.int32)}
    standata = make_standata("y | weights(w) ~ x + offset(o) + (x | g)", data)
    assert not any(np.shares_memory(value, column) for value in standata.values() for column in data.values())


def test_numpy_columns_need_no_table_library():
    script = (
        "import sys, numpy as np, stannite.formula as f;"
        "f.build('y ~ x', {'y': np.arange(3), 'x': np.arange(3)});"
        "assert not {'pandas', 'narwhals', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_series_with_the_same_rows_in_different_orders_are_not_paired_by_position():
    y, x = pd.Series([1.0, 2.0, 4.0]), pd.Series([3.0, 1.0, 2.0])
    with pytest.raises(DataError, match="`y` and `x` have their rows in different orders"):
        make_standata("y ~ x", {"y": y, "x": x.sort_values()})
    assert_array_equal(make_standata("y ~ x", {"y": y, "x": x.set_axis([7, 8, 9])})["Y"], [1, 2, 4])


def test_complex_numbers_are_no_factor():
    with pytest.raises(DataError, match="`x` holds complex numbers"):
        make_standata("y ~ x", {"y": [1, 2, 3], "x": np.array([1j, 2, 3])})

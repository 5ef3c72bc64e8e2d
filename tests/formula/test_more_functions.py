"""Terms of several columns, of missing values, of dates, and with constants that are computed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import stannite as st
from stannite.formula import FormulaModel, build
from stannite.formula.codegen.requests import Slope
from stannite.formula.syntax.derivatives import Direction

X, Z = np.array([3.0, 1, 4, 1, 5, 9, 2, 6]), np.array([2.0, 7, 1, 8, 2, 8, 1, 9])
GAPPY = np.where(np.arange(8) % 3, Z, np.nan)
ROWS = pd.DataFrame(
    {
        "y": np.cos(X),
        "x": X,
        "z": Z,
        "m": GAPPY,
        "f": ["b_1", "a_2", "c_1", "a_2"] * 2,
        "h": ["u", None, "v", "u"] * 2,
        "day": pd.date_range("2023-12-30", periods=8),
    }
)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("poly(x, z, degree = 2, raw = TRUE)", {"1.0": X, "2.0": X**2, "0.1": Z, "1.1": X * Z, "0.2": Z**2}),
        ("poly(cbind(x, z))", {"1.0": stats.zscore(X) / 8**0.5, "0.1": stats.zscore(Z) / 8**0.5}),
        ("cbind(root = sqrt(x), z)", {"root": X**0.5, "z": Z}),
        ("rowMeans(scale(cbind(x, z)))", {"": (stats.zscore(X, ddof=1) + stats.zscore(Z, ddof=1)) / 2}),
        ("rank(x)", {"": stats.rankdata(X)}),
        ("I(x - max(x, z + 1))", {"": X - 10}),
        ("I(x - mean(x, 0.2))", {"": X - stats.trim_mean(X, 0.2)}),
        ("I(x / diff(range(x)) / length(x))", {"": X / 64}),
        ("I(x * cor(x + 1, z))", {"": X * np.corrcoef(X, Z)[0, 1]}),
        ("choose(x, 3)", {"": special.comb(X, 3)}),
        ("cut(x, 0:3 * 3)", {"36": (X > 3) & (X <= 6), "69": X > 6}),
        ("factor(f, rev(sort(unique(f))))", {"b_1": ROWS.f == "b_1", "a_2": ROWS.f == "a_2"}),
        ('factor(f, labels = c("p", "q", "p"))', {"q": ROWS.f == "b_1"}),
        ('gsub("_.", "", f)', {"b": ROWS.f == "b_1", "c": ROWS.f == "c_1"}),
        ("is.na(m)", {"TRUE": np.isnan(GAPPY)}),
        ("ifelse(is.na(m), mean(m, na.rm = TRUE), m)", {"": np.nan_to_num(GAPPY, nan=np.nanmean(GAPPY))}),
        ("addNA(h)", {"v": ROWS.h == "v", "NA": ROWS.h.isna()}),
        ("months(day)", {"January": ROWS.day.dt.month == 1}),
        ('as.numeric(format(day, "%u"))', {"": ROWS.day.dt.day_of_week + 1}),
        ('difftime(day, as.Date("2023-12-30"), units = "weeks")', {"": np.arange(8) / 7}),
    ],
)
def test_a_term_has_its_columns_in_the_fit_and_in_each_new_row(term, expected):
    model, values = build(f"y ~ {term}", ROWS), np.column_stack(list(expected.values())).astype(float)
    names = [name for name in model.names if name.startswith("b_")][1:]
    assert all(name.endswith(end) for name, end in zip(names, expected, strict=True))
    assert_allclose(model.standata["X"], values, atol=1e-12)
    loaded = FormulaModel.from_saved(*model.to_saved())
    for rows in ([0], [1], [3, 2, 1]):
        assert_allclose(loaded.prediction(ROWS.iloc[rows]).data()["X"], values[rows], atol=1e-12)


def test_a_new_value_ranks_between_its_fitted_neighbours():
    assert_allclose(
        build("y ~ rank(x)", ROWS).prediction({"x": [0, 2.2, 20]}).data()["X"][:, 0], [0.5, 3.5, 8.5]
    )


@pytest.mark.parametrize(
    "term",
    [
        "poly(x, log(x + z), degree = 2)",
        "poly(z, x, degree = 3, raw = TRUE)",
        "scale(cbind(x^2, z))",
        "rowSums(cbind(dnorm(x / 4), sinpi(x / 7)))",
        "ifelse(is.na(m), x, m * x)",
    ],
)
def test_slopes_are_those_of_the_values(term):
    model = build(f"y ~ {term}", ROWS)
    behind, ahead = (model.prediction(ROWS.assign(x=X + step)).data()["X"] for step in (-1e-6, 1e-6))
    rates = model.prediction(ROWS, slope=Slope(Direction("x"))).data()["tangent_of_X"]
    assert_allclose(rates, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cumsum(x)", "depends on the other rows"),
        ("rev(x)", "depends on the other rows"),
        ("m + is.na(m)", "would be dropped"),
        ("I(x * c(1, 2))", "as many as the other side"),
        ("months(x)", "takes dates"),
        ("ave(x, f, FUN = median)", "without names"),
    ],
)
def test_what_has_no_meaning_in_new_rows_is_refused(term, message):
    with pytest.raises(st.FormulaError, match=message):
        build(f"y ~ {term}", ROWS)

"""Splines, intervals, contrasts, tables of priors and the files of other statistics programs."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline

import stannite as st
from stannite.formula import FormulaModel, build
from stannite.formula.syntax.derivatives import Direction, derivative
from stannite.formula.syntax.evaluation import Learner
from stannite.formula.syntax.expressions import parse
from stannite.support.errors import Source
from stannite.tables.table import Table

X = np.linspace(0, 10, 21)
ROWS = pd.DataFrame({"y": np.cos(X), "x": X, "f": list("abc") * 7, "h": ["u"] * 9 + ["v"] * 12})


def columns(terms, new=None, **options):
    """By name. Those of new rows come from a model that was saved and loaded."""
    model = build(f"y ~ {terms}", ROWS, **options)
    data = (
        model.standata if new is None else FormulaModel.from_saved(*model.to_saved()).prediction(new).data()
    )
    return pd.DataFrame(data["X"], columns=[name[2:] for name in model.names if name.startswith("b_")][1:])


def test_a_natural_spline_spans_those_through_its_knots_and_goes_on_straight():
    curve = CubicSpline([0, 2.5, 5, 7.5, 10], [1, -2, 0.5, 3, 1], bc_type="natural")
    basis = columns("splines::ns(x, df = 4)")
    assert basis.columns[0] == "splines::nsxdfEQ41"
    weights = np.linalg.lstsq(basis.assign(one=1), curve(X))[0]
    new = columns("splines::ns(x, df = 4)", {"x": [3.3, 12, -1]}).assign(one=1) @ weights
    assert_allclose(new, [curve(3.3), curve(10) + 2 * curve(10, 1), curve(0) - curve(0, 1)])


def test_a_b_spline_without_knots_is_bernsteins_basis():
    t = np.array([0.2, 0.7])
    assert_allclose(
        columns("bs(x)", {"x": 10 * t}), np.transpose([3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    )
    assert_allclose(columns("bs(x, degree = 1, knots = 4)").iloc[:, 0], np.interp(X, [0, 4, 10], [0, 1, 0]))
    with pytest.warns(st.StanniteWarning, match="extrapolated"):
        columns("bs(x)", {"x": [11]})


@pytest.mark.parametrize(
    "term", ["ns(x, 3)", "bs(x, 5)", "pnorm(x)", "qnorm(x / 12)", "lgamma(x)", "digamma(x)", "factorial(x)"]
)
def test_slopes_are_those_of_the_values(term):
    expr, points = parse(Source("formula", term)), np.array([1.1, 4.2, 9])
    (training := Learner(Table({"x": X + 0.1}, len(X)), {})).variable(expr)
    behind, here, ahead = (
        Learner(Table({"x": points + step}, 3), training.constants) for step in (-1e-6, 0, 1e-6)
    )
    expected = (ahead.variable(expr) - behind.variable(expr)) / 2e-6
    assert_allclose(derivative(expr, here, Direction("x")), expected, rtol=1e-5, atol=1e-8)


def test_intervals_keep_their_breaks_and_leave_out_no_row():
    found = columns("cut(x, 4)", {"x": [2.5, 2.6, 10]})
    assert list(found) == ["cutx42.55", "cutx457.5", "cutx47.510"]
    assert_array_equal(found, [[0, 0, 0], [1, 0, 0], [0, 0, 1]])
    assert_array_equal(columns("cut(x, c(0, 5, Inf), right = FALSE)").iloc[:, 0], X >= 5)
    assert_array_equal(
        columns("cut(x, quantile(x), labels = FALSE, include.lowest = TRUE)").iloc[[0, 5, 6, 20], 0],
        [1, 1, 2, 4],
    )
    with pytest.raises(st.DataError, match="no interval for row 1"):
        columns("cut(x, c(0, 5, 10))")


@pytest.mark.parametrize(
    ("term", "of_levels", "suffixes"),
    [
        ("C(f, sum)", [[1, 0], [0, 1], [-1, -1]], "12"),
        ("C(f, contr.helmert(3))", [[-1, -1], [1, -1], [0, 2]], "12"),
        ("C(f, treatment, base = 2)", [[1, 0], [0, 0], [0, 1]], "ac"),
        ("C(f, cbind(p = c(-1, 1, 0), q = c(-1, -1, 2)))", [[-1, -1], [1, -1], [0, 2]], "pq"),
        ("C(f, c(-1, 0, 1), how.many = 1)", [[-1], [0], [1]], "1"),
        ("C(f, M)", [[3, 0], [2, 1], [1, 0]], "st"),
    ],
)
def test_contrasts(term, of_levels, suffixes):
    data2 = {"M": pd.DataFrame({"s": [1, 2, 3], "t": [0, 1, 0]}, list("cba"))}
    found = columns(term, {"f": list("cab")}, data2=data2)
    assert_array_equal(found, np.roll(of_levels, 1, axis=0))
    assert "".join(name[-1] for name in found) == suffixes


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x - mean(x, na.rm = TRUE))", X - 5),
        ("ave(x, h)", np.where(ROWS.h == "u", 2, 7.25)),
        ("I(x - weighted.mean(x, x))", X - (X @ X) / X.sum()),
        ("findInterval(x, seq(2, 8, by = 3))", np.digitize(X, [2, 5, 8])),
        ("signif(x + 10.1, 2)", np.round(X + 10.1)),
        ("grepl('^a|c$', f)", ROWS.f != "b"),
        ("nchar(paste(f, x))", [len(f"{f} {x:g}") for f, x in zip(ROWS.f, X, strict=True)]),
        ("reorder(h, -x)", ROWS.h == "u"),
        ("toupper(substr(paste0(h, f), 1, 1))", ROWS.h == "v"),
    ],
)
def test_functions(term, expected):
    assert_allclose(columns(term).iloc[:, 0], expected)


def test_levels_that_are_made_in_the_formula():
    assert [name[-3:] for name in columns("interaction(f, h)")] == ["b.u", "c.u", "a.v", "b.v", "c.v"]
    found = columns("ifelse(x > 8, 'high', ifelse(x > 2, 'mid', 'low'))", {"x": [9, 5, 1]})
    assert_array_equal(found, [[0, 0], [0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + s(x, k = 4) + (x | f)", "student"),
        ("I(x + 1) ~ gp(y, k = 3) + (1 | h)", "shifted_lognormal"),
    ],
)
def test_the_table_of_default_priors_gives_those_priors(formula, family):
    table = st.default_prior(formula, ROWS, family)
    assert build(formula, ROWS, family, table).prior_table().drop(columns="source").equals(table)


def test_an_edited_table_of_priors_holds():
    table = st.default_prior("y ~ x + f", ROWS).set_index(["class", "coef"])
    table.loc[("b", "x"), "prior"], table.loc[("Intercept", ""), "prior"] = "normal(0, 7)", ""
    code = st.make_stancode("y ~ x + f", ROWS, prior=table.reset_index())
    assert "normal_lpdf(b[1] | 0, 7)" in code and "(Intercept |" not in code


def test_a_new_study_without_error_is_its_true_value(at):
    point = at("y | se(x + 1) ~ x", ROWS)
    new = {"x": [-1.0]}
    assert_array_equal(point.predict(new, "predict"), point.predict(new))
    with pytest.raises(st.DataError, match="greater than 0"):
        build("y | se(x) ~ 1", ROWS)


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_labelled_values_are_a_factor_only_if_all_are(tmp_path, ending):
    rows = pd.DataFrame({"y": [0.5, 1, 2, 3, np.nan], "arm": [2, 1, 2, 1, 1], "mood": [1, 3, 5, 2, 4]})
    labels = {"arm": {1: "placebo", 2: "drug"}, "mood": {1: "low", 5: "high"}}
    getattr(pyreadstat, f"write_{ending}")(
        rows, str(file := tmp_path / f"é.{ending}"), variable_value_labels=labels
    )
    with pytest.warns(st.StanniteWarning, match="missing"):
        model = build("y ~ arm + mood", file)
    assert model.names[1:3] == ["b_armdrug", "b_mood"]
    assert_array_equal(model.standata["X"], [[1, 1], [0, 3], [1, 5], [0, 2]])
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(st.DataError, match="Cannot read"):
        build("y ~ arm", file)

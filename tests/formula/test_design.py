"""Formula algebra, contrasts and functions, against R's names and independently computed columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stannite.formula import build, make_standata
from stannite.support.errors import DataError, FormulaError


def coefficients(formula, data, **options):
    return " ".join(name[2:] for name in build(formula, data, **options).names if name.startswith("b_"))


@pytest.mark.parametrize(
    ("right_side", "expected"),
    [
        ("x * b", "Intercept x bv x:bv"),
        ("x:z + z", "Intercept z z:x"),
        ("(x + z + b)^2", "Intercept x z bv x:z x:bv z:bv"),
        ("x * z - x:z", "Intercept x z"),
        ("x + x", "Intercept x"),
        ("b / x", "Intercept bv bu:x bv:x"),
        ("b + x %in% b", "Intercept bv bu:x bv:x"),
        ("a * b", "Intercept aq ar bv aq:bv ar:bv"),
        ("0 + a + b", "ap aq ar bv"),
        ("x + a - 1", "x ap aq ar"),
        ("-1 + b + 1", "Intercept bv"),
        ("0 + a:b", "ap:bu aq:bu ar:bu ap:bv aq:bv ar:bv"),
        ("0 + a + b:a", "ap aq ar ap:bv aq:bv ar:bv"),
        ("0 + Intercept + b", "Intercept bv"),
        ("I(x > 0)", "Intercept Ix>0TRUE"),
        ("0 + I(x > 0)", "Ix>0FALSE Ix>0TRUE"),
        ("I(x^2) + I(z / 10) + I(x * z - 1) + log(z + 1)", "Intercept IxE2 IzD10 IxMUzM1 logzP1"),
        ("I(x / 100000)", "Intercept IxD1eP05"),
        ("factor(g)", "Intercept factorg9 factorg10 factorg11"),
        ("poly(x, 2) + poly(z, 1)", "Intercept polyx21 polyx22 polyz1"),
        ("relevel(b, 'v')", "Intercept relevelbvu"),
        ("factor(b, levels = c('v', 'u'))", "Intercept factorblevelsEQcvuu"),
    ],
)
def test_names_and_order_follow_r(table, right_side, expected):
    assert coefficients(f"y ~ {right_side}", table) == expected


def test_dot_stands_for_the_columns_not_on_the_left(table):
    assert coefficients("y | weights(z) ~ . - x", table[["x", "y", "z", "b", "g"]]) == "Intercept bv g"


def test_backticks_name_any_column(table):
    renamed = table.rename(columns={"x": "höhe in m", "y": "price $"})
    assert coefficients("`price $` ~ `höhe in m`", renamed) == "Intercept höheinm"


def test_a_thousand_terms_do_not_exhaust_the_stack():
    data = {f"x{i}": np.arange(3.0) for i in range(1500)}
    assert make_standata("y ~ " + " + ".join(data), data | {"y": [1, 2, 4]})["K"] == 1500


def test_interactions_multiply_their_columns(table):
    q, r = table.a == "q", table.a == "r"
    expected = np.column_stack([table.x, q, r, table.x * q, table.x * r])
    assert_array_equal(make_standata("y ~ x * a", table)["X"], expected)


def test_ordered_factors_have_polynomial_contrasts():
    data = {"y": np.arange(5.0), "dose": pd.Categorical(list("edcba"), list("edcba"), ordered=True)}
    tabled = np.array([[-2, -1, 0, 1, 2], [2, -1, -2, -1, 2], [-1, 2, 0, -2, 1], [1, -4, 6, -4, 1]]).T
    assert_allclose(make_standata("y ~ dose", data)["X"], tabled / np.linalg.norm(tabled, axis=0), atol=1e-15)
    assert coefficients("y ~ dose", data) == "Intercept dose.L dose.Q dose.C doseE4"


def test_poly_agrees_with_a_qr_decomposition(table):
    q, r = np.linalg.qr(np.vander(table.x, 4, increasing=True))
    assert_allclose(make_standata("y ~ poly(x, 3)", table)["X"], (q * np.sign(np.diag(r)))[:, 1:], atol=1e-12)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("scale(x)", lambda t: (t.x - t.x.mean()) / t.x.std()),
        ("scale(x, scale = FALSE)", lambda t: t.x - t.x.mean()),
        ("scale(x, 1, 2)", lambda t: (t.x - 1) / 2),
        ("I(-x^2)", lambda t: -(t.x**2)),
        ("I(2^-z * 3)", lambda t: 3 / 2**t.z),
        ("I(z^2^3)", lambda t: t.z**8),
        ("I(x - z - 1)", lambda t: t.x - t.z - 1),
        ("I(g %% 3)", lambda t: t.g % 3),
        ("log(z, base = 2)", lambda t: np.log2(t.z)),
        ("ifelse(a == 'q' & !x > 0, z, 0)", lambda t: t.z * ((t.a == "q") & (t.x <= 0))),
        ("I(g %in% 9:10)", lambda t: t.g.isin([9, 10])),
        ("pmax(x, 0)", lambda t: t.x.clip(lower=0)),
        ("as.numeric(factor(b))", lambda t: 1 + (t.b == "v")),
    ],
)
def test_expressions_have_r_semantics(table, term, expected):
    assert_allclose(make_standata(f"y ~ {term}", table)["X"][:, 0], expected(table))


def test_offsets_add_and_the_response_may_be_an_expression(table):
    data = make_standata("log(positive) ~ offset(log(z)) + offset(x)", table)
    assert_allclose(data["offsets"], np.log(table.z) + table.x)
    assert_allclose(data["Y"], np.log(table.positive))


def test_two_terms_that_spell_one_coefficient_are_refused():
    data = {"gain": np.arange(40.0), "feed": pd.Categorical(["1", "2"] * 20), "feed2": np.arange(40.0) ** 2}
    with pytest.raises(FormulaError, match="`feed` and `feed2`"):
        build("gain ~ feed + feed2", data)
    assert coefficients("gain ~ feed + ration", data | {"ration": data["feed2"]}) == "Intercept feed2 ration"


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y x", FormulaError, "Expected an operator"),
        ("~ x", FormulaError, "has a response"),
        ("y ~ x +", FormulaError, "found the end"),
        ("y ~ (x", FormulaError, r"Expected `\)`"),
        ("y ~ log(x", FormulaError, "Expected `,` or"),
        ("y ~ `x", FormulaError, "not closed"),
        ("y ~ x; z", FormulaError, "';' has no meaning"),
        ("y ~ 2 * x", FormulaError, r"I\(\)"),
        ("y ~ x:offset(z)", FormulaError, "interaction"),
        ("y ~ Intercept + x", FormulaError, "reserved"),
        ("y ~ y + x", FormulaError, "cannot also be a predictor"),
        ("y ~ open('f')", FormulaError, "`open` is not supported"),
        ("y ~ scale(x, centre = 1)", FormulaError, "`centre`"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, FormulaError, "nest"),
        ("y ~ X", DataError, "Did you mean `x`"),
        ("y ~ . - zz", DataError, "no column `zz`"),
        ("y ~ log(x)", DataError, "undefined in row"),
        ("y ~ log(a)", DataError, "must be numeric"),
        ("y ~ I(a == 'Q')", DataError, "not one of the levels"),
        ("y ~ poly(g, 4)", DataError, "distinct values"),
        ("y ~ scale(0 * x)", DataError, "does not vary"),
        ("y ~ factor(0 * x)", DataError, "only the level"),
    ],
)
def test_mistakes_are_named(table, formula, error, message):
    with pytest.raises(error, match=message):
        build(formula, table)


def test_an_error_points_into_the_formula(table):
    with pytest.raises(DataError) as caught:
        build("y ~ x + log(zz)", table)
    assert "1 | y ~ x + log(zz)\n  |             ^^" in str(caught.value)


@pytest.mark.parametrize("formula", ["y ~ 1 - offset(x)", "y ~ -offset(x)", "y ~ x - (1 | g)"])
def test_a_subtracted_offset_or_group_term_is_not_dropped_in_silence(table, formula):
    with pytest.raises(FormulaError, match="cannot be subtracted"):
        build(formula, table)


def test_a_switch_may_be_one_letter_while_a_column_keeps_that_name():
    data = {"y": [1.0, 2.0, 4.0], "T": [1.0, 2.0, 6.0]}
    model = build("y ~ 0 + poly(T, 2, raw = T) + scale(T, scale = F)", data)
    assert model.names[0] == "b_polyT2rawEQT1"
    np.testing.assert_allclose(model.standata["X"], [[1, 1, -2], [2, 4, -1], [6, 36, 3]])

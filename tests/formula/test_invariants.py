"""What must not depend on how a model is spelled, or on the order, labels and company of its rows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from formula.responses.at_a_point import Point
from numpy.testing import assert_allclose

from stannite.formula import build
from stannite.formula.codegen.requests import Scoring

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

RNG, ROW = np.random.default_rng(5), np.arange(24)
TABLE = pd.DataFrame(
    {
        "y": RNG.uniform(0.2, 0.9, 24),
        "count": RNG.integers(1, 5, 24),
        "x": RNG.normal(size=24),
        "w": RNG.uniform(0.5, 1, 24),
        "cut": ROW % 5 == 0,
        "dose": ROW * 7 % 3,
        "g": ROW // 4,
        "h": ROW % 3,
        "t": ROW % 4 + (ROW % 4 > 2),
        "row": ROW,
    }
)
RESPONSES = [
    ("gaussian", "y | se(w, sigma = TRUE)"),
    ("student", "y"),
    ("gaussian", "y | weights(w) + cens(cut)"),
    ("lognormal", "y | trunc(ub = 2)"),
    ("beta", "y | mi(w / 10)"),
    ("cumulative", "count | weights(w)"),
    ("negbinomial", "count | rate(w)"),
]
SPECIAL = ["s(x, k = 4)", "mo(dose)", "gp(x)", "gp(x, k = 4)", "poly(x, 2)"]
IN_TIME = ["arma(t, g, cov = TRUE)", "unstr(t, g)", "arma(t, g)", "cosy(t, g)", "ar(t, g, p = 2)"]
GROUPS = ["(x | g)", "(1 | g/h)", "(1 | mm(g, h))", "(1 | gr(h, dist = 'student'))"]
CROSSED = [
    (family, f"{left} ~ {special} + {in_time} + {groups}")
    for (family, left), special, in_time, groups in zip(
        RESPONSES,
        *map(itertools.cycle, [RNG.permutation(SPECIAL), IN_TIME, RNG.permutation(GROUPS)]),
        strict=False,
    )
]


@pytest.mark.parametrize(("family", "formula"), CROSSED)
def test_a_row_has_its_value_in_any_order_and_in_any_company(family, formula):
    point = Point(formula, TABLE, family)
    expected, order = point.predict("log_lik"), np.random.default_rng(0).permutation(24)
    assert np.isfinite(expected).all()
    for rows in (order, order[:7]):
        assert_allclose(point.predict("log_lik", TABLE.iloc[rows]), expected[rows], rtol=1e-6)


@pytest.mark.parametrize("formula", [formula for _, formula in CROSSED[:3]])
def test_shuffled_and_relabelled_rows_make_the_same_model(formula):
    order = np.random.default_rng(1).permutation(24)
    other = TABLE.assign(g=TABLE.g + 100, h=TABLE.h + 100 * ("mm(" in formula), t=TABLE.t * 10).iloc[order]
    formula = formula.replace("gp(x)", "x")  # whose latent values count the rows as given
    first, second = (Point(formula, table, "gaussian") for table in (TABLE, other))
    assert_allclose(second.predict("log_lik"), first.predict("log_lik")[order], rtol=1e-6)


@pytest.mark.parametrize(
    ("first", "values", "second", "other_values"),
    [
        ("y | mi(w) ~ x", {"sigma": 0.7, "Yl": np.zeros(24)}, "y | se(w, sigma = TRUE) ~ x", {"sigma": 0.7}),
        (
            "y | se(w) ~ x + (1 | row)",
            {"sd_1": 0.7, "z_1": np.ones(24)},
            "y | se(w, sigma = TRUE) ~ x",
            {"sigma": 0.7},
        ),
        (
            "y | cens(cut) ~ x + (1 | row)",
            {"sd_1": 4, "z_1": np.ones(24), "sigma": 3},
            "y | cens(cut) ~ x",
            {"sigma": 5},
        ),
        ("y ~ x + ar(t, g, cov = TRUE)", {"ar": [0.5], "sigma": 1}, "y ~ x + fcor(V)", {"sigma": 1}),
    ],
)
def test_two_spellings_give_one_score(first, values, second, other_values):
    lags = np.abs(np.subtract.outer(*[TABLE.t.to_numpy()] * 2))
    data2 = {"V": np.equal.outer(ROW // 4, ROW // 4) * 0.5**lags / 0.75}
    scores = []
    for formula, own in ((first, values), (second, other_values)):
        point = Point(formula, TABLE, "gaussian", {"Intercept": 0.3, "b": [0.4], **own}, data2=data2)
        scores.append(point.predict("log_lik", scoring=Scoring(ROW, integrates="row" in formula)))
    assert_allclose(*scores, atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "integrated", "remaining"),
    [
        ("y ~ (1 | g)", 0, 0),
        ("y ~ (1 | row)", 24, 0),
        ("y ~ (1 | gr(row, dist = 'student'))", 0, 24),
        ("y ~ gp(x)", 0, 24),
        ("y ~ me(x, w) + (1 | row)", 24, 24),
        ("y ~ (1 | row) + ar(t, g)", 0, 24),
    ],
)
def test_rows_with_a_latent_value_to_themselves_are_found(formula, integrated, remaining):
    own = build(formula, TABLE).own_rows(None, {})
    assert (own.integrated.rows.sum() if own.integrated else 0, own.remaining.sum()) == (
        integrated,
        remaining,
    )

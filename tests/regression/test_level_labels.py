"""Results by level carry the table's own labels, and labels that look alike still fit."""

import numpy as np
import pandas as pd
import pytest

import stannite as st
from stannite.formula import FormulaModel, build

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

ALIKE = ["a b", "a.b", "a-b", "ab", "aMb", "a,b"]
DAYS = pd.date_range("2021-03-27", periods=3)


@pytest.mark.parametrize(
    "ids",
    [
        pd.Index([3, 10, 2**60]),
        pd.Index([0.5, 1.0, 2.5]),
        pd.Index([False, True]),
        pd.Index(["New York", "Ohio"]),
        pd.CategoricalIndex([10, 2]),
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.to_period("D"),
        pd.Index(DAYS.date),
        DAYS.strftime("%Y-%m-%d"),
        pd.cut([1, 5], [0, 2, 6]),
    ],
)
def test_levels_keep_their_values(ids):
    table = pd.DataFrame({"y": np.arange(len(ids)), "g": ids, "h": ids[::-1]})
    for term, name in (("g", "g"), ("mm(g, h)", "mmgh")):
        model = FormulaModel.from_saved(*build(f"y ~ (1 | {term})", table).to_saved())
        assert list(model.level_labels(name)) == sorted(ids)
        assert list(model.table.g) == list(ids)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + f + (0 + f | g)",
        "y ~ (1 | f) + (1 | gr(k, by = f))",
        "y ~ s(x, by = f, k = 3) + gp(x, by = f, k = 2)",
        "y ~ mo(g):f",
        "y ~ ab + `a b` + (`a b` | g)",
        "y ~ s(ab, k = 3) + s(`a b`, k = 3) + gp(ab, k = 2) + gp(`a b`, k = 2)",
        "y ~ me(ab, 1) + me(`a b`, 1)",
        "mvbind(ab, `a b`, a.b) ~ x",
        "f ~ x",
    ],
)
def test_labels_that_look_alike_give_distinct_names(formula):
    rng = np.random.default_rng(0)
    table = {name: rng.normal(size=36) for name in ("y", "x", *ALIKE)}
    table |= {"f": ALIKE * 6, "g": np.arange(36) // 12, "k": np.arange(36) % 12}
    model = build(formula, table, "categorical" if formula.startswith("f") else None)
    assert len(set(model.names)) == len(model.names)
    st.Model(code=model.stancode)


def test_a_group_slope_is_called_as_its_population_effect():
    table = {"y": np.arange(4), "ab": [1, 0, 0, 2], "a b": [0, 1, 3, 1], "g": [1, 1, 2, 2]}
    assert {"b_ab", "b_aSPb", "sd_g__aSPb"} <= set(build("y ~ ab + `a b` + (`a b` | g)", table).names)


def test_tables_by_level_join_the_data():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"state": ["New York", "New.York", "Ohio"] * 10, "id": np.arange(30) // 6})
    table["day"] = pd.date_range("2021-01-01", periods=30).strftime("%Y-%m-%d")
    table["y"] = 0.5 * np.arange(30) + rng.normal(0, 0.1, 30)
    fit = st.brm("y ~ day + (1 | state) + (1 | id)", table, chains=1, iter=300, seed=1, progress=False)
    for name in ("state", "id"):
        for result in (fit.ranef(), fit.coef()):
            assert table.join(result[name]["Intercept"], on=name).Estimate.notna().all()
        tested = fit.hypothesis("Intercept > 0", scope="ranef", group=name).hypothesis
        assert set(tested.Group) == set(table[name])
    effects = fit.conditional_effects("day", resolution=30)
    assert list(effects["day"].day.dt.round("s")) == list(pd.to_datetime(table.day))
    assert effects["day"].estimate__.diff().dropna().to_list() == pytest.approx([0.5] * 29, abs=0.02)
    assert effects.plot(points=True).axes[0].get_xlabel() == "day"


def test_the_summary_says_which_word_is_the_success():
    fit = st.brm("fate ~ 1", {"fate": ["dead"] * 30 + ["alive"] * 3}, "bernoulli", chains=1, iter=200, seed=1)
    assert "Success: fate = dead" in str(fit)
    assert fit.variable("b_Intercept").mean() > 1

"""`update`, `brm_multiple`, files, saved variables and other algorithms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stannite as st
from stannite.api.formula_runs import fit_formula
from stannite.postfit.refits import updated_formula

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

SHORT = {"chains": 2, "iter": 300, "device": "cpu", "progress": False}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("y ~ a * b + (1 | g)", "~ . - a:b", "y ~ a + b + (1 | g)"),
        ("y ~ a + (1 | g/h)", ". ~ . - (1 | g/h) + log(b)", "y ~ a + log(b)"),
        ("y ~ 0 + a + offset(b)", "log(.) ~ . + (a || g)", "log(y) ~ 0 + a + offset(b) + (a || g)"),
        ("y | trials(n) ~ a + `b c`", "~ .^2", "y | trials(n) ~ a + `b c` + a:`b c`"),
        ("y ~ a", "~ . - a", "y ~ 1"),
        ("y ~ .", "~ . - a", "y ~ `b`"),
        (st.bf("y ~ a", "sigma ~ a", nu=4), st.bf("y ~ b", "sigma ~ b"), "y ~ b\nsigma ~ b\nnu = 4"),
    ],
)
def test_a_dot_stands_for_the_old_side(old, new, expected):
    assert str(updated_formula(st.bf(old), new, ["y", "a", "b"])) == expected


def test_an_update_keeps_the_options_of_the_formula():
    old, new = (st.bf(text, decomp="QR", center=False, autocor="~ ar(b)") for text in ("y ~ a", "y ~ a + b"))
    assert updated_formula(old, "~ . + b", ["y", "a", "b"]) == new


def test_an_update_equals_the_fit_that_it_describes(brm, fields, tmp_path):
    slopes, scales = st.prior("normal(0, 1)"), st.prior("exponential(2)", class_="sd")
    narrow, settings = (
        st.prior("normal(0, 0.1)", coef="rain"),
        {"iter": 200, "thin": 2, "control": {"adapt_delta": 0.9}},
    )
    brm("crop ~ rain + (1 | farm)", fields, prior=[slopes, scales], **settings).save(tmp_path / "fit.nc")
    fit = st.load(tmp_path / "fit.nc")
    updated = fit.update("~ . - (1 | farm)", prior=narrow, family="student", seed=1)
    assert updated.draws().equals(brm("crop ~ rain", fields, "student", [slopes, narrow], **settings).draws())
    assert len(fit.update(newdata=fields[:40], iter=100).data) == 40
    with pytest.raises(st.DataError, match=r"(?s)no column `soil`.*`newdata`"):
        fit.update("~ . + soil")
    with pytest.raises(st.FormulaError, match="rian"):
        fit.update(prior=st.prior("normal(0, 1)", coef="rian"))


def test_a_formula_that_subtracts_a_column_can_be_refitted(brm, fields):
    fit = brm("crop ~ . - farm", fields, iter=100)
    assert list(fit.update().fixef().index) == ["Intercept", "rain", "soilloam"]


def test_imputed_tables_pool_their_chains(fields, tmp_path):
    tables = [fields.assign(crop=fields["crop"] + shift) for shift in (0, 10)]
    parts = st.brm_multiple("crop ~ rain", tables, seed=1, combine=False, **SHORT | {"iter": 1000})
    pooled = st.brm_multiple(
        "crop ~ rain", tables, seed=1, file=tmp_path / "pooled", **SHORT | {"iter": 1000}
    )
    intercepts = pooled.variable("b_Intercept")
    assert_array_equal(intercepts, np.concatenate([part.variable("b_Intercept") for part in parts]))
    assert intercepts[2:].mean() - intercepts[:2].mean() == pytest.approx(10, abs=0.1)
    assert pooled.warnings == st.load(tmp_path / "pooled.nc").warnings == ()
    with pytest.warns(st.StanniteWarning, match="first of the 2 tables"):
        pooled.fitted()
    with pytest.raises(st.DataError, match="only one has `b_soil"):
        st.brm_multiple("crop ~ soil", [fields, fields.replace("loam", "peat")], **SHORT)


def test_a_file_is_reused_until_something_changes(brm, fields, tmp_path, monkeypatch):
    runs = []
    monkeypatch.setattr(
        "stannite.api.formulas.fit_formula", lambda *given: runs.append(1) or fit_formula(*given)
    )
    path = tmp_path / "crop.v1"

    def is_refitted(formula, table, **options):
        before = len(runs)
        brm(formula, table, file=path, iter=60, **options)
        return len(runs) > before

    assert is_refitted("crop ~ soil", fields, save_model=tmp_path / "crop.stan")
    assert (tmp_path / "crop.stan").read_text() == st.load(tmp_path / "crop.v1.nc").stancode()
    assert not is_refitted("crop ~ rain", fields, file_refit="never")
    assert not is_refitted("crop ~ soil", fields, file_refit="on_change")
    assert is_refitted("crop ~ soil", fields, file_refit="always")
    assert is_refitted("crop ~ soil", fields.replace("loam", "peat"), file_refit="on_change")
    assert is_refitted("crop ~ soil", fields.replace("loam", "peat")[1:], file_refit="on_change")
    with pytest.raises(st.DataError, match="Cannot write"):
        brm("crop ~ soil", fields, file=tmp_path / "absent" / "fit")
    assert len(runs) == 4


def test_save_pars_chooses_the_variables(brm, fields):
    model = ("crop ~ rain + (1 | farm)", fields)
    everything, lean = (
        brm(*model, iter=60, save_pars=choice) for choice in ({"all": True}, {"group": False})
    )
    extra = set(everything.stan_variables()) - set(lean.stan_variables())
    assert extra == {"r_farm", "z_1"}
    assert_array_equal(lean.fixef(), everything.fixef())
    assert_array_equal(lean.fitted(re_formula="NA"), everything.fitted(re_formula="NA"))
    for call in (lean.ranef, lean.fitted):
        with pytest.raises(st.DataError, match="save_pars"):
            call()


@pytest.mark.parametrize("algorithm", ["pathfinder", "laplace", "meanfield", "fullrank"])
def test_an_approximation_is_a_fit_like_any_other(algorithm, tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"x": rng.normal(size=400)})
    table["y"] = 1 + 2 * table["x"] + rng.normal(size=400)
    st.brm("y ~ x", table, algorithm=algorithm, draws=300, seed=1, device="cpu", file=tmp_path / "fit")
    fit = st.load(tmp_path / "fit.nc")
    assert_allclose(fit.fixef()["Estimate"], np.polyfit(table["x"], table["y"], 1)[::-1], atol=0.1)
    assert_allclose(fit.fixef()["Est.Error"], 0.05, rtol=0.4)
    assert fit.posterior_epred().shape == (300, 400)
    assert "approximate" in str(fit)
    assert "Rhat" not in str(fit)
    assert fit.update(seed=1).draws().equals(fit.draws())


def test_settings_that_an_algorithm_lacks_are_warned_of(fields):
    with pytest.warns(st.StanniteWarning, match='`algorithm="laplace"` does not use `chains`, `warmup`'):
        st.brm("crop ~ rain", fields, algorithm="laplace", chains=2, warmup=10, device="cpu")


def test_fixed_parameters_stay_where_they_start(brm, fields):
    fit = brm(
        "crop ~ 0 + rain", fields, algorithm="fixed_param", init={"b": [2.0], "sigma": 0.5}, iter=5, warmup=0
    )
    assert_allclose(fit.posterior_epred(), np.tile(2 * fields["rain"], (10, 1)))


def test_a_fit_survives_a_trip_between_processes(field_fit):
    again = pickle.loads(pickle.dumps(field_fit))
    assert str(again) == str(field_fit)
    assert_array_equal(again.log_lik(), field_fit.log_lik())


def test_declared_levels_last_through_updates_until_their_column_is_declared_anew(brm, fields):
    table = fields.assign(grade=np.resize(["low", "fair", "high"], len(fields)))
    declared = {"factors": {"soil": ["loam", "clay"]}, "ordered": {"grade": ["low", "fair", "high"]}}
    fit = brm("grade ~ soil", table, "cumulative", iter=60, **declared).update()

    def levels(**changes):
        data = fit.update(newdata=table, **changes).data
        return [" ".join(data[name].cat.categories) for name in ("soil", "grade")]

    assert levels() == ["loam clay", "low fair high"]
    assert levels(factors={"soil": ["clay", "loam"]}) == ["clay loam", "low fair high"]
    assert levels(ordered={"grade": ["high", "fair", "low"]}) == ["loam clay", "high fair low"]

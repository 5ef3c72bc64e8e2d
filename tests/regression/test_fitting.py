"""`brm` from end to end."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stannite as st
from stannite.postfit import blocks

# Chains this short rarely reach the recommended ESS.
pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

SHORT = {"chains": 2, "iter": 400, "seed": 1, "device": "cpu", "progress": False}
FULL = {"seed": 1, "progress": False}


def standard_errors_apart(first: pd.DataFrame, second: pd.DataFrame) -> pd.Series:
    return (first["mean"] - second["mean"]).abs() / np.hypot(first["mcse_mean"], second["mcse_mean"])


@pytest.fixture(scope="module")
def farms():
    rng, rows = np.random.default_rng(1), np.arange(96)
    farm, soil, rain = rows % 8, rows // 8 % 2, rng.normal(size=96)
    return pd.DataFrame(
        {
            "crop": rng.poisson(np.exp(1.5 + 0.5 * soil + 0.3 * rain + rng.normal(0, 0.5, 8)[farm])),
            "soil": np.array(["clay", "loam"])[soil],
            "rain": rain,
            "farm": np.array(["a/b", "c,d", "e]", "é", "f", "g", "h", "i"])[farm],
        }
    )


@pytest.fixture(scope="module")
def farm_fit(farms):
    return st.brm("crop ~ soil + rain + (1 | farm) + (0 + rain | farm)", farms, "poisson", **SHORT)


def farm_predictor(fit, table):
    draws = fit.draws()
    columns = [
        draws["b_Intercept"]
        + draws["b_soilloam"] * (row.soil == "loam")
        + draws[f"r_farm[{row.farm},Intercept]"]
        + (draws["b_rain"] + draws[f"r_farm[{row.farm},rain]"]) * row.rain
        for row in table.itertuples()
    ]
    return np.column_stack(columns)


def test_a_linear_regression_has_its_closed_form_posterior(device):
    """With p(b) = 1 and p(sigma) ∝ 1/sigma, b is Student t and sigma² is scaled inverse chi-square."""
    rng = np.random.default_rng(2)
    design = np.column_stack([np.ones(25), rng.normal(3, 1, 25), rng.normal(0, 2, 25)])
    y = design @ [1, 2, -1] + rng.normal(0, 1.5, 25)
    priors = [st.prior("", class_="Intercept"), st.prior("gamma(1e-8, 1e-8)", class_="sigma")]
    table = {"y": y, "u": design[:, 1], "v": design[:, 2]}
    fit = st.brm("y ~ u + v", table, prior=priors, device=device, warmup=300, iter=1300, **FULL)

    estimate, (squares,), *_ = np.linalg.lstsq(design, y)
    mean_variance = squares / (25 - 3 - 2)
    sd = np.sqrt(mean_variance * np.diag(np.linalg.inv(design.T @ design)))
    summary = fit.summary(["b_Intercept", "b_u", "b_v"])
    assert (abs(summary["mean"] - estimate) < 4 * summary["mcse_mean"]).all()
    assert (abs(summary["sd"] - sd) < 4 * summary["mcse_sd"]).all()
    assert np.mean(fit.variable("sigma") ** 2) == pytest.approx(mean_variance, rel=0.03)
    assert not fit.warnings


def test_the_device_asked_for_is_the_device_used(device, monkeypatch):
    rng = np.random.default_rng(3)
    price = rng.normal(size=500)
    model = ("sold ~ price", {"price": price, "sold": rng.poisson(np.exp(1 - 0.4 * price))}, "poisson")
    first = st.brm(*model, **SHORT | {"device": device})
    with monkeypatch.context() as patch:
        for launch in ("enqueue_nd_range_kernel", "enqueue_copy"):
            patch.setattr(f"pyopencl.{launch}", lambda *_, **__: pytest.fail("the CPU fit used OpenCL"))
        on_cpu = st.brm(*model, **SHORT | {"seed": 2})
    again = st.brm(*model, **SHORT | {"device": device})

    assert [fit.info.device for fit in (first, on_cpu, again)] == [device, "cpu", device]
    assert f"Device: {device} ({first.info.device_name})" in str(first)
    assert first.draws().equals(again.draws())
    names = ["b_Intercept", "b_price"]
    assert (standard_errors_apart(first.summary(names), on_cpu.summary(names)) < 4).all()
    with pytest.raises(st.DeviceError) as caught:
        st.brm(*model, opencl=st.opencl(7, 9))
    assert all(present.id in str(caught.value) for present in st.devices())


def test_two_terms_never_share_a_coefficient(device):
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"feed": ["1", "2"] * 20, "feed2": rng.normal(size=40)})
    table["gain"] = 3 * (table["feed"] == "2") - table["feed2"] + rng.normal(0, 0.1, 40)
    with pytest.raises(st.FormulaError, match=r"(?s)`feed`.*`feed2`"):
        st.brm("gain ~ feed + feed2", table)
    table = table.rename(columns={"feed2": "ration"})
    fit = st.brm("gain ~ feed + ration", table, **SHORT | {"device": device})
    assert_allclose(fit.summary(["b_feed2", "b_ration"])["mean"], [3, -1], atol=0.1)


def test_rows_with_missing_values_are_dropped(device):
    rng = np.random.default_rng(5)
    table = pd.DataFrame({"mass": rng.normal(size=30), "span": rng.normal(size=30), "remark": None})
    table["nest"] = pd.Series(list("abcde" * 6), dtype=object)
    table.loc[2, "mass"], table.loc[5, "span"], table.loc[9, "nest"] = np.nan, np.nan, None
    settings = SHORT | {"device": device, "iter": 60}
    with pytest.warns(st.StanniteWarning, match="Dropped 3 of 30 rows"):
        fit = st.brm("mass ~ span + (1 | nest)", table, **settings)
    assert "27 observations" in str(fit)
    assert len(fit.loo().pointwise) == 27
    assert list(fit.summary("r_nest").index) == [f"r_nest[{nest},Intercept]" for nest in "abcde"]
    assert fit.draws().equals(st.brm("mass ~ span + (1 | nest)", table.drop([2, 5, 9]), **settings).draws())


VISITS = {"visits": np.arange(20) % 7, "rain": np.linspace(-0.1, 0.1, 20)}


@pytest.mark.parametrize("address", [{"coef": "rian"}, {"class_": "sd"}, {"class_": "sigma"}])
def test_a_prior_that_matches_nothing_is_an_error(address):
    with pytest.raises(st.FormulaError) as caught:
        st.brm("visits ~ rain", VISITS, "poisson", st.prior("normal(0,1)", **address))
    assert all(word in str(caught.value) for word in ("normal(0,1)", *address.values(), "Intercept", "rain"))


def test_a_prior_that_matches_is_used(device):
    prior = st.prior("normal(3,0.001)", coef="rain")
    fit = st.brm("visits ~ rain", VISITS, "poisson", prior, **SHORT | {"device": device})
    assert fit.variable("b_rain").mean() == pytest.approx(3, abs=0.01)


def test_the_summary_is_laid_out_like_that_of_brms(farm_fit):
    lines = str(farm_fit).split("\n\nWarning")[0].splitlines()
    assert lines[:6] == [
        " Family: poisson",
        "  Links: mu = log",
        "Formula: crop ~ soil + rain + (1 | farm) + (0 + rain | farm)",
        "   Data: 96 observations",
        "  Draws: 2 chains, each with iter = 400; warmup = 200; thin = 1;",
        "         total post-warmup draws = 400",
    ]
    assert [line.split()[0] for line in lines[8:] if line] == [
        *("Multilevel", "~farm", "Estimate", "sd(Intercept)", "sd(rain)"),
        *("Regression", "Estimate", "Intercept", "soilloam", "rain"),
        "Reference",
    ]
    row = farm_fit.summary().loc["b_rain"]
    expected = [f"{row[column]:.2f}" for column in ("mean", "sd", "q2.5", "q97.5", "rhat")]
    assert lines[-3].split() == ["rain", *expected, f"{row['ess_bulk']:.0f}", f"{row['ess_tail']:.0f}"]
    assert lines[-1] == "Reference levels: soil = clay"


def test_group_effects_of_several_terms_form_one_labelled_array(farm_fit):
    effects = farm_fit.to_arviz()["posterior"]["r_farm"]
    assert effects.shape == farm_fit.variable("r_farm").shape == (2, 200, 8, 2)
    assert_array_equal(effects.loc[:, :, "c,d", "rain"], farm_fit.variable("r_farm[c,d,rain]"))


def test_predictions_follow_from_the_named_draws_whatever_the_blocks(farm_fit, farms, monkeypatch):
    expected = farm_predictor(farm_fit, farms)
    assert_allclose(farm_fit.posterior_linpred(), expected, atol=1e-12)
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 1200)
    assert_allclose(farm_fit.posterior_epred(farms[::-1]), np.exp(expected[:, ::-1]))


def test_a_new_level_of_a_predictor_is_never_guessed(farm_fit, device):
    with pytest.raises(st.StanniteError, match=r"(?s)`soil`.*peat.*clay.*loam"):
        farm_fit.posterior_epred({"soil": ["peat"], "rain": [0], "farm": ["f"]}, allow_new_levels=True)
    new_farm = {"soil": ["clay"], "rain": [0], "farm": ["z"]}
    with pytest.raises(st.DataError, match="`farm`"):
        farm_fit.posterior_epred(new_farm)
    assert np.isfinite(farm_fit.posterior_epred(new_farm, allow_new_levels=True, device=device)).all()


def test_each_new_group_has_its_own_effect(device, monkeypatch):
    rng, club = np.random.default_rng(6), np.arange(320) % 40
    table = {"club": club, "score": rng.normal(0, 2, 40)[club] + rng.normal(0, 0.5, 320)}
    fit = st.brm("score ~ 1 + (1 | club)", table, device="cpu", **FULL)
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 8000)
    p, q, p_again = fit.posterior_epred({"club": ["p", "q", "p"]}, allow_new_levels=True, device=device).T
    assert_array_equal(p, p_again)
    assert len(p) == 4000
    assert np.mean(p != q) >= 0.9
    assert abs(np.corrcoef(p, q)[0, 1]) < 0.2
    assert 1 < p.std() < 3
    assert 1 < q.std() < 3


@pytest.mark.parametrize(
    ("term", "basis_at_12"),
    [("poly(angle, 2)", [0.90369611411506, 2.4121655350623]), ("scale(angle)", [2.5560386016908])],
)
def test_new_rows_use_the_training_basis(term, basis_at_12, device):
    table = pd.DataFrame({"angle": np.arange(1, 10), "lift": np.sin(np.arange(9) / 3)})
    fit = st.brm(f"lift ~ {term}", table, **SHORT | {"device": device})
    coefficients = fit.draws().filter(regex="^b_").to_numpy()
    assert_allclose(fit.posterior_epred({"angle": [12]})[:, 0], coefficients @ [1, *basis_at_12], atol=1e-10)
    assert_allclose(fit.posterior_epred(table.iloc[[7, 0]]), fit.posterior_epred()[:, [7, 0]], atol=1e-10)


def test_a_saved_fit_predicts_in_a_fresh_process(farm_fit, farms, tmp_path):
    farm_fit.save(tmp_path / "fit.nc")
    script = (
        "import numpy as np, stannite as st; fit = st.load('fit.nc');"
        "new = fit.posterior_epred({'soil': ['loam'], 'rain': [2], 'farm': ['é']});"
        "np.savez('out.npz', fitted=fit.posterior_epred(), new=new, text=str(fit))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as loaded:
        assert_array_equal(loaded["fitted"], farm_fit.posterior_epred())
        new_row = pd.DataFrame({"soil": ["loam"], "rain": [2], "farm": ["é"]})
        assert_allclose(loaded["new"], np.exp(farm_predictor(farm_fit, new_row)))
        assert loaded["text"] == str(farm_fit)


def test_a_call_pasted_from_brms_runs_and_is_warned_in_its_own_words(capfd):
    with pytest.warns(st.StanniteWarning) as caught:
        fit = st.brm(
            *("visits ~ rain", VISITS, "poisson"),
            **{"chains": 2, "iter": 3e2, "warmup": 100, "thin": 2, "seed": 5, "init": "0", "cores": 2},
            control={"adapt_delta": 0.9, "max_treedepth": 1},
            threads=st.threading(2),
            backend="cmdstanr",
            algorithm="sampling",
            save_pars={"latent": True},
            refresh=0,
        )
    assert capfd.readouterr() == ("", "")
    assert fit.variable("b_rain").shape == (2, 100)
    assert (fit.info.seed, fit.info.adapt_delta, fit.info.iter_warmup) == (5, 0.9, 100)
    assert tuple(str(warning.message) for warning in caught) == fit.warnings
    assert {warning.filename for warning in caught} == {__file__}
    assert any('`control={"max_treedepth": 3}`' in message for message in fit.warnings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"iter": 500, "warmup": 1000}, "`iter=500` leaves no draws"),
        ({"warmup": 0}, "There is no warm-up"),
        ({"iter": 10.5}, "`iter` must be a whole number"),
        ({"cores": 0}, "`cores` must be"),
        ({"control": {"adapt_detla": 0.9}}, "Did you mean `adapt_delta`"),
        ({"adapt_delta": 0.9}, 'Use `control={"adapt_delta"'),
        ({"chians": 2}, "Did you mean `chains`"),
        ({"algorithm": "gibbs"}, "`algorithm` must be one of"),
        ({"algorithm": "pathfinder", "eta": 1}, "no argument `eta`"),
        ({"future": True}, "`future=True` of brms is not supported"),
        ({"file_refit": "seldom"}, "`file_refit` must be one of"),
        ({"save_pars": {"groups": False}}, "no setting `groups`"),
        ({"save_pars": {"manual": ["lprio"]}}, "Did you mean `lprior`"),
        ({"backend": "mock"}, "no backend 'mock'"),
    ],
)
def test_settings_that_cannot_be_honored_are_refused(arguments, message):
    with pytest.raises(st.SamplingError, match=message):
        st.brm("visits ~ rain", VISITS, "poisson", **arguments)


def test_a_failed_start_suggests_the_log_of_an_exposure():
    model = ("visits ~ rain + offset(people)", VISITS | {"people": np.linspace(1e3, 1e5, 20)}, "poisson")
    with pytest.raises(st.SamplingError, match=r"offset\(log\(people\)\)"):
        st.brm(*model, **SHORT)
    with pytest.raises(st.SamplingError) as caught:
        st.brm(*model, **SHORT | {"thin": 0})
    assert "offset" not in str(caught.value)


def test_an_exposure_without_its_log_is_flagged_even_where_the_chains_start():
    table = VISITS | {"people": np.linspace(100, 300, 20)}
    with pytest.warns(st.StanniteWarning) as caught:
        fit = st.brm("visits ~ rain + offset(people)", table, "negbinomial", **SHORT)
    assert "offset(log(people))" in str(caught[0].message)
    assert "offset(log(people))" in str(fit)


def test_a_function_for_initial_values_may_ask_for_the_chain(farms):
    asked = []
    st.brm("crop ~ rain", farms, "poisson", init=lambda chain_id: asked.append(chain_id) or {}, **SHORT)
    assert asked == [1, 2]


def test_chains_start_from_the_draws_of_an_earlier_fit(farms):
    model = ("crop ~ rain + (rain | farm)", farms, "poisson")
    first = st.brm(*model, save_pars={"all": True}, **SHORT)
    still = SHORT | {"algorithm": "fixed_param", "iter": 2}
    names = ["b_rain", "sd_farm__rain", "r_farm"]
    earlier = first.draws(names).iloc[:, 2:].to_numpy()
    for init in (first, first.create_inits(chains=2)):
        for start in st.brm(*model, init=init, **still).draws(names).iloc[:, 2:].to_numpy():
            assert np.isclose(earlier, start).all(axis=1).any()
    with pytest.raises(st.DataError, match="save_pars"):
        st.brm(*model, init=st.brm(*model, **still), **SHORT)


def test_laplace_finds_the_spread_of_groups_that_are_well_measured():
    """Their means are then as good as known. The mode of standardized effects would put the sd far too high."""
    rng, meter = np.random.default_rng(0), np.arange(5000) % 50
    levels = rng.normal(20, 3, 50)
    table = {"meter": meter, "load": levels[meter] + rng.normal(size=5000)}
    found = st.brm("load ~ (1 | meter)", table, algorithm="laplace", seed=1).summary()
    spread = levels.std(ddof=1)
    assert_allclose(
        found.loc[["b_Intercept", "sd_meter__Intercept"], "mean"], [levels.mean(), spread], atol=0.15
    )
    assert found.loc["b_Intercept", "sd"] == pytest.approx(spread / np.sqrt(50), rel=0.15)

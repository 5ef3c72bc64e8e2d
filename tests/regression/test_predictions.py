"""Predictions against the same quantities computed from the named draws."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import stannite as st
from stannite.postfit import blocks


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 500 * 27)
    monkeypatch.setattr(blocks, "_PIECE_VALUES", 500 * 4)
    monkeypatch.setattr(blocks, "_ROWS_IN_A_SUM", 33)


def summary_of(draws):
    return np.column_stack(
        [draws.mean(axis=0), draws.std(axis=0, ddof=1), *np.quantile(draws, [0.025, 0.975], axis=0)]
    )


def test_means_and_densities_are_right_on_every_device(field_fit, fields, field_mean, device, small_blocks):
    mean, sigma = field_mean(fields), field_fit.stan_variable("sigma")[:, None]
    assert_allclose(field_fit.posterior_epred(device=device), mean, atol=1e-12)
    assert_allclose(
        field_fit.log_lik(device=device), stats.norm.logpdf(fields["crop"], mean, sigma), atol=1e-10
    )
    assert_allclose(field_fit.posterior_epred(dpar="sigma", device=device), sigma * np.ones(80))


def test_a_block_of_few_levels_takes_the_right_ones(field_fit, fields, field_mean, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 500 * 3)
    assert_allclose(field_fit.posterior_epred(fields[:9]), field_mean(fields[:9]), atol=1e-12)


@pytest.mark.parametrize("terms", ["(rain | mm(farm, other)) + (1 | other)", "(1 | farm) + ar(p = 1)"])
def test_blocks_change_no_prediction(brm, fields, terms, monkeypatch):
    table = fields.assign(other=np.roll(fields["farm"], 3))
    fit, new = brm(f"crop ~ {terms}", table, iter=60), table[:8].replace("c", "unseen")
    whole = fit.posterior_epred(new, allow_new_levels=True)
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 1)
    assert_allclose(fit.posterior_epred(new, allow_new_levels=True), whole)


def test_new_responses_have_independent_noise(field_fit, fields, field_mean, device, small_blocks):
    same_rows = fields.iloc[[0] * 60]
    drawn = field_fit.posterior_predict(same_rows, device=device)
    noise = (drawn - field_mean(same_rows)) / field_fit.stan_variable("sigma")[:, None]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert np.abs(np.corrcoef(noise.T) - np.eye(60)).max() < 0.25
    assert_array_equal(drawn, field_fit.posterior_predict(same_rows, device=device))
    assert (drawn != field_fit.posterior_predict(same_rows, device=device, seed=2)).all()


def test_two_calls_for_different_rows_share_no_noise(field_fit, fields):
    tables = [fields.assign(soil=soil) for soil in ("clay", "loam")]
    noises = [
        (field_fit.posterior_predict(each) - field_fit.posterior_epred(each)).ravel() for each in tables
    ]
    assert abs(np.corrcoef(noises)[0, 1]) < 0.03


def test_summaries_are_those_of_the_draws(field_fit, fields, field_mean, small_blocks):
    table = fields.set_index(fields.index + 100)
    mean, errors = field_mean(table), fields["crop"].to_numpy() - field_mean(table)
    fitted = field_fit.fitted(table)
    assert list(fitted) == ["Estimate", "Est.Error", "Q2.5", "Q97.5"]
    assert fitted.index.equals(table.index)
    assert_allclose(fitted, summary_of(mean))
    robust = field_fit.fitted(robust=True, probs=[0.1])
    assert_allclose(robust["Estimate"], np.median(mean, axis=0))
    assert_allclose(robust["Est.Error"], stats.median_abs_deviation(mean, scale="normal"), rtol=1e-5)
    assert_allclose(robust["Q10"], np.quantile(mean, 0.1, axis=0))
    drawn = field_fit.posterior_predict()
    assert_allclose(field_fit.predict(), summary_of(drawn))
    assert_allclose(field_fit.residuals(), summary_of(fields["crop"].to_numpy() - drawn))
    pearson = field_fit.residuals(method="posterior_epred", type="pearson", summary=False)
    assert_allclose(pearson, errors / drawn.std(axis=0, ddof=1))
    shares = mean.var(axis=1) / (mean.var(axis=1) + errors.var(axis=1))
    assert_allclose(field_fit.bayes_R2().loc[["R2"]], summary_of(shares[:, None]))
    assert_allclose(st.posterior_summary(mean), summary_of(mean))


def test_averages_by_group_are_taken_within_each_draw(field_fit, fields, field_mean, device, small_blocks):
    table = fields.assign(area=np.arange(80.0) % 7, region=np.arange(80) // 30)
    mean = field_mean(table)
    averages = field_fit.posterior_epred(
        pl.DataFrame(table.to_dict("list")), by=["soil", "region"], weights="area", device=device
    )
    assert averages.shape == (500, 6)
    for key, rows in table.groupby(["soil", "region"]):
        assert_allclose(averages[key], np.average(mean[:, rows.index], axis=1, weights=rows["area"]))
    overall = field_fit.posterior_epred(weights=table["area"], device=device)
    assert_allclose(overall["mean"], np.average(mean, axis=1, weights=table["area"]))
    assert_allclose(field_fit.posterior_epred(by="farm", device=device)["c"], mean[:, 2::8].mean(axis=1))


def test_averages_keep_their_rows_on_the_device(field_fit, fields, opencl_device, monkeypatch):
    from stannite.backends.opencl import batches

    seen, run = [], batches._run
    monkeypatch.setattr(batches, "_run", lambda *given: seen.append(given) or run(*given))
    field_fit.posterior_epred(by="soil", device=opencl_device)
    ((machine, batch),) = seen
    assert not machine.model.host_steps
    assert batch.results.shape == (500, 2)


def test_summaries_never_hold_all_draws_of_all_rows(field_fit, fields, monkeypatch):
    table = pd.concat([fields] * 100, ignore_index=True)
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 2**18)
    monkeypatch.setattr(blocks, "_PIECE_VALUES", 2**15)
    for call in (
        field_fit.fitted,
        field_fit.bayes_R2,
        lambda rows: field_fit.posterior_epred(rows, by="soil"),
    ):
        call(fields)
        tracemalloc.start()
        call(table)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * 500 * len(table) / 2


def test_some_draws_are_the_same_ones_in_every_call(field_fit, fields, field_mean):
    mean = field_mean(fields)
    assert_allclose(field_fit.posterior_epred(draw_ids=[499, 0, 0]), mean[[499, 0, 0]])
    some = field_fit.posterior_epred(ndraws=20)
    ids = np.abs(some[:, None, 0] - mean[:, 0]).argmin(axis=1)
    assert_allclose(some, mean[ids])
    assert ids.max() >= 250 > ids.min()
    assert_allclose(field_fit.posterior_linpred(fields[5:7], ndraws=20), mean[ids, 5:7])


def test_group_effects_can_be_left_out(field_fit, fields, field_mean):
    table = fields.drop(columns="farm")
    assert_allclose(field_fit.posterior_epred(table, re_formula="NA"), field_mean(table, with_farms=False))


def test_a_fit_whose_device_is_absent_says_so_and_uses_the_cpu(field_fit, monkeypatch):
    expected = field_fit.posterior_epred()
    monkeypatch.setattr(field_fit, "info", replace(field_fit.info, device="opencl:7:7"))
    with pytest.warns(st.StanniteWarning, match="opencl:7:7.* runs on the CPU"):
        assert_array_equal(field_fit.posterior_epred(), expected)
    with pytest.raises(st.DeviceError):
        field_fit.posterior_epred(device="opencl:7:7")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ndraws": 501}, "has 500 draws"),
        ({"ndraws": 0}, "`ndraws` must be"),
        ({"draw_ids": [500]}, "from 0 to 499"),
        ({"draw_ids": [1], "ndraws": 1}, "not both"),
        ({"ndraw": 5}, "Did you mean `ndraws`"),
        ({"point_estimate": "mean"}, "`point_estimate` is not supported"),
        ({"by": "region"}, "`by` names `region`"),
        ({"by": [1, 2]}, "has 2 values, but there are 80 rows"),
        ({"weights": "rain"}, "none of them negative"),
        ({"weights": np.arange(80) % 8, "by": "farm"}, "'a' are all zero"),
        ({"resp": "yield"}, "`resp` must be one of"),
        ({"seed": -1}, "`seed` must be"),
    ],
)
def test_bad_options_are_named(field_fit, options, message):
    with pytest.raises(st.StanniteError, match=message):
        field_fit.posterior_epred(**options)

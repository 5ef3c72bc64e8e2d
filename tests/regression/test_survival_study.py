"""What the paper of a survival study needs, for a model that has neither a mean nor new responses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import stannite as st


@pytest.fixture(scope="module")
def patients():
    """Nearly half are censored, and some came into view late."""
    rng, count = np.random.default_rng(3), 600
    table = pd.DataFrame({"x": rng.normal(size=count), "centre": rng.choice(list("abc"), count)})
    entry = np.where(np.arange(count) % 2, rng.uniform(0, 1, count), 0)
    time = np.sqrt(entry**2 + rng.exponential(size=count) / np.exp(0.7 * table["x"]))
    last_seen = entry + rng.uniform(0.1, 1.3, count)
    return table.assign(entry=entry, time=np.minimum(time, last_seen), lost=(time > last_seen) * 1)


@pytest.fixture(scope="module")
def cox(brm, patients):
    formula = "time | cens(lost) + trunc(lb = entry) ~ x + (1 | centre)"
    return brm(formula, patients, "cox", chains=1, iter=400)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_censored_rows_leave_the_probabilities_of_a_right_model_uniform(cox, patients):
    (line,) = cox.pp_check("loo_pit_qq").axes[0].lines
    assert len(line.get_ydata()) == len(patients)
    assert stats.kstest(line.get_ydata(), "uniform").statistic < 0.05


def test_replicates_of_a_cox_model_follow_its_curves_from_each_entry(cox, patients):
    times = np.array([0.4, 0.8, 1.2])
    survival = cox.posterior_survival(np.concatenate([times, patients["entry"]]), draw_ids=range(20))
    at_entry = np.diagonal(survival[..., 3:], axis1=1, axis2=2)
    expected = np.minimum(survival[..., :3] / at_entry[..., None], 1).mean(axis=(0, 1))
    *replicates, _ = cox.pp_check("km_overlay", draw_ids=range(20)).axes[0].lines
    found = np.mean([np.interp(times, *line.get_data()) for line in replicates], axis=0)
    assert_allclose(found, expected, atol=0.015)
    with pytest.raises(st.FormulaError, match="km_overlay"), pytest.warns(match="censored rows"):
        cox.pp_check("stat")


def test_a_restricted_mean_is_the_area_under_the_curve(cox, patients):
    times, rows = np.linspace(0, 1.5, 301), patients[:4]
    area = integrate.cumulative_simpson(cox.posterior_survival(times, rows), x=times, initial=0)
    found = cox.avg_predictions(rows, type="rmst", times=[0, 0.5, 1.5]).draws
    assert_allclose(found, area[..., [0, 100, 300]].mean(axis=1), rtol=1e-5)


def test_pictures_of_a_cox_model_show_relative_hazards(cox):
    table, draws = cox.conditional_effects()["x"], cox.draws()
    hazards = np.exp(draws["b_Intercept"].to_numpy() + np.outer(table["x"], draws["b_x"]))
    assert_allclose(table["estimate__"], np.median(hazards, axis=1))
    (axis,) = cox.mcmc_plot("r_centre", "forest", transform="exp").axes
    ratios = np.exp(cox.stan_variable("r_centre")[..., 0])
    assert_allclose(axis.lines[0].get_xdata(), np.median(ratios, axis=0))


def test_arviz_finds_the_events_under_the_name_of_the_response(cox, patients):
    events = cox.to_arviz(log_likelihood=True).constant_data["time"]
    assert_allclose(events, 1 - patients["lost"])

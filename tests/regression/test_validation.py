"""Cross-validation against ArviZ on the whole matrix, and against closed forms."""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import stannite as st
from stannite.postfit import blocks, importance
from stannite.postfit.validation import assign_folds

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

JEFFREYS = [st.prior("", class_="Intercept"), st.prior("gamma(1e-8, 1e-8)", class_="sigma")]


def exact_densities(table, left_out):
    """With p(b, sigma) ∝ 1/sigma, a new response is Student t."""
    design, y = np.column_stack([np.ones(len(table)), table["x"]]), table["y"].to_numpy()
    kept = np.setdiff1d(np.arange(len(y)), left_out)
    estimate, (squares,), *_ = np.linalg.lstsq(design[kept], y[kept])
    new, freedom = design[left_out], len(kept) - 2
    shape = (
        squares / freedom * (np.eye(len(new)) + new @ np.linalg.solve(design[kept].T @ design[kept], new.T))
    )
    each = stats.t.logpdf(y[left_out], freedom, new @ estimate, np.sqrt(np.diag(shape)))
    return each, stats.multivariate_t.logpdf(y[left_out], new @ estimate, shape, freedom)


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(3)
    x = rng.uniform(-1.7, 1.7, 30)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.uniform(-1.7, 1.7, 30)})


@pytest.fixture(scope="module")
def line_fit(brm, line):
    return brm("y ~ x", line, prior=JEFFREYS, iter=2300, warmup=300)


@pytest.fixture(scope="module")
def stray(line):
    """Its first row is far out, and off the line."""
    return pd.concat([pd.DataFrame({"x": [12.0], "y": [17.0]}), line], ignore_index=True)


@pytest.fixture(scope="module")
def stray_fit(brm, stray):
    return brm("y ~ x", stray, prior=JEFFREYS, iter=2300, warmup=300, save_pars=st.save_pars(all=True))


def test_loo_is_near_its_closed_form(line_fit, line):
    loo, exact = line_fit.loo(), [exact_densities(line, [row])[1] for row in range(30)]
    assert_allclose(loo.pointwise, exact, atol=0.06)
    assert loo.se == pytest.approx(np.sqrt(30) * np.std(exact, ddof=1), rel=0.03)
    assert loo.p_loo == pytest.approx(
        np.log(np.exp(line_fit.log_lik()).mean(axis=0)).sum() - sum(exact), abs=0.15
    )
    assert loo.estimates.loc["looic", "Estimate"] == -2 * loo.elpd
    assert "No Pareto k is above 0.7" in str(loo)


def test_loo_in_blocks_equals_that_of_the_whole_matrix_in_a_fraction_of_the_memory(brm, monkeypatch):
    rng, meter = np.random.default_rng(4), np.arange(2000) % 50
    temp = rng.normal(size=2000)
    table = {"temp": temp, "meter": meter, "load": temp + rng.normal(size=50)[meter] + rng.normal(size=2000)}
    fit = brm("load ~ temp + (1 | meter)", table)
    log_lik = fit.log_lik()
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 50_000)
    monkeypatch.setattr(blocks, "_PIECE_VALUES", 10_000)
    for module in ("postfit.blocks", "backends.registry"):  # each thread has memory of its own
        monkeypatch.setattr(f"stannite.{module}.usable_cores", lambda: 2)
    fit.loo()  # so that imports and compiled code do not count
    tracemalloc.start()
    loo, (_, peak) = fit.loo(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < log_lik.nbytes * 0.75
    weights, pareto_k = array_stats.psislw(log_lik.T, r_eff=loo.r_eff)
    assert_allclose(loo.pointwise, special.logsumexp(weights + log_lik.T, axis=1), atol=1e-10)
    assert_allclose(loo.pareto_k, pareto_k, atol=1e-7)


@pytest.mark.parametrize(("draws", "r_eff"), [(32, 1.0), (400, 0.3), (4000, 1.4)])
def test_smoothing_equals_that_of_arviz_from_light_tails_to_heavy(draws, r_eff):
    rng = np.random.default_rng(draws)
    log_lik = -np.geomspace(0.001, 1.5, 20)[:, np.newaxis] * rng.normal(size=(20, draws)) ** 2
    log_lik[::4] = -rng.random((5, draws))
    weights, pareto_k = array_stats.psislw(log_lik, r_eff=r_eff)
    assert pareto_k.min() < 0 < 1 < pareto_k.max()
    for found, expected in zip(importance.smooth(-log_lik, r_eff), (weights, pareto_k), strict=True):
        assert_allclose(found, expected, atol=1e-9)
    pointwise = importance.leave_one_out(log_lik, r_eff)
    assert_allclose(pointwise.elpd, special.logsumexp(weights + log_lik, axis=1), atol=1e-9)
    assert_allclose(pointwise.pareto_k, pareto_k, atol=1e-9)


def test_rows_without_a_tail_or_a_density_do_not_stop_the_rest():
    log_lik = np.array([np.full(100, -2.0), np.r_[-np.inf, np.zeros(99)], np.linspace(-1, 0, 100)])
    elpd, _, pareto_k = importance.leave_one_out(log_lik, r_eff=1.0)
    assert_allclose(elpd, [-2, -np.inf, -np.log(np.e - 1)], atol=0.01)
    assert_array_equal(pareto_k[:2], [np.nan, np.inf])


@pytest.mark.parametrize("power", [1, 2, 3])
def test_a_tail_too_heavy_to_fit_is_flagged_and_still_has_a_density(power):
    log_lik = -(np.random.default_rng(0).exponential(10, (100, 150)) ** power)
    elpd, _, pareto_k = importance.leave_one_out(log_lik, r_eff=0.3)
    assert (pareto_k > 1).all()
    assert (log_lik.min(axis=1) <= elpd).all()


@pytest.mark.parametrize(("cure", "threshold", "margin"), [("moment_match", 0.3, 0.5), ("reloo", 0.6, 2)])
def test_an_influential_row_is_flagged_and_mended(stray_fit, stray, cure, threshold, margin):
    """A refit has few draws near a row this far out, hence its wider margin."""
    exact = exact_densities(stray, [0])[1]
    with pytest.warns(st.StanniteWarning, match=f"Pareto k is above {threshold} in .* of 31 rows"):
        plain = stray_fit.loo(k_threshold=threshold)
    mended = stray_fit.loo(k_threshold=threshold, **{cure: True})
    assert plain.pointwise[0] > exact + 2.5
    assert mended.pointwise[0] == pytest.approx(exact, abs=margin)
    assert mended.pareto_k[0] < 0.5
    assert_array_equal(*(np.delete(each.pointwise, plain.pareto_k_ids) for each in (mended, plain)))


def test_moment_matching_needs_the_samplers_own_parameters(field_fit):
    with pytest.raises(st.DataError, match="save_pars"):
        field_fit.loo(moment_match=True)


def test_waic_follows_its_definition(line_fit):
    log_lik, waic = line_fit.log_lik(), line_fit.waic()
    assert waic.p_waic == pytest.approx(log_lik.var(axis=0, ddof=1).sum())
    assert waic.elpd == pytest.approx(np.log(np.exp(log_lik).mean(axis=0)).sum() - waic.p_waic)


def test_kfold_is_near_its_closed_form_by_rows_and_by_folds(line_fit, line):
    kfold = line_fit.kfold(3, save_fits=True)
    exact = [exact_densities(line, np.flatnonzero(kfold.folds == fold)) for fold in (1, 2, 3)]
    for fold, (each, _) in enumerate(exact, 1):
        assert_allclose(kfold.pointwise[kfold.folds == fold], each, atol=0.08)
    assert [len(fit.data) for fit in kfold.fits] == [20, 20, 20]
    joint = line_fit.kfold(folds=kfold.folds, joint="fold")
    assert_allclose(joint.pointwise, [together for _, together in exact], atol=0.15)


@pytest.mark.parametrize(
    "pool",
    [ThreadPoolExecutor, lambda count: ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))],
)
def test_an_executor_changes_no_result(line_fit, pool):
    alone = line_fit.kfold(2, iter=200)
    with pool(1) as executor:
        sent = line_fit.kfold(2, iter=200, executor=executor, save_fits=True)
    assert_array_equal(sent.pointwise, alone.pointwise)
    assert sent.fits[0].posterior_epred().shape == (200, 15)


def test_groups_that_are_left_out_are_predicted_less_well(field_fit, fields):
    grouped = field_fit.kfold(2, folds="grouped", group="farm")
    assert (pd.Series(grouped.folds).groupby(fields["farm"]).nunique() == 1).all()
    assert grouped.elpd < field_fit.loo().elpd - 10
    assert np.isfinite(grouped.pointwise).all()


def test_folds_are_balanced():
    groups, rng = np.repeat([0, 1, 2], [40, 8, 5]), np.random.default_rng(0)
    assert np.ptp(np.bincount(assign_folds(53, None, None, None, rng))[1:]) == 1
    counts = pd.crosstab(groups, assign_folds(53, 4, "stratified", groups, rng)).to_numpy()
    assert np.ptp(counts, axis=1).tolist() == [0, 0, 1]
    assert_array_equal(assign_folds(53, None, None, groups, rng), groups + 1)
    assert_array_equal(assign_folds(53, None, "loo", None, rng), np.arange(53) + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 1}, "`K` must be"),
        ({"K": 9, "folds": "grouped", "group": "farm"}, "too few groups"),
        ({"K": 3, "group": "farm"}, "make 8 folds"),
        ({"folds": "stratified"}, "needs `group`"),
        ({"folds": [1] * 80}, "only one fold"),
        ({"joint": "group", "folds": "stratified", "group": "farm"}, "must lie in one fold"),
        ({"Ksub": 2}, "`Ksub`"),
        ({"k": 2}, "number of folds is `K`"),
        ({"executor": ThreadPoolExecutor}, "must be an executor"),
    ],
)
def test_folds_that_make_no_sense_are_refused(field_fit, options, message):
    with pytest.raises(st.StanniteError, match=message):
        field_fit.kfold(**options)


def test_models_are_compared_row_by_row(brm, line_fit, line, stray_fit):
    flat = brm("y ~ 1", line).loo()
    table = st.loo_compare(flat=flat, line=line_fit)
    difference = flat.pointwise - line_fit.loo().pointwise
    assert list(table.index) == ["line", "flat"]
    assert_allclose(
        table[["elpd_diff", "se_diff"]], [[0, 0], [difference.sum(), np.sqrt(30) * difference.std(ddof=1)]]
    )
    assert table.loc["flat", "se_elpd_loo"] == flat.se
    with pytest.raises(st.DataError, match="30 and 31 observations"):
        st.loo_compare(flat, stray_fit)
    with pytest.warns(st.StanniteWarning, match="different responses"):
        st.loo_compare(flat, brm("x ~ 1", line))
    with pytest.raises(st.DataError, match="loo_compare"):
        line_fit.loo(stray_fit)


def test_a_warning_in_a_comparison_names_its_model(brm, stray, stray_fit):
    with pytest.warns(st.StanniteWarning) as caught:
        st.loo_compare(flat=brm("y ~ 1", stray).loo(k_threshold=9), line=stray_fit)
        stray_fit.loo()
    assert [str(each.message).partition("Pareto k")[0] for each in caught][-2:] == ["`line`: ", ""]

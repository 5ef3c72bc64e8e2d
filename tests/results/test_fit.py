import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from results.synthetic import autoregressive, make_fit, noise

from stannite import DataError

pytestmark = pytest.mark.filterwarnings("error")

MATRIX = noise(2, 3, seed=1)


@pytest.fixture
def fit():
    counts = np.random.default_rng(2).poisson(3, size=(4, 500, 2))
    slots = {"t.1": noise(seed=3), "t.2": noise(1, seed=4)}
    return make_fit({"mu": 5 + 2 * noise(), "m": MATRIX, "empty": noise(0, 3), "k": counts, **slots})


def test_scalars_are_named_and_ordered_as_in_stan(fit):
    matrix = ["m[1,1]", "m[2,1]", "m[1,2]", "m[2,2]", "m[1,3]", "m[2,3]"]
    names = ["mu", *matrix, "k[1]", "k[2]", "t.1", "t.2[1]", "lp__"]
    assert list(fit.summary().index) == names
    assert list(fit.draws().columns) == [".chain", ".iteration", *names]


def test_each_draw_is_found_by_chain_and_iteration(fit):
    draws = fit.draws().set_index([".chain", ".iteration"])
    assert draws.loc[(3, 17), "m[1,3]"] == MATRIX[2, 16, 0, 2]
    assert draws["k[1]"].dtype.kind == "i"


def test_variables_select_whole_arrays_elements_and_tuples_once_each(fit):
    chosen = fit.summary(["m[2, 3]", "k", "k[1]", "t", "empty"])
    assert list(chosen.index) == ["m[2,3]", "k[1]", "k[2]", "t.1", "t.2[1]"]
    assert chosen.loc["m[2,3]", "mean"] == pytest.approx(MATRIX[:, :, 1, 2].mean())
    assert list(fit.draws("mu").columns) == [".chain", ".iteration", "mu"]
    assert fit.summary("empty").empty


@pytest.mark.parametrize(
    ("name", "hint"),
    [("muu", "Did you mean `mu`"), ("m[3,1]", r"from `m\[1,1\]` to `m\[2,3\]`"), ("mu[1]", "no elements")],
)
def test_an_unknown_variable_is_an_error_with_a_hint(fit, name, hint):
    for ask in (fit.summary, fit.draws, fit.variable):
        with pytest.raises(DataError, match=hint):
            ask(name)


def test_a_variable_is_a_read_only_view(fit):
    assert np.shares_memory(fit.variable("m"), MATRIX)
    assert_array_equal(fit.variable("m[2,1]"), MATRIX[:, :, 1, 0])
    assert fit.variable("empty").shape == (4, 500, 0, 3)
    with pytest.raises(ValueError, match="read-only"):
        fit.variable("m")[0] = 0


def test_the_summary_of_an_autoregressive_chain_matches_theory():
    draw_count, correlation = 4 * 5000, 0.6
    row = make_fit({"x": 5 + 2 * autoregressive(correlation, draws=5000)}).summary().loc["x"]
    ess = draw_count * (1 - correlation) / (1 + correlation)
    ess_of_squares = draw_count * (1 - correlation**2) / (1 + correlation**2)
    assert_allclose(row[["mean", "sd", "q2.5", "q50", "q97.5"]], [5, 2, 1.08, 5, 8.92], atol=0.15)
    expected = [ess, 2 / np.sqrt(ess), 2 / np.sqrt(2 * ess_of_squares)]
    assert_allclose(row[["ess_bulk", "mcse_mean", "mcse_sd"]], expected, rtol=0.12)
    assert row["rhat"] == pytest.approx(1, abs=0.002)


def test_diagnostics_equal_those_of_arviz_on_its_own_container(fit):
    from arviz_stats.base import array_stats

    tree, ours = fit.to_arviz(), fit.summary("m")
    draws = tree["posterior"]["m"].transpose("m_dim_1", "m_dim_0", "chain", "draw").to_numpy()
    assert_allclose(ours["rhat"], array_stats.rhat(draws).ravel())
    assert_allclose(ours["mcse_mean"], array_stats.mcse(draws).ravel())
    assert_allclose(ours["ess_tail"], array_stats.ess(draws, method="tail", prob=0.05).ravel())
    assert tree["sample_stats"]["diverging"].dtype == bool
    assert (tree["sample_stats"]["n_steps"] == 7).all()


def test_sampler_diagnostics_line_up_with_the_draws():
    divergent = np.zeros((4, 500))
    divergent[1, 9] = 1
    frame = make_fit({"x": noise()}, {"divergent": divergent}).sampler_diagnostics()
    assert frame[frame["divergent"]][[".chain", ".iteration", "steps"]].to_numpy().tolist() == [[2, 10, 7]]


def test_chains_count_from_one(fit):
    assert fit.output(4).startswith("chain 4")
    with pytest.raises(DataError, match="numbered 1 to 4"):
        fit.output(0)


def test_the_printed_table_keeps_small_and_large_numbers_readable():
    unit = np.tile([-1.0, 1.0], (4, 2))
    variables = {
        "plain": 3 + unit,
        "small": 0.004 * unit + 0.001,
        "tiny": 1e-12 * unit,
        "huge": 2e12 + 0 * unit,
    }
    assert str(make_fit(variables, {"lp": 0 * unit}, iter_sampling=4)) == (
        """\
 Draws: 4 chains, each with iter = 304; warmup = 300; thin = 1;
        total post-warmup draws = 16
Device: opencl:0:1 (Test card), double precision; seed = 7

           mean        sd       q2.5       q50     q97.5 ess_bulk ess_tail rhat
plain      3.00      1.03       2.00      3.00      4.00        -        -    -
small    0.0010    0.0041    -0.0030    0.0010    0.0050        -        -    -
tiny  0.000e+00 1.033e-12 -1.000e-12 0.000e+00 1.000e-12        -        -    -
huge  2.000e+12      0.00  2.000e+12 2.000e+12 2.000e+12        -        -    -
lp__       0.00      0.00       0.00      0.00      0.00        -        -    -

Warning: The chains are too short for their convergence to be checked. Raise `iter_sampling`."""
    )


def test_a_long_vector_is_cut_and_hides_no_scalar_after_it():
    text = str(make_fit({"z": noise(300), "beta": noise(8, seed=1), "tau": noise(seed=2)}))
    shown = [line.split()[0] for line in text.splitlines()[5:-1]]
    assert shown == [*(f"z[{i}]" for i in range(1, 6)), *(f"beta[{i}]" for i in range(1, 9)), "tau", "lp__"]
    assert text.endswith("... and 295 more; `summary()`, or `stannite summary --csv`, has them all.")

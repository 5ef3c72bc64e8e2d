"""Stan CSV as other programs write it, and as it arrives when something went wrong."""

import numpy as np
import pytest
from results.synthetic import make_fit, noise

import stannite as st

CHAIN = """\
# stan_version_major = 2
# stan_version_minor = 30
# stan_version_patch = 1
# method = sample (Default)
#   sample
#     num_samples = 4
#     num_warmup = 1
#     save_warmup = 1
#     thin = 2
#       delta = 0.9
#     algorithm = hmc (Default)
#             max_depth = 10 (Default)
#   seed = 4294967295
lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__,a.1.1,a.2.1,z.1.real,z.1.imag
-9,0,2,0,1,1,9.5,7,7,7,7
# Adaptation terminated
# Step size = 0.5
# Elements of inverse mass matrix:
# 2, 0.25
# 0.25, 3
-1,0.9,0.5,2,3,0,1.5,1e-3,inf,5,6
-2,0.8,0.5,3,7,1,2.5,-2,nan,7,8
#
#  Elapsed Time: 0.125 seconds (Warm-up)
#                2 seconds (Sampling)
#                2.125 seconds (Total)
"""


@pytest.fixture
def read(tmp_path):
    def write_and_read(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.csv").write_bytes(text.encode())
        return st.read_cmdstan_csv(tmp_path)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CHAIN,
        "\ufeff" + CHAIN.replace("\n", "\r\n"),
        CHAIN.replace(",", ", "),
        CHAIN.replace("\n", ",,\n\n"),
        CHAIN.replace("a.1.1", '"a.1.1"'),
    ],
    ids=["plain", "windows", "spaces", "padded", "quoted"],
)
def test_a_chain_is_read_with_its_settings(read, text):
    fit = read(text)
    np.testing.assert_array_equal(fit.variable("a"), [[[[1e-3], [np.inf]], [[-2], [np.nan]]]])
    assert fit.stan_variable("lp__", inc_warmup=True).tolist() == [-9, -1, -2]
    assert fit.sampler_diagnostics()["steps"].tolist() == [3, 7]
    assert (fit.step_size.tolist(), fit.inv_metric.tolist()) == ([0.5], [[[2, 0.25], [0.25, 3]]])
    info = fit.info
    assert (info.divergences, info.adapt_delta, info.seed, info.iter_sampling) == (1, 0.9, 2**32 - 1, 4)
    assert (info.device_name, info.seconds) == ("CmdStan 2.30.1", {"warmup": 0.125, "sampling": 2})


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([CHAIN.replace(",nan,7,8", "")], "Line 22 of .* has 8 values for 11 columns"),
        ([CHAIN.replace("1e-3", "NA")], "On line 21 of .* `a.1.1` is 'NA'"),
        ([CHAIN.replace("a.2.1", "a.3.1")], "columns of `a` are missing"),
        ([CHAIN.replace("a.2.1", "a[2]")], "Column 9"),
        ([CHAIN.replace("thin = 2", "thin = 0")], "`thin`"),
        ([CHAIN.partition("# Adaptation")[0]], "no draws after warm-up"),
        ([CHAIN.replace("-1,0.9", "#N/A,0.9")], "On line 21 of .* `lp__` is '#N/A'"),
        ([CHAIN.replace(",", ";")], "separated by commas"),
        ([CHAIN, CHAIN], "the same chain"),
        ([CHAIN, CHAIN.replace("z.", "w.")], "differ in their columns"),
        ([CHAIN, CHAIN.partition("-2,0.8")[0]], "did not finish"),
        (["x,y\n1,2\n"], "not a Stan CSV file"),
        ([""], "no row of column names"),
        ([], "no CSV files"),
    ],
)
def test_a_fault_is_named(read, texts, message):
    with pytest.raises(st.DataError, match=message):
        read(*texts)


def test_a_run_that_was_cut_short_says_so(read):
    assert "has 1 draws, but its settings call for 2" in read(CHAIN.partition("-2,0.8")[0]).warnings[0]


def test_the_first_row_of_advi_is_its_mean(read):
    fit = read("# method = variational\n# algorithm = fullrank\nlp__,log_p__,log_g__,x\n0,0,0,5\n0,-1,-2,6\n")
    assert fit.variational_params_dict == {"x": 5}
    assert fit.draws().to_dict("list") == {".chain": [1], ".iteration": [1], "x": [6], "lp__": [-1]}


@pytest.mark.parametrize(("code", "converged"), [(31, True), (40, False), (-1, False)])
def test_an_optimizer_s_last_row_is_its_mode(read, code, converged):
    mode = read(f"# method = optimize\n# algorithm = lbfgs\nlp__,converged__,x\n-5,0,1\n-2,{code},3\n")
    assert (mode.optimized_params_dict, mode.converged) == ({"lp__": -2, "x": 3}, converged)


def test_chains_keep_their_order_and_a_formula_s_names_are_made_plain(tmp_path):
    names = ["b_x.1", "b_x:z", "b_x_z"]
    fit = make_fit({name: noise(seed=seed, chains=11, draws=10) for seed, name in enumerate(names)})
    fit.save_csvfiles(tmp_path)
    copy = st.read_cmdstan_csv(tmp_path)
    for name, plain in zip(names, ["b_x_1", "b_x_z_x", "b_x_z"], strict=True):
        assert np.array_equal(copy.variable(plain), fit.variable(name))

"""Process pools and caches can hand on any result."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import stannite as st

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

CODE = """
data { int n; vector[n] y; }
parameters { real mu; vector[20] z; }
model { y ~ normal(mu, 1); z ~ std_normal(); }
"""
DATA = {"n": 2, "y": [1.0, 3.0]}
QUICK = {"seed": 1, "device": "cpu", "progress": False}


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(scope="module")
def model():
    return st.Model(code=CODE)


def test_the_results_of_a_program(model):
    streamed = model.sample(DATA, stream=True, save_warmup=True, iter_warmup=100, **QUICK)
    for fit in (streamed, model.laplace_sample(DATA, **QUICK), model.pathfinder(DATA, **QUICK)):
        printed, copy = str(fit), copied(fit)
        assert type(copy) is type(fit) and str(copy) == printed and copy.draws().equals(fit.draws())
        assert not copy.variable("z").flags.writeable
        assert copied(fit.summary()).equals(fit.summary())
    assert len(pickle.dumps(streamed)) < 1.5 * streamed.draws(inc_warmup=True).to_numpy().nbytes + 20_000
    mode = model.optimize(DATA, seed=1, device="cpu")
    assert copied(mode).optimized_params_dict == mode.optimized_params_dict


def test_a_model_goes_to_another_process_and_its_results_come_back(model):
    short = {"chains": 1, "iter_warmup": 100, "iter_sampling": 10, **QUICK}
    here = model.sample(DATA, **short)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(model.sample, DATA, **short).result().draws().equals(here.draws())
        with pytest.raises(st.CompileError, match=r"(?s)`nu`.*line 4"):
            pool.submit(st.Model, code=CODE.replace("(mu,", "(nu,")).result()


def test_all_that_follows_a_formula(field_fit):
    means = field_fit.posterior_epred()
    assert_array_equal(copied(field_fit).posterior_epred(), means)
    results = (field_fit.loo(), field_fit.waic(), field_fit.hypothesis("rain > 0"), field_fit.prior_summary())
    for result in (field_fit, field_fit.ranef(), field_fit.coef(), field_fit.VarCorr(), *results):
        assert repr(copied(result)) == repr(result)


def test_effects_keep_their_points(field_fit, fields):
    effects = field_fit.conditional_effects("rain", resolution=5)
    copy = copied(effects)
    assert copy["rain"].equals(effects["rain"])
    assert len(pickle.dumps(effects)) < 20_000
    figure = copy.plot(points=True)
    assert len(fields) in [len(each.get_offsets()) for each in figure.axes[0].collections]
    with pytest.raises(st.DataError, match="scale of the response"):
        copied(field_fit.conditional_effects("rain", method="posterior_linpred", resolution=5)).plot(
            points=True
        )


def test_formulas_families_and_priors(fields):
    custom = st.custom_family("shifted", dpars=["mu"], links=["identity"], type="real")
    functions = "real shifted_lpdf(real y, real mu) { return normal_lpdf(y | mu + 1, 1); }"
    for arguments in (
        {
            "formula": st.bf("crop ~ a * rain", "a ~ 1", nl=True, family=st.family("student", "log")),
            "prior": st.prior("normal(0, wide)", nlpar="a") + st.prior("gamma(2, 1)", "nu"),
            "stanvars": st.stanvar(np.float64(2), "wide"),
        },
        {"formula": st.mvbf("crop ~ soil", "rain ~ soil", rescor=False)},
        {"formula": "crop ~ rain", "family": st.mixture("gaussian", "student")},
        {
            "formula": "crop ~ rain",
            "family": custom,
            "stanvars": st.stanvar(scode=functions, block="functions"),
        },
    ):
        assert st.make_stancode(data=fields, **copied(arguments)) == st.make_stancode(
            data=fields, **arguments
        )

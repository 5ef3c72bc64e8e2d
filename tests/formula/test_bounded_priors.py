"""Priors whose bounds lie far in a tail."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import stannite as st
from stannite.formula import build

# Each with its density up to a constant.
CASES = {
    "a": ("normal(0, 1)", 40, 60, lambda x: mp.exp(-(x**2) / 2)),
    "b": ("normal(0, 1)", -60, -40, lambda x: mp.exp(-(x**2) / 2)),
    "c": ("normal(0, 1)", None, -40, lambda x: mp.exp(-(x**2) / 2)),
    "d": ("gamma(3, 2)", 500, 501, lambda x: x**2 * mp.exp(-2 * x)),
    "e": ("beta(2, 300)", 0.99, None, lambda x: x * (1 - x) ** 299),
    "f": ("loglogistic(1, 200)", 50, None, lambda x: x**199 / (1 + x**200) ** 2),
}


@pytest.fixture(scope="module")
def values():
    """Each case is the prior of one non-linear parameter."""
    priors = [
        st.prior(text, nlpar=name, lb=lower, ub=1 if name == "e" else upper)
        for name, (text, lower, upper, _) in CASES.items()
    ]
    terms = " + ".join(CASES)
    formula = st.bf(f"y ~ {terms}", f"{terms} ~ 1", sigma=1, nl=True)
    model = build(formula, {"y": [0.0, 1]}, prior=priors, sample_prior="yes")
    target = st.Model(code=model.stancode).bind(model.standata, device="cpu")
    return model, target.constrain(np.zeros((500, target.dim)), seed=1)


def mass(name, upto=None):
    _, lower, upper, density = CASES[name]
    low, high = lower or upper - 2, upto or upper or {"e": 1, "f": 100}[name]
    # Most of the mass is close to an end.
    shares = 2.0 ** -np.arange(1, 12)
    scale = max(density(mp.mpf(low)), density(mp.mpf(high)))
    points = low + (high - low) * np.unique([0, 1, *shares, *(1 - shares)])
    return scale * mp.quad(lambda x: density(x) / scale, points.tolist(), method="gauss-legendre")


def test_the_log_prior_is_that_of_the_truncated_distributions(values):
    _, point = values
    expected = sum(
        mp.log(case[3](mp.mpf(point[f"b_{name}"][0, 0])) / mass(name)) for name, case in CASES.items()
    )
    assert point["lprior"][0] == pytest.approx(float(expected), abs=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_draws_come_from_the_truncated_distribution(values, name):
    model, point = values
    (variable,) = (
        one.variable for one in model.outputs if one.names == (model.prior_of(f"b_{name}_Intercept"),)
    )
    levels = [0.1, 0.5, 0.9]
    found = [float(mass(name, end) / mass(name)) for end in np.quantile(point[variable], levels)]
    assert np.abs(np.subtract(found, levels)).max() < stats.kstwo(500).ppf(0.999)

"""A formula model at one point of its parameters."""

import numpy as np

import stannite as st
from stannite.api.target import Target
from stannite.formula import build
from stannite.formula.stan.outputs import reported_variables, stan_variables
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest


def bound(code, data):
    """Without the Jacobian, and compiled only as far as it is used."""
    return Target(BoundModel(st.Model(code=code)._program, data, DeviceRequest("cpu"), jacobian=False))


class Point:
    """Without `values`, the point is a random one."""

    def __init__(self, formula, data, family, values=None, **options):
        self.model = build(formula, data, family, **options)
        target = bound(self.model.stancode, self.model.standata)
        theta = (
            np.random.default_rng(1).normal(0, 0.4, target.dim)
            if values is None
            else target.unconstrain(values)
        )
        self.at = target.constrain(theta)
        log_density, self.gradient = target.log_density_gradient(theta)
        self.likelihood = log_density - self.at["lprior"]

    def _kept(self):
        """What a fit can restore of one draw, from the names that it reports."""
        outputs = self.model.outputs
        reported, _ = reported_variables(outputs, {name: np.array([[at]]) for name, at in self.at.items()})
        dims = {name: np.shape(at) for name, at in self.at.items()}
        return stan_variables(outputs, dims, {name: values[0] for name, values in reported.items()})

    def predict(self, kind, newdata=None, draws=1, **options):
        """The first axis runs over the draws, if there are several."""
        prediction = self.model.prediction(newdata, kind, **options)
        target = bound(prediction.stancode, prediction.data())
        repeated = {name: np.repeat(value, draws, axis=0) for name, value in self._kept().items()}
        theta = target.unconstrain(prediction.parameters(repeated, np.random.default_rng(1)))
        found = target.constrain(theta, seed=1)["prediction"]
        return found if draws > 1 else found[0]

    def linear(self, x, suffix=""):
        return self.at[f"b{suffix}_Intercept"] + self.at[f"b{suffix}"][0] * np.asarray(x)

    def assert_log_lik(self, expected):
        """Both the model's likelihood term and the pointwise one."""
        np.testing.assert_allclose(self.likelihood, np.sum(expected), rtol=1e-9)
        np.testing.assert_allclose(self.predict("log_lik"), expected, rtol=1e-8, atol=1e-12)
        assert np.isfinite(self.gradient).all()

import numpy as np
import pandas as pd
import pytest

import stannite as st
from stannite.formula import build
from stannite.formula.stan.outputs import reported_variables, stan_variables


@pytest.fixture
def table() -> pd.DataFrame:
    """Every combination of `a`, `b` and `g` twice, with responses for each family."""
    rng = np.random.default_rng(1)
    rows = np.arange(48)
    return pd.DataFrame(
        {
            "y": rng.normal(size=48),
            "positive": rng.gamma(2, size=48),
            "share": rng.beta(2, 2, size=48),
            "count": rng.integers(0, 9, size=48),
            "hit": rng.integers(0, 2, size=48),
            "x": rng.normal(size=48),
            "z": rng.uniform(1, 2, size=48),
            "a": np.array(["p", "q", "r"])[rows % 3],
            "b": np.array(["u", "v"])[rows // 3 % 2],
            "g": 8 + rows // 6 % 4,
        }
    )


class Point:
    """A model at one point, with its Stan variables as attributes."""

    def __init__(self, model, seed=1):
        self.model = model
        self.target = st.Model(code=model.stancode).bind(model.standata, device="cpu")
        self.theta = np.random.default_rng(seed).normal(0, 0.5, self.target.dim)
        self.values = self.target.constrain(self.theta)
        self.log_density = self.target.log_density(self.theta)

    def __getattr__(self, name):
        return self.values[name]

    def reported(self):
        """Under brms's names."""
        one_draw = {name: np.asarray(value)[None, None] for name, value in self.values.items()}
        return {
            name: value[0, 0] for name, value in reported_variables(self.model.outputs, one_draw)[0].items()
        }

    def predict(self, *arguments, draws=None, **options):
        """At this point, from no more than a fit keeps; with `draws`, that many times."""
        prediction = self.model.prediction(*arguments, **options)
        repeated = {name: np.stack([value] * (draws or 1)) for name, value in self.reported().items()}
        dims = {name: np.shape(value) for name, value in self.values.items()}
        kept = stan_variables(self.model.outputs, dims, repeated)
        parameters = prediction.parameters(
            {name: kept[name] for name in prediction.needs}, np.random.default_rng(1)
        )
        target = st.Model(code=prediction.stancode).bind(prediction.data(), device="cpu")
        result = target.constrain(target.unconstrain(parameters))["prediction"]
        return result if draws else result[0]


@pytest.fixture
def at():
    """Builds a model, and evaluates it at a point."""
    return lambda *arguments, **options: Point(build(*arguments, **options))

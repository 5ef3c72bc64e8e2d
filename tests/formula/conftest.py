import numpy as np
import pandas as pd
import pytest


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

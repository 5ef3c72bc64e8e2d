"""A chance near 1 keeps its digits."""

import numpy as np
from formula.responses.at_a_point import Point
from scipy import stats


def test_a_discrete_weibull_count_whose_chance_rounds_to_one():
    y = np.array([35, 41, 52])
    point = Point("y ~ 1", {"y": y}, "discrete_weibull", {"Intercept": 38, "shape": 10})
    law = stats.weibull_min(10, scale=np.exp(3.8))
    point.assert_log_lik(np.log(law.sf(y) - law.sf(y + 1)))

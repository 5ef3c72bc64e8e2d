"""The effects of terms that share a grouping factor are reported as one table."""

import numpy as np
import pytest

from stannite.formula.stan.outputs import EffectTable, Output, reported_variables

LEVELS = ("a", "b", "c")


@pytest.mark.parametrize(("gap", "is_view"), [(0, True), (2, False)])
def test_terms_that_follow_each_other_in_the_draws_are_joined_without_a_copy(gap, is_view):
    table = np.arange(2 * 5 * 12.0).reshape(2, 5, 12)
    draws = {"r_1": table[..., 1:4], "r_2": table[..., 4 + gap : 10 + gap].reshape(2, 5, 2, 3).swapaxes(2, 3)}
    outputs = [
        Output(name, "r", tables=(EffectTable("r_g", LEVELS, coefficients),))
        for name, coefficients in (("r_1", ("Intercept",)), ("r_2", ("x", "z")))
    ]
    joined = reported_variables(outputs, draws)[0]["r_g"]
    np.testing.assert_array_equal(joined, np.concatenate([draws["r_1"][..., None], draws["r_2"]], axis=-1))
    assert np.shares_memory(joined, table) == is_view

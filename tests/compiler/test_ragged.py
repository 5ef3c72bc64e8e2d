"""Series of unequal length: no tape, nothing on the host, and memory that is linear in the data."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_gradient_is_right, assert_same
from compiler.ragged_programs import MODELS, program, subjects

from stannite.ir.stmt import Push, walk


def sample(name, data, without=()):
    case = Case(program(name), data, without)
    case.compiler.constants = {}  # as for a table of more than 32 columns
    return case, np.random.default_rng(1).uniform(-0.5, 0.5, case.dim)


@pytest.mark.parametrize("name", MODELS)
def test_subjects_are_independent_tasks_on_both_devices(name):
    case, theta = sample(name, subjects([3, 0, 1, 4, 2]))
    expected = assert_gradient_is_right(case, theta)
    assert_same(case.interpreted(theta, for_device=True), expected)
    assert_same(case.compiled(theta), expected)
    assert not any(isinstance(stmt, Push) for stmt in walk(case.plan().program.body))
    assert not any(stage.on_host for stage in case.plan(for_device=True).stages)

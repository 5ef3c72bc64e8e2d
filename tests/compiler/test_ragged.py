"""Series of unequal length: no tape, nothing on the host, and memory that is linear in the data."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_gradient_is_right, assert_same
from compiler.ragged_programs import DATA, MODELS, program, subjects
from compiler.random_programs import random_data, random_ragged_program
from scipy import stats

from stannite.backends.engine import POSITION
from stannite.ir.interpret import Interpreter
from stannite.ir.stmt import Push, walk

# Three tiles: an even one, one that a long series keeps from being interleaved, and part of another.
LENGTHS = [2, 3] * 16 + [14] + [0] * 30 + [1] + [3, 0, 1]


def sample(code, data):
    case = Case(code, data)
    case.compiler.constants = {}  # as for a table of more than 32 columns
    return case, np.random.default_rng(1).uniform(-0.5, 0.5, case.dim)


def is_resident(case):
    return not any(stage.on_host for stage in case.plan(for_device=True).stages)


@pytest.mark.parametrize("name", MODELS)
def test_subjects_are_independent_tasks_on_both_devices(name):
    case, theta = sample(program(name), subjects([3, 0, 1, 2], longest=3))
    expected = assert_gradient_is_right(case, theta)
    assert_same(case.interpreted(theta, for_device=True), expected)
    assert not any(isinstance(stmt, Push) for stmt in walk(case.plan().program.body))
    assert is_resident(case)


@pytest.mark.parametrize("name", ["gains_and_losses", "states_in_a_table"])
def test_lanes_threads_and_work_items_agree_across_tiles(name, opencl_device):
    case, theta = sample(program(name), subjects(LENGTHS))
    found = case.compiled(theta, threads=(1, 3))
    assert_same(found, case.interpreted(theta))
    assert_same(case.compiled(theta, opencl_device), found)


def test_each_subject_has_a_normal_density_of_its_own_dimension(opencl_device):
    data = subjects(LENGTHS)
    case, theta = sample(program("own_factor"), data)
    length, scale, effects = np.exp(theta[0]), np.exp(theta[1]), theta[2:]
    expected = theta[1]
    for rows, effect in zip(np.split(np.arange(data["N"]), data["last"][:-1]), effects, strict=False):
        apart = np.subtract.outer(data["x"][rows], data["x"][rows]) / length
        covariance = scale**2 * np.exp(-0.5 * apart**2) + np.eye(len(rows))
        expected += (
            stats.multivariate_normal.logpdf(data["y"][rows] - effect, cov=covariance) if len(rows) else 0
        )
    assert case.compiled(theta, opencl_device)[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_there_may_be_no_subjects_or_no_rows(lengths):
    for name in ("counts_summed_out", "item_effects", "states_in_a_table"):
        case, theta = sample(program(name), subjects(np.array(lengths, int)))
        assert_same(case.interpreted(theta, for_device=True), assert_gradient_is_right(case, theta))


def test_sums_into_an_array_of_constant_size_take_few_stages():
    case = Case(program("corner_of_a_covariance"), subjects([3, 1, 2], longest=5))
    theta = np.random.default_rng(1).uniform(-0.5, 0.5, case.dim)
    assert_same(case.interpreted(theta, for_device=True), assert_gradient_is_right(case, theta))
    assert is_resident(case)
    assert len(case.plan(for_device=True).stages) < 5 * 5


@pytest.mark.parametrize("loop", ["for (n in 1:N)", "for (j in 1:J) for (n in first[j]:last[j])"])
def test_sums_into_one_column_of_a_matrix_stay_on_the_device(loop):
    body = f"matrix[I, T] B = beta * by_time'; {loop} y[n] ~ normal(B[item[n], T], s);"
    case, theta = sample(f"{DATA}model {{ {body} }}", subjects([3, 0, 1, 2]))
    assert_same(case.interpreted(theta, for_device=True), assert_gradient_is_right(case, theta))
    assert is_resident(case)


@pytest.mark.parametrize("name", ["shared_scratch", "item_effects", "counts_summed_out"])
def test_one_long_series_among_many_short_ones_takes_memory_by_its_rows(name):
    case, theta = sample(program(name), data := subjects([1] * 70 + [300] + [1] * 70))
    arrays = Interpreter.prepared(case.plan(for_device=True).program, case.arrays | {POSITION: theta}).arrays
    largest = max(array.size for key, array in arrays.items() if key not in case.arrays)
    assert is_resident(case)
    assert largest < 2 * data["N"]


@pytest.mark.parametrize(
    "body",
    [
        "for (j in 1:J) { if (count[j] > 1) v[1] = u[j]; target += sin(v[1]); }",
        "for (j in 1:J) { for (t in 1:count[j]) v[t] = u[j]; target += sin(v[2]); }",
        "for (j in 1:J) { for (t in 2:count[j]) v[t] = u[j]; target += sin(v[1:count[j]]); }",
        "for (j in 1:J) for (t in 1:T - 1) { v[t] = u[j] * v[t + 1]; target += sin(v[t]); }",
        "for (j in 1:J) { for (t in 1:count[j]) v[t] = u[j]; target += sin(v[1:count[j]]); } target += sin(v);",
        "for (k in 1:T) { target += sin(v[1]); for (j in 1:J) { v[1] = k * u[j]; target += v[1]; } }",
    ],
)
def test_a_variable_that_passes_values_on_is_no_scratch(body):
    case, theta = sample(f"{DATA}model {{ vector[T] v = by_time; {body} }}", subjects([3, 0, 1, 2]))
    assert_same(case.interpreted(theta, for_device=True), assert_gradient_is_right(case, theta))


@pytest.mark.parametrize("seed", [1, 5, 11])
def test_random_series_agree(seed):
    case = Case(random_ragged_program(seed), random_data(seed, {"N": 7, "K": 2, "G": 3, "H": 3}))
    theta = np.random.default_rng(seed).uniform(-1, 1, case.dim)
    expected = assert_gradient_is_right(case, theta)
    assert_same(case.interpreted(theta, for_device=True), expected)
    assert_same(case.compiled(theta), expected)

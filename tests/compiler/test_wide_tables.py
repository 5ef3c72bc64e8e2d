"""A CPU reads a wide table from a copy that is stored by rows, and a narrow one as it lies."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_same
from scipy.special import expit, log_expit, log_softmax, softmax

from stannite.compiler.staging.wide_tables import COPY_WIDE_TABLES, FEWEST_COLUMNS
from stannite.ir.interpret import Interpreter

PROGRAM = """data {{ int N; int P; {}; array[N] int y; array[N] int same; }}
parameters {{ vector[P] b; }} model {{ {} }}"""
SPELLINGS = {
    "a product": ("matrix[N, P] X", "y ~ bernoulli_logit(X * b);"),
    "a glm": ("matrix[N, P] X", "y ~ bernoulli_logit_glm(X, 0, b);"),
    "an array of vectors": (
        "array[N] vector[P] X",
        "for (n in 1:N) y[n] ~ bernoulli_logit(dot_product(X[n], b));",
    ),
    "integers in gathered rows": (
        "array[N, P] int X",
        """for (n in 1:N) { real eta = 0;
          for (p in 1:P) eta += X[same[n], p] * b[p];
          y[n] ~ bernoulli_logit(eta); }""",
    ),
}
BY_ROWS = {
    "a transpose": ("matrix[P, N] by_rows", "y ~ bernoulli_logit(by_rows' * b);"),
    "columns": ("matrix[P, N] by_rows", "for (n in 1:N) y[n] ~ bernoulli_logit(sum(by_rows[:, n] .* b));"),
}


def logistic(name, rows, columns, without=()):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-1, 2, size=(rows, columns)), rng.integers(2, size=rows)
    data = {"N": rows, "P": columns, "X": x, "y": y, "same": np.arange(1, rows + 1)}
    data["by_rows"] = x.T
    b = rng.normal(0, 0.1, columns)
    expected = log_expit((2 * y - 1) * (x @ b)).sum(), (y - expit(x @ b)) @ x
    return Case(PROGRAM.format(*(SPELLINGS | BY_ROWS)[name]), data, without), b, expected


def prepared_elements(case):
    plan = case.plan()
    arrays = Interpreter.prepared(plan.program, case.arrays).arrays
    return sum(arrays[name].size for name in plan.exports)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_wide_table_gives_the_same_gradient_from_one_copy(name):
    columns = FEWEST_COLUMNS + 3
    case, b, expected = logistic(name, 150, columns)
    assert_same(case.compiled(b, threads=(1, 3)), expected, 1e-12)
    assert prepared_elements(case) // (150 * columns) == 1


@pytest.mark.parametrize("name", BY_ROWS)
def test_a_table_that_lies_by_rows_is_read_in_rounds_with_no_copy(name):
    case, b, expected = logistic(name, 701, 130)
    assert_same(case.compiled(b, threads=(1, 3)), expected, 1e-12)
    assert any(stage.in_rounds for stage in case.plan().stages)
    assert prepared_elements(case) < 130


def test_a_short_loop_in_order_does_not_keep_a_table_from_being_copied():
    code = """data { int N; int P; int K; matrix[N, P] X; array[N] int y; } parameters { matrix[P, K] B; }
    model { y ~ categorical_logit_glm(X, rep_vector(0, K), B); }"""
    rng = np.random.default_rng(0)
    x, y, slopes = rng.normal(size=(21, 99)), rng.integers(3, size=21), rng.normal(0, 0.1, (99, 3))
    case, chosen = Case(code, {"N": 21, "P": 99, "K": 3, "X": x, "y": y + 1}), np.eye(3)[y]
    gradient = x.T @ (chosen - softmax(x @ slopes, axis=1))
    expected = (chosen * log_softmax(x @ slopes, axis=1)).sum(), gradient.ravel("F")
    assert_same(case.compiled(slopes.ravel("F")), expected, 1e-12)
    assert prepared_elements(case) // x.size == 1


@pytest.mark.parametrize(
    ("columns", "without"), [(FEWEST_COLUMNS - 1, ()), (FEWEST_COLUMNS, [COPY_WIDE_TABLES])]
)
def test_nothing_else_is_copied(columns, without):
    case, b, expected = logistic("a product", 37, columns, without)
    assert_same(case.interpreted(b), expected, 1e-12)
    assert prepared_elements(case) < columns

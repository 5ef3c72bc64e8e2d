"""What the passes make of a regression as brms writes it: one pass over the rows, and nothing stored for them."""

import textwrap

import numpy as np
from compiler.oracles import Case, assert_same
from scipy import stats

from stannite.compiler import pipeline
from stannite.ir.printer import show
from stannite.ir.stmt import Push, walk

REGRESSION = """
data { int N; int K; int G; matrix[N, K] X; vector[N] z; array[N] int g; array[N] int y; }
parameters { vector[K] b; vector[G] r; }
model {
  vector[N] mu = rep_vector(0.0, N);
  mu += X * b;
  for (n in 1:N) mu[n] += r[g[n]] * z[n];
  %s
}"""
GAUSSIAN = REGRESSION % "target += -0.5 * dot_self(mu);"
POISSON = REGRESSION % "target += poisson_log_lpmf(y | mu);"
THETA = np.array([0.3, -0.2, 0.1, 0.5, -0.4])


def data(rows):
    rng = np.random.default_rng(1)
    columns = {"X": rng.normal(size=(rows, 2)), "z": rng.normal(size=rows), "y": rng.integers(0, 9, rows)}
    return {"N": rows, "K": 2, "G": 3, "g": rng.integers(1, 4, rows), **columns}


def design(table):
    return np.column_stack([table["X"], np.eye(3)[table["g"] - 1] * table["z"][:, np.newaxis]])


def optimized(case):
    return pipeline.run_passes(case.lowered, pipeline.DENSITY + pipeline.derivative({}))


def test_value_and_gradient_take_one_loop_over_the_rows():
    case, matrix = Case(GAUSSIAN, data(20)), design(data(20))
    assert show(optimized(case).body) == textwrap.dedent("""\
        log_density[] = 0.0
        real adjoint[]
        adjoint[] = 0.0
        real adjoint.2[]
        adjoint.2[] = 0.0
        parallel for i below data.integers[2]:
          d_r[i] = 0.0
        parallel for i.2 below data.integers[0]:
          where % is ((data:X[i.2, 0] * b[0]) + (data:X[i.2, 1] * b[1])) + (r[data:g[i.2] + -1] * data:z[i.2])
          log_density[] += -0.5 * (% * %)
          where %.2 is -0.5 * %
          d_r[data:g[i.2] + -1] += (%.2 + %.2) * data:z[i.2]
          adjoint[] += (%.2 + %.2) * data:X[i.2, 0]
          adjoint.2[] += (%.2 + %.2) * data:X[i.2, 1]
        d_b[0] = adjoint[]
        d_b[1] = adjoint.2[]""")
    assert_same(case.interpreted(THETA), (-0.5 * np.sum((matrix @ THETA) ** 2), -matrix.T @ matrix @ THETA))


def test_constants_and_checks_on_data_leave_the_body():
    table = data(20)
    case, matrix = Case(POISSON, table), design(table)
    program = optimized(case)
    for text in ("lgamma", "check 0 <= data:y", "guard (1 <= data:g"):
        assert text in show(program.prepare)
        assert text not in show(program.body)
    assert not any(isinstance(stmt, Push) for stmt in walk(program.body))
    rate = np.exp(matrix @ THETA)
    expected = stats.poisson.logpmf(table["y"], rate).sum(), matrix.T @ (table["y"] - rate)
    assert_same(case.interpreted(THETA), expected)


def test_no_plan_depends_on_the_number_of_rows():
    few, many = Case(POISSON, data(3)), Case(POISSON, data(100_000))
    for for_device in (False, True):
        assert len(list(walk(few.plan(for_device).program.body))) == len(
            list(walk(many.plan(for_device).program.body))
        )
    assert sum(stage.heavy for stage in many.plan().stages) == 1

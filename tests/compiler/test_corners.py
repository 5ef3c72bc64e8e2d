"""Programs at the corners of the passes and of the CPU's code, each with a value worked out by hand."""

import numpy as np
import pytest
from compiler.oracles import Case, Rejected, assert_same

from stannite.ir.stmt import Repeat, walk
from stannite.support.errors import DataError

X = np.linspace(0.1, 1, 11)
FUNCTIONS = """
real power(real base, real factor, int n) { return n == 0 ? factor : base * power(base, factor, n - 1); }
vector powers(real base, int n) { if (n == 1) return [base]'; return append_row(base, base * powers(base, n - 1)); }
"""


def case_of(model, x=X):
    code = f"""functions {{ {FUNCTIONS} }} data {{ int N; vector[N] x; }}
    parameters {{ real a; }} model {{ {model} }}"""
    return Case(code, {"N": len(x), "x": x})


CORNERS = {
    "a skipped branch has a NaN slope": (
        "real t = sum(a * x); if (t < 0) target += log1m(t); else target += a; if (t > 99) target += asin(t);",
        (2, 1),
    ),
    "a loop of no rounds has a NaN slope": (
        "real t = sum(a * x); for (n in 1:(N - 11)) target += x[n] * acos(t); target += a;",
        (2, 1),
    ),
    "a call's arguments cross a pass over the rows": (
        "target += power(a, sum(a * x), 2); target += sum(sin(a * x)) * power(a, 1, 1);",
        (8 * X.sum() + 2 * np.sin(2 * X).sum(), 12 * X.sum() + np.sin(2 * X).sum() + 2 * X @ np.cos(2 * X)),
    ),
    "a call has a real argument that is data": ("target += power(a, x[1], 3);", (0.8, 1.2)),
    "recursion gives a vector": ("target += sum(powers(a, 4));", (30, 49)),
    "lanes would need arrays of different sizes": (
        """for (n in 1:N) {
          vector[3] s = rep_vector(0, 3);
          for (m in 1:N) for (j in 1:N) s[1 + j % 3] += a * x[m];
          vector[n] v = rep_vector(s[1], n);
          v[n] = 0;
          target += sum(v);
        }""",
        (55 * 6 * X.sum(), 55 * 3 * X.sum()),
    ),
    "data are overwritten after a read at an index that varies": (
        "vector[N] v = x; real t = v[a > 0 ? 1 : 2]; v[1] = 7; target += a * t + v[1];",
        (7.2, 0.1),
    ),
    "a sum is weighted by itself": (
        "real s = sum(a * x); target += s * s;",
        (4 * X.sum() ** 2, 4 * X.sum() ** 2),
    ),
    "a vector is assigned its own reverse": (
        "vector[N] v = a * x; v = reverse(v); v[2:N] = v[1:(N - 1)]; target += v[2] + v[N];",
        (2 * (X[-1] + X[1]), X[-1] + X[1]),
    ),
    "a body moves the end of its loop": (
        """int n = 3; for (i in 1:n) { target += i * a; if (i == 1) n = 5; }
        int m = N; for (i in 2:m) { target += a * a; m -= 2; }""",
        (15 * 2 + 4 * 4, 15 + 4 * 4),
    ),
    "the end of a loop is not read after a break": (
        "array[2] int ends = {5, 5}; int k = 1; for (i in 1:ends[k]) { target += a; k += 1; if (k > 2) break; }",
        (4, 2),
    ),
    "the last of repeated indexes wins": (
        "vector[2] v = [a, a]'; v[{1, 1}] += [a, a * a]'; target += v[1];",
        (6, 5),
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corner(name):
    model, (value, slope) = CORNERS[name]
    case, theta, expected = case_of(model), np.array([2.0]), (value, np.array([slope]))
    assert_same(case.compiled(theta), expected)
    assert_same(case.interpreted(theta, for_device=True), expected)


@pytest.mark.parametrize(
    "work",
    [
        "real t = a; for (j in 1:(n == 9000 ? 40000 : 2)) t = fmin(t, a + j); w[n] += t * x[n];",
        "int m = n == 9000 ? 400000 : 2; vector[m] t = rep_vector(a, m); w[n] += t[m] * x[n];",
    ],
    ids=["tape", "arena"],
)
def test_tasks_that_run_out_of_memory_count_their_updates_once(work):
    rows = 20_000
    case = case_of(
        f"vector[N] w = a * x; target += sum(w)^2; for (n in 1:N) {{ {work} }} target += sum(w)^2;",
        np.ones(rows) / rows,
    )
    assert any(stage.heavy for stage in case.plan().stages)
    assert_same(case.compiled(np.array([2.0]), threads=(2, 1)), (20, np.array([20.0])))


def test_a_rejection_in_a_shared_task_is_not_lost_to_an_update_in_place():
    model = """vector[N] w = a * x; target += sum(w)^2;
    for (n in 1:N) { w[n] = -w[n]; if (w[n] > 0) reject("row ", n); } target += sum(w)^2;"""
    x = np.ones(20_000)
    x[[5000, 15000]] = -1
    with pytest.raises(Rejected, match="row 5001"):
        case_of(model, x).compiled(np.array([2.0]), threads=(2,))


def test_a_loop_over_the_size_of_what_it_fills_stays_parallel():
    case = case_of("vector[N] v; for (n in 1:size(v)) v[n] = sin(a * x[n]); target += sum(v);")
    assert any(stage.heavy for stage in case.plan().stages)
    assert not any(isinstance(stmt, Repeat) for stmt in walk(case.lowered.body))


def test_each_index_that_draws_makes_a_draw_of_its_own():
    code = """transformed data {
      int apart = 0;
      for (n in 1:400) {
        array[2] int v = {0, 10};
        v[1 + bernoulli_rng(0.5)] = v[1 + bernoulli_rng(0.5)] + 1;
        apart += sum(v) != 11;
      }
    } model { target += apart; }"""
    assert Case(code).value(np.zeros(0)) == pytest.approx(200, abs=40)


def test_recursion_that_gives_a_vector_does_not_take_exponential_time():
    assert_same(case_of("target += sum(powers(a, 60));").compiled(np.array([1.0])), (60, np.array([1830.0])))


def test_a_load_taken_out_of_its_branch_stays_inside_a_matrix_of_no_columns():
    code = """data { int N; int K; matrix[N, K] X; }
    parameters { real a; } model { target += a; if (a > 0) target += a * exp(X[N, 1]); }"""
    case = Case(code, {"N": 2**31 - 1, "K": 0, "X": []})
    assert_same(case.interpreted(np.array([-1.0])), (-1, np.ones(1)))
    assert_same(case.compiled(np.array([-1.0])), (-1, np.ones(1)))


def test_a_reject_ends_a_loop_that_the_data_fix():
    model = """real t = x[1]; int rounds = 0;
    while (t > 0) { rounds += 1; t = sqrt(t); if (rounds > 50) reject("no root in ", rounds); }
    target += a * t;"""
    with pytest.raises(DataError, match="No root in 51"):
        case_of(model).compiled(np.array([2.0]))


def test_expressions_stay_shallow_however_long_a_program_is():
    case = case_of("real t = a;" + "t = t * 1.0001 + a; target += a;" * 1200 + "target += t;")
    growth = 1.0001**1200
    slope = 1200 + growth + (growth - 1) / 0.0001
    assert max(expr.height for stmt in walk(case.plan().program.body) for expr in stmt.exprs) < 1100
    assert_same(case.compiled(np.array([2.0])), (2 * slope, np.array([slope])))


LONG = {
    "else if": lambda n: (
        "real t; "
        + " else ".join(f"if (a > {n - k}) t = a * a * {k};" for k in range(1, n + 1))
        + "target += t;",
        (4 * (n - 1), 4 * (n - 1)),
    ),
    "sum of sums": lambda n: (
        "target += " + " + ".join(f"sum(a * x + {k})" for k in range(n)) + ";",
        (2 * n * X.sum() + 11 * n * (n - 1) / 2, n * X.sum()),
    ),
    "updates": lambda n: ("vector[N] v = x;" + "v = v + a;" * n + "target += v[1];", (0.1 + 2 * n, n)),
    "doubling": lambda n: ("real t = a;" + "t = (t + t) / 2;" * n + "target += t;", (2, 1)),
}


@pytest.mark.parametrize("name", LONG)
def test_code_grows_no_faster_than_a_long_program(name):
    sizes = []
    for length in (20, 60):
        model, (value, slope) = LONG[name](length)
        case = case_of(model)
        sizes.append(len(list(walk(case.plan().program.body))))
    assert_same(case.compiled(np.array([2.0])), (value, np.array([slope])))
    assert sizes[1] <= 3.5 * sizes[0]


def test_a_host_stage_that_runs_out_of_tape_counts_its_updates_once(opencl_device):
    model = """vector[N] w = a * x; target += sum(w)^2;
    for (n in 2:N) w[n] += w[n - 1];
    real t = w[N]; int k = 0; while (k < 40000) { k += 1; t = fmin(t, a + k); }
    target += w[N] * t;"""
    assert_same(
        case_of(model, np.ones(11) / 11).compiled(np.array([2.0]), opencl_device), (8, np.array([8.0]))
    )


def test_a_local_array_whose_size_is_counted_from_the_data(device):
    code = """
    data { int N; vector[N] y; } parameters { real a; }
    model {
      int count = 0;
      int i = 0;
      for (n in 1:N) count += y[n] <= 0;
      array[count] int at;
      for (n in 1:N) if (y[n] <= 0) { i += 1; at[i] = n; }
      target += sum((a * y)[at]);
    }
    """
    assert_same(
        Case(code, {"N": 60, "y": [0, 1, -1] * 20}).compiled(np.array([2.0]), device), (-40, np.array([-20]))
    )
